// warping.c: operators that read or write an image at computed coordinates.
#include "import/formulas/axes.h"
#include "import/formulas/einsum.h"
#include "import/formulas/indexing.h"
#include "import/formulas/sampling.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops/convolution.h"

enum { ZEROS, BORDER, REFLECTION };

// From -1 to 1 across an axis, to its indices.
static MlirValue to_indices(plumb_builder *b, MlirValue x, plumb_dim size, bool aligned) {
  x = plumb_binary_with_size(b, PLUMB_MUL, plumb_plus(b, x, 1), plumb_dim_plus(size, -aligned));
  return plumb_times(b, plumb_plus(b, x, aligned ? 0 : -1), 0.5);
}

// Reflects an index into the axis: about the centres of the outer elements if `aligned`, and
// otherwise about their outer edges.
static MlirValue reflected(plumb_builder *b, MlirValue index, plumb_dim size, bool aligned) {
  plumb_dim period = plumb_dim_times(plumb_dim_plus(size, -aligned), 2);
  index = plumb_floor_mod(b, index, plumb_size(b, PLUMB_I64, period));
  MlirValue back =
      plumb_sub(b, plumb_size(b, PLUMB_I64, plumb_dim_plus(period, aligned - 1)), index);
  return plumb_binary(b, PLUMB_MIN, index, back);
}

// A coordinate beyond the image goes to its outer element. Only a cubic kernel can tell this from
// clamping each tap.
static MlirValue onto_border(plumb_builder *b, MlirValue x, plumb_dim size, bool aligned) {
  MlirValue inside = plumb_binary_with(b, PLUMB_MAX, x, 0);
  inside = plumb_binary_with_size(b, PLUMB_MIN, inside, plumb_dim_plus(size, -1));
  MlirValue excess = plumb_unary(b, PLUMB_ABS, plumb_sub(b, x, inside));
  return plumb_select(b, plumb_binary_with(b, PLUMB_LESS_EQUAL, excess, aligned ? 0 : 0.5), x,
                      inside);
}

static plumb_taps grid_taps(plumb_builder *b, const onnx_node *node, MlirValue x, plumb_dim size) {
  static const int counts[] = {PLUMB_LINEAR, PLUMB_NEAREST, PLUMB_CUBIC};
  int count =
      counts[plumb_attr_choice(node, "mode", "linear nearest cubic bilinear nearest bicubic") % 3];
  int padding = plumb_attr_choice(node, "padding_mode", "zeros border reflection");
  bool aligned = plumb_attr_flag(node, "align_corners", false);
  x = to_indices(b, x, size, aligned);
  if (padding == BORDER && count == PLUMB_CUBIC) x = onto_border(b, x, size, aligned);
  plumb_taps taps = plumb_taps_at(b, x, count, padding == ZEROS);
  for (int i = 0; i < count && padding == REFLECTION; i++)
    taps.indices[i] = reflected(b, taps.indices[i], size, aligned);
  return taps;
}

// An image as [spatial..., n, `gap` axes of size 1, channels].
static MlirValue spatial_first(plumb_builder *b, MlirValue x, int gap) {
  int rank = plumb_rank_of(b, x) - 2;
  return plumb_insert_axes(b, plumb_move_axis(b, plumb_channels_last(b, x), 0, rank), rank + 1,
                           gap);
}

static MlirValue lower_grid_sample(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_from_rank(node, 0, 3);
  int rank = plumb_rank_of(b, x) - 2;
  plumb_shape shape = *plumb_shape_of(b, plumb_input_of_rank(node, 1, rank + 2));
  shape.dims[0] = plumb_size_of(b, x, 0);
  shape.dims[rank + 1] = plumb_dim_of(b, rank);
  MlirValue grid = plumb_input_of_shape(node, 1, &shape);
  plumb_taps taps[PLUMB_RANK_LIMIT] = {0};
  for (int i = 0; i < rank; i++) {
    MlirValue coordinates =
        plumb_narrow(b, grid, rank + 1, plumb_dim_of(b, rank - 1 - i), plumb_dim_of(b, 1));
    taps[i] = grid_taps(b, node, coordinates, plumb_size_of(b, x, i + 2));
  }
  MlirValue source = spatial_first(b, x, rank);
  if (taps[0].count > 1 && !plumb_is_float(plumb_type_of(b, x)))
    source = plumb_cast(b, source, PLUMB_F64);
  return plumb_channels_first(
      b, plumb_cast_like(b, plumb_sample(b, PLUMB_ADD, source, rank, taps), x));
}

// The inverse of to_indices, for all the indices. A single one is at -1 if `aligned`.
static MlirValue from_indices(plumb_builder *b, plumb_type type, plumb_dim size, bool aligned) {
  MlirValue x = plumb_times(b, plumb_cast(b, plumb_iota(b, size), type), 2);
  plumb_dim span = plumb_dim_max(plumb_dim_plus(size, -aligned), plumb_dim_of(b, 1));
  return plumb_plus(b, plumb_binary_with_size(b, PLUMB_DIV, plumb_plus(b, x, !aligned), span), -1);
}

static MlirValue lower_affine_grid(plumb_builder *b, const onnx_node *node) {
  plumb_shape size = plumb_list_shape(b, node->in[1], "size");
  int rank = size.rank - 2;
  if (rank != 2 && rank != 3)
    plumb_refuse(b, "the size has %d entries, but needs 4 or 5", size.rank);
  plumb_shape shape = {3, {size.dims[0], plumb_dim_of(b, rank), plumb_dim_of(b, rank + 1)}};
  MlirValue theta = plumb_insert_axes(b, plumb_input_of_shape(node, 0, &shape), 1, rank);
  MlirValue grid = plumb_at(b, theta, rank + 2, plumb_dim_of(b, rank));
  for (int i = 0; i < rank; i++) {
    MlirValue x = from_indices(b, plumb_type_of(b, theta), size.dims[i + 2],
                               plumb_attr_flag(node, "align_corners", false));
    MlirValue column = plumb_at(b, theta, rank + 2, plumb_dim_of(b, rank - 1 - i));
    grid = plumb_add(b, grid, plumb_mul(b, column, plumb_along(b, x, i + 1, rank + 2)));
  }
  return grid;
}

// [positions, taps]: where on the axis each tap of each window lies, before it is displaced.
static MlirValue regular_taps(plumb_builder *b, const plumb_window *window, const plumb_shape *grid,
                              int axis) {
  int rank = window->rank;
  MlirValue starts = plumb_along(b, plumb_iota(b, grid->dims[axis]), axis, 2 * rank);
  starts = plumb_times(b, starts, (double)window->strides[axis]);
  starts = plumb_binary_with_size(b, PLUMB_SUB, starts, window->low[axis]);
  MlirValue steps = plumb_along(b, plumb_iota(b, grid->dims[rank + axis]), rank + axis, 2 * rank);
  MlirValue x = plumb_add(b, starts, plumb_times(b, steps, (double)window->dilations[axis]));
  return plumb_merge_axes(b, plumb_merge_axes(b, plumb_broadcast(b, x, grid), 0, rank), 1,
                          rank + 1);
}

// Input `index`, which has `width` values for each group and tap, as [n, positions, taps, groups,
// width].
static MlirValue per_tap(plumb_builder *b, const onnx_node *node, size_t index,
                         const plumb_shape *grid, int width) {
  int rank = grid->rank / 2;
  plumb_dim sizes[] = {plumb_dim_of(b, plumb_attr_positive(node, "offset_group", 1)),
                       plumb_shape_product(&b->symbols, grid, plumb_axis_range(rank, 2 * rank)),
                       plumb_dim_of(b, width)};
  plumb_shape shape = {2,
                       {plumb_size_of(b, node->in[0], 0),
                        plumb_dim_times(plumb_dim_mul(sizes[0], sizes[1]), width)}};
  plumb_add_axes(b, &shape, grid, 0, rank);
  MlirValue x = plumb_merge_axes(b, plumb_input_of_shape(node, index, &shape), 2, rank + 2);
  return plumb_transpose(b, plumb_reshape_axes(b, x, 1, 2, 3, sizes), (int[]){0, 4, 2, 1, 3});
}

// [n, positions, taps, channels]. `grid` is [positions..., taps...].
static MlirValue displaced_windows(plumb_builder *b, const onnx_node *node,
                                   const plumb_window *window, const plumb_shape *grid) {
  MlirValue offsets = per_tap(b, node, 2, grid, window->rank);
  plumb_taps taps[PLUMB_RANK_LIMIT];
  for (int i = 0; i < window->rank; i++) {
    MlirValue regular = plumb_insert_axes(b, regular_taps(b, window, grid, i), 2, 2);
    MlirValue offset = plumb_narrow(b, offsets, 4, plumb_dim_of(b, i), plumb_dim_of(b, 1));
    taps[i] = plumb_taps_at(b, plumb_add(b, offset, plumb_cast_like(b, regular, offset)),
                            PLUMB_LINEAR, true);
  }
  MlirValue source = plumb_split_axis(b, spatial_first(b, node->in[0], 2), window->rank + 3,
                                      plumb_size_of(b, offsets, 3), "the number of channels");
  MlirValue samples = plumb_sample(b, PLUMB_ADD, source, window->rank, taps);
  if (node->in[4].ptr) samples = plumb_mul(b, samples, per_tap(b, node, 4, grid, 1));
  return plumb_merge_axes(b, samples, 3, 5);
}

static MlirValue lower_deform_conv(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_channels_last(b, node->in[0]);
  int rank = plumb_rank_of(b, x) - 2;
  const plumb_shape *kernel = plumb_shape_of(b, plumb_input_of_rank(node, 1, rank + 2));
  plumb_window window = plumb_attr_window(node, x, kernel->dims + 2);
  const int64_t *declared = plumb_attr_ints(node, "kernel_shape", rank, 1, 0);
  plumb_require_one_window(b, x, &window, kernel->dims + 2);
  plumb_shape grid = {rank};
  for (int i = 0; i < rank; i++) {
    plumb_dim taps = kernel->dims[i + 2];
    if (declared[i])
      plumb_require_equal(b, taps, plumb_dim_of(b, declared[i]), "the size of the kernel");
    grid.dims[i] = plumb_window_count(b, &window, i, plumb_size_of(b, x, i + 1), taps);
    plumb_add_axis(b, &grid, taps);
  }
  plumb_dim groups = plumb_dim_of(b, plumb_attr_positive(node, "group", 1));
  plumb_require_equal(b, plumb_size_of(b, x, -1), plumb_dim_mul(groups, kernel->dims[1]),
                      "the number of channels");
  MlirValue windows = displaced_windows(b, node, &window, &grid);
  windows = plumb_split_axis(b, windows, 3, groups, "the number of channels");
  MlirValue weights = plumb_split_axis(b, plumb_merge_axes(b, node->in[1], 2, rank + 2), 0, groups,
                                       "the number of outputs");
  MlirValue y = plumb_einsum(b, "nptgc,goct->npgo", 2, (MlirValue[]){windows, weights});
  y = plumb_reshape_axes(b, plumb_merge_axes(b, y, 2, 4), 1, 2, rank, grid.dims);
  y = plumb_add_optional(b, y, plumb_input_of_shape(node, 3, &(plumb_shape){1, {kernel->dims[0]}}));
  return plumb_channels_first(b, y);
}

// Each element is added at the position that the same windows would read it from.
static MlirValue lower_col2im(plumb_builder *b, const onnx_node *node) {
  MlirValue columns = plumb_input_of_rank(node, 0, 3);
  plumb_shape image = plumb_list_shape(b, node->in[1], "image_size");
  plumb_shape block = plumb_list_shape(b, node->in[2], "block_size");
  if (!image.rank || image.rank != block.rank)
    plumb_refuse(b, "the image and the block must have the same, positive number of axes");
  plumb_dim taps = plumb_shape_count(&b->symbols, &block);
  plumb_shape shape = {1, {plumb_size_of(b, columns, 0)}};
  plumb_add_axes(b, &shape, &image, 0, image.rank);
  plumb_add_axis(
      b, &shape,
      plumb_require_quotient(b, plumb_size_of(b, columns, 1), taps, "the size of a column"));
  MlirValue zeros = plumb_full(b, plumb_type_of(b, columns), 0, &shape);
  plumb_window window = plumb_attr_window(node, zeros, block.dims);
  MlirValue positions = plumb_reshape(b, plumb_iota(b, plumb_count_of(b, zeros)), &shape);
  positions = plumb_windows(b, positions, &window, block.dims, plumb_integer(b, PLUMB_I64, -1));
  plumb_require_equal(b, plumb_size_of(b, columns, 2),
                      plumb_count_on(b, positions, plumb_axis_range(1, image.rank + 1)),
                      "the number of blocks");
  columns =
      plumb_reshape_axes(b, columns, 1, 2, 2, (plumb_dim[]){shape.dims[shape.rank - 1], taps});
  columns = plumb_reshape(b, plumb_transpose(b, columns, (int[]){0, 3, 2, 1}),
                          plumb_shape_of(b, positions));
  plumb_fn fn = plumb_type_of(b, zeros) == PLUMB_BOOL ? PLUMB_OR : PLUMB_ADD;
  return plumb_channels_first(b, plumb_scatter(b, fn, zeros, positions, columns));
}

static plumb_shape unpooled_shape(plumb_builder *b, const onnx_node *node) {
  plumb_shape shape = *plumb_shape_of(b, plumb_input_from_rank(node, 0, 2));
  int rank = shape.rank - 2;
  const int64_t *taps = plumb_attr_ints(node, "kernel_shape", rank, 1, 0);
  const int64_t *strides = plumb_attr_ints(node, "strides", rank, 1, 1);
  const int64_t *pads = plumb_attr_ints(node, "pads", 2 * rank, 0, 0);
  if (node->in[2].ptr) {
    if (plumb_list_length(b, node->in[2], "shape") != shape.rank)
      plumb_refuse(b, "the shape needs an entry for each axis of the input");
    return plumb_list_shape(b, node->in[2], "shape");
  }
  for (int i = 0; i < rank; i++) {
    plumb_dim last = plumb_dim_times(plumb_dim_plus(shape.dims[i + 2], -1), strides[i]);
    shape.dims[i + 2] = plumb_dim_plus(last, taps[i] - pads[i] - pads[rank + i]);
    plumb_require_at_least(b, shape.dims[i + 2], 0, "the size of the result");
  }
  return shape;
}

static MlirValue lower_max_unpool(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0];
  plumb_shape shape = unpooled_shape(b, node);
  MlirValue positions =
      plumb_checked_positions(b, plumb_input_of_shape(node, 1, plumb_shape_of(b, x)),
                              plumb_shape_count(&b->symbols, &shape), "an index");
  return plumb_scatter(b, PLUMB_SELECT, plumb_full(b, plumb_type_of(b, x), 0, &shape), positions,
                       x);
}

const onnx_op plumb_onnx_warping[] = {
    {"AffineGrid", lower_affine_grid, "Ti", ONNX_REALS, "align_corners"},
    {"Col2Im", lower_col2im, "Tii", ONNX_PLAIN | ONNX_WIDEN, "dilations pads strides"},
    {"DeformConv", lower_deform_conv, "TTT|TT", ONNX_REALS,
     "dilations group kernel_shape offset_group pads strides"},
    {"GridSample", lower_grid_sample, "Tf", ONNX_PLAIN | ONNX_WIDEN,
     "align_corners mode padding_mode"},
    {"MaxUnpool", lower_max_unpool, "Ti|i", PLUMB_FLOATS, "kernel_shape! pads strides"},
    {NULL},
};
