// repeats.c: finds a gather that only repeats each element a few times along the last axis, as a
// nearest resize by a whole factor does with the channels first. It becomes a copy of a broadcast,
// which loads whole vectors and reads no indices.
#include <stdlib.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

// Gives the s for which the elements of the constant are i / s, or 0.
static int64_t repeats_in_constant(plumb_builder *b, MlirValue x) {
  int64_t count = plumb_dim_value(plumb_count_of(b, x)), factor = 0;
  plumb_elements elements = plumb_read_constant(b, x);
  while (factor < count && !plumb_number_load(PLUMB_I64, elements.data, factor).integer) factor++;
  for (int64_t i = 0; factor && i < count; i++)
    if (plumb_number_load(PLUMB_I64, elements.data, i).integer != i / factor) factor = 0;
  free(elements.owned);
  return factor;
}

// The same for any tensor.
static int64_t repeats_in(plumb_builder *b, MlirValue x) {
  if (plumb_maker_of(b, x) == PLUMB_OP_CONSTANT) return repeats_in_constant(b, x);
  plumb_number factor;
  bool divides_iota = plumb_is_map(b, x, PLUMB_DIV) &&
                      plumb_maker_of(b, plumb_operand(plumb_producer(x), 0)) == PLUMB_OP_IOTA &&
                      plumb_known_splat(b, plumb_operand(plumb_producer(x), 1), &factor);
  return divides_iota && factor.integer > 0 ? factor.integer : 0;
}

// Gives the axis along which the view reads its source in order, while it repeats along all the
// others. Otherwise it gives -1.
static int only_axis(const plumb_view *view) {
  plumb_axes axes = plumb_axes_stepped_by(view);
  if (__builtin_popcount(axes) != 1 || !plumb_dim_is(view->offset, 0)) return -1;
  return plumb_dim_is(view->strides[plumb_last_axis(axes)], 1) ? plumb_last_axis(axes) : -1;
}

static void rewrite(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_GATHER) return;
  int count = (int)plumb_operand_count(op) - 1;
  const plumb_shape *shape = plumb_shape_of(b, plumb_result(op));
  plumb_view source, index;
  MlirValue x = plumb_split_view(b, plumb_operand(op, 0), &source);

  // For each axis of the result, the stride of the source's axis that it repeats, and how often.
  plumb_dim strides[PLUMB_RANK_LIMIT] = {0}, factors[PLUMB_RANK_LIMIT] = {0};
  for (int k = 0; k < count; k++) {
    MlirValue indices = plumb_split_view(b, plumb_operand(op, (size_t)k + 1), &index);
    int axis = only_axis(&index);
    if (axis < 0 || factors[axis] || !plumb_dim_is(source.strides[count + axis], 0)) return;
    int64_t factor = repeats_in(b, indices);
    if (!factor || plumb_dim_times(source.shape.dims[k], factor) != shape->dims[axis]) return;
    strides[axis] = source.strides[k];
    factors[axis] = plumb_dim_of(b, factor);
  }
  if (!count || !factors[shape->rank - 1] || !plumb_dim_is(strides[shape->rank - 1], 1)) return;

  plumb_view view = {.offset = source.offset};
  for (int i = 0; i < shape->rank; i++) {
    if (!factors[i]) {
      plumb_add_view_axis(b, &view, shape->dims[i], source.strides[count + i]);
      continue;
    }
    plumb_add_view_axis(b, &view, plumb_dim_floor_div(shape->dims[i], factors[i]), strides[i]);
    plumb_add_view_axis(b, &view, factors[i], plumb_dim_of(b, 0));
  }
  plumb_replace(b, op, plumb_reshape(b, plumb_copy_of(b, plumb_apply_view(b, x, &view)), shape));
}

void plumb_broadcast_repeats(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, NULL);
  plumb_erase_unused(b, function);
}
