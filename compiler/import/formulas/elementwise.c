#include "import/formulas/elementwise.h"

#include <math.h>

#include "ir/tensor/constants.h"

MlirValue plumb_widen(plumb_builder *b, MlirValue x) {
  plumb_type type = plumb_type_of(b, x);
  return type == PLUMB_F16 || type == PLUMB_BF16 ? plumb_cast(b, x, PLUMB_F32) : x;
}

MlirValue plumb_widen_for_sum(plumb_builder *b, MlirValue x) {
  plumb_type type = plumb_type_of(b, x);
  return plumb_is_float(type) || type == PLUMB_U64 ? plumb_widen(b, x)
                                                   : plumb_cast(b, x, PLUMB_I64);
}

MlirValue plumb_cast_like(plumb_builder *b, MlirValue x, MlirValue other) {
  return plumb_cast(b, x, plumb_type_of(b, other));
}

MlirValue plumb_full(plumb_builder *b, plumb_type type, double value, const plumb_shape *shape) {
  return plumb_broadcast(b, plumb_real(b, type, value), shape);
}

MlirValue plumb_identity_like(plumb_builder *b, plumb_fn fn, MlirValue x) {
  plumb_type type = plumb_type_of(b, x);
  return plumb_number_constant(b, type, plumb_identity(fn, type));
}

MlirValue plumb_times(plumb_builder *b, MlirValue x, double factor) {
  return factor == 1 ? x : plumb_binary_with(b, PLUMB_MUL, x, factor);
}

MlirValue plumb_plus(plumb_builder *b, MlirValue x, double term) {
  return term == 0 ? x : plumb_binary_with(b, PLUMB_ADD, x, term);
}

MlirValue plumb_binary_with_size(plumb_builder *b, plumb_fn fn, MlirValue x, plumb_dim size) {
  return plumb_binary(b, fn, x, plumb_size(b, plumb_type_of(b, x), size));
}

MlirValue plumb_binary_from(plumb_builder *b, plumb_fn fn, double value, MlirValue x) {
  return plumb_binary(b, fn, plumb_like(b, x, value), x);
}

MlirValue plumb_add_optional(plumb_builder *b, MlirValue x, MlirValue y) {
  return y.ptr ? plumb_add(b, x, y) : x;
}

MlirValue plumb_square(plumb_builder *b, MlirValue x) { return plumb_mul(b, x, x); }

MlirValue plumb_clamp(plumb_builder *b, MlirValue x, double low, double high) {
  return plumb_binary_with(b, PLUMB_MIN, plumb_binary_with(b, PLUMB_MAX, x, low), high);
}

MlirValue plumb_is_nan(plumb_builder *b, MlirValue x) {
  return plumb_binary(b, PLUMB_NOT_EQUAL, x, x);
}

MlirValue plumb_is_negative(plumb_builder *b, MlirValue x) {
  return plumb_binary_with(b, PLUMB_LESS, x, 0);
}

MlirValue plumb_is_infinite(plumb_builder *b, MlirValue x) {
  return plumb_binary_with(b, PLUMB_EQUAL, plumb_unary(b, PLUMB_ABS, x), INFINITY);
}

MlirValue plumb_replace_if(plumb_builder *b, MlirValue condition, double value, MlirValue x) {
  return plumb_select(b, condition, plumb_like(b, x, value), x);
}

MlirValue plumb_keep_if(plumb_builder *b, MlirValue condition, MlirValue x, double value) {
  return plumb_select(b, condition, x, plumb_like(b, x, value));
}

MlirValue plumb_sign(plumb_builder *b, MlirValue x) {
  MlirValue y = plumb_replace_if(b, plumb_binary_from(b, PLUMB_LESS, 0, x), 1, x);
  return plumb_replace_if(b, plumb_is_negative(b, x), -1, y);
}

// The floor modulo of two symbolic sizes, or null. The general formula would give the same values,
// but in a polynomial that nothing could be proved about.
static MlirValue mod_of_sizes(plumb_builder *b, MlirValue x, MlirValue y) {
  if (plumb_type_of(b, x) != PLUMB_I64 || plumb_rank_of(b, y) > plumb_rank_of(b, x) ||
      !plumb_dim_is(plumb_count_of(b, x), 1) || !plumb_dim_is(plumb_count_of(b, y), 1))
    return (MlirValue){0};
  const plumb_dim *size = plumb_known_dims(b, x), *period = plumb_known_dims(b, y);
  if (!size || !period || !plumb_dim_at_least(*period, 1)) return (MlirValue){0};
  plumb_dim rest =
      plumb_dim_sub(*size, plumb_dim_mul(plumb_dim_floor_div(*size, *period), *period));
  return plumb_sizes(b, PLUMB_I64, plumb_shape_of(b, x), &rest);
}

MlirValue plumb_floor_mod(plumb_builder *b, MlirValue x, MlirValue y) {
  MlirValue folded = mod_of_sizes(b, x, y);
  if (folded.ptr) return folded;
  MlirValue remainder = plumb_binary(b, PLUMB_REM, x, y);
  int kind = plumb_type_kind(plumb_type_of(b, x));
  if (kind == PLUMB_UNSIGNED) return remainder;
  MlirValue negative_divisor = plumb_is_negative(b, y);
  MlirValue opposite =
      plumb_binary(b, PLUMB_XOR, plumb_is_negative(b, remainder), negative_divisor);
  MlirValue moved = plumb_select(b, opposite, plumb_add(b, remainder, y), remainder);
  MlirValue zero = plumb_like(b, x, 0);
  if (kind == PLUMB_FLOATS) zero = plumb_replace_if(b, negative_divisor, -0.0, zero);
  return plumb_select(b, plumb_binary_with(b, PLUMB_EQUAL, remainder, 0), zero, moved);
}

// The type in which both operands are exact, or as nearly as any.
static plumb_type power_type(plumb_type base, plumb_type exponent) {
  if (base == exponent) return base;
  if (!plumb_is_float(base)) return plumb_is_float(exponent) ? PLUMB_F64 : PLUMB_I64;
  return base == PLUMB_F64 || exponent == PLUMB_F64 ? PLUMB_F64 : PLUMB_F32;
}

MlirValue plumb_power(plumb_builder *b, MlirValue base, MlirValue exponent) {
  plumb_type type = power_type(plumb_type_of(b, base), plumb_type_of(b, exponent));
  MlirValue x = plumb_cast(b, base, type);
  return plumb_cast_like(b, plumb_binary(b, PLUMB_POW, x, plumb_cast(b, exponent, type)), base);
}

// max(x, 0) + log(1 + exp(-|x|)), which cannot overflow.
MlirValue plumb_softplus(plumb_builder *b, MlirValue x) {
  MlirValue small =
      plumb_unary(b, PLUMB_EXP, plumb_unary(b, PLUMB_NEG, plumb_unary(b, PLUMB_ABS, x)));
  MlirValue excess = plumb_unary(b, PLUMB_LOG1P, small);
  return plumb_add(b, plumb_binary_with(b, PLUMB_MAX, x, 0), excess);
}

MlirValue plumb_gelu(plumb_builder *b, MlirValue x, bool by_tanh) {
  MlirValue curve;
  if (by_tanh) {
    MlirValue cubic =
        plumb_mul(b, x, plumb_plus(b, plumb_times(b, plumb_square(b, x), 0.044715), 1));
    curve = plumb_unary(b, PLUMB_TANH, plumb_times(b, cubic, sqrt(M_2_PI)));
  } else {
    curve = plumb_unary(b, PLUMB_ERF, plumb_times(b, x, M_SQRT1_2));
  }
  MlirValue half = plumb_times(b, x, 0.5);
  return plumb_mul(b, half, plumb_plus(b, curve, 1));
}
