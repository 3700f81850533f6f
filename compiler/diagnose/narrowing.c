// narrowing.c: modules that trade accuracy for speed or size, by a precision plan or by --weights.
//
// Their values are judged against the *narrowed function*. That is the source simplified as the
// compiler simplifies it, with the same rounded weights, and with the plan's precisions, which
// widen the bounds of their layers. If no value is wrong, the module's distance from the f64 result
// of the source is the loss from narrowing.
#include <math.h>
#include <string.h>

#include "diagnose/session.h"
#include "driver/hashes.h"
#include "driver/options.h"
#include "driver/pipeline.h"
#include "ir/module.h"
#include "ir/shape/versions.h"
#include "ir/tensor/dequantize.h"
#include "passes/raise/attention.h"
#include "quantize/plan.h"

// The loss explains a difference if any other error is at most this share of it.
#define OTHER_ERRORS 0.5

static const char *plan_of(const plumb_session *session) {
  const char *plan = plumb_model_describe(session->request.model)->precision_plan;
  return plan && *plan ? plan : NULL;
}

static const char *weights_of(plumb_session *session) {
  return plumb_module_flag(session, "weights");
}

static bool is_narrowed(plumb_session *session) { return plan_of(session) || weights_of(session); }

// A layer that the plan does not know, because other flags simplified it differently, gets the
// plan's narrowest precision.
static void mark_layers(plumb_session *session, MlirOperation function) {
  plumb_builder *b = session->b;
  plumb_precision_plan plan = plumb_parse_plan(b, plan_of(session));
  plumb_table by_name = {.arena = b->arena};
  plumb_layer_precision narrowest = PLUMB_LAYER_F32;
  for (plumb_planned_layer *p = plan.layers.items; p < plan.layers.items + plan.layers.count; p++) {
    *plumb_table_at_string(&by_name, p->name) = p;
    if (p->precision > narrowest) narrowest = p->precision;
  }
  const char *prefix = plumb_model_describe(session->request.model)->function_count > 1
                           ? plumb_format(b->arena, "%s:", session->compiled->name)
                           : "";
  plumb_layers layers = plumb_find_layers_of(b, function, prefix);
  for (const plumb_layer *layer = layers.items; layer < layers.items + layers.count; layer++) {
    const plumb_planned_layer *planned = *plumb_table_at_string(&by_name, layer->name);
    plumb_layer_precision precision = planned ? planned->precision : narrowest;
    plumb_mark_layer(layer, precision);
    for (size_t i = 0; i < layer->ops.count && precision != PLUMB_LAYER_F32; i++) {
      plumb_attention_match match;
      if (plumb_match_attention(b, layer->ops.items[i], &match) &&
          plumb_layer_precision_of(match.scores) < precision)
        plumb_set_layer_precision(match.scores, precision);
    }
  }
}

// `weights` is a value of --weights, or NULL.
static MlirOperation simplified_function(plumb_session *session, const char *weights) {
  plumb_builder *b = session->b;
  plumb_compile_options options = {.size = sizeof options, .weights = weights};
  plumb_settings settings = plumb_read_options(b, &options);
  plumb_pass_manager passes = plumb_begin_passes(b, &settings.options);
  MlirModule module = plumb_simplify(&passes, plumb_copy_module(b, session->imported.module));
  module = plumb_run_passes(&passes, module, settings.weight_passes);
  plumb_decompose_dequantize(b, mlirModuleGetOperation(module));
  MlirOperation function = plumb_function_in(session, module);
  plumb_adopt_state(session, function);
  function = plumb_version_for(b, function, session->request.inputs);
  if (plan_of(session)) mark_layers(session, function);
  b->loc = mlirLocationUnknownGet(b->context);
  return function;
}

MlirOperation plumb_narrowed_function(plumb_session *session) {
  if (!is_narrowed(session)) return session->function;
  if (!session->narrowed.ptr) session->narrowed = simplified_function(session, weights_of(session));
  return session->narrowed;
}

void plumb_require_same_weights(plumb_session *session) {
  const plumb_model_info *info = plumb_model_describe(session->request.model);
  if (weights_of(session) &&
      !strstr(info->graph_hash, plumb_hash_graph(session->b, session->imported.module)))
    plumb_stop(session->b, PLUMB_INVALID_ARGUMENT,
               "its weights cannot be rounded as the module's were; compile it again with this "
               "version of Plumb, and give the same flags here: %s",
               info->compiler_flags);
}

static const char *describe_narrowing(plumb_session *session) {
  if (!plan_of(session)) return plumb_format(session->arena, "--weights=%s", weights_of(session));
  double budget = plumb_parse_plan(session->b, plan_of(session)).max_error;
  return budget > 0 ? plumb_format(session->arena, "--max-error=%g", budget) : "a precision plan";
}

static double relative_loss(plumb_session *session) {
  return plumb_relative_error(&session->primary->ours, &session->primary->exact);
}

void plumb_mention_narrowing(plumb_session *session) {
  const plumb_result_values *a = session->primary;
  if (!is_narrowed(session) || !plumb_have_same_shape(&a->ours, &a->exact)) return;
  double loss = relative_loss(session);
  if (isinf(plumb_distance_between(&a->ours, &a->exact).largest)) {
    plumb_explain(
        session,
        "The module was compiled with %s, and a layer in integers makes a whole row NaN if "
        "that holds an infinity.",
        describe_narrowing(session));
  }
  if (!isfinite(loss)) return;
  plumb_add_figure(session, "narrowing_error", loss,
                   "The narrowed module's relative RMS error against the f64 reference");
  plumb_explain(session,
                "The module was compiled with %s, and its relative RMS error in '%s' is %.2g.",
                describe_narrowing(session), a->name, loss);
}

// Whether the expected values are much nearer to the f64 results than the module's are.
static bool loss_is_dominant(plumb_session *session) {
  for (size_t i = 0; i < session->result_count; i++) {
    const plumb_result_values *a = &session->results[i];
    if (a->differs && !plumb_is_covered(session, a, &a->exact, &a->ours, OTHER_ERRORS))
      return false;
  }
  return true;
}

// The narrowed function shares the compiler's simplifications, so a bug in those would pass for a
// loss.
static bool is_simplified_rightly(plumb_session *session) {
  const plumb_result_values *a = session->primary;
  plumb_emulation unrounded = {.stage = "computing the simplified model",
                               .function = simplified_function(session, NULL)};
  const plumb_tensor *results = plumb_run_emulation(session, &unrounded, NULL);
  return results &&
         plumb_is_within(plumb_distance_between(&results[a - session->results], &a->exact),
                         OTHER_ERRORS, plumb_distance_between(&a->ours, &a->exact));
}

static plumb_layer_errors errors_of_plan(plumb_session *session) {
  plumb_layer_errors layers = plumb_measure_added_errors(session, NULL);
  for (size_t i = 0; i < layers.count; i++)
    layers.items[i]->weights = layers.items[i]->activations = NAN;
  return layers;
}

static bool keep_value(void *user, const ref_observation *observed) {
  plumb_table *values = user;
  const ref_array *x = &observed->array;
  void **kept = plumb_table_at_string(values, plumb_format(values->arena, "%s", observed->name));
  if (*kept || x->store->weight || x->rank > PLUMB_MAX_RANK || !plumb_is_float(x->store->type))
    return false;
  plumb_tensor value = plumb_tensor_of(values->arena, x, x->store->type);
  *kept = plumb_arena_copy(values->arena, &value, sizeof value);
  return false;
}

// These are measured on the narrowed function, since a module that equalises a layer's input does
// not store the value before it.
static plumb_layer_errors errors_of_weights(plumb_session *session) {
  plumb_table values = {.arena = session->arena};
  plumb_emulation rounded = {.stage = "computing with rounded weights",
                             .function = plumb_narrowed_function(session),
                             .adjust = keep_value,
                             .user = &values};
  (void)plumb_run_emulation(session, &rounded, NULL);
  plumb_layer_errors layers = plumb_measure_added_errors(session, &values);
  for (size_t i = 0; i < layers.count; i++) layers.items[i]->weights = layers.items[i]->error;
  return layers;
}

static void advise(plumb_session *session) {
  if (!plan_of(session)) {
    plumb_explain(session, "Choose a wider type of weights, or widen the tolerance.");
    return;
  }
  double budget = plumb_parse_plan(session->b, plan_of(session)).max_error;
  if (budget > 0 && relative_loss(session) > budget)
    plumb_explain(session, "This input exceeds the budget, so add inputs like it to the samples.");
  else
    plumb_explain(session, "Widen the tolerance, or give those layers a wider precision%s.",
                  budget > 0 ? " with a smaller budget" : "");
}

bool plumb_try_narrowing(plumb_session *session) {
  if (!is_narrowed(session)) return false;
  if (!loss_is_dominant(session) || !is_simplified_rightly(session)) {
    plumb_rule_out(session, "The loss from narrowing the module",
                   "The module's distance from the f64 reference does not account for the "
                   "difference.");
    return false;
  }
  plumb_explain(session, "The difference is the accuracy that %s gave up.",
                describe_narrowing(session));
  (void)plumb_conclude_quantization_loss(
      session, plan_of(session) ? errors_of_plan(session) : errors_of_weights(session));
  advise(session);
  return true;
}
