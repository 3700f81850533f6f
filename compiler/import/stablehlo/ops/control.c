// control.c: branches, loops, tuples, and the operations that only pass values on.
#include "import/mlir/control.h"

#include "import/stablehlo/node.h"
#include "ir/ops.h"
#include "ir/tensor/control.h"

static MlirValue lower_tuple(plumb_builder *b, const mlir_node *node) {
  (void)b;
  node->out[0] = (mlir_value){.count = node->input_count, .items = node->operands};
  return (MlirValue){0};
}

static MlirValue lower_get_element(plumb_builder *b, const mlir_node *node) {
  int64_t index = *plumb_mlir_exact_ints(node, "index", 1, 0, -1);
  if (index < 0 || (uint64_t)index >= node->operands[0].count)
    plumb_refuse(b, "a tuple of %zu has no element %lld", node->operands[0].count,
                 (long long)index);
  node->out[0] = node->operands[0].items[index];
  return node->out[0].tensor;
}

static MlirValue lower_first(plumb_builder *b, const mlir_node *node) {
  (void)b;
  return plumb_mlir_give(node, (mlir_values){1, node->operands});
}

static MlirValue lower_composite(plumb_builder *b, const mlir_node *node) {
  (void)b;
  return plumb_mlir_give(node,
                         plumb_mlir_call(node, "decomposition", plumb_mlir_operands(node, 0)));
}

// The variant says whether it is an `if`. Until 2022, each branch took an operand of its own.
static MlirValue lower_case(plumb_builder *b, const mlir_node *node) {
  MlirValue selector = plumb_mlir_input_of_rank(node, 0, 0);
  mlir_values *own = PLUMB_NEW(b->arena, mlir_values,
                               node->input_count + (size_t)plumb_region_count(node->source) + 1);
  for (size_t i = 1; i < node->input_count; i++) own[i - 1] = (mlir_values){1, &node->operands[i]};
  if (node->op->variant)
    return plumb_mlir_give(node, plumb_mlir_if(node, selector, own[0], own[1]));
  plumb_dim index = plumb_bind(b, selector, "branch", (plumb_range){INT32_MIN, INT32_MAX});
  return plumb_mlir_give(node, plumb_mlir_case(node, index, own));
}

static plumb_dim known_integer(plumb_builder *b, MlirValue x) {
  bool is_count = x.ptr && !plumb_rank_of(b, x) &&
                  (plumb_type_of(b, x) == PLUMB_I32 || plumb_type_of(b, x) == PLUMB_I64);
  const plumb_dim *known = is_count ? plumb_known_dims(b, x) : NULL;
  return known ? *known : NULL;
}

// Of a source value in one of a loop's regions, if it is known before the loop.
static plumb_dim known_before(const mlir_node *node, int region, MlirValue source) {
  MlirOperation op = plumb_producer(source);
  if (plumb_hlo_is_op(op, "constant", 0) && plumb_attribute_of(op, "value").ptr)
    return known_integer(node->b,
                         plumb_mlir_constant(node, plumb_attribute_of(op, "value")).tensor);
  for (size_t i = 0; i < node->input_count; i++)
    if (plumb_mlir_argument(node, region, i).ptr == source.ptr)
      return plumb_mlir_is_invariant(node, i) ? known_integer(node->b, node->in[i]) : NULL;
  const mlir_value *outer = plumb_mlir_look_up(node->scope, source);
  return outer ? known_integer(node->b, outer->tensor) : NULL;
}

// Whether it is known, and a difference of two such cannot wrap.
static bool fits_a_dimension(plumb_dim x) {
  return x && plumb_dim_range(x).low >= -PLUMB_MAX_DIMENSION &&
         plumb_dim_range(x).high <= PLUMB_MAX_DIMENSION;
}

// Matches `while x < limit: x = x + 1` for operand i.
static mlir_counter find_counter(const mlir_node *node, size_t i) {
  mlir_node test = *node;
  test.source = plumb_producer(plumb_mlir_yielded(node, MLIR_CONDITION, 0));
  MlirOperation step = plumb_producer(plumb_mlir_yielded(node, MLIR_BODY, i));
  if (!plumb_hlo_is_op(test.source, "compare", 2) || !plumb_hlo_is_op(step, "add", 2) ||
      plumb_operand(test.source, 0).ptr != plumb_mlir_argument(node, MLIR_CONDITION, i).ptr ||
      plumb_operand(step, 0).ptr != plumb_mlir_argument(node, MLIR_BODY, i).ptr ||
      plumb_mlir_choice(&test, "comparison_direction", "EQ LT LE NE GE GT") != 1)
    return (mlir_counter){0};
  plumb_dim first = known_integer(node->b, node->in[i]);
  plumb_dim limit = known_before(node, MLIR_CONDITION, plumb_operand(test.source, 1));
  plumb_dim increment = known_before(node, MLIR_BODY, plumb_operand(step, 1));
  if (!fits_a_dimension(first) || !fits_a_dimension(limit) || !increment ||
      !plumb_dim_is(increment, 1))
    return (mlir_counter){0};
  return (mlir_counter){i, first,
                        plumb_dim_max(plumb_dim_sub(limit, first), plumb_dim_of(node->b, 0))};
}

static MlirValue lower_while(plumb_builder *b, const mlir_node *node) {
  (void)b;
  mlir_counter counter = {0};
  for (size_t i = 0; !counter.trips && i < node->input_count; i++) counter = find_counter(node, i);
  return plumb_mlir_give(node, plumb_mlir_while(node, counter));
}

// Moves the scanned axis to the front, in the order in which the scan visits it. `back` undoes
// that.
static MlirValue in_step_order(const mlir_node *node, MlirValue x, bool back) {
  plumb_builder *b = node->b;
  int axis = plumb_mlir_axis(node, "dimension", plumb_rank_of(b, x));
  x = back ? plumb_move_axis(b, x, 0, axis) : plumb_move_axis(b, x, axis, 0);
  return plumb_mlir_int(node, "is_reverse", false) ? plumb_reverse(b, x, back ? axis : 0) : x;
}

// Its operands, its body's arguments and both their results are sequences first, and then states.
static MlirValue lower_scan(plumb_builder *b, const mlir_node *node) {
  size_t count = (size_t)*plumb_mlir_exact_ints(node, "operandSegmentSizes", 2, 0, 0);
  if (!count || count > node->input_count) plumb_refuse(b, "it needs a sequence");
  mlir_tensors x = plumb_hlo_tensors(node, 0, node->input_count);
  size_t sequences = plumb_hlo_tensors(node, 0, count).count, states = x.count - sequences;
  for (size_t i = 0; i < sequences; i++) x.items[i] = in_step_order(node, x.items[i], false);
  plumb_dim steps = plumb_size_of(b, x.items[0], 0);
  for (size_t i = 0; i < sequences; i++)
    plumb_require_equal(b, plumb_size_of(b, x.items[i], 0), steps, "a sequence's length");
  plumb_region loop = plumb_loop_begin(b, steps, false, states, x.items + sequences);
  for (size_t i = 0; i < x.count; i++)
    x.items[i] =
        i < sequences ? plumb_at(b, x.items[i], 0, loop.counter) : loop.values[i - sequences];
  mlir_values arguments = plumb_mlir_unflatten(b, plumb_mlir_operands(node, 0), x.items);
  mlir_tensors y = plumb_mlir_flatten(b, plumb_mlir_region(node, 0, arguments));
  if (y.count < states) plumb_refuse(b, "its body must give each state");
  size_t stacked = y.count - states;
  MlirValue *next = PLUMB_NEW(b->arena, MlirValue, y.count);
  for (size_t i = 0; i < y.count; i++) next[i] = y.items[(i + stacked) % y.count];
  plumb_loop_end(b, &loop, stacked, next);
  for (size_t i = 0; i < y.count; i++)
    y.items[i] =
        i < stacked ? in_step_order(node, loop.values[states + i], true) : loop.values[i - stacked];
  return plumb_hlo_give_tensors(node, y.count, y.items);
}

const mlir_op plumb_hlo_control_ops[] = {
    {"tuple", lower_tuple, 0, MLIR_ANYTHING},
    {"get_tuple_element", lower_get_element, 1, MLIR_TUPLES},
    {"create_token", plumb_mlir_lower_nothing},
    {"after_all", plumb_mlir_lower_nothing, 0, MLIR_ANYTHING},
    {"add_dependency", lower_first, 2, MLIR_ANYTHING},
    {"copy", lower_first, 1, MLIR_ANYTHING},
    {"optimization_barrier", plumb_mlir_lower_identity, 0, MLIR_ANYTHING},
    {"composite", lower_composite, 0, MLIR_ANYTHING},
    {"case", lower_case, 1, MLIR_ANYTHING},
    {"if", lower_case, 1, MLIR_ANYTHING, true},
    {"while", lower_while, 0, MLIR_ANYTHING},
    {"scan", lower_scan, 1, MLIR_COMPLEX | MLIR_MORE},
    {NULL},
};
