#include "import/mlir/quantized_type.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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

plumb_range plumb_range_of_bits(plumb_type type, int bits) {
  int64_t count = INT64_C(1) << bits, low = plumb_type_kind(type) == PLUMB_SIGNED ? -count / 2 : 0;
  return (plumb_range){.low = low, .high = low + count - 1};
}

// !quant.uniform<i8<-127:127>:f32:1, {0.5:3, 0.25}>. The limits, the axis with its braces, and each
// zero point may be left out.
mlir_quantized_type plumb_read_quantized_type(plumb_builder *b,
                                              const plumb_compile_options *options,
                                              const mlir_type *type) {
  type_reader r = {.b = b, .text = type->text, .rest = plumb_scan_string(type->text)};
  if (!(plumb_type_kind(type->element) & PLUMB_INTEGERS) || type->bits > MAX_STORAGE_BITS)
    refuse_type(&r, "it must be stored as an integer of 2 to 32 bits");
  plumb_range whole = plumb_range_of_bits(type->element, type->bits);
  mlir_quantized_type q = {.storage = type->element, .limits = whole};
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
  q.expressed = plumb_computed_type(options, q.expressed);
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
