// quantization.c: quantising and dequantising, and the matmuls and convolutions of quantised
// values.
#include "import/formulas/quantization.h"

#include "import/formulas/axes.h"
#include "import/formulas/matmul.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops/convolution.h"
#include "ir/tensor/entry.h"

// A scale or a zero point with one value, or one for each index of the axis. Null stays null.
static MlirValue along_axis(plumb_builder *b, MlirValue parameter, MlirValue x, int64_t axis) {
  if (!parameter.ptr) return parameter;
  if (plumb_dim_is(plumb_count_of(b, parameter), 1))
    return plumb_reshape(b, parameter, &(plumb_shape){0});
  int rank = plumb_rank_of(b, x), wrapped = plumb_wrap_axis(b, axis, rank);
  plumb_shape shape = {1, {plumb_size_of(b, x, wrapped)}};
  // One whose length is dynamic may turn out to have one value.
  if (plumb_rank_of(b, parameter) == 1 && !plumb_dim_is_static(plumb_count_of(b, parameter)))
    parameter = plumb_broadcast(b, parameter, &shape);
  return plumb_along(b, plumb_expect_shape(b, parameter, &shape, "the scale or zero point"),
                     wrapped, rank);
}

// Input `index`, ready to broadcast against input 0.
static MlirValue parameter_of(plumb_builder *b, const onnx_node *node, size_t index) {
  MlirValue x = node->in[0], parameter = node->in[index];
  if (!parameter.ptr || !plumb_attr_int(node, "block_size", 0))
    return along_axis(b, parameter, x, plumb_attr_int(node, "axis", 1));
  int64_t block = plumb_attr_positive(node, "block_size", 0);
  int axis = plumb_attr_axis(node, 1, plumb_rank_of(b, x));
  plumb_shape shape = *plumb_shape_of(b, x);
  shape.dims[axis] = plumb_dim_ceil_div(shape.dims[axis], block);
  parameter = plumb_expect_shape(b, parameter, &shape, "the scale or zero point");
  parameter = plumb_repeat(b, parameter, axis, plumb_dim_of(b, block));
  return plumb_narrow(b, parameter, axis, plumb_dim_of(b, 0), plumb_size_of(b, x, axis));
}

static const onnx_element *quantized_type(plumb_builder *b, const onnx_node *node) {
  const onnx_element *named = plumb_attr_element(node, "output_dtype");
  if (!node->in[2].ptr) return named ? named : plumb_onnx_element(plumb_onnx_code(PLUMB_U8));
  const onnx_element *implied = plumb_element_of(b, node->operands[2]);
  if (named && named != implied)
    plumb_refuse(b, "the output type is %s, but the zero point has %s", named->name, implied->name);
  return implied;
}

static MlirValue lower_quantize(plumb_builder *b, const onnx_node *node) {
  const onnx_element *element = quantized_type(b, node);
  plumb_type type = plumb_holding_type(node->scope, element);
  if (!element->bits && !(plumb_type_kind(type) & PLUMB_INTEGERS))
    plumb_refuse(b, "it cannot quantize to %s", element->name);
  plumb_type precision = plumb_attr_type(node, "precision", plumb_type_of(b, node->in[1]));
  if (!plumb_is_float(precision)) precision = PLUMB_F32;
  MlirValue scale = plumb_cast(b, parameter_of(b, node, 1), precision);
  MlirValue x = plumb_cast(b, node->in[0], precision), zero_point = parameter_of(b, node, 2);
  node->out[0].narrow = element->bits ? element : NULL;
  if (element->narrow_float) {
    // A float8 or a float4 rounds to its own spacing, and not to whole numbers.
    x = plumb_div(b, x, scale);
    if (zero_point.ptr) x = plumb_add(b, x, plumb_cast_like(b, zero_point, x));
    return plumb_cast_to_narrow(b, x, element, plumb_attr_flag(node, "saturate", true));
  }
  plumb_range limits = {.low = (int64_t)element->low, .high = (int64_t)element->high};
  plumb_quantizer q = {.source = x, .scale = scale, .zero_point = zero_point};
  if (element->bits) q.limits = &limits;
  MlirValue y = plumb_quantize(b, q, type);
  plumb_note_quantization(b, y, scale, zero_point);
  return y;
}

static MlirValue lower_dequantize(plumb_builder *b, const onnx_node *node) {
  MlirValue scale = parameter_of(b, node, 1), zero_point = parameter_of(b, node, 2);
  plumb_type type = plumb_attr_type(node, "output_dtype", plumb_type_of(b, node->in[1]));
  if (!plumb_is_float(type)) plumb_refuse(b, "it cannot dequantize to %s", plumb_type_name(type));
  plumb_note_quantization(b, node->in[0], scale, zero_point);
  return plumb_dequantize_linear(b, node->in[0], scale, zero_point, type);
}

// The lowest or the highest of the elements and 0.
static MlirValue range_end(plumb_builder *b, plumb_fn fn, MlirValue x) {
  return plumb_binary_with(b, fn, plumb_reduce_away(b, fn, x, plumb_all_axes(b, x)), 0);
}

// An input of all zeros gets the scale 1, as in ONNX Runtime, and not 0.
static MlirValue lower_dynamic_quantize(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0], low = range_end(b, PLUMB_MIN, x);
  MlirValue width = plumb_sub(b, range_end(b, PLUMB_MAX, x), low);
  MlirValue scale = plumb_binary_with(b, PLUMB_DIV, width, 255);
  scale = plumb_replace_if(b, plumb_binary_with(b, PLUMB_EQUAL, width, 0), 1, scale);
  MlirValue below_zero = plumb_div(b, plumb_unary(b, PLUMB_NEG, low), scale);
  MlirValue zero_point = plumb_cast(b, plumb_unary(b, PLUMB_ROUND, below_zero), PLUMB_U8);
  node->out[1].tensor = scale;
  node->out[2].tensor = zero_point;
  return plumb_quantize(b, (plumb_quantizer){.source = x, .scale = scale, .zero_point = zero_point},
                        PLUMB_U8);
}

// A vector that belongs to the left operand of a matmul has an entry for each row.
static MlirValue for_rows(plumb_builder *b, MlirValue parameter, MlirValue lhs) {
  return parameter.ptr && plumb_rank_of(b, parameter) == 1 ? along_axis(b, parameter, lhs, -2)
                                                           : parameter;
}

static MlirValue integer_matmul(plumb_builder *b, MlirValue lhs, MlirValue lhs_zero, MlirValue rhs,
                                MlirValue rhs_zero) {
  lhs = plumb_integer_operand(b, lhs, for_rows(b, lhs_zero, lhs), PLUMB_I32);
  return plumb_matmul(b, lhs, plumb_integer_operand(b, rhs, rhs_zero, PLUMB_I32));
}

// With its channels last.
static MlirValue integer_conv(const onnx_node *node, MlirValue x_zero, MlirValue weights,
                              MlirValue weights_zero, MlirValue bias) {
  plumb_builder *b = node->b;
  MlirValue x =
      plumb_integer_operand(b, node->in[0], along_axis(b, x_zero, node->in[0], 1), PLUMB_I32);
  weights = plumb_integer_operand(b, weights, along_axis(b, weights_zero, weights, 0), PLUMB_I32);
  return plumb_node_conv(node, x, weights, bias);
}

// Each of the two operands is followed by its scale and its zero point, and then come the result's.
static MlirValue requantize(plumb_builder *b, const onnx_node *node, MlirValue accumulators,
                            MlirValue lhs_scale, MlirValue rhs_scale) {
  lhs_scale = plumb_widen(b, lhs_scale);
  MlirValue scale = plumb_mul(b, lhs_scale, plumb_widen(b, rhs_scale));
  scale = plumb_div(b, scale, plumb_widen(b, plumb_scalar_input(node, 6)));
  plumb_quantizer q = {.source = plumb_mul(b, plumb_cast_like(b, accumulators, scale), scale)};
  q.zero_point = plumb_scalar_input(node, 7);
  MlirValue y = plumb_quantize(b, q, plumb_type_of(b, node->in[7]));
  for (size_t i = 0; i < 6; i += 3)
    plumb_note_quantization(b, node->in[i], node->in[i + 1], node->in[i + 2]);
  plumb_note_quantization(b, y, node->in[6], node->in[7]);
  return y;
}

static MlirValue lower_matmul_integer(plumb_builder *b, const onnx_node *node) {
  return integer_matmul(b, node->in[0], node->in[2], node->in[1], node->in[3]);
}

static MlirValue lower_qlinear_matmul(plumb_builder *b, const onnx_node *node) {
  MlirValue accumulators = integer_matmul(b, node->in[0], node->in[2], node->in[3], node->in[5]);
  return requantize(b, node, accumulators, for_rows(b, node->in[1], node->in[0]), node->in[4]);
}

static MlirValue lower_conv_integer(plumb_builder *b, const onnx_node *node) {
  return plumb_channels_first(
      b, integer_conv(node, node->in[2], node->in[1], node->in[3], (MlirValue){0}));
}

static MlirValue lower_qlinear_conv(plumb_builder *b, const onnx_node *node) {
  MlirValue accumulators = integer_conv(node, node->in[2], node->in[3], node->in[5], node->in[8]);
  MlirValue x_scale = plumb_scalar_input(node, 1);
  return plumb_channels_first(
      b, requantize(b, node, accumulators, x_scale, along_axis(b, node->in[4], accumulators, -1)));
}

const onnx_op plumb_onnx_quantization[] = {
    {"ConvInteger", lower_conv_integer, "Ti|Ti", PLUMB_INTEGERS, ONNX_CONV_ATTRIBUTES},
    {"DequantizeLinear", lower_dequantize, "Tf|T", PLUMB_INTEGERS | ONNX_NARROW,
     "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", lower_dynamic_quantize, "T", PLUMB_FLOATS, .more_outputs = 2},
    {"MatMulInteger", lower_matmul_integer, "Ti|Ti", PLUMB_INTEGERS},
    {"QLinearConv", lower_qlinear_conv, "TfTififi|i", PLUMB_INTEGERS, ONNX_CONV_ATTRIBUTES},
    {"QLinearMatMul", lower_qlinear_matmul, "TfTififi", PLUMB_INTEGERS},
    {"QuantizeLinear", lower_quantize, "Ta|a", PLUMB_FLOATS | PLUMB_SIGNED,
     "axis block_size output_dtype precision saturate"},
    {"com.microsoft.DequantizeLinear", lower_dequantize, "Tf|T", PLUMB_INTEGERS | ONNX_NARROW,
     "axis"},
    {"com.microsoft.QuantizeLinear", lower_quantize, "TT|a", PLUMB_FLOATS, "axis"},
    {NULL},
};
