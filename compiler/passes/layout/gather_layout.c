// gather_layout.c: moves the channels of an image last before it is sampled at computed points, as
// GridSample, RoiAlign and DeformConv do. With the channels first each lane of a vector is a load
// of its own, from another plane. With them last a point is a few whole vectors, which repays the
// copy.
#include "ir/ops.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

enum {
  MIN_CHANNELS = 8,  // One AVX2 vector.
  // Copying an element is this many times faster than gathering it alone.
  COPY_SPEEDUP = 4,
};

// The axes of the result along which index number k of a gather varies.
static plumb_axes axes_of_index(plumb_builder *b, MlirOperation op, int k) {
  plumb_view index;
  (void)plumb_split_view(b, plumb_operand(op, (size_t)k + 1), &index);
  plumb_axes axes = plumb_axes_stepped_by(&index);
  for (int i = 0; i < index.shape.rank; i++)
    if (plumb_dim_is(index.shape.dims[i], 1)) axes &= ~plumb_axis(i);
  return axes;
}

static void rewrite(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_GATHER) return;
  int count = (int)plumb_operand_count(op) - 1;
  MlirValue source = plumb_operand(op, 0);
  plumb_view view;
  (void)plumb_split_view(b, source, &view);

  // Points differ from the rows and columns of a resize in that their coordinates vary together.
  plumb_axes indexed = 0;
  bool has_points = false, indexes_adjacent = false;
  for (int k = 0; k < count; k++) {
    plumb_axes axes = axes_of_index(b, op, k);
    has_points |= (axes & indexed) != 0;
    indexed |= axes;
    indexes_adjacent |= plumb_dim_is(view.strides[k], 1);
  }
  int channels = -1;
  for (int i = count; i < view.shape.rank; i++)
    if (!(indexed & plumb_axis(i - count)) && !plumb_dim_is(view.strides[i], 0) &&
        plumb_dim_estimate(view.shape.dims[i]) >= MIN_CHANNELS)
      channels = i;
  if (!has_points || !indexes_adjacent || channels < 0) return;

  MlirValue image = plumb_without_broadcast(b, source, plumb_axis_range(count, view.shape.rank));
  if (plumb_dim_estimate(plumb_count_of(b, image)) / COPY_SPEEDUP >
      plumb_dim_estimate(plumb_count_of(b, plumb_result(op))))
    return;
  // The other axes keep their order in memory, so that the copy is a plain transpose.
  int order[PLUMB_RANK_LIMIT] = {0}, back[PLUMB_RANK_LIMIT] = {0};
  view.strides[channels] = plumb_dim_of(b, 0);
  view.shape = *plumb_shape_of(b, image);
  (void)plumb_view_memory_order(&view, order);
  for (int i = 0; i < view.shape.rank; i++) back[order[i]] = i;
  image = plumb_transpose(b, plumb_copy_of(b, plumb_transpose(b, image, order)), back);
  mlirOperationSetOperand(op, 0, plumb_broadcast(b, image, plumb_shape_of(b, source)));
}

void plumb_gather_channels_last(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, NULL);
  plumb_erase_unused(b, function);
}
