// interpret.c: walks a function in order, and holds each value until its last use.
#include <inttypes.h>
#include <string.h>

#include "ir/tensor/number.h"
#include "reference/steps.h"

typedef struct slot {
  ref_array array;
  size_t uses;  // That are still to come.
} slot;

static void *entry_in(plumb_table *table, const void *key, size_t size) {
  void **entry = plumb_table_at_pointer(table, key);
  if (!*entry) *entry = plumb_arena_array(table->arena, 1, size);
  return *entry;
}

static slot *slot_of(ref_run *r, MlirValue x) { return entry_in(&r->values, x.ptr, sizeof(slot)); }

static int64_t symbol_value(void *r, const plumb_atom *symbol) {
  return *(int64_t *)entry_in(&((ref_run *)r)->symbols, symbol, sizeof(int64_t));
}

static void assign(ref_run *r, plumb_dim symbol, int64_t value) {
  *(int64_t *)entry_in(&r->symbols, symbol->latest, sizeof(int64_t)) = value;
  if (symbol->latest->number >= r->known_symbols) r->known_symbols = symbol->latest->number + 1;
}

int64_t plumb_size_now(ref_run *r, plumb_dim size) {
  return plumb_dim_evaluate(size, symbol_value, r);
}

void plumb_abandon_run(ref_run *r, MlirOperation op, const char *cause) {
  const char *place = plumb_describe_location(r->b, mlirOperationGetLocation(op));
  r->outcome.failure = plumb_format(r->b->arena, "%s%s%s", place, *place ? ": " : "", cause);
  longjmp(r->escape, 1);
}

ref_array plumb_operand_array(ref_run *r, MlirOperation op, size_t index) {
  return slot_of(r, plumb_operand(op, index))->array;
}

ref_array plumb_outline_of(ref_run *r, MlirOperation op, MlirValue x) {
  const plumb_shape *shape = plumb_shape_of(r->b, x);
  ref_array outline = {0};
  for (int i = 0; i < shape->rank; i++) {
    plumb_append_axis(&outline, plumb_size_now(r, shape->dims[i]), 0);
    if (outline.shape[i] < 0) plumb_abandon_run(r, op, "a size is negative");
  }
  return outline;
}

ref_array plumb_result_array(ref_run *r, MlirOperation op, bool rounds) {
  plumb_type type = plumb_type_of(r->b, plumb_result(op));
  bool bounded = rounds && r->request->allowance && plumb_is_float(type);
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    bounded |= plumb_operand_array(r, op, i).store->bounds != NULL;
  ref_array outline = plumb_outline_of(r, op, plumb_result(op));
  return plumb_new_array(r->heap, type, outline.rank, outline.shape, bounded);
}

static void define(ref_run *r, MlirValue x, ref_array array) {
  slot *s = slot_of(r, x);
  if (s->uses) s->array.store->holders--;  // A loop left early.
  *s = (slot){array};
  PLUMB_EACH_USE(use, x) { s->uses++; }
  if (s->uses) array.store->holders++;
}

static MlirBlock home_of(MlirValue x) {
  MlirOperation op = plumb_producer(x);
  return op.ptr ? mlirOperationGetBlock(op) : mlirBlockArgumentGetOwner(x);
}

// Counts off the uses, by `op` and all within it, of the values of `block`.
static void release_operands(ref_run *r, MlirOperation op, MlirBlock block) {
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    if (home_of(plumb_operand(op, i)).ptr != block.ptr) continue;
    slot *s = slot_of(r, plumb_operand(op, i));
    if (--s->uses == 0) s->array.store->holders--;
  }
  for (int region = 0; region < plumb_region_count(op); region++) {
    PLUMB_EACH_OP(inner, plumb_body(op, region)) { release_operands(r, inner, block); }
  }
}

static ref_array step_input(ref_run *r, MlirOperation op) {
  const plumb_tensor input = plumb_as_pairs(r->request->inputs[r->inputs_taken++]), *given = &input;
  plumb_type type = plumb_type_of(r->b, plumb_result(op));
  ref_array outline = plumb_outline_of(r, op, plumb_result(op));
  if (outline.rank != (int)given->rank ||
      memcmp(outline.shape, given->shape, given->rank * sizeof(int64_t)) != 0 ||
      plumb_format_of(type) != plumb_format_of(given->type))
    plumb_abandon_run(r, op,
                      plumb_format(r->b->arena, "input '%s' has another shape or type in the model",
                                   plumb_get_label(op)));
  // Signedness is the model's, and width the caller's.
  plumb_type held = plumb_type_size(type) == plumb_type_size(given->type) ? type : given->type;
  ref_array x = plumb_borrow_array(r->heap, held, outline.rank, outline.shape, given->data);
  if (plumb_is_float(type)) x.store->narrowing = r->request->arithmetic.stored;
  return x;
}

static ref_array step_seed(ref_run *r, MlirOperation op) {
  ref_array outline = plumb_outline_of(r, op, plumb_result(op));
  return plumb_borrow_array(r->heap, PLUMB_U64, outline.rank, outline.shape, &r->request->seed);
}

static ref_step *const steps[PLUMB_OP_KIND_COUNT] = {
    [PLUMB_OP_INPUT] = step_input,           [PLUMB_OP_CONSTANT] = plumb_step_constant,
    [PLUMB_OP_SIZES] = plumb_step_sizes,     [PLUMB_OP_IOTA] = plumb_step_iota,
    [PLUMB_OP_VIEW] = plumb_step_view,       [PLUMB_OP_MAP] = plumb_step_map,
    [PLUMB_OP_REDUCE] = plumb_step_reduce,   [PLUMB_OP_SCAN] = plumb_step_scan,
    [PLUMB_OP_SORT] = plumb_step_sort,       [PLUMB_OP_CONCAT] = plumb_step_concat,
    [PLUMB_OP_PAD] = plumb_step_pad,         [PLUMB_OP_GATHER] = plumb_step_gather,
    [PLUMB_OP_SCATTER] = plumb_step_scatter, [PLUMB_OP_CONTRACT] = plumb_step_contract,
    [PLUMB_OP_CONV] = plumb_step_conv,       [PLUMB_OP_SEED] = step_seed,
};

static void compute(ref_run *r, MlirOperation op, ref_step *step) {
  if (!step) plumb_abandon_run(r, op, "the reference interpreter lacks this operation");
  ref_array y = step(r, op);
  if (step != plumb_step_view) plumb_overflow_f16(r, op, &y);
  y.store->weight = step != step_input && step != step_seed;
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    y.store->weight &= plumb_operand_array(r, op, i).store->weight;
  define(r, plumb_result(op), y);
  plumb_origin origin = plumb_get_origin(r->b, plumb_result(op));
  if (!origin.name || !y.store->numbers || !plumb_array_count(&y)) return;
  const ref_arithmetic *arithmetic = &r->request->arithmetic;
  if (plumb_is_float(y.store->type) && (y.store->weight || !arithmetic->only_weights))
    y.store->narrowing = arithmetic->stored;
  ref_sighting sighting = {
      plumb_result(op), origin.name, 0, plumb_view_array(r, op, &y, &origin.view), r->astray, r};
  r->request->see(r->request->user, &sighting);
}

static bool run_block(ref_run *r, MlirBlock block, bool outermost);

static void run_if(ref_run *r, MlirOperation op) {
  MlirBlock taken = plumb_body(op, plumb_size_now(r, plumb_get_condition(op)) ? 0 : 1);
  (void)run_block(r, taken, false);
  MlirOperation yield = mlirBlockGetTerminator(taken);
  plumb_dims symbols = plumb_get_symbols(op);
  for (size_t i = 0; i < symbols.count; i++)
    assign(r, symbols.items[i], plumb_size_now(r, plumb_get_sizes(yield).items[i]));
  for (size_t i = 0; i < plumb_operand_count(yield); i++)
    define(r, mlirOperationGetResult(op, (intptr_t)i), plumb_operand_array(r, yield, i));
  release_operands(r, yield, taken);
}

static ref_array new_stack(ref_run *r, MlirOperation loop, MlirValue x) {
  ref_array outline = plumb_outline_of(r, loop, x);
  return plumb_new_array(r->heap, plumb_type_of(r->b, x), outline.rank, outline.shape,
                         r->request->allowance);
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
    results[i].store->holders++;
  }
  for (int64_t trip = 0, trips = plumb_size_now(r, plumb_get_trips(op)); trip < trips; trip++) {
    assign(r, plumb_get_counter(op), trip);
    for (size_t i = 0; i < carried; i++)
      define_carried(r, mlirBlockGetArgument(body, (intptr_t)i), results[i], plumb_get_within(op));
    if (!run_block(r, body, false)) break;
    for (size_t i = 0; i < carried; i++) {
      results[i].store->holders--;
      results[i] = plumb_operand_array(r, yield, i);
      results[i].store->holders++;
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
    results[i].store->holders--;
  }
}

static void bind(ref_run *r, MlirOperation op) {
  ref_array x = plumb_operand_array(r, op, 0);
  double bound;
  assign(r, plumb_get_symbol(op), plumb_read_at(x.store, x.offset, &bound).integer);
  r->astray |= bound != 0;
}

static void check(ref_run *r, MlirOperation op) {
  if (plumb_size_now(r, plumb_get_margin(op)) >= 0) return;
  plumb_abandon_run(r, op,
                    plumb_format(r->b->arena, "the condition %s fails", plumb_get_claim(op)));
}

static void check_assertion(ref_run *r, MlirOperation op) {
  ref_array x = plumb_operand_array(r, op, 0);
  double bound;
  int64_t value = plumb_read_at(x.store, x.offset, &bound).integer;
  if (!plumb_is_in_range(value, plumb_size_now(r, plumb_get_min(op)),
                         plumb_size_now(r, plumb_get_max(op))))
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
        if (plumb_size_now(r, plumb_get_condition(op)) <= 0) return false;
        break;
      case PLUMB_OP_BIND: bind(r, op); break;
      case PLUMB_OP_CHECK: check(r, op); break;
      case PLUMB_OP_ASSERT: check_assertion(r, op); break;
      case PLUMB_OP_IF: run_if(r, op); break;
      case PLUMB_OP_LOOP: run_loop(r, op); break;
      default: compute(r, op, steps[kind]);
    }
    release_operands(r, op, block);
    plumb_sweep(r->heap, false);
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
    ref_sighting sighting = {plumb_operand(yield, i),          NULL,      i,
                             plumb_operand_array(r, yield, i), r->astray, r};
    r->request->see(r->request->user, &sighting);
  }
}

ref_outcome plumb_interpret(plumb_builder *b, ref_heap *heap, const ref_request *request) {
  plumb_arena tables = {0};
  ref_run r = {b, heap, request, .values.arena = &tables, .symbols.arena = &tables};
  run_function(&r);
  plumb_sweep(heap, true);
  plumb_arena_free(&tables);
  return r.outcome;
}
