#include "ir/tensor/pack.h"

#include "ir/ops.h"
#include "ir/tensor/views.h"

plumb_shape plumb_packed_shape(plumb_builder *b, const plumb_shape *shape, int batch,
                               plumb_panels panels) {
  int last = shape->rank - 1;
  plumb_shape packed = *shape;
  packed.dims[batch] = plumb_dim_ceil_div(shape->dims[last], panels.columns);
  for (int i = batch; i < last; i++) packed.dims[i + 1] = shape->dims[i];
  plumb_add_axis(b, &packed, plumb_dim_of(b, panels.columns));
  if (!panels.group) return packed;
  packed.dims[last] = plumb_dim_ceil_div(packed.dims[last], panels.group);
  plumb_add_axis(b, &packed, plumb_dim_of(b, panels.group));
  return packed;
}

MlirValue plumb_pack(plumb_builder *b, MlirValue x, int batch, plumb_panels panels) {
  plumb_shape shape = plumb_packed_shape(b, plumb_shape_of(b, x), batch, panels);
  MlirType type = plumb_panels_type(b, plumb_type_of(b, x), &shape, panels);
  MlirOperation op = plumb_create_op(b, PLUMB_OP_PACK, 1, &x, 1, &type);
  plumb_set_batch(b, op, batch);
  return plumb_result(op);
}

MlirValue plumb_padded_to(plumb_builder *b, MlirValue x, int axis, plumb_dim size) {
  plumb_view view;
  (void)plumb_split_view(b, x, &view);
  if (size == view.shape.dims[axis]) return x;
  int order[PLUMB_RANK_LIMIT] = {0}, back[PLUMB_RANK_LIMIT] = {0};
  (void)plumb_view_memory_order(&view, order);
  plumb_dim low[PLUMB_RANK_LIMIT], high[PLUMB_RANK_LIMIT];
  for (int i = 0; i < view.shape.rank; i++) {
    back[order[i]] = i;
    low[i] = high[i] = plumb_dim_of(b, 0);
  }
  high[back[axis]] = plumb_dim_sub(size, view.shape.dims[axis]);
  MlirValue zero = plumb_like(b, x, 0);
  return plumb_transpose(b, plumb_pad(b, plumb_transpose(b, x, order), low, high, zero), back);
}

static MlirValue padded_to_multiple(plumb_builder *b, MlirValue x, int axis, int64_t multiple) {
  plumb_dim count = plumb_dim_ceil_div(plumb_size_of(b, x, axis), multiple);
  return plumb_padded_to(b, x, axis, plumb_dim_times(count, multiple));
}

// Divides an axis into runs of `length`, and appends an axis for the position within a run.
static void split_axis(plumb_builder *b, plumb_view *view, int axis, int64_t length) {
  plumb_add_view_axis(b, view, plumb_dim_of(b, length), view->strides[axis]);
  view->shape.dims[axis] = plumb_dim_ceil_div(view->shape.dims[axis], length);
  view->strides[axis] = plumb_dim_times(view->strides[axis], length);
}

MlirValue plumb_in_panels(plumb_builder *b, MlirValue x, int batch, plumb_panels panels) {
  int last = plumb_rank_of(b, x) - 1;
  if (panels.group) x = padded_to_multiple(b, x, last - 1, panels.group);
  plumb_view view;
  MlirValue source = plumb_split_view(b, padded_to_multiple(b, x, last, panels.columns), &view);
  split_axis(b, &view, last, panels.columns);
  if (panels.group) split_axis(b, &view, last - 1, panels.group);
  return plumb_move_axis(b, plumb_apply_view(b, source, &view), last, batch);
}

MlirValue plumb_as_panels(plumb_builder *b, MlirValue x, plumb_panels panels) {
  if (!panels.columns) return x;
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  MlirType type = plumb_panels_type(b, plumb_type_of(b, x), &view.shape, panels);
  if (plumb_maker_of(b, x) == PLUMB_OP_CONSTANT && !mlirValueGetFirstUse(x).ptr) {
    mlirValueSetType(x, type);
    return x;
  }
  MlirOperation op = plumb_create_op(b, PLUMB_OP_VIEW, 1, &source, 1, &type);
  plumb_set_strides(b, op, (size_t)view.shape.rank, view.strides);
  plumb_set_offset(b, op, view.offset);
  return plumb_result(op);
}

MlirValue plumb_decomposed_pack(plumb_builder *b, MlirOperation op) {
  plumb_panels panels = plumb_panels_of(b, plumb_result(op));
  MlirValue plain = plumb_in_panels(b, plumb_operand(op, 0), (int)plumb_get_batch(op), panels);
  return plumb_as_panels(b, plain, panels);
}

static void decompose(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) == PLUMB_OP_PACK) plumb_replace(b, op, plumb_decomposed_pack(b, op));
}

void plumb_decompose_pack(plumb_builder *b, MlirOperation parent) {
  plumb_walk(b, parent, decompose, NULL);
  plumb_erase_unused(b, parent);
}

plumb_type plumb_multiplied_left_type(plumb_builder *b, MlirOperation contract) {
  plumb_type type = plumb_type_of(b, plumb_operand(contract, 0));
  if (!plumb_get_flips(contract)) return type;
  return type == PLUMB_U8 ? PLUMB_I8 : PLUMB_U8;
}
