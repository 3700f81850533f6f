// conversions.c: constants, and changes of element type or precision.
#include <float.h>
#include <math.h>

#include "import/formulas/fixed_point.h"
#include "import/stablehlo/node.h"

static int bits_of(plumb_type type) { return 8 * (int)plumb_type_size(type); }

static MlirValue lower_constant_like(plumb_builder *b, const mlir_node *node) {
  mlir_value value = plumb_mlir_constant(node, plumb_mlir_attribute(node, "value"));
  mlir_tensors parts = plumb_mlir_flatten(b, (mlir_values){1, &value});
  for (size_t i = 0; i < parts.count; i++)
    parts.items[i] = plumb_broadcast(b, parts.items[i], plumb_shape_of(b, node->in[0]));
  return plumb_hlo_give_tensors(node, parts.count, parts.items);
}

static MlirValue lower_convert(plumb_builder *b, const mlir_node *node) {
  mlir_type type = plumb_mlir_result_type(node, 0);
  plumb_complex x = plumb_hlo_operand(node, 0), y = {plumb_mlir_convert(b, x.real, &type)};
  if (type.is_complex)
    y.imaginary = x.imaginary.ptr ? plumb_mlir_convert(b, x.imaginary, &type)
                                  : plumb_full(b, type.element, 0, plumb_shape_of(b, y.real));
  return plumb_hlo_give(node, y);
}

// The first piece is the least significant. A boolean is one bit.
MlirValue plumb_hlo_regroup_bits(plumb_builder *b, MlirValue x, plumb_type type) {
  plumb_type from = plumb_type_of(b, x);
  if (from == type) return x;
  int old = from == PLUMB_BOOL ? 1 : bits_of(from), new = type == PLUMB_BOOL ? 1 : bits_of(type);
  int rank = plumb_rank_of(b, x), piece = old < new ? old : new;
  x = plumb_map(b, old == 1 ? PLUMB_CAST : PLUMB_BITCAST, plumb_bits_type(from), &x);
  plumb_dim count = plumb_dim_of(b, (old + new - piece) / piece);
  MlirValue shifts = plumb_times(b, plumb_iota(b, count), piece);
  if (old > new) {
    x = plumb_express(b, "x, shifts: x >> cast(shifts, x)",
                      (MlirValue[]){plumb_insert_axes(b, x, rank, 1), shifts});
  } else if (old < new) {
    plumb_require_equal(b, plumb_size_of(b, x, -1), count, "the size of the last axis");
    x = plumb_express(b, "x, shifts: x << cast(shifts, x)",
                      (MlirValue[]){plumb_cast(b, x, plumb_bits_type(type)), shifts});
    x = plumb_squeeze(b, plumb_reduce(b, PLUMB_OR, x, plumb_axis(rank - 1)), plumb_axis(rank - 1));
  }
  if (new == 1) return plumb_express(b, "x: (x & 1) == 1", &x);
  x = plumb_cast(b, x, plumb_bits_type(type));
  return plumb_map(b, PLUMB_BITCAST, type, &x);
}

// Each half of a complex number is cast alone.
static MlirValue lower_bitcast(plumb_builder *b, const mlir_node *node) {
  mlir_type from = plumb_mlir_operand_type(node, 0), to = plumb_mlir_result_type(node, 0);
  if (from.is_complex != to.is_complex || (from.is_complex && from.bits != to.bits))
    plumb_unsupported(b, "a complex tensor can be bit-cast only to its own type");
  if (from.bits > bits_of(from.element) || to.bits > bits_of(plumb_held_element(b, &to)))
    plumb_unsupported(b, "the bits of an f64 are needed, so it cannot be demoted");
  MlirValue x = node->in[0];
  if (from.narrow_float) x = plumb_narrow_float_to_bits(b, x, from.narrow_float);
  if (!to.narrow_float) return plumb_hlo_regroup_bits(b, x, to.element);
  return plumb_narrow_float_from_bits(b, plumb_hlo_regroup_bits(b, x, PLUMB_U8), to.narrow_float);
}

// Rounds to nearest, ties to even, by adding just under half of the last kept bit, and that bit.
static MlirValue shorten_mantissa(plumb_builder *b, MlirValue x, int64_t dropped) {
  return plumb_express(b,
                       "x, dropped: u = unsigned(x); n = cast(dropped, u);"
                       "u = u + (1 << n - 1) - 1 + (u >> n & 1);"
                       "is_nan(x) ? x : bitcast(u >> n << n, x)",
                       (MlirValue[]){x, plumb_integer(b, PLUMB_I32, dropped)});
}

// The narrower format has no subnormal numbers.
static MlirValue shorten_exponent(plumb_builder *b, MlirValue x, int bits) {
  int bias = (1 << (bits - 1)) - 1;
  MlirValue least = plumb_like(b, x, ldexp(1, 1 - bias)),
            end = plumb_like(b, x, ldexp(1, bias + 1));
  return plumb_express(
      b, "x, least, end: abs(x) >= end ? x * inf : abs(x) < least ? copysign(0, x) : x",
      (MlirValue[]){x, least, end});
}

static MlirValue lower_reduce_precision(plumb_builder *b, const mlir_node *node) {
  static const int mantissas[] = {[PLUMB_F16] = 10,
                                  [PLUMB_BF16] = 7,
                                  [PLUMB_F32] = FLT_MANT_DIG - 1,
                                  [PLUMB_F64] = DBL_MANT_DIG - 1};
  MlirValue x = node->in[0];
  plumb_type type = plumb_type_of(b, x);
  int64_t exponent = plumb_mlir_int(node, "exponent_bits", 0);
  int64_t mantissa = plumb_mlir_int(node, "mantissa_bits", -1);
  if (!plumb_is_float(type) || exponent < 1 || mantissa < 0)
    plumb_refuse(b, "it needs a float, and a format with at least one bit of exponent");
  if (mantissa < mantissas[type]) x = shorten_mantissa(b, x, mantissas[type] - mantissa);
  return exponent < bits_of(type) - 1 - mantissas[type] ? shorten_exponent(b, x, (int)exponent) : x;
}

const mlir_op plumb_hlo_conversion_ops[] = {
    {"constant", plumb_mlir_lower_constant},
    {"constant_like", lower_constant_like, 1, MLIR_COMPLEX},
    {"convert", lower_convert, 1, MLIR_COMPLEX},
    // encoded.c dequantises their operands and quantises their results, which is all they do.
    {"uniform_quantize", lower_convert, 1},
    {"uniform_dequantize", lower_convert, 1},
    {"bitcast_convert", lower_bitcast, 1, MLIR_EACH_HALF},
    {"reduce_precision", lower_reduce_precision, 1},
    {NULL},
};
