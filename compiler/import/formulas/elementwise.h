// elementwise.h: short formulas on whole tensors, which every front end shares.
#ifndef PLUMB_IMPORT_FORMULAS_ELEMENTWISE_H
#define PLUMB_IMPORT_FORMULAS_ELEMENTWISE_H

#include "ir/tensor/views.h"

MlirValue plumb_widen(plumb_builder *b, MlirValue x);  // f16 and bf16 become f32.
// Integers also get 64 bits: the sum of narrow ones need not fit their type, though their mean
// does.
MlirValue plumb_widen_for_sum(plumb_builder *b, MlirValue x);
MlirValue plumb_cast_like(plumb_builder *b, MlirValue x, MlirValue other);
MlirValue plumb_full(plumb_builder *b, plumb_type type, double value, const plumb_shape *shape);
// The identity of a reduction, at rank 0.
MlirValue plumb_identity_like(plumb_builder *b, plumb_fn fn, MlirValue x);

// A factor of 1 and a term of 0 emit nothing.
MlirValue plumb_times(plumb_builder *b, MlirValue x, double factor);
MlirValue plumb_plus(plumb_builder *b, MlirValue x, double term);
// fn(x, size) and fn(value, x), in x's type.
MlirValue plumb_binary_with_size(plumb_builder *b, plumb_fn fn, MlirValue x, plumb_dim size);
MlirValue plumb_binary_from(plumb_builder *b, plumb_fn fn, double value, MlirValue x);
// x + y, or x if y is null.
MlirValue plumb_add_optional(plumb_builder *b, MlirValue x, MlirValue y);
MlirValue plumb_square(plumb_builder *b, MlirValue x);
MlirValue plumb_clamp(plumb_builder *b, MlirValue x, double low, double high);

MlirValue plumb_is_nan(plumb_builder *b, MlirValue x);
MlirValue plumb_is_negative(plumb_builder *b, MlirValue x);
MlirValue plumb_is_infinite(plumb_builder *b, MlirValue x);
// condition ? value : x, and condition ? x : value.
MlirValue plumb_replace_if(plumb_builder *b, MlirValue condition, double value, MlirValue x);
MlirValue plumb_keep_if(plumb_builder *b, MlirValue condition, MlirValue x, double value);

MlirValue plumb_sign(plumb_builder *b, MlirValue x);  // Zeros and NaN stay as they are.
// The remainder that has the sign of the divisor.
MlirValue plumb_floor_mod(plumb_builder *b, MlirValue x, MlirValue y);
// The exponent may have another type. The result has the base's.
MlirValue plumb_power(plumb_builder *b, MlirValue base, MlirValue exponent);
MlirValue plumb_softplus(plumb_builder *b, MlirValue x);
MlirValue plumb_gelu(plumb_builder *b, MlirValue x, bool by_tanh);

#endif
