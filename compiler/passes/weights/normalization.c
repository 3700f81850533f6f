// normalization.c: (matmul + bias) * scale + shift becomes a matmul with scaled weights and one
// bias, when all three are constants that vary only by output channel. So does a convolution.
#include <float.h>
#include <math.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/magnitudes.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"
#include "passes/weights/fold_weights.h"

// With larger constants, two shifts that round on purpose might cancel.
static const double largest = 0x1p16;

static bool is_small_constant(plumb_builder *b, MlirValue vector) {
  plumb_number splat;
  if (!plumb_shape_is_static(plumb_shape_of(b, vector))) return false;
  if (plumb_known_splat(b, vector, &splat)) return fabs(splat.real) <= largest;
  const plumb_number *numbers = plumb_known_numbers(b, vector);
  for (int64_t i = 0; numbers && i < plumb_dim_value(plumb_count_of(b, vector)); i++)
    if (!(fabs(numbers[i].real) <= largest)) return false;
  return numbers != NULL;
}

// x as a vector over its last axis, if it is a small constant that varies along no other.
static MlirValue channel_vector(plumb_builder *b, MlirValue x) {
  int last = plumb_rank_of(b, x) - 1;
  MlirValue vector = last < 0 ? (MlirValue){0} : plumb_vector_along(b, x, last);
  if (!vector.ptr || !plumb_is_constant(b, vector)) return (MlirValue){0};
  return is_small_constant(b, vector) ? vector : (MlirValue){0};
}

// Narrow floats are left alone: rounding the new weights to them would cost accuracy.
static bool is_matmul_with_weights(plumb_builder *b, MlirValue x) {
  plumb_op_kind kind = plumb_maker_of(b, x);
  if (kind != PLUMB_OP_CONV && kind != PLUMB_OP_CONTRACT) return false;
  MlirValue weights = plumb_operand(plumb_producer(x), 1);
  return plumb_only_user(x).ptr && plumb_is_constant(b, weights) && plumb_only_user(weights).ptr &&
         (plumb_type_of(b, x) == PLUMB_F32 || plumb_type_of(b, x) == PLUMB_F64);
}

typedef struct layer {
  MlirValue matmul, bias;  // The bias may be null.
} layer;

static layer match_layer(plumb_builder *b, MlirValue x) {
  if (is_matmul_with_weights(b, x)) return (layer){x};
  if (!plumb_is_map(b, x, PLUMB_ADD) || !plumb_only_user(x).ptr) return (layer){0};
  for (size_t i = 0; i < 2; i++) {
    MlirValue matmul = plumb_operand(plumb_producer(x), i);
    if (!is_matmul_with_weights(b, matmul)) continue;
    MlirValue bias = channel_vector(b, plumb_operand(plumb_producer(x), 1 - i));
    if (bias.ptr) return (layer){matmul, bias};
  }
  return (layer){0};
}

// A new weight that underflowed would lose its terms' accuracy, and make NaN of an infinite input.
// One that overflowed would make NaN of a zero.
static bool stays_in_range(plumb_builder *b, layer old, MlirValue scale) {
  MlirValue weights = plumb_operand(plumb_producer(old.matmul), 1);
  plumb_magnitudes w = plumb_magnitudes_of(b, weights), s = plumb_magnitudes_of(b, scale);
  bool is_single = plumb_type_of(b, weights) == PLUMB_F32;
  return w.least * s.least >= (is_single ? FLT_MIN : DBL_MIN) &&
         w.greatest * s.greatest <= (is_single ? FLT_MAX : DBL_MAX);
}

static layer scaled(plumb_builder *b, layer old, MlirValue scale) {
  MlirOperation op = plumb_producer(old.matmul);
  // The new weights are computed at once, so that a shift which follows finds a layer to join.
  MlirValue weights = plumb_mul(b, plumb_operand(op, 1), scale);
  MlirValue folded =
      plumb_depends_only_on_weights(b, weights) ? plumb_evaluated(b, weights) : weights;
  MlirValue operands[] = {plumb_operand(op, 0), folded.ptr ? folded : weights};
  if (folded.ptr && folded.ptr != weights.ptr) plumb_erase_if_dead(b, plumb_producer(weights));
  MlirValue matmul = plumb_result(plumb_clone(b, op, operands));
  return (layer){matmul, old.bias.ptr ? plumb_mul(b, old.bias, scale) : old.bias};
}

static void fold(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  plumb_fn fn = plumb_kind_of(b, op) == PLUMB_OP_MAP ? plumb_get_fn(b, op) : PLUMB_FN_COUNT;
  if (fn != PLUMB_MUL && fn != PLUMB_ADD && fn != PLUMB_SUB) return;
  for (size_t i = 0; i < (fn == PLUMB_SUB ? 1 : 2); i++) {
    MlirValue x = plumb_operand(op, i);
    layer found = match_layer(b, x);
    MlirValue vector = found.matmul.ptr ? channel_vector(b, plumb_operand(op, 1 - i)) : x;
    if (!found.matmul.ptr || !vector.ptr || (fn == PLUMB_ADD && !found.bias.ptr)) continue;
    if (fn == PLUMB_MUL && !stays_in_range(b, found, vector)) continue;
    b->loc = plumb_join_locations(mlirValueGetLocation(x), b->loc);
    if (fn == PLUMB_MUL) b->loc = plumb_join_locations(mlirValueGetLocation(found.matmul), b->loc);
    if (fn == PLUMB_SUB) vector = plumb_unary(b, PLUMB_NEG, vector);
    if (fn == PLUMB_MUL) found = scaled(b, found, vector);
    else found.bias = found.bias.ptr ? plumb_add(b, found.bias, vector) : vector;
    plumb_replace(b, op, found.bias.ptr ? plumb_add(b, found.matmul, found.bias) : found.matmul);
    return;
  }
}

void plumb_fold_normalization(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, fold, NULL);
  plumb_erase_unused(b, function);
}
