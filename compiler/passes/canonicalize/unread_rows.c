// unread_rows.c: if only one position along an axis of a result is ever read, only that one is
// computed. A classifier reads one token of its last layer, and so needs little of that layer.
#include "ir/ops.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

// `position` is a view in x's shape whose offsets are positions along the axis in question. Returns
// whether every use of x reads just one, `*only`, which may have been set by an earlier use.
static bool reads_one_position(plumb_builder *b, MlirValue x, const plumb_view *position,
                               plumb_dim *only) {
  PLUMB_EACH_USE(use, x) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    if (plumb_kind_of(b, user) != PLUMB_OP_VIEW) return false;
    plumb_view view = plumb_get_view(b, user);
    if (!plumb_view_compose(&view, position, &view)) return false;
    if (plumb_axes_stepped_by(&view)) {
      if (!reads_one_position(b, plumb_result(user), &view, only)) return false;
    } else {
      if (*only && *only != view.offset) return false;
      *only = view.offset;
    }
  }
  return true;
}

// Gives the one position of `axis` that is read, or NULL. It must be in range, and must not depend
// on a size that is only known after x has been computed.
static plumb_dim only_position_read(plumb_builder *b, MlirValue x, int axis) {
  plumb_view position = {*plumb_shape_of(b, x), .offset = plumb_dim_of(b, 0)};
  plumb_dim size = position.shape.dims[axis], only = NULL;
  for (int i = 0; i < position.shape.rank; i++) position.strides[i] = plumb_dim_of(b, i == axis);
  if (plumb_dim_is(size, 1) || !reads_one_position(b, x, &position, &only) || !only) return NULL;
  bool known = plumb_dim_is_static(only) || plumb_dim_is_static(plumb_dim_sub(size, only));
  bool exists = plumb_dim_at_least(only, 0) && plumb_dim_at_most(plumb_dim_plus(only, 1), size);
  return known && exists ? only : NULL;
}

// Gives the axes along which a slice of the result needs only the same slice of the operands.
static plumb_axes independent_axes(plumb_builder *b, MlirOperation op) {
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_OP_CONCAT)  // Rotary embedding joins the halves of each query.
    return plumb_axis_range(0, plumb_rank_of(b, plumb_result(op))) &
           ~plumb_axis((int)plumb_get_axis(op));
  if (kind != PLUMB_OP_MAP && kind != PLUMB_OP_SUBTRACT_ZERO_POINT && kind != PLUMB_OP_REDUCE &&
      kind != PLUMB_OP_CONTRACT)
    return 0;
  return plumb_axis_range(0, plumb_rank_of(b, plumb_result(op)) - (kind == PLUMB_OP_CONTRACT));
}

// Replaces `op` by one that computes a single position, broadcast to the old shape. The users read
// only that position, so they see no difference.
static MlirOperation compute_only(plumb_builder *b, MlirOperation op, int axis,
                                  plumb_dim position) {
  plumb_insert_before(b, op);
  plumb_dim one = plumb_dim_of(b, 1);
  MlirValue old = plumb_result(op);
  MlirValue *operands = PLUMB_NEW(b->arena, MlirValue, plumb_operand_count(op));
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    operands[i] = plumb_operand(op, i);
    if (!i || plumb_kind_of(b, op) != PLUMB_OP_CONTRACT || axis < plumb_get_batch(op))
      operands[i] = plumb_narrow(b, operands[i], axis, position, one);
  }
  plumb_shape shape = *plumb_shape_of(b, old);
  shape.dims[axis] = one;
  MlirOperation row = plumb_clone_as(b, op, operands, plumb_type_of(b, old), &shape);
  plumb_replace(b, op, plumb_broadcast(b, plumb_result(row), plumb_shape_of(b, old)));
  return row;
}

typedef PLUMB_LIST(MlirOperation) op_list;

static void collect(plumb_builder *b, MlirOperation op, void *user) {
  if (independent_axes(b, op) && !plumb_dim_is(plumb_count_of(b, plumb_result(op)), 0))
    PLUMB_PUSH(b->arena, *(op_list *)user, op);
}

void plumb_skip_unread_rows(plumb_builder *b, MlirOperation function) {
  op_list ops = {0};
  plumb_walk(b, function, collect, &ops);
  while (ops.count) {
    MlirOperation op = ops.items[--ops.count];
    plumb_axes axes = independent_axes(b, op);
    for (int axis = 0; axes >> axis; axis++) {
      if (!(axes & plumb_axis(axis))) continue;
      plumb_dim position = only_position_read(b, plumb_result(op), axis);
      if (position) op = compute_only(b, op, axis, position);
    }
  }
}
