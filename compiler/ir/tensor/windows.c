#include "ir/tensor/windows.h"

#include "ir/ops.h"
#include "ir/tensor/constants.h"

bool plumb_is_fused_pad(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_PAD && plumb_get_fused(op);
}

plumb_axes plumb_padded_axes(plumb_builder *b, MlirOperation pad) {
  const plumb_shape *inner = plumb_shape_of(b, plumb_operand(pad, 0));
  plumb_axes axes = 0;
  for (int i = 0; i < inner->rank; i++)
    if (inner->dims[i] != plumb_size_of(b, plumb_result(pad), i)) axes |= plumb_axis(i);
  return axes;
}

static bool is_natural(plumb_dim x) { return plumb_dim_is_static(x) && plumb_dim_value(x) >= 0; }

static bool is_static_and_forward(const plumb_view *view) {
  for (int i = 0; i < view->shape.rank; i++)
    if (!is_natural(view->strides[i])) return false;
  return plumb_shape_is_static(&view->shape) && is_natural(view->offset);
}

// The offset and the strides are written as digits in the pad's shape. If the largest sum of one
// axis's digits is within that axis, nothing ever carries into the next.
const plumb_view *plumb_positions_in_pad(plumb_builder *b, MlirValue x) {
  plumb_view view;
  MlirValue padded = plumb_split_view(b, x, &view);
  const plumb_shape *shape = plumb_shape_of(b, padded);
  plumb_dims low = plumb_get_low(plumb_producer(padded));
  if (!plumb_shape_is_static(shape) || !is_static_and_forward(&view)) return NULL;
  plumb_view *positions = PLUMB_NEW(b->arena, plumb_view, (size_t)shape->rank);
  int64_t unit = 1;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    int64_t size = plumb_dim_value(shape->dims[axis]);
    if (!size || !plumb_dim_is_static(low.items[axis])) return NULL;
    int64_t last = plumb_dim_value(view.offset) / unit % size;
    positions[axis].shape = view.shape;
    positions[axis].offset = plumb_dim_of(b, last - plumb_dim_value(low.items[axis]));
    for (int i = 0; i < view.shape.rank; i++) {
      int64_t step = plumb_dim_value(view.strides[i]) / unit % size;
      positions[axis].strides[i] = plumb_dim_of(b, step);
      last += step * (plumb_dim_value(view.shape.dims[i]) - 1);
    }
    if (last >= size) return NULL;
    unit *= size;
  }
  return positions;
}

void plumb_set_fill(plumb_builder *b, MlirOperation gather, plumb_number fill) {
  bool is_float = plumb_is_float(plumb_type_of(b, plumb_result(gather)));
  plumb_set_reals(b, gather, "fill", 1, &(double){is_float ? fill.real : (double)fill.integer});
}

plumb_number plumb_get_fill(plumb_builder *b, MlirOperation gather) {
  double fill = *(const double *)plumb_blob_in(plumb_fill_attr(gather))->data;
  bool is_float = plumb_is_float(plumb_type_of(b, plumb_result(gather)));
  return is_float ? (plumb_number){.real = fill} : (plumb_number){.integer = (int64_t)fill};
}
