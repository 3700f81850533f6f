// microsoft_quantization.c: what ONNX Runtime's quantisers write beyond ONNX's own operators.
#include <string.h>

#include "import/formulas/axes.h"
#include "import/formulas/digits.h"
#include "import/formulas/indexing.h"
#include "import/formulas/matmul.h"
#include "import/formulas/quantization.h"
#include "import/formulas/sizes.h"
#include "import/formulas/statistics.h"
#include "import/onnx/ops/convolution.h"
#include "ir/encoding/int8_blocks.h"
#include "ir/ops.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/entry.h"

// The zero point that follows the scale at `index`, or null.
static MlirValue zero_point_after(const onnx_node *node, size_t index) {
  return node->in[index + 1].ptr ? plumb_scalar_input(node, index + 1) : node->in[index + 1];
}

static MlirValue scale_at(const onnx_node *node, size_t index) {
  return plumb_cast(node->b, plumb_scalar_input(node, index), PLUMB_F32);
}

// Input `index`, which its scale and zero point follow.
static MlirValue dequantized(plumb_builder *b, const onnx_node *node, size_t index) {
  plumb_needed_input(node, index);
  MlirValue zero_point = zero_point_after(node, index + 1);
  MlirValue scale = scale_at(node, index + 1);
  plumb_note_quantization(b, node->in[index], scale, zero_point);
  return plumb_dequantize_linear(b, node->in[index], scale, zero_point, PLUMB_F32);
}

static MlirValue quantized(plumb_builder *b, const onnx_node *node, MlirValue y, size_t scale,
                           MlirValue like) {
  plumb_quantizer q = {.source = y, .scale = scale_at(node, scale)};
  q.zero_point = zero_point_after(node, scale);
  plumb_type type = plumb_type_of(b, like);
  if (plumb_type_of(b, y) != PLUMB_F32 || !(plumb_type_kind(type) & PLUMB_INTEGERS))
    plumb_refuse(b, "its scales must be float, and its quantised tensors integers");
  y = plumb_quantize(b, q, type);
  plumb_note_quantization(b, y, q.scale, q.zero_point);
  return y;
}

// The operator of the same name without "QLinear", on `variant` dequantised operands.
static MlirValue lower_qlinear(plumb_builder *b, const onnx_node *node) {
  size_t count = (size_t)node->op->variant;
  bool channels_last = plumb_attr_flag(node, "channels_last", false);
  MlirValue operands[2] = {0};
  for (size_t i = 0; i < count; i++) operands[i] = dequantized(b, node, 3 * i);
  if (channels_last) {
    plumb_input_from_rank(node, 0, 3);
    operands[0] = plumb_channels_first(b, operands[0]);
  }
  MlirValue y =
      plumb_lower_as(node, node->op->name + strlen("com.microsoft.QLinear"), count, operands)
          ->tensor;
  return quantized(b, node, channels_last ? plumb_channels_last(b, y) : y, 3 * count, node->in[0]);
}

// Before opset 13, a softmax covered all the axes from its own.
static MlirValue lower_qlinear_softmax(plumb_builder *b, const onnx_node *node) {
  int rank = plumb_rank_of(b, node->in[0]), axis = plumb_attr_axis(node, -1, rank);
  plumb_axes axes =
      plumb_axis_range(axis, plumb_attr_positive(node, "opset", 0) < 13 ? rank : axis + 1);
  return quantized(b, node, plumb_softmax(b, dequantized(b, node, 0), axes), 3, node->in[0]);
}

static MlirValue lower_qlinear_where(plumb_builder *b, const onnx_node *node) {
  MlirValue x = dequantized(b, node, 1);
  return quantized(b, node, plumb_select(b, node->in[0], x, dequantized(b, node, 4)), 7,
                   node->in[1]);
}

static MlirValue lower_qlinear_concat(plumb_builder *b, const onnx_node *node) {
  size_t count = node->input_count / 3;
  if (node->input_count % 3 != 2) plumb_refuse(b, "each operand needs a scale and a zero point");
  MlirValue *parts = PLUMB_NEW(b->arena, MlirValue, count);
  for (size_t i = 0; i < count; i++) parts[i] = dequantized(b, node, 2 + 3 * i);
  return quantized(b, node, plumb_lower_as(node, "Concat", count, parts)->tensor, 0, node->in[1]);
}

// The accumulators of a matmul, times the scales of its operands, which broadcast against it.
static MlirValue rescaled(plumb_builder *b, MlirValue accumulators, MlirValue left_scale,
                          MlirValue right_scale) {
  MlirValue scale = plumb_mul(b, left_scale, right_scale);
  return plumb_mul(b, plumb_cast_like(b, accumulators, scale), scale);
}

static MlirValue lower_integer_to_float(plumb_builder *b, const onnx_node *node) {
  MlirValue operands[] = {node->in[0], node->in[1], node->in[4], node->in[5]};
  MlirValue accumulators =
      plumb_lower_as(node, "MatMulInteger", PLUMB_COUNT(operands), operands)->tensor;
  return plumb_add_optional(b, rescaled(b, accumulators, node->in[2], node->in[3]), node->in[6]);
}

static MlirValue lower_dynamic_matmul(plumb_builder *b, const onnx_node *node) {
  (void)b;
  const onnx_value *x = plumb_lower_as(node, "DynamicQuantizeLinear", 1, node->in);
  MlirValue operands[] = {x[0].tensor, node->in[1], x[1].tensor, node->in[2],
                          x[2].tensor, node->in[3], node->in[4]};
  return plumb_lower_as(node, "com.microsoft.MatMulIntegerToFloat", PLUMB_COUNT(operands), operands)
      ->tensor;
}

static MlirValue lower_qgemm(plumb_builder *b, const onnx_node *node) {
  MlirValue operands[] = {plumb_input_of_rank(node, 0, 2), plumb_input_of_rank(node, 3, 2),
                          node->in[2], node->in[5]};
  plumb_note_quantization(b, operands[0], scale_at(node, 1), node->in[2]);
  for (int i = 0; i < 2; i++)
    if (plumb_attr_flag(node, i ? "transB" : "transA", false))
      operands[i] = plumb_swap_last_axes(b, operands[i]);
  MlirValue accumulators =
      plumb_lower_as(node, "MatMulInteger", PLUMB_COUNT(operands), operands)->tensor;
  if (node->in[6].ptr)
    accumulators = plumb_add(b, accumulators,
                             plumb_broadcast(b, node->in[6], plumb_shape_of(b, accumulators)));
  MlirValue y =
      rescaled(b, accumulators,
               plumb_times(b, scale_at(node, 1), plumb_attr_float(node, "alpha", 1)), node->in[4]);
  if (!node->in[7].ptr) return y;
  return quantized(b, node, y, 7, node->in[8].ptr ? node->in[8] : node->in[0]);
}

// Inputs 2 to 6 are quantised. After the mask come their five scales, and then their zero points.
static MlirValue lower_quantized_embedding(plumb_builder *b, const onnx_node *node) {
  enum { FIRST = 2, MASK = 7, TO_SCALE = 6, TO_ZERO_POINT = 11 };
  MlirValue operands[MASK + 1];
  memcpy(operands, node->in, sizeof operands);
  for (size_t i = FIRST; i < MASK; i++) {
    if (!operands[i].ptr) continue;
    MlirValue zero_point = plumb_scalar_input(node, i + TO_ZERO_POINT);
    operands[i] = plumb_dequantize_linear(b, operands[i], scale_at(node, i + TO_SCALE), zero_point,
                                          PLUMB_F32);
  }
  const onnx_value *results =
      plumb_lower_as(node, "com.microsoft.EmbedLayerNormalization", MASK + 1, operands);
  node->out[1] = results[1];
  return results[0].tensor;
}

static int bits_of(const onnx_node *node) {
  int64_t bits = plumb_attr_int(node, "bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    plumb_unsupported(node->b, "attribute 'bits' must be 2, 4 or 8");
  return (int)bits;
}

static MlirValue unpacked(plumb_builder *b, MlirValue bytes, int bits) {
  if (plumb_type_of(b, bytes) != PLUMB_U8) plumb_refuse(b, "packed weights must have type uint8");
  return plumb_split_digits(b, bytes, 1 << bits, 8 / bits);
}

// The first `count` of an axis, which must have them.
static MlirValue leading(plumb_builder *b, MlirValue x, int axis, plumb_dim count) {
  plumb_require_at_most(b, count, plumb_size_of(b, x, axis),
                        "the number of values that are needed");
  return plumb_narrow(b, x, axis, plumb_dim_of(b, 0), count);
}

// Input `index` as that many rows. Files have it flat or in several ranks.
static MlirValue rows_of(plumb_builder *b, const onnx_node *node, size_t index, plumb_dim rows) {
  return plumb_split_axis(b, plumb_flatten(b, node->in[index]), 0, rows,
                          "the number of stored values");
}

// From a parameter for each block of a row, to one for each of its `k` values.
static MlirValue per_value(plumb_builder *b, const onnx_node *node, MlirValue parameter,
                           plumb_dim k) {
  MlirValue blocks = plumb_input_of_shape(node, 4, &(plumb_shape){1, {k}});
  if (blocks.ptr) {
    blocks = plumb_checked_positions(b, blocks, plumb_size_of(b, parameter, 1), "a group index");
    return plumb_take_clamped(b, parameter, blocks, 1);
  }
  return leading(
      b, plumb_repeat(b, parameter, 1, plumb_dim_of(b, plumb_attr_positive(node, "block_size", 0))),
      1, k);
}

// Level 4 allows the activations to be quantised to int8, in the blocks of the weights. Shorter
// blocks are only more accurate, and with group indices the weights have none. The other levels
// allow narrow floats, which gain a CPU nothing.
static void allow_int8_activations(plumb_builder *b, const onnx_node *node, MlirValue y,
                                   int64_t block) {
  enum { INT8_LEVEL = 4, GROUP_INDICES = 4 };
  MlirOperation matmul = plumb_producer(plumb_strip_views(b, y));
  int64_t length =
      block % PLUMB_LONGEST_INT8_BLOCK ? PLUMB_SHORTEST_INT8_BLOCK : PLUMB_LONGEST_INT8_BLOCK;
  if (plumb_attr_int(node, "accuracy_level", 0) == INT8_LEVEL && block % length == 0 &&
      !node->in[GROUP_INDICES].ptr && plumb_kind_of(b, matmul) == PLUMB_OP_CONTRACT)
    plumb_set_int8_block(b, matmul, length);
}

static MlirValue lower_matmul_n_bits(plumb_builder *b, const onnx_node *node) {
  if (plumb_attr_int(node, "weight_prepacked", 0))
    plumb_unsupported(b, "prepacked weights are not supported");
  int bits = bits_of(node);
  int64_t block = plumb_attr_positive(node, "block_size", 0);
  plumb_dim rows = plumb_dim_of(b, plumb_attr_positive(node, "N", 0)),
            k = plumb_dim_of(b, plumb_attr_positive(node, "K", 0));
  plumb_shape blocks = {2, {rows, plumb_dim_ceil_div(k, block)}};
  MlirValue values = unpacked(b, rows_of(b, node, 1, rows), bits);
  plumb_require_equal(b, plumb_size_of(b, values, 1), plumb_dim_times(blocks.dims[1], block),
                      "the number of values in a row");
  MlirValue scales = plumb_expect_shape(b, rows_of(b, node, 2, rows), &blocks, "the scales");
  MlirValue zeros = plumb_real(b, PLUMB_F32, 1 << (bits - 1));
  if (node->in[3].ptr) {
    zeros = rows_of(b, node, 3, rows);
    if (!plumb_is_float(plumb_type_of(b, zeros)))
      zeros = leading(b, unpacked(b, zeros, bits), 1, blocks.dims[1]);
    zeros = plumb_expect_shape(b, zeros, &blocks, "the zero points");
    zeros = per_value(b, node, plumb_cast(b, zeros, PLUMB_F32), k);
  }
  plumb_quantized q = {.values = leading(b, values, 1, k), .zero_point = zeros};
  q.scale = per_value(b, node, plumb_cast(b, scales, PLUMB_F32), k);
  MlirValue weights = plumb_dequantize(b, q, plumb_type_of(b, scales));
  MlirValue y = plumb_matmul(b, node->in[0], plumb_swap_last_axes(b, weights));
  allow_int8_activations(b, node, y, block);
  return plumb_add_optional(b, y, plumb_input_of_shape(node, 5, &(plumb_shape){1, {rows}}));
}

// Only the rows that are looked up are dequantised. An index out of range is defined to give zeros.
static MlirValue lower_gather_blocks(plumb_builder *b, const onnx_node *node) {
  int last = plumb_rank_of(b, plumb_input_from_rank(node, 0, 2)) - 1;
  int axis = plumb_wrap_axis(b, plumb_attr_int(node, "gather_axis", 0), last + 1);
  if (axis == last ||
      plumb_wrap_axis(b, plumb_attr_int(node, "quantize_axis", 1), last + 1) != last)
    plumb_unsupported(b, "the blocks must lie along the last axis, and the indices along another");
  int64_t block = plumb_attr_positive(node, "block_size", 128);
  int bits = bits_of(node);
  bool packed = !node->operands[0].narrow;
  MlirValue indices = plumb_wrap_indices(b, node->in[1], plumb_size_of(b, node->in[0], axis));
  MlirValue values = plumb_take_clamped(b, node->in[0], indices, axis);
  if (packed) values = unpacked(b, values, bits);
  plumb_dim width = plumb_size_of(b, values, -1);
  plumb_shape blocks = *plumb_shape_of(b, node->in[0]);
  blocks.dims[last] = plumb_dim_ceil_div(width, block);
  MlirValue parameters[2] = {plumb_input_of_shape(node, 2, &blocks)};
  if (!node->in[3].ptr) parameters[1] = plumb_real(b, PLUMB_F32, packed ? 1 << (bits - 1) : 0);
  else if (packed)
    parameters[1] = leading(b, unpacked(b, plumb_input_of_rank(node, 3, last + 1), bits), last,
                            blocks.dims[last]);
  else parameters[1] = node->in[3];
  int inner = plumb_rank_of(b, values) - 1;
  for (int i = 0; i < (node->in[3].ptr ? 2 : 1); i++) {
    MlirValue x = plumb_take_clamped(
        b, plumb_expect_shape(b, parameters[i], &blocks, "the zero points"), indices, axis);
    parameters[i] =
        leading(b, plumb_repeat(b, plumb_cast(b, x, PLUMB_F32), inner, plumb_dim_of(b, block)),
                inner, width);
  }
  MlirValue y =
      plumb_mul(b, plumb_sub(b, plumb_cast(b, values, PLUMB_F32), parameters[1]), parameters[0]);
  MlirValue inside = plumb_is_inside(b, indices, blocks.dims[axis]);
  y = plumb_keep_if(b, plumb_insert_axes(b, inside, plumb_rank_of(b, inside), last - axis), y, 0);
  return plumb_cast_like(b, y, node->in[2]);
}

const onnx_op plumb_onnx_microsoft_quantization[] = {
    {"com.microsoft.DynamicQuantizeMatMul", lower_dynamic_matmul, "TiT|iT", ONNX_REALS},
    {"com.microsoft.GatherBlockQuantized", lower_gather_blocks, "Tif|T",
     PLUMB_UNSIGNED | ONNX_NARROW, "bits block_size gather_axis quantize_axis"},
    {"com.microsoft.MatMulIntegerToFloat", lower_integer_to_float, "iiTT|iiT", ONNX_REALS},
    {"com.microsoft.MatMulNBits", lower_matmul_n_bits, "TiT|aiT", ONNX_REALS,
     "K! N! accuracy_level bits block_size! weight_prepacked"},
    {"com.microsoft.QEmbedLayerNormalization", lower_quantized_embedding, "i|iTTTTTifffffTTTTT",
     PLUMB_INTEGERS, "epsilon", .more_outputs = 1},
    {"com.microsoft.QGemm", lower_qgemm, "ifiifi|ifi", 0, "alpha transA transB"},
    {"com.microsoft.QLinearAdd", lower_qlinear, "Tf|TTfTfT", PLUMB_INTEGERS, .variant = 2},
    {"com.microsoft.QLinearAveragePool", lower_qlinear, "Tf|TfT", PLUMB_INTEGERS,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape! pads strides", 1},
    {"com.microsoft.QLinearConcat", lower_qlinear_concat, "fia*", 0, "axis!"},
    {"com.microsoft.QLinearGlobalAveragePool", lower_qlinear, "TfTfT", PLUMB_INTEGERS,
     "channels_last", 1},
    {"com.microsoft.QLinearLeakyRelu", lower_qlinear, "Tf|TfT", PLUMB_INTEGERS, "alpha", 1},
    {"com.microsoft.QLinearMul", lower_qlinear, "Tf|TTfTfT", PLUMB_INTEGERS, .variant = 2},
    {"com.microsoft.QLinearSigmoid", lower_qlinear, "Tf|TfT", PLUMB_INTEGERS, .variant = 1},
    {"com.microsoft.QLinearSoftmax", lower_qlinear_softmax, "Tf|TfT", PLUMB_INTEGERS,
     "axis opset!"},
    {"com.microsoft.QLinearWhere", lower_qlinear_where, "bTfTTfTfT", PLUMB_INTEGERS},
    {NULL},
};
