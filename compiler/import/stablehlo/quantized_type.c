#include "import/stablehlo/quantized_type.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "import/formulas/axes.h"
#include "import/formulas/quantization.h"
#include "import/mlir/scope.h"

enum { MAX_STORAGE_BITS = 32 };

typedef struct type_reader {
  plumb_builder *b;
  const char *text;
  plumb_scanner rest;
} type_reader;

static _Noreturn void refuse_type(const type_reader *r, const char *reason) {
  plumb_unsupported(r->b, "the type %.80s is not supported: %s", r->text, reason);
}

static bool take_if(type_reader *r, const char *text) {
  return plumb_token_is(plumb_peek_token(r->rest), text) && plumb_next_token(&r->rest).length;
}

static void expect(type_reader *r, const char *text) {
  if (!take_if(r, text)) refuse_type(r, plumb_format(r->b->arena, "it lacks a '%s'", text));
}

// MLIR may write a float as the bits of an f64, in hexadecimal.
static double take_number(type_reader *r) {
  plumb_token token = plumb_peek_token(r->rest);
  char *end;
  double value = strtod(token.start, &end);
  if (plumb_token_begins(token, "0x")) {
    uint64_t bits = strtoull(token.start, &end, 16);
    memcpy(&value, &bits, sizeof value);
  }
  if (end == token.start) refuse_type(r, "it lacks a number");
  r->rest.at = end;
  return value;
}

static int64_t take_integer(type_reader *r, plumb_range range, const char *what) {
  double value = take_number(r);
  if (!(value >= (double)range.low && value <= (double)range.high) || value != floor(value))
    refuse_type(r, plumb_format(r->b->arena, "%s is out of range", what));
  return (int64_t)value;
}

static plumb_range range_of_bits(plumb_type type, int bits) {
  int64_t count = INT64_C(1) << bits, low = plumb_type_kind(type) == PLUMB_SIGNED ? -count / 2 : 0;
  return (plumb_range){.low = low, .high = low + count - 1};
}

// !quant.uniform<i8<-127:127>:f32:1, {0.5:3, 0.25}>. The limits, the axis with its braces, and each
// zero point may be left out.
hlo_quantized_type plumb_hlo_read_quantized(const mlir_node *node, const mlir_type *type) {
  plumb_builder *b = node->b;
  type_reader r = {.b = b, .text = type->text, .rest = plumb_scan_string(type->text)};
  if (!(plumb_type_kind(type->element) & PLUMB_INTEGERS) || type->bits > MAX_STORAGE_BITS)
    refuse_type(&r, "it must be stored as an integer of 2 to 32 bits");
  plumb_range whole = range_of_bits(type->element, type->bits);
  hlo_quantized_type q = {.storage = type->element, .limits = whole};
  expect(&r, "!quant.uniform");
  expect(&r, "<");
  (void)plumb_next_token(&r.rest);
  if (take_if(&r, "<")) {
    q.limits.low = take_integer(&r, whole, "its minimum");
    expect(&r, ":");
    q.limits.high = take_integer(&r, (plumb_range){q.limits.low, whole.high}, "its maximum");
    expect(&r, ">");
  }
  expect(&r, ":");
  q.expressed = plumb_type_named(plumb_next_token(&r.rest));
  if (!plumb_is_float(q.expressed)) refuse_type(&r, "it must express f16, bf16, f32 or f64");
  q.expressed = plumb_computed_type(node->scope->lowering->options, q.expressed);
  q.is_per_axis = take_if(&r, ":");
  if (take_if(&r, "{"))
    refuse_type(&r, "StableHLO quantises per tensor or per axis, not in blocks");
  if (q.is_per_axis) q.axis = take_integer(&r, (plumb_range){0, PLUMB_RANK_LIMIT}, "its axis");
  expect(&r, ",");
  if (q.is_per_axis) expect(&r, "{");
  do {
    double scale = take_number(&r);
    if (!(scale > 0 && scale < INFINITY)) refuse_type(&r, "a scale must be positive and finite");
    int64_t zero_point = take_if(&r, ":") ? take_integer(&r, whole, "a zero point") : 0;
    PLUMB_PUSH(b->arena, q.scales, scale);
    PLUMB_PUSH(b->arena, q.zero_points, (double)zero_point);
  } while (q.is_per_axis && take_if(&r, ","));
  expect(&r, q.is_per_axis ? "}" : ">");
  return q;
}

// The scales or the zero points as `element`, ready to broadcast against x. Null if all are zero.
static MlirValue parameter(plumb_builder *b, const hlo_quantized_type *type, const double *values,
                           plumb_type element, MlirValue x) {
  size_t count = type->scales.count, equal = 1;
  int rank = plumb_rank_of(b, x);
  plumb_shape shape = {.rank = 1, .dims = {plumb_dim_of(b, (int64_t)count)}};
  if (type->is_per_axis) {
    if (type->axis >= rank)
      plumb_refuse(b, "a tensor of rank %d is quantised along axis %" PRId64, rank, type->axis);
    plumb_require_equal(b, plumb_size_of(b, x, (int)type->axis), shape.dims[0],
                        "the size of the quantised axis");
  }
  while (equal < count && values[equal] == values[0]) equal++;
  if (equal == count) return values[0] == 0 ? (MlirValue){0} : plumb_real(b, element, values[0]);
  MlirValue list = plumb_cast(b, plumb_constant(b, PLUMB_F64, &shape, values), element);
  return plumb_along(b, list, (int)type->axis, rank);
}

// A scalar may be part of a body, such as a reducer, which can hold only maps. The difference of
// two 32-bit integers is taken exactly, before it is rounded to a float.
MlirValue plumb_hlo_dequantize(plumb_builder *b, MlirValue x, const hlo_quantized_type *type) {
  MlirValue scale = parameter(b, type, type->scales.items, type->expressed, x);
  MlirValue zero_point = parameter(b, type, type->zero_points.items, type->storage, x);
  bool is_wide = plumb_type_size(type->storage) > sizeof(int16_t);
  if (plumb_rank_of(b, x) && !is_wide)
    return plumb_dequantize_linear(b, x, scale, zero_point, type->expressed);
  if (zero_point.ptr) x = plumb_less_zero_point(b, x, zero_point, is_wide ? PLUMB_I64 : PLUMB_I32);
  scale = plumb_widen(b, scale);
  return plumb_cast(b, plumb_mul(b, plumb_cast_like(b, x, scale), scale), type->expressed);
}

// The IR's `quantize` adds its zero point after it rounds, as ONNX does. StableHLO adds it before,
// which sends a tie the other way if it is odd, so here it is a part of the source.
MlirValue plumb_hlo_quantize(plumb_builder *b, MlirValue x, const hlo_quantized_type *type) {
  plumb_quantizer q = {.source = plumb_cast(b, x, type->expressed)};
  q.scale = parameter(b, type, type->scales.items, type->expressed, x);
  MlirValue zero_point = parameter(b, type, type->zero_points.items, type->expressed, x);
  if (zero_point.ptr) {
    q.source = plumb_add(b, plumb_div(b, q.source, q.scale), zero_point);
    q.scale = (MlirValue){0};
  }
  plumb_range held = range_of_bits(type->storage, 8 * (int)plumb_type_size(type->storage));
  if (type->limits.low != held.low || type->limits.high != held.high) q.limits = &type->limits;
  return plumb_rank_of(b, x) ? plumb_quantize(b, q, type->storage)
                             : plumb_quantize_as_maps(b, q, type->storage);
}
