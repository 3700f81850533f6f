// machine.c: interprets a verified program. Every byte range is checked here, as it becomes known.
#include <inttypes.h>
#include <string.h>

#include "program/machine.h"
#include "program/opcodes.h"
#include "support/fail.h"

enum {
  // How many steps a loop may add to the plan before it is flushed.
  MAX_LOOP_STEPS = 8192,
  BYTES_IN_COPY_ITEM = 128 * 1024,
};

static plumb_status overflowed(const plumb_machine *m) {
  return plumb_fail(m->error, PLUMB_CHECK_FAILED, "the inputs make a size too large for 64 bits");
}

static plumb_status divide(const plumb_machine *m, int64_t x, int64_t y, int64_t *out) {
  if (x == INT64_MIN && y == -1) return overflowed(m);
  *out = y ? x / y - (x % y != 0 && (x < 0) != (y < 0)) : 0;
  return PLUMB_OK;
}

static plumb_status fail_check(const plumb_machine *m, const plumb_module_message *message) {
  int64_t values[PLUMB_MESSAGE_VALUES];
  size_t count = 0;
  for (; count < message->value_count && count < PLUMB_MESSAGE_VALUES; count++)
    values[count] = m->r[message->values[count]];
  return plumb_fail_check(m->error, message->text, count, values);
}

static plumb_status check_range(const plumb_machine *m, uint32_t buffer, int64_t begin,
                                int64_t end) {
  uint64_t size = m->c->buffers[buffer]->size;
  if (end <= begin || (begin >= 0 && (uint64_t)end <= size)) return PLUMB_OK;
  return plumb_fail(m->error, PLUMB_INVALID_MODEL,
                    "%s is malformed: instruction %zu touches bytes %" PRId64 " to %" PRId64
                    " of buffer %" PRIu32 ", which has %" PRIu64,
                    m->c->model->module.name, m->next - 1, begin, end, buffer, size);
}

static plumb_status check_span(const plumb_machine *m, uint32_t buffer, int64_t begin,
                               int64_t length) {
  int64_t end = 0;
  return __builtin_add_overflow(begin, length, &end) ? overflowed(m)
                                                     : check_range(m, buffer, begin, end);
}

static plumb_status no_memory_for_step(const plumb_machine *m) {
  return plumb_fail(m->error, PLUMB_OUT_OF_MEMORY, "no memory to plan the run");
}

static plumb_status plan_built_in(const plumb_machine *m, uint32_t kernel, plumb_address to,
                                  plumb_address from, int64_t length, int64_t item_length) {
  plumb_address *addresses = NULL;
  int64_t *integers = NULL;
  if (length <= 0) return PLUMB_OK;
  if (!plumb_plan_step(m->c, kernel, (length - 1) / item_length + 1, 2, 2, &addresses, &integers))
    return no_memory_for_step(m);
  addresses[0] = (plumb_address){to.storage, to.offset, to.offset, to.offset + length};
  addresses[1] = (plumb_address){from.storage, from.offset, from.offset, from.offset + length};
  integers[0] = length;
  integers[1] = item_length;
  return PLUMB_OK;
}

static plumb_status poison(const plumb_machine *m, const plumb_buffer_storage *storage) {
  plumb_address start = {storage, 0};
  plumb_status status = plan_built_in(m, PLUMB_KERNEL_POISON, start, start, (int64_t)storage->size,
                                      BYTES_IN_COPY_ITEM);
  m->c->plan.barrier = true;
  return status;
}

static plumb_status declare(const plumb_machine *m, plumb_buffer_storage *storage, uint64_t size) {
  plumb_context *c = m->c;
  plumb_status status = PLUMB_OK;
  bool grows = size > storage->needed;
  // Growth may reallocate the buffer, and pending steps may still need its contents.
  if (grows && storage->declared && c->plan.flushed) status = plumb_plan_flush(c, NULL, m->error);
  if (grows) storage->needed = size;
  c->is_allocated &= !grows;
  c->plan.barrier |= storage->declared;
  storage->declared = true;
  storage->size = size;
  bool poisoned = (c->options.flags & PLUMB_RUN_POISON) && !m->shapes_only;
  return status == PLUMB_OK && poisoned ? poison(m, storage) : status;
}

static plumb_status declare_result(const plumb_machine *m, uint32_t buffer, uint32_t list) {
  plumb_context *c = m->c;
  if (plumb_is_state_buffer(c->program->buffers[buffer].kind))
    return plumb_declare_variable(c, c->program->buffers[buffer], c->program->lists + list,
                                  m->error);
  uint32_t index = c->program->buffers[buffer].index;
  plumb_tensor *result = &c->results[index];
  for (uint32_t i = 0; i < result->rank; i++) result->shape[i] = m->r[c->program->lists[list + i]];
  result->size = plumb_tensor_bytes(result);
  if (result->size != SIZE_MAX) return declare(m, c->buffers[buffer], result->size);
  plumb_error_set(m->error, "the inputs give result '%s' a negative or too large shape, ",
                  c->function->results[index].name);
  plumb_error_append_tensor(m->error, result);
  return PLUMB_CHECK_FAILED;
}

plumb_status plumb_fill_step(const plumb_machine *m, const plumb_module_launch *launch,
                             size_t index) {
  plumb_plan *plan = &m->c->plan;
  plumb_batch_step *step = (plumb_batch_step *)plan->steps.data + index;
  plumb_address *addresses = (plumb_address *)plan->addresses.data + step->first_pointer;
  int64_t *integers = (int64_t *)plan->integers.data + step->first_integer;
  int64_t scratch = m->r[launch->scratch];
  if (scratch > PLUMB_MAX_DIMENSION) return overflowed(m);
  if (scratch > (int64_t)plan->scratch_size)
    plan->scratch_size = plumb_heap_round((uint64_t)scratch, PLUMB_HEAP_ALIGNMENT);
  step->work = m->r[launch->work];
  if (launch->estimate_count >= PLUMB_ESTIMATES)
    step->cost = plumb_cost(m->r[launch->estimates[PLUMB_ESTIMATE_OPERATIONS]],
                            m->r[launch->estimates[PLUMB_ESTIMATE_BYTES]]);
  for (size_t i = 0; i < launch->integer_count; i++) integers[i] = m->r[launch->integers[i]];
  plumb_status status = PLUMB_OK;
  for (size_t i = 0; status == PLUMB_OK && i < launch->binding_count; i++) {
    const plumb_module_binding *binding = &launch->bindings[i];
    addresses[i] = (plumb_address){m->c->buffers[binding->buffer], m->r[binding->offset],
                                   m->r[binding->begin], m->r[binding->end]};
    status = check_range(m, binding->buffer, addresses[i].begin, addresses[i].end);
  }
  return status;
}

static plumb_status plan_launch(const plumb_machine *m, const plumb_module_launch *launch) {
  plumb_context *c = m->c;
  plumb_address *addresses = NULL;
  int64_t *integers = NULL;
  if (!plumb_plan_step(c, PLUMB_BUILT_IN_KERNELS + launch->kernel, m->r[launch->work],
                       launch->binding_count, launch->integer_count, &addresses, &integers))
    return no_memory_for_step(m);
  plumb_status status = plumb_fill_step(m, launch, c->plan.step_count - 1);
  if (c->plan.launch_count++ < c->options.overtaking) plumb_plan_overtake(&c->plan);
  return status;
}

static plumb_status launch(const plumb_machine *m, uint32_t index) {
  plumb_context *c = m->c;
  const plumb_module_launch *wanted = &c->program->launches[index];
  if (m->shapes_only || m->r[wanted->work] <= 0) return PLUMB_OK;
  if (!c->options.on_launch) return plan_launch(m, wanted);
  plumb_status status = plumb_plan_flush(c, NULL, m->error);  // So that it is timed alone.
  if (status == PLUMB_OK) status = plan_launch(m, wanted);
  return status == PLUMB_OK ? plumb_trace_launch(c, index, m->error) : status;
}

static plumb_status copy(const plumb_machine *m, const plumb_instruction *i) {
  plumb_address to = {m->c->buffers[i->a], m->r[i->d]}, from = {m->c->buffers[i->b], m->r[i->e]};
  int64_t length = m->r[i->c];
  if (m->shapes_only || length <= 0) return PLUMB_OK;
  plumb_status status = check_span(m, i->a, to.offset, length);
  if (status == PLUMB_OK) status = check_span(m, i->b, from.offset, length);
  if (status != PLUMB_OK) return status;
  bool overlaps = to.storage == from.storage && to.offset < from.offset + length &&
                  from.offset < to.offset + length;
  return plan_built_in(m, PLUMB_KERNEL_COPY, to, from, length,
                       overlaps ? length : BYTES_IN_COPY_ITEM);
}

static plumb_status read_back(plumb_machine *m, const plumb_instruction *i) {
  if (m->shapes_only) {
    m->next = m->c->program->instruction_count;
    return PLUMB_OK;
  }
  int64_t offset = m->r[i->c];
  plumb_status status = check_span(m, i->b, offset, sizeof(int64_t));
  if (status == PLUMB_OK) status = plumb_plan_flush(m->c, NULL, m->error);
  if (status != PLUMB_OK) return status;
  plumb_address from = {m->c->buffers[i->b], offset, offset, offset + (int64_t)sizeof(int64_t)};
  return plumb_fetch(m->c, from, &m->r[i->a], m->error);
}

static plumb_status plan_assertion(const plumb_machine *m, const plumb_instruction *i) {
  if (m->shapes_only) return PLUMB_OK;
  plumb_context *c = m->c;
  plumb_address to, from = {.storage = c->buffers[i->a], .offset = m->r[i->b]};
  plumb_status status = check_span(m, i->a, from.offset, sizeof(int64_t));
  if (status != PLUMB_OK) return status;
  plumb_assertion assertion = {m->r[i->c], m->r[i->d], c->program->messages[i->e].text};
  if (!plumb_plan_assertion(c, assertion, &to)) return no_memory_for_step(m);
  return plan_built_in(m, PLUMB_KERNEL_COPY, to, from, sizeof(int64_t), sizeof(int64_t));
}

// Only a jump can make a run long, so this is where the plan is bounded and a cancel is noticed.
static plumb_status jump(plumb_machine *m, uint32_t target) {
  m->next = target;
  if (m->c->plan.step_count > m->c->program->instruction_count + MAX_LOOP_STEPS)
    return plumb_plan_flush(m->c, NULL, m->error);
  return plumb_check_cancelled(m->c, m->error);
}

// This is not inlined, so that arithmetic, which most instructions are, does not pay for its frame.
__attribute__((noinline)) static plumb_status act(plumb_machine *m, const plumb_instruction *i) {
  int64_t *r = m->r;
  switch ((plumb_opcode)i->opcode) {
    case PLUMB_DO_ALLOCATE:
      return declare(m, m->c->buffers[i->a], r[i->b] > 0 ? (uint64_t)r[i->b] : 0);
    case PLUMB_DO_RESULT: return declare_result(m, i->a, i->b);
    case PLUMB_DO_LAUNCH: return launch(m, i->a);
    case PLUMB_DO_BARRIER: m->c->plan.barrier = true; break;
    case PLUMB_DO_COPY: return copy(m, i);
    case PLUMB_DO_READ: return read_back(m, i);
    case PLUMB_DO_JUMP: return jump(m, i->a);
    case PLUMB_DO_JUMP_UNLESS_LESS: return r[i->b] < r[i->c] ? PLUMB_OK : jump(m, i->a);
    case PLUMB_DO_ASSERT: return plan_assertion(m, i);
    default: break;
  }
  return PLUMB_OK;
}

static inline plumb_status execute(plumb_machine *m, const plumb_instruction *i) {
  int64_t *r = m->r;
  switch ((plumb_opcode)i->opcode) {
    case PLUMB_DO_CONSTANT: r[i->a] = plumb_instruction_constant(i); break;
    case PLUMB_DO_ADD:
      return __builtin_add_overflow(r[i->b], r[i->c], &r[i->a]) ? overflowed(m) : PLUMB_OK;
    case PLUMB_DO_MULTIPLY:
      return __builtin_mul_overflow(r[i->b], r[i->c], &r[i->a]) ? overflowed(m) : PLUMB_OK;
    case PLUMB_DO_DIVIDE: return divide(m, r[i->b], r[i->c], &r[i->a]);
    case PLUMB_DO_MIN: r[i->a] = r[i->b] < r[i->c] ? r[i->b] : r[i->c]; break;
    case PLUMB_DO_MAX: r[i->a] = r[i->b] > r[i->c] ? r[i->b] : r[i->c]; break;
    case PLUMB_DO_BROADCAST: r[i->a] = r[i->b] == 1 ? r[i->c] : r[i->b]; break;
    case PLUMB_DO_MOVE: r[i->a] = r[i->b]; break;
    case PLUMB_DO_CHECK:
      return r[i->a] >= 0 ? PLUMB_OK : fail_check(m, &m->c->program->messages[i->b]);
    default: return act(m, i);
  }
  return PLUMB_OK;
}

plumb_status plumb_execute(plumb_machine *m, const plumb_instruction *i) { return execute(m, i); }

plumb_tensor plumb_tensor_from_signature(const plumb_machine *m,
                                         const plumb_module_tensor *declared) {
  plumb_tensor tensor = {.type = declared->type, .rank = (uint32_t)declared->rank};
  for (size_t i = 0; i < declared->rank; i++) {
    plumb_module_dimension d = declared->dimensions[i];
    if (d.value >= 0) tensor.shape[i] = d.value;
    else tensor.shape[i] = d.symbol >= 0 ? m->r[d.symbol] : -1;
  }
  size_t bytes = plumb_tensor_bytes(&tensor);
  tensor.size = bytes == SIZE_MAX ? 0 : bytes;
  return tensor;
}

static void reset(const plumb_machine *m) {
  plumb_context *c = m->c;
  memset(c->registers, 0, c->program->register_count * sizeof *c->registers);
  memcpy(c->registers, c->symbols, c->symbol_count * sizeof *c->symbols);
  if (c->holds_state) plumb_forget_declared_variables(c);
  for (size_t i = 0; i < c->function->input_count; i++) c->input_storage[i].expected = 0;
  for (plumb_buffer_storage *storage = c->result_storage; storage < c->weight_storage; storage++) {
    storage->size = storage->needed = storage->expected = 0;
    storage->declared = false;
  }
  for (size_t i = 0; i < c->function->result_count; i++)
    c->results[i] = plumb_tensor_from_signature(m, &c->function->results[i]);
  plumb_plan_clear(&c->plan);
  c->plan.scratch_size = c->plan.launch_count = 0;
  c->plan.flushed = c->is_allocated = false;
}

plumb_status plumb_evaluate_program(plumb_context *c, bool shapes_only, plumb_error *error) {
  plumb_machine m = {c, c->registers, 0, shapes_only, error};
  reset(&m);
  plumb_status status =
      c->is_growing && !shapes_only ? plumb_evaluate_with_dependents(&m) : PLUMB_OK;
  while (status == PLUMB_OK && m.next < c->program->instruction_count)
    status = execute(&m, &c->program->instructions[m.next++]);
  for (size_t i = 0; status == PLUMB_OK && !shapes_only && i < c->function->result_count; i++)
    if (!c->result_storage[i].declared)
      status = plumb_fail(error, PLUMB_INVALID_MODEL,
                          "%s is malformed: its program makes no result '%s'",
                          c->model->module.name, c->function->results[i].name);
  return status;
}
