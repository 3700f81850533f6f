// tensor.h: one function for each operation of the tensor dialect. Together with views.h, checks.h,
// control.h and entry.h, this is all that a lowering needs.
//
// Each function refuses operands that do not fit, and folds what is small and known: constants, and
// integers that are polynomials of the symbols. Chains of shape arithmetic vanish as they are
// built.
#ifndef PLUMB_IR_TENSOR_TENSOR_H
#define PLUMB_IR_TENSOR_TENSOR_H

#include "ir/builder.h"
#include "ir/schema.h"
#include "ir/shape/shape.h"
#include "ir/tensor/functions.h"

plumb_type plumb_type_of(plumb_builder *b, MlirValue x);
// It lives as long as the builder. Entries past the rank are NULL.
const plumb_shape *plumb_shape_of(plumb_builder *b, MlirValue x);
int plumb_rank_of(plumb_builder *b, MlirValue x);
plumb_dim plumb_size_of(plumb_builder *b, MlirValue x, int axis);  // -1 is the last axis.
plumb_dim plumb_count_of(plumb_builder *b, MlirValue x);
plumb_shape plumb_static_shape(plumb_builder *b, int rank, const int64_t *sizes);
void plumb_add_axis(plumb_builder *b, plumb_shape *shape, plumb_dim size);  // Appends.

// `data` is row-major, at any alignment, and must outlive the builder. It is not copied or read.
MlirValue plumb_constant(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                         const void *data);
// Tensors of rank 0, converted to `type` as by a cast.
MlirValue plumb_real(plumb_builder *b, plumb_type type, double value);
MlirValue plumb_integer(plumb_builder *b, plumb_type type, int64_t value);
MlirValue plumb_like(plumb_builder *b, MlirValue x, double value);  // Of x's element type.
// A tensor of static shape whose elements are polynomials, and one of rank 0.
MlirValue plumb_sizes(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                      const plumb_dim *values);
MlirValue plumb_size(plumb_builder *b, plumb_type type, plumb_dim value);
MlirValue plumb_iota(plumb_builder *b, plumb_dim count);  // 0 to count - 1, as i64.

// The elements of a static-shaped x if they are known now, in the arena; otherwise NULL.
const plumb_number *plumb_known_numbers(plumb_builder *b, MlirValue x);
const plumb_dim *plumb_known_dims(plumb_builder *b, MlirValue x);  // Integers, or sizes.
// Whether x is one constant, repeated.
bool plumb_known_splat(plumb_builder *b, MlirValue x, plumb_number *value);
bool plumb_is_splat_of(plumb_builder *b, MlirValue x, double value);

// Elementwise. Operands broadcast against each other by NumPy's rule.
MlirValue plumb_map(plumb_builder *b, plumb_fn fn, plumb_type result, const MlirValue *operands);
MlirValue plumb_unary(plumb_builder *b, plumb_fn fn, MlirValue x);
MlirValue plumb_binary(plumb_builder *b, plumb_fn fn, MlirValue x, MlirValue y);
MlirValue plumb_binary_with(plumb_builder *b, plumb_fn fn, MlirValue x, double y);
MlirValue plumb_add(plumb_builder *b, MlirValue x, MlirValue y);
MlirValue plumb_sub(plumb_builder *b, MlirValue x, MlirValue y);
MlirValue plumb_mul(plumb_builder *b, MlirValue x, MlirValue y);
MlirValue plumb_div(plumb_builder *b, MlirValue x, MlirValue y);
MlirValue plumb_select(plumb_builder *b, MlirValue condition, MlirValue x, MlirValue y);
MlirValue plumb_cast(plumb_builder *b, MlirValue x, plumb_type type);
// An elementwise operation other than a map, with at most three operands. It folds nothing.
MlirOperation plumb_create_elementwise(plumb_builder *b, plumb_op_kind kind, int count,
                                       const MlirValue *operands, plumb_type result);

// Combines along `axes`, which stay with size 1. `fn` is add, mul, min, max, and, or or xor; no
// elements give its identity. Narrow floats accumulate in f32, here and in matmuls and
// convolutions.
MlirValue plumb_reduce(plumb_builder *b, plumb_fn fn, MlirValue x, plumb_axes axes);
// The inclusive prefix scan along the last axis, and along any other.
MlirValue plumb_scan(plumb_builder *b, plumb_fn fn, MlirValue x);
MlirValue plumb_scan_along(plumb_builder *b, plumb_fn fn, MlirValue x, int axis);
// The axis that a `scan`, a `sort` or a `topk` runs along.
int plumb_ordered_axis(plumb_builder *b, MlirOperation op);
// An argsort of the last axis, as i64. It is stable, and NaN is the largest value.
MlirValue plumb_sort(plumb_builder *b, MlirValue x, bool descending);
// The first `k` positions of that sort. The caller makes sure that a row has that many.
MlirValue plumb_topk(plumb_builder *b, MlirValue x, plumb_dim k, bool descending);

MlirValue plumb_concat(plumb_builder *b, size_t count, const MlirValue *parts, int axis);
// Adds low[k] and high[k] elements, neither negative, to axis k. `value` has rank 0.
MlirValue plumb_pad(plumb_builder *b, MlirValue x, const plumb_dim *low, const plumb_dim *high,
                    MlirValue value);

// result[p] = source[indices[0][p], ..., indices[count - 1][p], p]. The indices are i64, and they
// and the source's remaining axes broadcast to the result's shape, whose rank the latter must have.
// Each index is clamped into its axis. Views of the source turn this into any other gather.
MlirValue plumb_gather(plumb_builder *b, MlirValue source, int count, const MlirValue *indices);
// `target`, after target.flat[positions[p]] = fn(that element, updates[p]) for each p in row-major
// order. With PLUMB_SELECT as `fn` the update replaces it. Positions, which are i64 and broadcast
// against the updates, are ignored when they lie outside.
MlirValue plumb_scatter(plumb_builder *b, plumb_fn fn, MlirValue target, MlirValue positions,
                        MlirValue updates);
// The same, where two updates whose p differ on one of the axes `apart` are sure not to hit the
// same element.
MlirValue plumb_scatter_apart(plumb_builder *b, plumb_fn fn, MlirValue target, MlirValue positions,
                              MlirValue updates, plumb_axes apart);

// A batched matmul: [batch..., M..., K...] times [batch..., K..., N] gives [batch..., M..., N].
// `batch` and `k_axes` count axes. Integers wrap.
MlirValue plumb_contract(plumb_builder *b, MlirValue lhs, MlirValue rhs, int batch, int k_axes);

// How a window moves over each of `rank` spatial axes.
typedef struct plumb_window {
  int rank;
  int64_t strides[PLUMB_RANK_LIMIT], dilations[PLUMB_RANK_LIMIT];
  plumb_dim low[PLUMB_RANK_LIMIT], high[PLUMB_RANK_LIMIT];  // Padding, not negative.
} plumb_window;

// [n, spatial..., channels] with weights [taps..., channels / groups, outputs] gives
// [n, spatial..., outputs]. The padding is zero.
MlirValue plumb_conv(plumb_builder *b, MlirValue x, MlirValue weights, const plumb_window *window,
                     int64_t groups);

// Records that x is the source model's value `name`, for traces and diagnoses.
void plumb_name_value(plumb_builder *b, MlirValue x, const char *name);

#endif
