// block_formats.c: GGUF's quantised blocks. Each decoder takes [blocks, bytes], and gives the
// operands of a `dequantize`: 8-bit values [blocks, elements], and f32 parameters [blocks, parts]
// for as many equal parts of a block as have their own. Formats with a large codebook are left out.
#include <math.h>
#include <string.h>

#include "import/formulas/axes.h"
#include "import/formulas/digits.h"
#include "import/formulas/indexing.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops.h"
#include "ir/tensor/dequantize.h"

static MlirValue field(plumb_builder *b, MlirValue x, int offset, int size) {
  return plumb_narrow(b, x, 1, plumb_dim_of(b, offset), plumb_dim_of(b, size));
}

static MlirValue to_f32(plumb_builder *b, MlirValue x) { return plumb_cast(b, x, PLUMB_F32); }

static MlirValue shifted_left(plumb_builder *b, MlirValue x, int bits) {
  return plumb_binary_with(b, PLUMB_SHIFT_LEFT, x, bits);
}

// The little-endian f16 or f32 at `offset`.
static MlirValue stored_float(plumb_builder *b, MlirValue x, int offset, plumb_type type) {
  plumb_type bits = type == PLUMB_F16 ? PLUMB_U16 : PLUMB_U32;
  MlirValue word = plumb_cast(b, field(b, x, offset, 1), bits);
  for (int i = 1; i < (int)plumb_type_size(type); i++) {
    MlirValue byte = plumb_cast(b, field(b, x, offset + i, 1), bits);
    word = plumb_add(b, word, shifted_left(b, byte, 8 * i));
  }
  return to_f32(b, plumb_map(b, PLUMB_BITCAST, type, &word));
}

static MlirValue half(plumb_builder *b, MlirValue x, int offset) {
  return stored_float(b, x, offset, PLUMB_F16);
}

static MlirValue signed_bytes(plumb_builder *b, MlirValue x, int offset, int size) {
  return plumb_cast(b, field(b, x, offset, size), PLUMB_I8);
}

// `size` bytes from `offset`. Each `run` of them holds that many values in its lowest `bits`, then
// as many in the next, and so on.
typedef struct bit_field {
  int offset, size, bits, run;
} bit_field;

static MlirValue unpack(plumb_builder *b, MlirValue x, bit_field f) {
  plumb_dim sizes[] = {plumb_dim_of(b, f.size / f.run), plumb_dim_of(b, f.run),
                       plumb_dim_of(b, 8 / f.bits)};
  x = plumb_split_digits(b, field(b, x, f.offset, f.size), 1 << f.bits, 8 / f.bits);
  x = plumb_move_axis(b, plumb_reshape_axes(b, x, 1, 2, 3, sizes), 3, 2);
  return plumb_merge_axes(b, x, 1, 4);
}

// Values whose high bits are stored apart.
static MlirValue unpack_split(plumb_builder *b, MlirValue x, bit_field low, bit_field high) {
  MlirValue y = unpack(b, x, low);
  return plumb_add(b, y, shifted_left(b, unpack(b, x, high), low.bits));
}

// The scales of a block's parts: small integers, less `bias`, times the half at `offset`.
static MlirValue part_scales(plumb_builder *b, MlirValue integers, int bias, MlirValue x,
                             int offset) {
  integers = plumb_plus(b, to_f32(b, integers), -bias);
  return plumb_mul(b, integers, half(b, x, offset));
}

static MlirValue look_up(plumb_builder *b, MlirValue indices, plumb_type type, int count,
                         const void *entries) {
  MlirValue table = plumb_constant(b, type, &(plumb_shape){1, {plumb_dim_of(b, count)}}, entries);
  return plumb_take_clamped(b, table, plumb_cast(b, indices, PLUMB_I64), 0);
}

// (values - zero_point) times the half at `offset`.
static plumb_quantized symmetric(plumb_builder *b, MlirValue values, int zero_point, MlirValue x,
                                 int offset) {
  plumb_quantized q = {.values = values, .scale = half(b, x, offset)};
  q.zero_point = plumb_real(b, PLUMB_F32, zero_point);
  return q;
}

// The values times the block's first half, plus its second.
static plumb_quantized asymmetric(plumb_builder *b, MlirValue values, MlirValue x) {
  plumb_quantized q = {.values = values, .scale = half(b, x, 0)};
  q.offset = half(b, x, 2);
  return q;
}

static plumb_quantized q1_0(plumb_builder *b, MlirValue x) {
  return symmetric(b, shifted_left(b, unpack(b, x, (bit_field){2, 16, 1, 1}), 1), 1, x, 0);
}

static plumb_quantized q2_0(plumb_builder *b, MlirValue x) {
  return symmetric(b, unpack(b, x, (bit_field){2, 16, 2, 1}), 1, x, 0);
}

static plumb_quantized tq2_0(plumb_builder *b, MlirValue x) {
  return symmetric(b, unpack(b, x, (bit_field){0, 64, 2, 32}), 1, x, 64);
}

static plumb_quantized q4_0(plumb_builder *b, MlirValue x) {
  return symmetric(b, unpack(b, x, (bit_field){2, 16, 4, 16}), 8, x, 0);
}

static plumb_quantized q4_1(plumb_builder *b, MlirValue x) {
  return asymmetric(b, unpack(b, x, (bit_field){4, 16, 4, 16}), x);
}

static plumb_quantized q5_0(plumb_builder *b, MlirValue x) {
  MlirValue values = unpack_split(b, x, (bit_field){6, 16, 4, 16}, (bit_field){2, 4, 1, 1});
  return symmetric(b, values, 16, x, 0);
}

static plumb_quantized q5_1(plumb_builder *b, MlirValue x) {
  return asymmetric(b, unpack_split(b, x, (bit_field){8, 16, 4, 16}, (bit_field){4, 4, 1, 1}), x);
}

static plumb_quantized q8_0(plumb_builder *b, MlirValue x) {
  return symmetric(b, signed_bytes(b, x, 2, 32), 0, x, 0);
}

static plumb_quantized q8_1(plumb_builder *b, MlirValue x) {
  return symmetric(b, signed_bytes(b, x, 4, 32), 0, x, 0);
}

static plumb_quantized q8_k(plumb_builder *b, MlirValue x) {
  plumb_quantized q = {.values = signed_bytes(b, x, 4, 256)};
  q.scale = stored_float(b, x, 0, PLUMB_F32);
  return q;
}

// `parameters` holds the scales of the parts and then their negated minima, which the two halves at
// `offset` scale.
static plumb_quantized affine_parts(plumb_builder *b, MlirValue values, MlirValue parameters,
                                    MlirValue x, int offset) {
  int parts = (int)plumb_dim_value(plumb_size_of(b, parameters, 1)) / 2;
  plumb_quantized q = {.values = values};
  q.scale = part_scales(b, field(b, parameters, 0, parts), 0, x, offset);
  q.offset = part_scales(b, field(b, parameters, parts, parts), 0, x, offset + 2);
  q.offset = plumb_unary(b, PLUMB_NEG, q.offset);
  return q;
}

static plumb_quantized q2_k(plumb_builder *b, MlirValue x) {
  MlirValue values = unpack(b, x, (bit_field){16, 64, 2, 32});
  return affine_parts(b, values, unpack(b, x, (bit_field){0, 16, 4, 16}), x, 80);
}

static plumb_quantized q3_k(plumb_builder *b, MlirValue x) {
  plumb_quantized q = {.zero_point = plumb_real(b, PLUMB_F32, 4)};
  q.values = unpack_split(b, x, (bit_field){32, 64, 2, 32}, (bit_field){0, 32, 1, 32});
  MlirValue scales = unpack_split(b, x, (bit_field){96, 8, 4, 8}, (bit_field){104, 4, 2, 4});
  q.scale = part_scales(b, scales, 32, x, 108);
  return q;
}

// Eight scales and eight minima of 6 bits. The first four of each have a byte of their own, whose
// spare bits complete the nibbles of the other four.
static MlirValue six_bit_parameters(plumb_builder *b, MlirValue x) {
  MlirValue nibbles = unpack(b, x, (bit_field){12, 4, 4, 4}), parts[4];
  for (int i = 0; i < 4; i += 2) {
    MlirValue bytes = field(b, x, 4 + 2 * i, 4);
    parts[i] = plumb_binary_with(b, PLUMB_AND, bytes, 63);
    MlirValue high = shifted_left(b, plumb_binary_with(b, PLUMB_SHIFT_RIGHT, bytes, 6), 4);
    parts[i + 1] = plumb_add(b, high, field(b, nibbles, 2 * i, 4));
  }
  return plumb_concat(b, 4, parts, 1);
}

static plumb_quantized q4_k(plumb_builder *b, MlirValue x) {
  MlirValue values = unpack(b, x, (bit_field){16, 128, 4, 32});
  return affine_parts(b, values, six_bit_parameters(b, x), x, 0);
}

static plumb_quantized q5_k(plumb_builder *b, MlirValue x) {
  MlirValue values = unpack_split(b, x, (bit_field){48, 128, 4, 32}, (bit_field){16, 32, 1, 32});
  return affine_parts(b, values, six_bit_parameters(b, x), x, 0);
}

static plumb_quantized q6_k(plumb_builder *b, MlirValue x) {
  plumb_quantized q = {.zero_point = plumb_real(b, PLUMB_F32, 32)};
  q.values = unpack_split(b, x, (bit_field){0, 128, 4, 64}, (bit_field){128, 64, 2, 32});
  q.scale = part_scales(b, signed_bytes(b, x, 192, 16), 0, x, 208);
  return q;
}

static MlirValue nonlinear_values(plumb_builder *b, MlirValue x, bit_field indices) {
  static const int8_t levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                  1,    13,   25,  38,  53,  69,  89,  113};
  return look_up(b, unpack(b, x, indices), PLUMB_I8, PLUMB_COUNT(levels), levels);
}

static plumb_quantized iq4_nl(plumb_builder *b, MlirValue x) {
  return symmetric(b, nonlinear_values(b, x, (bit_field){2, 16, 4, 16}), 0, x, 0);
}

static plumb_quantized iq4_xs(plumb_builder *b, MlirValue x) {
  plumb_quantized q = {.values = nonlinear_values(b, x, (bit_field){8, 128, 4, 16})};
  MlirValue scales = unpack_split(b, x, (bit_field){4, 4, 4, 1}, (bit_field){2, 2, 2, 1});
  q.scale = part_scales(b, scales, 32, x, 0);
  return q;
}

// Twice the values of float4e2m1, times 2 to the power of the first byte less 128.
static plumb_quantized mxfp4(plumb_builder *b, MlirValue x) {
  static const int8_t doubled[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  float *powers = PLUMB_NEW(b->arena, float, 256);
  for (int i = 0; i < 256; i++) powers[i] = ldexpf(1, i - 128);
  plumb_quantized q = {.scale = look_up(b, field(b, x, 0, 1), PLUMB_F32, 256, powers)};
  q.values = look_up(b, unpack(b, x, (bit_field){1, 16, 4, 16}), PLUMB_I8, 16, doubled);
  return q;
}

typedef struct block_format {
  const char *name;
  int elements, bytes;
  plumb_quantized (*decode)(plumb_builder *b, MlirValue x);
} block_format;

static const block_format formats[] = {
    {"gguf:iq4_nl", 32, 18, iq4_nl}, {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:mxfp4", 32, 17, mxfp4},   {"gguf:q1_0", 128, 18, q1_0},
    {"gguf:q2_0", 64, 18, q2_0},     {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},   {"gguf:q4_0", 32, 18, q4_0},
    {"gguf:q4_1", 32, 20, q4_1},     {"gguf:q4_k", 256, 144, q4_k},
    {"gguf:q5_0", 32, 22, q5_0},     {"gguf:q5_1", 32, 24, q5_1},
    {"gguf:q5_k", 256, 176, q5_k},   {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_0", 32, 34, q8_0},     {"gguf:q8_1", 32, 36, q8_1},
    {"gguf:q8_k", 256, 292, q8_k},   {"gguf:tq2_0", 256, 66, tq2_0},
};

static const block_format *format_of(const onnx_node *node) {
  const char *name = plumb_attr(node, "format", ONNX_STRING)->strings[0];
  for (size_t i = 0; i < PLUMB_COUNT(formats); i++)
    if (!strcmp(formats[i].name, name)) return &formats[i];
  plumb_unsupported(node->b, "the format '%s' is not supported", name);
}

static MlirValue lower_dequantize_packed(plumb_builder *b, const onnx_node *node) {
  const block_format *format = format_of(node);
  plumb_type type = plumb_attr_type(node, "output_dtype", PLUMB_F32);
  if (plumb_type_of(b, node->in[0]) != PLUMB_U8 || !plumb_is_float(type))
    plumb_refuse(b, "it can only turn uint8 into floats");
  if (!plumb_attr(node, "shape", ONNX_INTS)->count) plumb_refuse(b, "the shape cannot be empty");
  plumb_shape shape = plumb_list_shape(b, plumb_attr_list(node, "shape"), "shape"), blocks = shape;
  plumb_dim *last = &blocks.dims[shape.rank - 1];
  *last = plumb_require_quotient(b, *last, plumb_dim_of(b, format->elements), "the last dimension");
  plumb_dim sizes[] = {plumb_shape_count(&b->symbols, &blocks), plumb_dim_of(b, format->bytes)};
  MlirValue x =
      plumb_input_of_shape(node, 0, &(plumb_shape){1, {plumb_dim_mul(sizes[0], sizes[1])}});
  plumb_quantized q = format->decode(b, plumb_reshape_axes(b, x, 0, 1, 2, sizes));
  for (int i = 0; i < PLUMB_DEQUANTIZE_OPERANDS; i++) {
    MlirValue *operand = &q.operands[i];
    if (!operand->ptr || !plumb_rank_of(b, *operand)) continue;
    int64_t parts = plumb_dim_value(plumb_size_of(b, *operand, 1));
    *operand = plumb_repeat(b, *operand, 1, plumb_dim_of(b, format->elements / parts));
    *operand = plumb_reshape(b, *operand, &shape);
  }
  return plumb_dequantize(b, q, type);
}

const onnx_op plumb_onnx_block_formats[] = {
    {"DequantizePacked", lower_dequantize_packed, "T", PLUMB_UNSIGNED,
     "format! output_dtype shape!"},
    {NULL},
};
