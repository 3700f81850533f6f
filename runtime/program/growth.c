// growth.c: keeps a plan while caches grow.
//
// The length of a KV cache changes with every step of a decoder, but few launches depend on it. So
// as the program is evaluated, the instructions whose operands derive from a *growing symbol* are
// recorded: the *dependents*. A later run that differs only in those symbols executes just these
// again, and they overwrite their own steps. It falls back to a new plan if a branch would go the
// other way, or if a launch would start or stop having work.
//
// The dependents are also evaluated once for full caches, so that the memory which will be needed
// then is allocated from the start.
#include <string.h>

#include "program/machine.h"
#include "program/opcodes.h"
#include "state/state.h"
#include "support/fail.h"

// A buffer that will grow reserves up to twice what it needs now, or up to this if that is more.
enum { MIN_RESERVATION_LIMIT = 64 << 20 };

// ---- Recording ----

static bool any_growing(const plumb_context *c, const uint32_t *registers, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (c->is_growing[registers[i]]) return true;
  return false;
}

static bool launch_depends(const plumb_context *c, const plumb_module_launch *launch) {
  const bool *is_growing = c->is_growing;
  for (size_t i = 0; i < launch->binding_count; i++) {
    plumb_module_binding binding = launch->bindings[i];
    if (is_growing[binding.offset] || is_growing[binding.begin] || is_growing[binding.end])
      return true;
  }
  return is_growing[launch->work] || is_growing[launch->scratch] ||
         any_growing(c, launch->integers, launch->integer_count);
}

static bool depends(const plumb_context *c, const plumb_instruction *i) {
  const plumb_module_program *p = c->program;
  if (i->opcode == PLUMB_DO_LAUNCH) return launch_depends(c, &p->launches[i->a]);
  if (i->opcode == PLUMB_DO_RESULT)
    return any_growing(
        c, p->lists + i->b,
        plumb_rank_of_buffer(&c->model->module.contents, c->function, p->buffers[i->a]));
  for (int k = plumb_writes_register(i); k < PLUMB_INSTRUCTION_OPERANDS; k++)
    if (plumb_opcode_forms[i->opcode].roles[k] == PLUMB_ROLE_REGISTER &&
        c->is_growing[plumb_instruction_operand(i, k)])
      return true;
  return false;
}

// After a loop a plan cannot be updated, since a register then no longer has the value that a
// dependent read. Nor can a GPU change a copy that it has recorded.
static bool prevents_updates(const plumb_machine *m, size_t at, bool is_dependent) {
  const plumb_instruction *i = &m->c->program->instructions[at];
  bool moves_copy =
      i->opcode == PLUMB_DO_COPY || (i->opcode == PLUMB_DO_ASSERT && m->c->is_growing[i->b]);
  return m->next <= at || m->c->plan.flushed || (is_dependent && moves_copy);
}

// Records the dependent that was just executed. False if memory runs out.
static bool record(const plumb_machine *m, size_t at, size_t earlier_steps) {
  plumb_plan *plan = &m->c->plan;
  uint32_t opcode = m->c->program->instructions[at].opcode;
  size_t outcome = opcode == PLUMB_DO_ASSERT ? plan->assertion_count - 1 : m->next;
  if (opcode == PLUMB_DO_LAUNCH) {
    outcome = plan->step_count > earlier_steps ? earlier_steps : PLUMB_NO_STEP;
    if (outcome != PLUMB_NO_STEP) ((plumb_batch_step *)plan->steps.data)[outcome].grows = true;
  }
  if (!plumb_heap_grow(&plan->dependents, &m->c->arena.allocator,
                       (plan->dependent_count + 1) * sizeof(plumb_dependent)))
    return false;
  ((plumb_dependent *)plan->dependents.data)[plan->dependent_count++] =
      (plumb_dependent){(uint32_t)at, (uint32_t)outcome};
  return true;
}

// ---- Looking ahead ----

static uint64_t reservation(uint64_t now, int64_t later) {
  uint64_t limit = 2 * now > MIN_RESERVATION_LIMIT ? 2 * now : MIN_RESERVATION_LIMIT;
  if (later <= (int64_t)now) return now;
  return (uint64_t)later < limit ? (uint64_t)later : limit;
}

// How many more positions the caches can take after this run.
static int64_t remaining_capacity(const plumb_context *c) {
  int64_t longest = 0;
  for (size_t i = 0; i < c->state->count; i++) {
    const plumb_module_variable *variable = c->state->values[i].variable;
    const plumb_variable_use *use = &c->variables[i];
    const plumb_tensor *tensor = c->state_storage[i].declared ? &use->after : &use->before;
    if (variable->is_cache && use->is_read && tensor->shape[variable->cache_axis] > longest)
      longest = tensor->shape[variable->cache_axis];
  }
  return c->state->capacity - longest;
}

// Works out the dependent registers as if each growing symbol were `distance` larger. If
// `reserves`, it notes the memory that they would ask for. An overflow only leaves a register as it
// was.
static void shift_registers(const plumb_machine *m, int64_t distance, bool reserves) {
  plumb_context *c = m->c;
  plumb_machine quiet = {c, m->r};
  for (size_t k = 0; k < c->function->growing_symbol_count; k++) {
    uint32_t symbol = c->function->growing_symbols[k];
    m->r[symbol] = c->symbols[symbol] + distance;
  }
  uint64_t scratch = c->plan.scratch_size;
  const plumb_dependent *dependent = c->plan.dependents.data;
  for (size_t k = 0; k < c->plan.dependent_count; k++, dependent++) {
    const plumb_instruction *i = &c->program->instructions[dependent->instruction];
    if (plumb_writes_register(i)) (void)plumb_execute(&quiet, i);
    if (reserves && i->opcode == PLUMB_DO_ALLOCATE)
      c->buffers[i->a]->expected = reservation(c->buffers[i->a]->needed, m->r[i->b]);
    if (!reserves || i->opcode != PLUMB_DO_LAUNCH) continue;
    uint64_t wanted = reservation(scratch, m->r[c->program->launches[i->a].scratch]);
    if (wanted > c->plan.scratch_size)
      c->plan.scratch_size = plumb_heap_round(wanted, PLUMB_HEAP_ALIGNMENT);
  }
  for (size_t k = 0; reserves && k < c->function->input_count; k++)
    c->input_storage[k].expected =
        reservation(c->input_storage[k].size,
                    (int64_t)plumb_tensor_from_signature(m, &c->function->inputs[k]).size);
}

static int64_t mix(int64_t hash, int64_t x) {
  return (int64_t)(((uint64_t)hash ^ (uint64_t)x) * 0x100000001b3);  // FNV-1a's prime.
}

// With the other symbols, this decides everything in the plan but its growing steps' arguments.
static int64_t structure_of(const plumb_context *c) {
  int64_t hash = 1;
  const plumb_dependent *dependents = c->plan.dependents.data;
  for (size_t k = 0; k < c->plan.dependent_count; k++)
    hash = mix(mix(hash, dependents[k].instruction), dependents[k].outcome);
  return hash;
}

plumb_status plumb_evaluate_with_dependents(plumb_machine *m) {
  plumb_context *c = m->c;
  memset(c->is_growing, 0, c->program->register_count * sizeof *c->is_growing);
  for (size_t k = 0; k < c->function->growing_symbol_count; k++)
    c->is_growing[c->function->growing_symbols[k]] = true;
  c->plan.dependent_count = 0;
  while (m->next < c->program->instruction_count) {
    size_t at = m->next++, earlier_steps = c->plan.step_count;
    const plumb_instruction *i = &c->program->instructions[at];
    bool is_dependent = depends(c, i);
    plumb_status status = plumb_execute(m, i);
    if (status != PLUMB_OK || prevents_updates(m, at, is_dependent)) return status;
    if (plumb_writes_register(i)) c->is_growing[i->a] = is_dependent;
    if (is_dependent && !record(m, at, earlier_steps))
      return plumb_fail(m->error, PLUMB_OUT_OF_MEMORY, "no memory to plan the run");
  }
  shift_registers(m, remaining_capacity(c), true);
  shift_registers(m, 0, false);
  c->plan.structure = structure_of(c);
  c->plan.updatable = true;
  return PLUMB_OK;
}

// ---- Updating ----

static bool only_growing_symbols_differ(const plumb_context *c) {
  for (size_t i = 0; i < c->symbol_count; i++)
    if (c->symbols[i] != c->planned_symbols[i] && !c->is_growing[i]) return false;
  return true;
}

// Clears `*holds` if the instruction no longer does what was planned.
static plumb_status repeat(plumb_machine *m, plumb_dependent dependent, bool *holds) {
  plumb_context *c = m->c;
  const plumb_instruction *i = &c->program->instructions[dependent.instruction];
  m->next = dependent.instruction + 1;
  switch (i->opcode) {
    case PLUMB_DO_JUMP_UNLESS_LESS:
      *holds = dependent.outcome == (m->r[i->b] < m->r[i->c] ? m->next : i->a);
      return PLUMB_OK;
    case PLUMB_DO_LAUNCH: {
      const plumb_module_launch *launch = &c->program->launches[i->a];
      bool has_work = m->r[launch->work] > 0;
      *holds = has_work == (dependent.outcome != PLUMB_NO_STEP);
      return *holds && has_work ? plumb_fill_step(m, launch, dependent.outcome) : PLUMB_OK;
    }
    case PLUMB_DO_ASSERT: {
      plumb_assertion *assertion = (plumb_assertion *)c->plan.assertions.data + dependent.outcome;
      assertion->low = m->r[i->c];
      assertion->high = m->r[i->d];
      return PLUMB_OK;
    }
    case PLUMB_DO_ALLOCATE: *holds = m->r[i->b] <= (int64_t)c->buffers[i->a]->expected; break;
    case PLUMB_DO_RESULT: c->buffers[i->a]->needed = 0; break;
    default: break;
  }
  return plumb_execute(m, i);
}

plumb_status plumb_update_plan(plumb_context *c, bool *is_updated, plumb_error *error) {
  *is_updated = c->plan.updatable && only_growing_symbols_differ(c);
  if (!*is_updated) return PLUMB_OK;
  plumb_machine m = {c, c->registers, .error = error};
  memcpy(c->registers, c->symbols, c->symbol_count * sizeof *c->symbols);
  for (size_t k = 0; *is_updated && k < c->function->input_count; k++) {
    plumb_buffer_storage *input = &c->input_storage[k];
    input->size = plumb_tensor_from_signature(&m, &c->function->inputs[k]).size;
    *is_updated = input->size <= input->expected;
  }
  const plumb_dependent *dependents = c->plan.dependents.data;
  plumb_status status = PLUMB_OK;
  for (size_t k = 0; status == PLUMB_OK && *is_updated && k < c->plan.dependent_count; k++)
    status = repeat(&m, dependents[k], is_updated);
  c->plan.replayable = status == PLUMB_OK && *is_updated;
  c->plan.resolved = false;
  memcpy(c->planned_symbols, c->symbols, c->symbol_count * sizeof *c->symbols);
  return status;
}
