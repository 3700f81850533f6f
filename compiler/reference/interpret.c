// interpret.c: walks a function in order, and holds each value until its last use.
#include <inttypes.h>
#include <string.h>

#include "ir/tensor/number.h"
#include "reference/evaluate.h"

typedef struct binding {
  ref_array array;
  size_t uses;  // The uses that have not run yet.
} binding;

static void *entry_in(plumb_table *table, const void *key, size_t size) {
  void **entry = plumb_table_at_pointer(table, key);
  if (!*entry) *entry = plumb_arena_array(table->arena, 1, size);
  return *entry;
}

static binding *binding_of(ref_run *r, MlirValue x) {
  return entry_in(&r->values, x.ptr, sizeof(binding));
}

static int64_t symbol_value(void *r, const plumb_atom *symbol) {
  return *(int64_t *)entry_in(&((ref_run *)r)->symbols, symbol, sizeof(int64_t));
}

static void assign(ref_run *r, plumb_dim symbol, int64_t value) {
  *(int64_t *)entry_in(&r->symbols, symbol->latest, sizeof(int64_t)) = value;
  if (symbol->latest->number >= r->known_symbols) r->known_symbols = symbol->latest->number + 1;
}

int64_t plumb_runtime_size(ref_run *r, plumb_dim size) {
  return plumb_dim_evaluate(size, symbol_value, r);
}

void plumb_abandon_run(ref_run *r, MlirOperation op, const char *cause) {
  const char *location = plumb_describe_location(r->b, mlirOperationGetLocation(op));
  r->outcome.failure = plumb_format(r->b->arena, "%s%s%s", location, *location ? ": " : "", cause);
  longjmp(r->escape, 1);
}

ref_array plumb_operand_array(ref_run *r, MlirOperation op, size_t index) {
  return binding_of(r, plumb_operand(op, index))->array;
}

ref_array plumb_observed_operand(const ref_observation *observed, size_t index) {
  return plumb_operand_array(observed->run, plumb_producer(observed->value), index);
}

ref_array plumb_runtime_shape(ref_run *r, MlirOperation op, MlirValue x) {
  const plumb_shape *shape = plumb_shape_of(r->b, x);
  ref_array shape_only = {0};
  for (int i = 0; i < shape->rank; i++) {
    plumb_append_axis(&shape_only, plumb_runtime_size(r, shape->dims[i]), 0);
    if (shape_only.shape[i] < 0) plumb_abandon_run(r, op, "a size is negative");
  }
  return shape_only;
}

ref_array plumb_result_array(ref_run *r, MlirOperation op, bool rounds) {
  plumb_type type = plumb_type_of(r->b, plumb_result(op));
  bool bounded = rounds && r->request->bound_options && plumb_is_float(type);
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    bounded |= plumb_operand_array(r, op, i).store->bounds != NULL;
  ref_array shape_only = plumb_runtime_shape(r, op, plumb_result(op));
  return plumb_new_array(r->heap, type, shape_only.rank, shape_only.shape, bounded);
}

static void define(ref_run *r, MlirValue x, ref_array array) {
  binding *s = binding_of(r, x);
  if (s->uses) s->array.store->references--;  // A loop left early.
  *s = (binding){array};
  PLUMB_EACH_USE(use, x) { s->uses++; }
  if (s->uses) array.store->references++;
}

static MlirBlock defining_block(MlirValue x) {
  MlirOperation op = plumb_producer(x);
  return op.ptr ? mlirOperationGetBlock(op) : mlirBlockArgumentGetOwner(x);
}

// Releases each value of `block` that `op`, or an operation nested in it, uses.
static void release_operands(ref_run *r, MlirOperation op, MlirBlock block) {
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    if (defining_block(plumb_operand(op, i)).ptr != block.ptr) continue;
    binding *s = binding_of(r, plumb_operand(op, i));
    if (--s->uses == 0) s->array.store->references--;
  }
  for (int region = 0; region < plumb_region_count(op); region++) {
    PLUMB_EACH_OP(inner, plumb_body(op, region)) { release_operands(r, inner, block); }
  }
}

static ref_array eval_input(ref_run *r, MlirOperation op) {
  const plumb_tensor input = plumb_as_pairs(r->request->inputs[r->inputs_taken++]), *given = &input;
  plumb_type type = plumb_type_of(r->b, plumb_result(op));
  ref_array shape_only = plumb_runtime_shape(r, op, plumb_result(op));
  if (shape_only.rank != (int)given->rank ||
      memcmp(shape_only.shape, given->shape, given->rank * sizeof(int64_t)) != 0 ||
      plumb_format_of(type) != plumb_format_of(given->type))
    plumb_abandon_run(r, op,
                      plumb_format(r->b->arena, "input '%s' has another shape or type in the model",
                                   plumb_get_label(op)));
  // The model decides the signedness, and the caller the width, which a demotion flag may have
  // changed.
  plumb_type held = plumb_type_size(type) == plumb_type_size(given->type) ? type : given->type;
  ref_array x = plumb_borrow_array(r->heap, held, shape_only.rank, shape_only.shape, given->data);
  if (plumb_is_float(type)) x.store->narrowing = r->request->arithmetic.stored;
  return x;
}

static ref_array eval_seed(ref_run *r, MlirOperation op) {
  ref_array shape_only = plumb_runtime_shape(r, op, plumb_result(op));
  return plumb_borrow_array(r->heap, PLUMB_U64, shape_only.rank, shape_only.shape,
                            &r->request->seed);
}

static ref_evaluator *const evaluators[PLUMB_OP_KIND_COUNT] = {
    [PLUMB_OP_INPUT] = eval_input,           [PLUMB_OP_CONSTANT] = plumb_eval_constant,
    [PLUMB_OP_SIZES] = plumb_eval_sizes,     [PLUMB_OP_IOTA] = plumb_eval_iota,
    [PLUMB_OP_VIEW] = plumb_eval_view,       [PLUMB_OP_MAP] = plumb_eval_map,
    [PLUMB_OP_REDUCE] = plumb_eval_reduce,   [PLUMB_OP_SCAN] = plumb_eval_scan,
    [PLUMB_OP_SORT] = plumb_eval_sort,       [PLUMB_OP_CONCAT] = plumb_eval_concat,
    [PLUMB_OP_PAD] = plumb_eval_pad,         [PLUMB_OP_GATHER] = plumb_eval_gather,
    [PLUMB_OP_SCATTER] = plumb_eval_scatter, [PLUMB_OP_CONTRACT] = plumb_eval_contract,
    [PLUMB_OP_TOPK] = plumb_eval_sort,       [PLUMB_OP_FFT] = plumb_eval_fft,
    [PLUMB_OP_CONV] = plumb_eval_conv,       [PLUMB_OP_SEED] = eval_seed,
};

static void compute(ref_run *r, MlirOperation op, ref_evaluator *evaluate) {
  if (plumb_kind_of(r->b, op) == PLUMB_OP_PARAMETER)
    plumb_abandon_run(r, op, "the reference interpreter needs the value of each parameter");
  if (!evaluate) plumb_abandon_run(r, op, "the reference interpreter lacks this operation");
  ref_array y = evaluate(r, op);
  if (evaluate != plumb_eval_view) plumb_overflow_f16(r, op, &y);
  bool is_weight = evaluate != eval_input && evaluate != eval_seed;
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    is_weight &= plumb_operand_array(r, op, i).store->weight;
  y.store->weight = is_weight;  // A view shares its operand's store, so that is read first.
  define(r, plumb_result(op), y);
  plumb_origin origin = plumb_get_origin(r->b, plumb_result(op));
  if (!origin.name || !y.store->numbers || !plumb_array_count(&y)) return;
  const ref_arithmetic *arithmetic = &r->request->arithmetic;
  if (plumb_is_float(y.store->type) && (y.store->weight || !arithmetic->only_weights))
    y.store->narrowing = arithmetic->stored;
  ref_observation observed = {plumb_result(op),
                              origin.name,
                              0,
                              plumb_view_array(r, op, &y, &origin.view),
                              r->may_diverge,
                              r};
  r->request->observe(r->request->user, &observed);
}

static bool run_block(ref_run *r, MlirBlock block, bool outermost);

static void run_if(ref_run *r, MlirOperation op) {
  MlirBlock taken = plumb_body(op, plumb_runtime_size(r, plumb_get_condition(op)) ? 0 : 1);
  (void)run_block(r, taken, false);
  MlirOperation yield = mlirBlockGetTerminator(taken);
  plumb_dims symbols = plumb_get_symbols(op);
  for (size_t i = 0; i < symbols.count; i++)
    assign(r, symbols.items[i], plumb_runtime_size(r, plumb_get_sizes(yield).items[i]));
  for (size_t i = 0; i < plumb_operand_count(yield); i++)
    define(r, mlirOperationGetResult(op, (intptr_t)i), plumb_operand_array(r, yield, i));
  release_operands(r, yield, taken);
}

static ref_array new_stack(ref_run *r, MlirOperation loop, MlirValue x) {
  ref_array shape_only = plumb_runtime_shape(r, loop, x);
  ref_array stack = plumb_new_array(r->heap, plumb_type_of(r->b, x), shape_only.rank,
                                    shape_only.shape, r->request->bound_options);
  plumb_clear_array(&stack);  // The loop may end early.
  return stack;
}

// Defines a carried value, and those of its dimensions that are among the loop's `symbols`.
static void define_carried(ref_run *r, MlirValue x, ref_array value, plumb_dims symbols) {
  for (int axis = 0; axis < value.rank; axis++)
    for (size_t i = 0; i < symbols.count; i++)
      if (symbols.items[i] == plumb_size_of(r->b, x, axis))
        assign(r, symbols.items[i], value.shape[axis]);
  define(r, x, value);
}

// The loop's results hold the carried values between iterations.
static void run_loop(ref_run *r, MlirOperation op) {
  MlirBlock body = plumb_body(op, 0);
  MlirOperation yield = mlirBlockGetTerminator(body);
  size_t carried = plumb_operand_count(op), count = plumb_operand_count(yield);
  ref_array *results = entry_in(&r->values, op.ptr, count * sizeof *results);
  for (size_t i = 0; i < count; i++) {
    results[i] = i < carried ? plumb_operand_array(r, op, i)
                             : new_stack(r, op, mlirOperationGetResult(op, (intptr_t)i));
    results[i].store->references++;
  }
  for (int64_t trip = 0, trips = plumb_runtime_size(r, plumb_get_trips(op)); trip < trips; trip++) {
    assign(r, plumb_get_counter(op), trip);
    for (size_t i = 0; i < carried; i++)
      define_carried(r, mlirBlockGetArgument(body, (intptr_t)i), results[i], plumb_get_within(op));
    if (!run_block(r, body, false)) break;
    for (size_t i = 0; i < carried; i++) {
      results[i].store->references--;
      results[i] = plumb_operand_array(r, yield, i);
      results[i].store->references++;
    }
    for (size_t i = carried; i < count; i++) {
      ref_array row = plumb_trailing_axes(&results[i], 1), x = plumb_operand_array(r, yield, i);
      row.offset = trip * results[i].strides[0];
      plumb_copy_array(&row, &x);
    }
    release_operands(r, yield, body);
  }
  for (size_t i = 0; i < count; i++) {
    define_carried(r, mlirOperationGetResult(op, (intptr_t)i), results[i], plumb_get_symbols(op));
    results[i].store->references--;
  }
}

static void bind(ref_run *r, MlirOperation op) {
  ref_array x = plumb_operand_array(r, op, 0);
  double bound;
  assign(r, plumb_get_symbol(op), plumb_read_at(x.store, x.offset, &bound).integer);
  r->may_diverge |= bound != 0;
}

static void check(ref_run *r, MlirOperation op) {
  if (plumb_runtime_size(r, plumb_get_margin(op)) >= 0) return;
  plumb_abandon_run(r, op,
                    plumb_format(r->b->arena, "the condition %s fails", plumb_get_claim(op)));
}

static void check_assertion(ref_run *r, MlirOperation op) {
  ref_array x = plumb_operand_array(r, op, 0);
  double bound;
  int64_t value = plumb_read_at(x.store, x.offset, &bound).integer;
  if (!plumb_is_in_range(value, plumb_runtime_size(r, plumb_get_min(op)),
                         plumb_runtime_size(r, plumb_get_max(op))))
    plumb_abandon_run(r, op,
                      plumb_format(r->b->arena, "the value %" PRId64 " is not valid", value));
}

// Runs up to the terminator. False if a `while` ends it first.
static bool run_block(ref_run *r, MlirBlock block, bool outermost) {
  size_t done = 0, total = 0;
  if (outermost) PLUMB_EACH_OP(op, block) total++;
  PLUMB_EACH_OP(op, block) {
    plumb_op_kind kind = plumb_kind_of(r->b, op);
    if (outermost) r->request->progress(r->request->user, done++, total);
    switch (kind) {
      case PLUMB_OP_YIELD: return true;
      case PLUMB_OP_WHILE:
        if (plumb_runtime_size(r, plumb_get_condition(op)) <= 0) return false;
        break;
      case PLUMB_OP_BIND: bind(r, op); break;
      case PLUMB_OP_CHECK: check(r, op); break;
      case PLUMB_OP_ASSERT: check_assertion(r, op); break;
      case PLUMB_OP_IF: run_if(r, op); break;
      case PLUMB_OP_LOOP: run_loop(r, op); break;
      default: compute(r, op, evaluators[kind]);
    }
    release_operands(r, op, block);
    plumb_free_stores(r->heap, false);
  }
  return true;
}

static void measure_inputs(ref_run *r, MlirBlock body) {
  const plumb_tensor *given = r->request->inputs;
  PLUMB_EACH_OP(op, body) {
    if (plumb_kind_of(r->b, op) != PLUMB_OP_INPUT) continue;
    const plumb_shape *shape = plumb_shape_of(r->b, plumb_result(op));
    for (int i = 0; i < shape->rank; i++)
      if (!plumb_dim_is_static(shape->dims[i])) assign(r, shape->dims[i], given->shape[i]);
    given++;
  }
}

static void run_function(ref_run *r) {
  if (setjmp(r->escape)) return;
  MlirBlock body = plumb_body(r->request->function, 0);
  measure_inputs(r, body);
  (void)run_block(r, body, true);
  MlirOperation yield = mlirBlockGetTerminator(body);
  for (size_t i = 0; i < plumb_operand_count(yield); i++) {
    ref_observation observed = {plumb_operand(yield, i),          NULL,           i,
                                plumb_operand_array(r, yield, i), r->may_diverge, r};
    r->request->observe(r->request->user, &observed);
  }
}

ref_outcome plumb_interpret(plumb_builder *b, ref_heap *heap, const ref_request *request) {
  plumb_arena tables = {0};
  ref_run r = {b, heap, request, .values.arena = &tables, .symbols.arena = &tables};
  run_function(&r);
  plumb_free_stores(heap, true);
  plumb_arena_free(&tables);
  return r.outcome;
}
