// block_formula.c: each part of a block is computed as [matrices, panels, blocks, its bytes], and
// the parts are concatenated.
#include "passes/quant/block_formula.h"

#include <math.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"

typedef struct geometry {
  const plumb_encoding *e;
  int64_t matrices, columns, panels, blocks;
  plumb_shape outer;  // [batch..., panels, blocks].
} geometry;

// x as [matrices, columns, length], padded to whole panels and to that length.
static MlirValue as_padded_lines(plumb_builder *b, const geometry *g, MlirValue x, int64_t length) {
  int64_t given = plumb_dim_value(plumb_count_of(b, x)) / g->matrices / g->columns;
  plumb_shape lines = plumb_static_shape(b, 3, (int64_t[]){g->matrices, g->columns, given});
  x = plumb_padded_to(b, plumb_reshape(b, x, &lines), 2, plumb_dim_of(b, length));
  return plumb_padded_to(b, x, 1, plumb_dim_of(b, g->panels * g->e->panel));
}

// From each block of those lines, `rows` groups of `group` neighbours, `step` apart from `first`
// on. The result is [matrices, panels, blocks, rows, panel, group].
static MlirValue by_blocks(plumb_builder *b, const geometry *g, MlirValue lines, int64_t first,
                           int64_t rows, int64_t step, int64_t group) {
  int64_t length = plumb_dim_value(plumb_size_of(b, lines, 2)), panel = g->e->panel;
  int64_t sizes[] = {g->matrices, g->panels, g->blocks, rows, panel, group};
  int64_t strides[] = {
      g->panels * panel * length, panel * length, length / g->blocks, step, length, 1};
  plumb_view view = {.offset = plumb_dim_of(b, first)};
  for (size_t i = 0; i < PLUMB_COUNT(sizes); i++)
    plumb_add_view_axis(b, &view, plumb_dim_of(b, sizes[i]), plumb_dim_of(b, strides[i]));
  return plumb_apply_view(b, lines, &view);
}

// The little-endian bytes of each block's elements, as [batch..., panels, blocks, bytes].
static MlirValue as_bytes(plumb_builder *b, const geometry *g, MlirValue x) {
  int64_t width = (int64_t)plumb_type_size(plumb_type_of(b, x));
  if (width > 1) {
    static const uint32_t shifts[] = {0, 8, 16, 24};
    x = plumb_map(b, PLUMB_BITCAST, width == 2 ? PLUMB_U16 : PLUMB_U32, &x);
    x = plumb_unsqueeze(b, plumb_cast(b, x, PLUMB_U32), plumb_axis(plumb_rank_of(b, x)));
    plumb_shape each = plumb_static_shape(b, 1, &width);
    x = plumb_binary(b, PLUMB_SHIFT_RIGHT, x, plumb_constant(b, PLUMB_U32, &each, shifts));
    x = plumb_cast(b, x, PLUMB_U8);
  }
  plumb_shape shape = g->outer;
  int64_t count = plumb_dim_value(plumb_count_of(b, x));
  plumb_add_axis(b, &shape, plumb_dim_of(b, count / g->matrices / g->panels / g->blocks));
  return plumb_reshape(b, x, &shape);
}

static MlirValue parameter_row(plumb_builder *b, const geometry *g, MlirValue x, plumb_type type) {
  MlirValue lines = as_padded_lines(b, g, plumb_cast(b, x, type), g->blocks);
  return as_bytes(b, g, by_blocks(b, g, lines, 0, 1, 0, 1));
}

static MlirValue value_rows(plumb_builder *b, const geometry *g, MlirValue values, int lowest) {
  const plumb_encoding *e = g->e;
  if (plumb_type_of(b, values) == PLUMB_I8) values = plumb_map(b, PLUMB_BITCAST, PLUMB_U8, &values);
  if (lowest) values = plumb_binary_with(b, PLUMB_SUB, values, (uint8_t)lowest);
  MlirValue lines = as_padded_lines(b, g, values, g->blocks * e->block), bytes = {0};
  int64_t per_byte = e->bits < 8 ? 8 / e->bits : 1, step = per_byte * e->k_group;
  for (int64_t i = 0; i < per_byte; i++) {
    MlirValue field = by_blocks(b, g, lines, i * e->k_group, e->block / step, step, e->k_group);
    if (i) field = plumb_binary_with(b, PLUMB_SHIFT_LEFT, field, (double)(i * e->bits));
    bytes = i ? plumb_binary(b, PLUMB_OR, bytes, field) : field;
  }
  return as_bytes(b, g, bytes);
}

MlirValue plumb_block_formula(plumb_builder *b, plumb_quantized q, int batch,
                              const plumb_encoding *encoding, int lowest) {
  geometry g = {.e = encoding, .outer = *plumb_shape_of(b, q.values)};
  g.columns = plumb_dim_value(g.outer.dims[batch]);
  g.outer.rank = batch;
  g.matrices = plumb_dim_value(plumb_shape_count(&b->symbols, &g.outer));
  int64_t k = plumb_dim_value(plumb_count_of(b, q.values)) / g.matrices / g.columns;
  g.panels = (g.columns + encoding->panel - 1) / encoding->panel;
  g.blocks = (k + encoding->block - 1) / encoding->block;
  plumb_add_axis(b, &g.outer, plumb_dim_of(b, g.panels));
  plumb_add_axis(b, &g.outer, plumb_dim_of(b, g.blocks));

  MlirValue parts[PLUMB_DEQUANTIZE_OPERANDS];
  size_t count = 0;
  if (encoding->scale) parts[count++] = parameter_row(b, &g, q.scale, encoding->scale);
  if (encoding->zero_point) {
    plumb_shape each = plumb_static_shape(b, 2, (int64_t[]){g.matrices * g.columns, g.blocks});
    MlirValue zero =
        q.zero_point.ptr ? q.zero_point : plumb_filled(b, PLUMB_F32, &each, (plumb_number){0});
    zero = plumb_binary_with(b, PLUMB_SUB, zero, lowest);
    parts[count++] = parameter_row(b, &g, zero, encoding->zero_point);
  }
  if (encoding->has_offset) parts[count++] = parameter_row(b, &g, q.offset, PLUMB_F32);
  parts[count++] = value_rows(b, &g, q.values, lowest);
  MlirValue packed =
      count > 1 ? plumb_concat(b, count, parts, batch + 2) : plumb_copy_of(b, *parts);
  mlirValueSetType(packed, plumb_encoded_type(b, PLUMB_U8, plumb_shape_of(b, packed), encoding));
  return packed;
}

static plumb_range range_of_byte(plumb_type type) {
  return type == PLUMB_U8 ? (plumb_range){0, UINT8_MAX} : (plumb_range){INT8_MIN, INT8_MAX};
}

// For an operation on bytes. It is `whole` unless the operation extracts or joins bit fields.
static plumb_range range_of_fields(plumb_builder *b, MlirOperation op, plumb_range whole) {
  plumb_fn fn = plumb_get_fn(b, op);
  bool is_concat = plumb_kind_of(b, op) == PLUMB_OP_CONCAT;
  if (!is_concat && fn != PLUMB_AND && fn != PLUMB_SHIFT_RIGHT) return whole;
  plumb_range x = plumb_range_of_stored(b, plumb_operand(op, 0));
  for (size_t i = 1; i < plumb_operand_count(op); i++) {
    plumb_range y = plumb_range_of_stored(b, plumb_operand(op, i));
    if (is_concat)
      x = (plumb_range){x.low < y.low ? x.low : y.low, x.high > y.high ? x.high : y.high};
    else if (fn == PLUMB_AND && y.low >= 0) x = (plumb_range){0, y.high};
    else if (fn == PLUMB_SHIFT_RIGHT && y.low == y.high && y.low >= 0 && y.low < 8)
      x = (plumb_range){x.low >> y.low, x.high >> y.low};
    else x = whole;
  }
  return x;
}

plumb_range plumb_range_of_stored(plumb_builder *b, MlirValue x) {
  x = plumb_strip_views(b, x);
  MlirOperation op = plumb_producer(x);
  plumb_type type = plumb_type_of(b, x);
  plumb_number number;
  if (plumb_known_splat(b, x, &number)) {
    double value = plumb_is_float(type) ? number.real : (double)number.integer;
    if (fabs(value) <= INT16_MAX && value == rint(value))
      return (plumb_range){(int64_t)value, (int64_t)value};
  }
  if (type == PLUMB_U8 || type == PLUMB_I8) return range_of_fields(b, op, range_of_byte(type));
  bool widens = plumb_is_map(b, x, PLUMB_CAST) ||
                (plumb_is_dequantized(b, x) && !plumb_is_affine(plumb_quantized_of(b, x)));
  if (widens && type == PLUMB_F32 && !plumb_is_float(plumb_type_of(b, plumb_operand(op, 0))) &&
      plumb_type_size(plumb_type_of(b, plumb_operand(op, 0))) == 1)
    return plumb_range_of_stored(b, plumb_operand(op, 0));
  return plumb_range_of(b, x);
}
