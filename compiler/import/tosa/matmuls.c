// matmuls.c: convolutions, matmuls and Fourier transforms. Integer operands have their zero points
// subtracted first, so that padding with zeros is right.
#include "import/formulas/matmul.h"
#include "import/formulas/transposed_conv.h"

#include "import/formulas/fourier.h"
#include "import/formulas/quantization.h"
#include "import/tosa/ops.h"

// Operand `index` in the accumulator's type. Its zero point may be operand `zero_index`.
static MlirValue widened_operand(const mlir_node *node, size_t index, int rank, size_t zero_index,
                                 const char *zero_name) {
  plumb_builder *b = node->b;
  plumb_type type = plumb_mlir_result_element(node, 0);
  MlirValue x = plumb_mlir_input_of_rank(node, index, rank);
  if (plumb_is_float(type)) return plumb_widen(b, plumb_cast(b, x, type));
  return plumb_integer_operand(b, x, plumb_tosa_scalar(node, zero_index, zero_name), type);
}

static MlirValue input_of(const mlir_node *node, int rank) {
  return widened_operand(node, 0, rank, 3, "input_zp");
}

static MlirValue weights_of(const mlir_node *node, int rank) {
  return widened_operand(node, 1, rank, 4, "weight_zp");
}

static MlirValue with_bias(const mlir_node *node, MlirValue accumulators) {
  plumb_builder *b = node->b;
  MlirValue bias = plumb_cast_like(b, plumb_mlir_input_of_rank(node, 2, 1), accumulators);
  bias = plumb_broadcast(b, bias, plumb_shape_of(b, accumulators));
  return plumb_cast(b, plumb_add(b, accumulators, bias), plumb_mlir_result_element(node, 0));
}

// The variant is the number of spatial axes.
static MlirValue lower_conv(plumb_builder *b, const mlir_node *node) {
  int rank = node->op->variant + 2;
  MlirValue x = input_of(node, rank);
  MlirValue weights = plumb_move_axis(b, weights_of(node, rank), 0, rank - 1);
  plumb_window window = plumb_tosa_window(node, node->input_count, rank - 2);
  plumb_require_one_window(b, x, &window, plumb_shape_of(b, weights)->dims);
  return with_bias(node, plumb_conv(b, x, weights, &window, 1));
}

static MlirValue lower_depthwise_conv(plumb_builder *b, const mlir_node *node) {
  MlirValue x = input_of(node, 4), weights = weights_of(node, 4);
  plumb_dim channels = plumb_size_of(b, weights, 2);
  if (!plumb_dim_is_static(channels)) plumb_unsupported(b, "the number of channels must be static");
  weights = plumb_insert_axes(b, plumb_merge_axes(b, weights, 2, 4), 2, 1);
  plumb_window window = plumb_tosa_window(node, node->input_count, 2);
  plumb_require_one_window(b, x, &window, plumb_shape_of(b, weights)->dims);
  return with_bias(node, plumb_conv(b, x, weights, &window, plumb_dim_value(channels)));
}

// The size on one spatial axis that the node states, or PLUMB_UNKNOWN.
static int64_t stated_size(const mlir_node *node, size_t axis) {
  mlir_ints shape = plumb_mlir_ints(node, "out_shape");
  if (shape.count == 4 && shape.items[axis + 1] >= 0) return shape.items[axis + 1];
  mlir_type type = plumb_mlir_result_type(node, 0);
  return type.rank == 4 ? type.sizes[axis + 1] : PLUMB_UNKNOWN;
}

// `out_pad` adds to the result. Until late in 2022 it took away, and before that it had only the
// leading sides. The stated size tells which is meant. `full` is the size with no padding.
static void read_output_padding(const mlir_node *node, size_t axis, plumb_dim full,
                                plumb_window *window) {
  plumb_builder *b = node->b;
  bool one_sided = plumb_mlir_ints(node, "out_pad").count == 2;
  const int64_t *pads =
      plumb_tosa_ints(node, node->input_count, "out_pad", one_sided ? 2 : 4, INT32_MIN);
  int64_t before = pads[one_sided ? axis : 2 * axis], after = one_sided ? 0 : pads[2 * axis + 1];
  int64_t stated = stated_size(node, axis);
  bool is_old = stated != PLUMB_UNKNOWN && plumb_mlir_has(node, "out_shape");
  bool removes = one_sided || (is_old && plumb_dim_is(full, stated + before + after));
  window->low[axis] = plumb_dim_of(b, removes ? before : -before);
  window->high[axis] = is_old ? plumb_dim_plus(plumb_dim_sub(full, window->low[axis]), -stated)
                              : plumb_dim_of(b, -after);
}

static MlirValue lower_transpose_conv(plumb_builder *b, const mlir_node *node) {
  MlirValue x = input_of(node, 4), weights = plumb_move_axis(b, weights_of(node, 4), 0, 3);
  const int64_t *strides = plumb_tosa_ints(node, node->input_count, "stride", 2, 1);
  const int64_t *dilations = plumb_mlir_exact_ints(node, "dilation", 2, 1, 1);
  plumb_window window = {2, {strides[0], strides[1]}, {dilations[0], dilations[1]}};
  for (int i = 0; i < 2; i++) {
    plumb_dim last = plumb_dim_times(plumb_dim_plus(plumb_size_of(b, x, i + 1), -1), strides[i]);
    plumb_dim reach =
        plumb_dim_times(plumb_dim_plus(plumb_size_of(b, weights, i), -1), dilations[i]);
    read_output_padding(node, (size_t)i, plumb_dim_plus(plumb_dim_add(last, reach), 1), &window);
  }
  return with_bias(node,
                   plumb_transposed_conv(b, x, weights, &window, 1, PLUMB_BORDER_HAS_NO_TERMS));
}

static MlirValue lower_fully_connected(plumb_builder *b, const mlir_node *node) {
  MlirValue x = input_of(node, 2);
  return with_bias(node, plumb_matmul(b, x, plumb_swap_last_axes(b, weights_of(node, 2))));
}

// The variant is whether the right operand is transposed.
static MlirValue lower_matmul(plumb_builder *b, const mlir_node *node) {
  int left = plumb_rank_of(b, node->in[0]), right = plumb_rank_of(b, node->in[1]);
  MlirValue lhs = widened_operand(node, 0, left, 2, "a_zp"),
            rhs = widened_operand(node, 1, right, 3, "b_zp");
  if (left < 2 || right < 2) plumb_refuse(b, "its operands must be matrices");
  if (node->op->variant) rhs = plumb_swap_last_axes(b, rhs);
  return plumb_cast(b, plumb_matmul(b, lhs, rhs), plumb_mlir_result_element(node, 0));
}

// Along the last axis, which then changes places with the one before it.
static plumb_complex transform(plumb_builder *b, plumb_complex x, plumb_dim count, bool inverse) {
  x = plumb_fourier(b, x, plumb_size_of(b, x.real, -1), count, inverse);
  x.real = plumb_swap_last_axes(b, x.real);
  x.imaginary = plumb_swap_last_axes(b, x.imaginary);
  return x;
}

// A real input gives half of the spectrum.
static MlirValue lower_fft(plumb_builder *b, const mlir_node *node) {
  plumb_complex x = {plumb_mlir_input_of_rank(node, 0, 3), node->in[1]};
  plumb_shape shape = *plumb_shape_of(b, x.real);
  bool inverse = plumb_mlir_int(node, "inverse", 0);
  if (x.imaginary.ptr) x.imaginary = plumb_expect_shape(b, x.imaginary, &shape, "operand 1");
  else shape.dims[2] = plumb_dim_plus(plumb_dim_floor_div(shape.dims[2], plumb_dim_of(b, 2)), 1);
  x = transform(b, transform(b, x, shape.dims[2], inverse), shape.dims[1], inverse);
  node->out[1].tensor = x.imaginary;
  return x.real;
}

const mlir_op plumb_tosa_matmuls[] = {
    {"tosa.conv2d", lower_conv, 3, MLIR_MORE, 2},
    {"tosa.conv3d", lower_conv, 3, MLIR_MORE, 3},
    {"tosa.depthwise_conv2d", lower_depthwise_conv, 3, MLIR_MORE},
    {"tosa.fft2d", lower_fft, 2},
    {"tosa.fully_connected", lower_fully_connected, 3},
    {"tosa.matmul", lower_matmul, 2, MLIR_MORE},
    {"tosa.matmul_t", lower_matmul, 2, MLIR_MORE, true},
    {"tosa.rfft2d", lower_fft, 1},
    {"tosa.transpose_conv2d", lower_transpose_conv, 3, MLIR_MORE},
    {NULL},
};
