// tensor.c: the operations that combine or rearrange elements.
#include "ir/tensor/tensor.h"

#include "ir/ops.h"
#include "ir/shape/checks.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"

static bool is_empty(plumb_builder *b, const plumb_shape *shape) {
  return plumb_dim_is(plumb_shape_count(&b->symbols, shape), 0);
}

static MlirValue zeros(plumb_builder *b, plumb_type type, const plumb_shape *shape) {
  return plumb_filled(b, type, shape, (plumb_number){0});
}

static plumb_type common_type(plumb_builder *b, MlirValue x, MlirValue y) {
  plumb_type type = plumb_type_of(b, x), other = plumb_type_of(b, y);
  if (type != other)
    plumb_refuse(b, "the operands have different types, %s and %s", plumb_type_name(type),
                 plumb_type_name(other));
  return type;
}

static MlirOperation combine(plumb_builder *b, plumb_op_kind kind, plumb_fn fn, size_t count,
                             const MlirValue *operands, const plumb_shape *shape) {
  plumb_type type = plumb_type_of(b, operands[0]);
  if (!(plumb_fns[fn].kinds & plumb_type_kind(type)))
    plumb_refuse(b, "'%s' is not defined on %s", plumb_fns[fn].name, plumb_type_name(type));
  MlirOperation op = plumb_create_value(b, kind, count, operands, type, shape);
  plumb_set_fn(op, fn);
  return op;
}

MlirValue plumb_reduce(plumb_builder *b, plumb_fn fn, MlirValue x, plumb_axes axes) {
  plumb_shape shape = *plumb_shape_of(b, x);
  plumb_type type = plumb_type_of(b, x);
  if (axes >> shape.rank) plumb_refuse(b, "a reduced axis lies beyond rank %d", shape.rank);
  for (int i = 0; i < shape.rank; i++) {
    if (plumb_dim_is(shape.dims[i], 1)) axes &= ~plumb_axis(i);
    if (axes & plumb_axis(i)) shape.dims[i] = plumb_dim_of(b, 1);
  }
  if (!axes) return x;
  if (is_empty(b, plumb_shape_of(b, x)))
    return plumb_filled(b, type, &shape, plumb_identity(fn, type));
  MlirOperation op = combine(b, PLUMB_OP_REDUCE, fn, 1, &x, &shape);
  plumb_set_axes(b, op, axes);
  return plumb_fold_small(b, op);
}

MlirValue plumb_scan(plumb_builder *b, plumb_fn fn, MlirValue x) {
  return plumb_scan_along(b, fn, x, plumb_rank_of(b, x) - 1);
}

MlirValue plumb_scan_along(plumb_builder *b, plumb_fn fn, MlirValue x, int axis) {
  if (plumb_dim_is(plumb_size_of(b, x, axis), 1) || is_empty(b, plumb_shape_of(b, x))) return x;
  MlirOperation op = combine(b, PLUMB_OP_SCAN, fn, 1, &x, plumb_shape_of(b, x));
  if (axis != plumb_rank_of(b, x) - 1) plumb_set_axis(b, op, axis);
  return plumb_result(op);
}

int plumb_ordered_axis(plumb_builder *b, MlirOperation op) {
  return plumb_has_axis(op) ? (int)plumb_get_axis(op) : plumb_rank_of(b, plumb_result(op)) - 1;
}

MlirValue plumb_sort(plumb_builder *b, MlirValue x, bool descending) {
  return plumb_topk(b, x, plumb_size_of(b, x, -1), descending);
}

MlirValue plumb_topk(plumb_builder *b, MlirValue x, plumb_dim k, bool descending) {
  plumb_shape shape = *plumb_shape_of(b, x);
  plumb_dim length = plumb_size_of(b, x, -1);
  shape.dims[shape.rank - 1] = k;
  if (plumb_dim_is(length, 1) || is_empty(b, &shape) || is_empty(b, plumb_shape_of(b, x)))
    return zeros(b, PLUMB_I64, &shape);
  plumb_op_kind kind = k == length ? PLUMB_OP_SORT : PLUMB_OP_TOPK;
  MlirOperation op = plumb_create_value(b, kind, 1, &x, PLUMB_I64, &shape);
  plumb_set_descending(b, op, descending);
  return plumb_result(op);
}

MlirValue plumb_concat(plumb_builder *b, size_t count, const MlirValue *parts, int axis) {
  if (!count) plumb_refuse(b, "there is nothing to concatenate");
  plumb_shape shape = *plumb_shape_of(b, parts[0]);
  plumb_dim total = plumb_dim_times(plumb_size_of(b, parts[0], axis), 0);
  if (axis < 0) axis += shape.rank;
  PLUMB_LIST(MlirValue) kept = {0};
  for (size_t i = 0; i < count; i++) {
    (void)common_type(b, parts[0], parts[i]);
    shape.dims[axis] = plumb_size_of(b, parts[i], axis);
    MlirValue part = plumb_expect_shape(b, parts[i], &shape, "a concatenated operand");
    if (!plumb_dim_is(shape.dims[axis], 0)) PLUMB_PUSH(b->arena, kept, part);
    total = plumb_dim_add(total, shape.dims[axis]);
  }
  shape.dims[axis] = total;
  plumb_type type = plumb_type_of(b, parts[0]);
  if (is_empty(b, &shape)) return zeros(b, type, &shape);
  if (kept.count == 1) return kept.items[0];
  MlirOperation op = plumb_create_value(b, PLUMB_OP_CONCAT, kept.count, kept.items, type, &shape);
  plumb_set_axis(b, op, axis);
  return plumb_fold_small(b, op);
}

MlirValue plumb_pad(plumb_builder *b, MlirValue x, const plumb_dim *low, const plumb_dim *high,
                    MlirValue value) {
  plumb_shape shape = *plumb_shape_of(b, x);
  for (int i = 0; i < shape.rank; i++) {
    plumb_require_at_least(b, low[i], 0, "the padding");
    plumb_require_at_least(b, high[i], 0, "the padding");
    shape.dims[i] = plumb_dim_add(shape.dims[i], plumb_dim_add(low[i], high[i]));
  }
  if (plumb_same_shape(&shape, plumb_shape_of(b, x))) return x;
  plumb_type type = common_type(b, x, value);
  value = plumb_reshape(b, value, &(plumb_shape){0});
  if (is_empty(b, plumb_shape_of(b, x))) return plumb_broadcast(b, value, &shape);
  MlirOperation op = plumb_create_value(b, PLUMB_OP_PAD, 2, (MlirValue[]){x, value}, type, &shape);
  plumb_set_low(b, op, (size_t)shape.rank, low);
  return plumb_fold_small(b, op);
}

// The one value that an index holds everywhere, if it is known.
static plumb_dim uniform_index(plumb_builder *b, MlirValue index) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, index, &view);
  for (int i = 0; i < view.shape.rank; i++)
    if (!plumb_dim_is(view.strides[i], 0) && !plumb_dim_is(view.shape.dims[i], 1)) return NULL;
  view.shape.rank = 0;
  const plumb_dim *known = plumb_known_dims(b, plumb_apply_view(b, source, &view));
  return known ? known[0] : NULL;
}

// source[index, ...] as a view, for an index on its first axis that is the same everywhere.
static MlirValue pick(plumb_builder *b, MlirValue source, plumb_dim index) {
  plumb_dim last = plumb_dim_plus(plumb_size_of(b, source, 0), -1);
  index = plumb_dim_max(plumb_dim_min(index, last), plumb_dim_of(b, 0));
  return plumb_squeeze(b, plumb_narrow(b, source, 0, index, plumb_dim_of(b, 1)), plumb_axis(0));
}

// Whether a gather with a uniform index may become a view. If the result may be empty, the index
// may be out of range, and a kernel may hoist the load of a broadcast element out of an empty loop.
static bool may_pick(plumb_builder *b, MlirValue source, int count) {
  plumb_view view;
  (void)plumb_split_view(b, source, &view);
  for (int i = count; !plumb_dim_at_least(view.shape.dims[0], 1) && i < view.shape.rank; i++)
    if (plumb_dim_is(view.strides[i], 0) && !plumb_dim_at_least(view.shape.dims[i], 1))
      return false;
  return true;
}

static plumb_shape gathered_shape(plumb_builder *b, MlirValue source, int count,
                                  const MlirValue *indices) {
  plumb_shape shape = {0};
  for (int i = count; i < plumb_rank_of(b, source); i++)
    plumb_add_axis(b, &shape, plumb_size_of(b, source, i));
  for (int k = 0; k < count; k++) {
    if (plumb_type_of(b, indices[k]) != PLUMB_I64 || plumb_rank_of(b, indices[k]) > shape.rank)
      plumb_refuse(b, "the indices of a gather must be i64, and no higher in rank than its result");
    shape = plumb_broadcast_shapes(b, &shape, plumb_shape_of(b, indices[k]));
  }
  return shape;
}

MlirValue plumb_gather(plumb_builder *b, MlirValue source, int count, const MlirValue *indices) {
  plumb_shape shape = gathered_shape(b, source, count, indices), whole = {0};
  plumb_type type = plumb_type_of(b, source);
  if (is_empty(b, &shape)) return zeros(b, type, &shape);
  plumb_dim any = plumb_dim_min(plumb_shape_count(&b->symbols, &shape), plumb_dim_of(b, 1));
  MlirValue operands[PLUMB_RANK_LIMIT + 1];
  for (int k = 0; k < count; k++) {
    plumb_add_axis(b, &whole, plumb_size_of(b, source, k));
    plumb_require_at_most(b, any, whole.dims[k], "the number of elements taken from an empty axis");
    operands[k + 1] = plumb_broadcast(b, indices[k], &shape);
  }
  for (int i = 0; i < shape.rank; i++) plumb_add_axis(b, &whole, shape.dims[i]);
  operands[0] = plumb_broadcast(b, source, &whole);
  if (!count) return operands[0];
  plumb_dim first = uniform_index(b, operands[1]);
  if (first && may_pick(b, operands[0], count))
    return plumb_gather(b, pick(b, operands[0], first), count - 1, operands + 2);
  return plumb_fold_small(
      b, plumb_create_value(b, PLUMB_OP_GATHER, (size_t)count + 1, operands, type, &shape));
}

MlirValue plumb_scatter(plumb_builder *b, plumb_fn fn, MlirValue target, MlirValue positions,
                        MlirValue updates) {
  return plumb_scatter_apart(b, fn, target, positions, updates, 0);
}

MlirValue plumb_scatter_apart(plumb_builder *b, plumb_fn fn, MlirValue target, MlirValue positions,
                              MlirValue updates, plumb_axes apart) {
  (void)common_type(b, target, updates);
  if (plumb_type_of(b, positions) != PLUMB_I64) plumb_refuse(b, "positions must be i64");
  plumb_shape shape =
      plumb_broadcast_shapes(b, plumb_shape_of(b, positions), plumb_shape_of(b, updates));
  if (is_empty(b, &shape) || is_empty(b, plumb_shape_of(b, target))) return target;
  positions = plumb_broadcast(b, positions, &shape);
  updates = plumb_broadcast(b, updates, &shape);
  MlirOperation op = combine(b, PLUMB_OP_SCATTER, fn, 3, (MlirValue[]){target, positions, updates},
                             plumb_shape_of(b, target));
  if (apart) plumb_set_axes(b, op, apart);
  return plumb_result(op);
}

static plumb_type product_type(plumb_builder *b, MlirValue x, MlirValue y) {
  plumb_type type = common_type(b, x, y);
  if (type == PLUMB_BOOL) plumb_refuse(b, "booleans cannot be multiplied");
  return type;
}

MlirValue plumb_contract(plumb_builder *b, MlirValue lhs, MlirValue rhs, int batch, int k_axes) {
  plumb_type type = product_type(b, lhs, rhs);
  const plumb_shape *left = plumb_shape_of(b, lhs);
  if (left->rank < batch + k_axes || plumb_rank_of(b, rhs) != batch + k_axes + 1)
    plumb_refuse(b, "operands of rank %d and %d cannot be multiplied", left->rank,
                 plumb_rank_of(b, rhs));
  plumb_shape right = *plumb_shape_of(b, rhs), shape = *left;
  shape.rank -= k_axes;
  for (int i = 0; i < batch + k_axes; i++)
    right.dims[i] = left->dims[i < batch ? i : shape.rank + i - batch];
  rhs = plumb_expect_shape(b, rhs, &right, "the right operand of the matmul");
  plumb_add_axis(b, &shape, right.dims[batch + k_axes]);
  if (is_empty(b, left) || is_empty(b, &right)) return zeros(b, type, &shape);
  MlirOperation op =
      plumb_create_value(b, PLUMB_OP_CONTRACT, 2, (MlirValue[]){lhs, rhs}, type, &shape);
  plumb_set_batch(b, op, batch);
  plumb_set_depth(b, op, k_axes);
  return plumb_result(op);
}

static void set_window(plumb_builder *b, MlirOperation op, const plumb_window *window) {
  size_t rank = (size_t)window->rank;
  plumb_set_strides(b, op, rank, plumb_static_shape(b, window->rank, window->strides).dims);
  plumb_set_dilations(b, op, rank, plumb_static_shape(b, window->rank, window->dilations).dims);
  plumb_set_low(b, op, rank, window->low);
  plumb_set_high(b, op, rank, window->high);
}

MlirValue plumb_conv(plumb_builder *b, MlirValue x, MlirValue weights, const plumb_window *window,
                     int64_t groups) {
  plumb_type type = product_type(b, x, weights);
  int rank = window->rank;
  if (plumb_rank_of(b, x) != rank + 2 || plumb_rank_of(b, weights) != rank + 2)
    plumb_refuse(b, "a convolution over %d axes needs an input and weights of rank %d", rank,
                 rank + 2);
  if (groups < 1) plumb_refuse(b, "the number of groups must be positive");
  plumb_shape input = *plumb_shape_of(b, x), shape = input;
  input.dims[rank + 1] = plumb_dim_times(plumb_size_of(b, weights, rank), groups);
  plumb_require_equal(b, shape.dims[rank + 1], input.dims[rank + 1],
                      "the number of input channels");
  x = plumb_expect_shape(b, x, &input, "the input");
  shape.dims[rank + 1] = plumb_size_of(b, weights, -1);
  (void)plumb_require_quotient(b, shape.dims[rank + 1], plumb_dim_of(b, groups),
                               "the number of output channels");
  for (int i = 0; i < rank; i++) {
    plumb_require_at_least(b, window->low[i], 0, "the padding");
    plumb_require_at_least(b, window->high[i], 0, "the padding");
    shape.dims[i + 1] =
        plumb_window_count(b, window, i, input.dims[i + 1], plumb_size_of(b, weights, i));
  }
  if (is_empty(b, &shape) || is_empty(b, &input)) return zeros(b, type, &shape);
  MlirOperation op =
      plumb_create_value(b, PLUMB_OP_CONV, 2, (MlirValue[]){x, weights}, type, &shape);
  set_window(b, op, window);
  plumb_set_groups(b, op, groups);
  return plumb_result(op);
}
