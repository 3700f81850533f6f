// state.c: diagnoses one step of a function that keeps state.
//
// The reference sees the model as it was exported, with its variables among its inputs and results.
// A request has them after the others, as plumb_function_info does. So here they are put in the
// model's order, and each trial passes them to the module through a state of its own.
#include "import/state.h"

#include <string.h>

#include "diagnose/session.h"
#include "ir/shape/versions.h"
#include "ir/tensor/entry.h"
#include "ir/tensor/number.h"

typedef const plumb_tensor_info *const *info_list;

// Returns `count` if there is none.
static size_t position_of(const char *name, info_list list, size_t count) {
  size_t i = 0;
  while (i < count && strcmp(list[i]->name, name) != 0) i++;
  return i;
}

static const plumb_tensor_info *variable_for(const plumb_session *session,
                                             const plumb_tensor_info *port) {
  return plumb_model_describe(session->request.model)->variables[port->variable];
}

// The module says which ports are state, so --state need not be given again.
static void mark_version(plumb_session *session, MlirOperation version) {
  plumb_builder *b = session->b;
  const plumb_function_info *f = session->compiled;
  PLUMB_EACH_OP(op, plumb_body(version, 0)) {
    if (plumb_kind_of(b, op) == PLUMB_OP_INPUT &&
        position_of(plumb_get_label(op), f->state_inputs, f->state_input_count) <
            f->state_input_count)
      plumb_set_variable(op, plumb_get_label(op));
  }
  const char **variables = PLUMB_NEW(b->arena, const char *, plumb_result_count_of(version));
  for (size_t i = 0; i < plumb_result_count_of(version); i++) {
    size_t k =
        position_of(plumb_label_of_result(version, i), f->state_results, f->state_result_count);
    if (k < f->state_result_count) variables[i] = variable_for(session, f->state_results[k])->name;
  }
  plumb_store_results_in(b, version, variables);
  const plumb_model_info *model = plumb_model_describe(session->request.model);
  plumb_state_accesses accesses = plumb_state_accesses_of(b, version);
  for (const plumb_state_access *a = accesses.items; a < accesses.items + accesses.count; a++) {
    size_t k = position_of(a->variable, model->variables, model->variable_count);
    if (k < model->variable_count && plumb_is_float(model->variables[k]->type))
      plumb_store_variable_as(b, a, model->variables[k]->type);
  }
  plumb_erase_unused(b, version);
}

void plumb_adopt_state(plumb_session *session, MlirOperation function) {
  if (!session->compiled->uses_state) return;
  plumb_versions versions = plumb_versions_of(session->b, function);
  for (size_t i = 0; i < versions.count; i++) mark_version(session, versions.items[i]);
  session->b->loc = mlirLocationUnknownGet(session->b->context);
}

static plumb_port_binding bind_variable(plumb_session *session, const char *label, MlirValue x,
                                        info_list list, size_t count, size_t first) {
  plumb_builder *b = session->b;
  size_t k = position_of(label, list, count);
  if (k == count || list[k]->type != plumb_type_of(b, x) ||
      (int)list[k]->rank != plumb_rank_of(b, x))
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "its state is not the module's ('%s' differs); compile the module again", label);
  return (plumb_port_binding){list[k], first + k, .is_variable = true};
}

static void bind_ports(plumb_session *session) {
  plumb_builder *b = session->b;
  const plumb_function_info *f = session->compiled;
  size_t inputs = 0, results = 0;
  PLUMB_EACH_OP(op, plumb_body(session->function, 0)) {
    if (plumb_kind_of(b, op) != PLUMB_OP_INPUT) continue;
    plumb_port_binding port =
        plumb_has_variable(op)
            ? bind_variable(session, plumb_get_label(op), plumb_result(op), f->state_inputs,
                            f->state_input_count, f->input_count)
            : (plumb_port_binding){f->inputs[inputs], inputs};
    inputs += !port.is_variable;
    PLUMB_PUSH(b->arena, session->input_ports, port);
  }
  MlirOperation yield = mlirBlockGetTerminator(plumb_body(session->function, 0));
  for (size_t i = 0; i < plumb_operand_count(yield); i++) {
    plumb_port_binding port =
        plumb_variable_of_result(session->function, i)
            ? bind_variable(session, plumb_label_of_result(session->function, i),
                            plumb_operand(yield, i), f->state_results, f->state_result_count,
                            f->result_count)
            : (plumb_port_binding){f->results[results], results};
    results += !port.is_variable;
    PLUMB_PUSH(b->arena, session->result_ports, port);
  }
}

// Another runtime's KV cache is f32 even where the module stores it in f16.
static const plumb_tensor *in_model_order(plumb_session *session, plumb_port_bindings ports,
                                          const plumb_tensor *given, size_t count) {
  plumb_tensor *tensors = PLUMB_NEW(session->arena, plumb_tensor, ports.count);
  for (size_t i = 0; i < ports.count; i++) {
    plumb_port_binding port = ports.items[i];
    if (port.position >= count) continue;
    plumb_tensor *x = &tensors[i];
    *x = given[port.position];
    if (port.is_variable && plumb_is_float(x->type) && plumb_is_float(port.info->type) &&
        x->size == plumb_tensor_bytes(x))
      *x = plumb_converted(session->arena, x, port.info->type);
  }
  return tensors;
}

static void check_count(plumb_session *session, const char *noun, size_t given, size_t own,
                        size_t of_state) {
  if (given != own && given != own + of_state)
    plumb_stop(session->b, PLUMB_INVALID_ARGUMENT, "it has %zu %s, but %zu are given", own, noun,
               given);
}

void plumb_order_ports(plumb_session *session) {
  plumb_diagnose_request *r = &session->request;
  const plumb_function_info *f = session->compiled;
  check_count(session, "inputs", r->input_count, f->input_count, f->state_input_count);
  if (r->expected_count)
    check_count(session, "results", r->expected_count, f->result_count, f->state_result_count);
  if (r->input_count && !r->inputs)
    plumb_stop(session->b, PLUMB_INVALID_ARGUMENT, "the array of inputs is NULL");
  bind_ports(session);
  session->given_inputs = r->inputs;
  session->given_input_count = r->input_count;
  r->inputs = in_model_order(session, session->input_ports, r->inputs, r->input_count);
  r->input_count = session->input_ports.count;
  if (!r->expected_count) return;
  r->expected = in_model_order(session, session->result_ports, r->expected, r->expected_count);
  r->expected_count = session->result_ports.count;
}

// The inputs in the types that the model declares. NULL if the module stores them all so.
static const plumb_tensor *unrounded_inputs(plumb_session *session) {
  plumb_tensor *inputs = PLUMB_NEW(session->arena, plumb_tensor, session->input_ports.count);
  size_t i = 0, rounded = 0;
  PLUMB_EACH_OP(op, plumb_body(session->as_exported, 0)) {
    if (plumb_kind_of(session->b, op) != PLUMB_OP_INPUT) continue;
    plumb_port_binding port = session->input_ports.items[i];
    plumb_type declared = plumb_type_of(session->b, plumb_result(op));
    inputs[i] = session->request.inputs[i];
    if (port.is_variable && declared != port.info->type) {
      bool is_given =
          port.position < session->given_input_count && session->given_inputs[port.position].type;
      inputs[i] = plumb_converted(
          session->arena, is_given ? &session->given_inputs[port.position] : &inputs[i], declared);
      rounded++;
    }
    i++;
  }
  return rounded ? inputs : NULL;
}

bool plumb_try_state_type(plumb_session *session) {
  const plumb_tensor *inputs = session->as_exported.ptr ? unrounded_inputs(session) : NULL;
  if (!inputs) return false;
  plumb_emulation emulation = {
      .stage = "keeping the state as declared",
      .function = plumb_version_for(session->b, session->as_exported, inputs),
      .inputs = inputs};
  const plumb_tensor *results = plumb_run_emulation(session, &emulation, NULL);
  if (!results) return false;
  for (size_t i = 0; i < session->result_count; i++)
    if (session->results[i].differs && !plumb_reproduces(&session->results[i], &results[i]))
      return false;
  plumb_explain(session,
                "The module rounds its state to a narrower type than the model declares. With the "
                "state as declared, the reference gives your expected output. To match that, "
                "compile without --state-type.");
  return plumb_conclude(session, PLUMB_VERDICT_ROUNDING);
}

// ---- Trials ----

static plumb_status get_variable(plumb_arena *arena, plumb_state *state, size_t variable,
                                 plumb_tensor *out, plumb_error *error) {
  *out = (plumb_tensor){0};
  plumb_status status = plumb_state_get(state, variable, out, error);  // For its shape.
  if (status != PLUMB_OK && status != PLUMB_SIZE_MISMATCH) return status;
  out->size = plumb_tensor_bytes(out);
  out->data = plumb_arena_array(arena, out->size, 1);
  return plumb_state_get(state, variable, out, error);
}

// A step is taken to append no more positions than the longest axis of its inputs.
static size_t capacity_for(const plumb_session *session, const plumb_tensor *inputs) {
  int64_t longest = PLUMB_DEFAULT_CAPACITY / 2;
  for (size_t i = 0; i < session->input_ports.count; i++)
    for (uint32_t axis = 0; axis < inputs[i].rank && axis < PLUMB_MAX_RANK; axis++)
      if (inputs[i].shape[axis] > longest && inputs[i].shape[axis] < PLUMB_MAX_DIMENSION / 2)
        longest = inputs[i].shape[axis];
  return 2 * (size_t)longest;
}

plumb_status plumb_run_step(plumb_session *session, plumb_arena *arena, plumb_model *model,
                            plumb_context *context, plumb_tensor *inputs, plumb_tensor *results,
                            plumb_error *error) {
  const plumb_port_bindings *in = &session->input_ports, *out = &session->result_ports;
  size_t count = session->compiled->input_count;
  plumb_tensor *passed = PLUMB_NEW(arena, plumb_tensor, count);
  plumb_state *state = NULL;
  plumb_status status =
      session->compiled->uses_state
          ? plumb_state_create(model, capacity_for(session, inputs), &state, error)
          : PLUMB_OK;
  for (size_t i = 0; status == PLUMB_OK && i < in->count; i++)
    if (!in->items[i].is_variable) passed[in->items[i].position] = inputs[i];
    else if (inputs[i].type)
      status = plumb_state_set(state, in->items[i].info->variable, &inputs[i], error);
  plumb_context_set_state(context, state);
  if (status == PLUMB_OK) status = plumb_context_prepare_state(context, passed, count, error);
  for (size_t i = 0; status == PLUMB_OK && i < in->count; i++)
    if (in->items[i].is_variable && !inputs[i].type)
      status = get_variable(session->arena, state, in->items[i].info->variable, &inputs[i], error);
  if (status == PLUMB_OK) status = plumb_context_run(context, passed, count, error);
  for (size_t i = 0; status == PLUMB_OK && results && i < out->count; i++) {
    plumb_port_binding port = out->items[i];
    if (port.is_variable)
      status = get_variable(arena, state, port.info->variable, &results[i], error);
    else
      results[i] =
          plumb_as_pairs(plumb_copy_tensor(arena, plumb_context_result(context, port.position)));
  }
  plumb_state_destroy(state);
  return status;
}
