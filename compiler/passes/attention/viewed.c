#include "passes/attention/viewed.h"

plumb_viewed plumb_compose_viewed(plumb_builder *b, plumb_viewed x) {
  while (plumb_maker_of(b, x.source) == PLUMB_OP_VIEW) {
    plumb_view inner;
    MlirValue source = plumb_split_view(b, x.source, &inner);
    if (!plumb_view_compose(&x.view, &inner, &x.view)) break;
    x.source = source;
  }
  return x;
}

plumb_viewed plumb_viewed_whole(plumb_builder *b, MlirValue x) {
  plumb_viewed whole;
  whole.source = plumb_split_view(b, x, &whole.view);
  return plumb_compose_viewed(b, whole);
}

plumb_viewed plumb_viewed_operand(plumb_builder *b, plumb_viewed x, size_t index) {
  x.source = plumb_operand(plumb_producer(x.source), index);
  return plumb_compose_viewed(b, x);
}

MlirValue plumb_emit_viewed(plumb_builder *b, plumb_viewed x) {
  return plumb_apply_view(b, x.source, &x.view);
}

MlirValue plumb_emit_compactly(plumb_builder *b, plumb_viewed x) {
  for (int i = 0; i < x.view.shape.rank; i++)
    if (!plumb_varies_along(x, i)) x.view.shape.dims[i] = plumb_dim_of(b, 1);
  return plumb_emit_viewed(b, x);
}

bool plumb_varies_along(plumb_viewed x, int axis) {
  if (axis < 0) axis += x.view.shape.rank;
  return !plumb_dim_is(x.view.strides[axis], 0) && !plumb_dim_is(x.view.shape.dims[axis], 1);
}
