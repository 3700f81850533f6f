#include "import/formulas/attention.h"

#include <math.h>

#include "import/formulas/axes.h"
#include "import/formulas/elementwise.h"
#include "import/formulas/matmul.h"
#include "import/formulas/statistics.h"
#include "ir/shape/checks.h"

MlirValue plumb_split_heads(plumb_builder *b, MlirValue x, int64_t heads) {
  return plumb_move_axis(b, plumb_split_axis(b, x, 2, plumb_dim_of(b, heads), "the hidden size"), 2,
                         1);
}

MlirValue plumb_merge_heads(plumb_builder *b, MlirValue x) {
  return plumb_merge_axes(b, plumb_move_axis(b, x, 1, 2), 2, 4);
}

MlirValue plumb_head_product(plumb_builder *b, MlirValue lhs, MlirValue rhs) {
  plumb_dim heads = plumb_size_of(b, lhs, 1), shared = plumb_size_of(b, rhs, 1);
  if (heads == shared) return plumb_contract(b, lhs, rhs, 2, 1);
  lhs = plumb_split_axis(b, lhs, 1, shared, "the number of query heads");
  return plumb_reshape_axes(b, plumb_contract(b, lhs, rhs, 2, 1), 1, 3, 1, &heads);
}

MlirValue plumb_append_tokens(plumb_builder *b, MlirValue past, MlirValue x) {
  return past.ptr ? plumb_concat(b, 2, (MlirValue[]){past, x}, 2) : x;
}

void plumb_restrict_attention(plumb_builder *b, plumb_attention *how, MlirValue condition) {
  how->visible = how->visible.ptr ? plumb_binary(b, PLUMB_AND, how->visible, condition) : condition;
}

void plumb_window_attention(plumb_builder *b, plumb_attention *how, MlirValue query, MlirValue key,
                            MlirValue first, int64_t before, int64_t after) {
  MlirValue places = plumb_add(b, plumb_positions(b, query, 2), first);
  MlirValue ahead = plumb_sub(b, plumb_iota(b, plumb_size_of(b, key, 2)), places);
  if (before >= 0)
    plumb_restrict_attention(b, how,
                             plumb_binary_from(b, PLUMB_LESS_EQUAL, -(double)before, ahead));
  if (after >= 0)
    plumb_restrict_attention(b, how, plumb_binary_with(b, PLUMB_LESS_EQUAL, ahead, (double)after));
}

MlirValue plumb_scale_scores(plumb_builder *b, MlirValue scores, double scale, plumb_dim width) {
  if (scale != 0) return plumb_times(b, scores, scale);
  MlirValue root = plumb_unary(b, PLUMB_SQRT, plumb_size(b, plumb_type_of(b, scores), width));
  return plumb_mul(b, scores, plumb_binary_from(b, PLUMB_DIV, 1, root));
}

static MlirValue capped(plumb_builder *b, MlirValue scores, double cap) {
  if (cap == 0) return scores;
  return plumb_times(b, plumb_unary(b, PLUMB_TANH, plumb_times(b, scores, 1 / cap)), cap);
}

static MlirValue masked(plumb_builder *b, MlirValue scores, const plumb_attention *how) {
  const plumb_shape *shape = plumb_shape_of(b, scores);
  if (how->bias.ptr)
    scores = plumb_add(b, scores, plumb_broadcast(b, plumb_cast_like(b, how->bias, scores), shape));
  if (!how->visible.ptr) return scores;
  return plumb_keep_if(b, plumb_broadcast(b, how->visible, shape), scores, -INFINITY);
}

static MlirValue weights_of(plumb_builder *b, MlirValue scores, const plumb_attention *how) {
  plumb_axes keys = plumb_axis(3);
  MlirValue weights = plumb_softmax(b, scores, keys);
  if (how->sink.ptr) {
    MlirValue lead = plumb_sub(b, plumb_log_sum_exp(b, scores, keys), how->sink);
    weights = plumb_mul(b, weights, plumb_unary(b, PLUMB_SIGMOID, lead));
  }
  if (!how->may_see_none) return weights;
  MlirValue largest = plumb_reduce(b, PLUMB_MAX, scores, keys);
  return plumb_replace_if(b, plumb_binary_with(b, PLUMB_EQUAL, largest, -INFINITY), 0, weights);
}

plumb_attended plumb_attend(plumb_builder *b, MlirValue query, MlirValue key, MlirValue value,
                            const plumb_attention *how) {
  plumb_attended steps;
  MlirValue products = plumb_head_product(b, query, plumb_swap_last_axes(b, key));
  steps.scaled = plumb_scale_scores(b, products, how->scale, plumb_size_of(b, query, 3));
  steps.capped = capped(b, steps.scaled, how->softcap);
  steps.masked = masked(b, steps.capped, how);
  steps.weights = weights_of(b, steps.masked, how);
  steps.result = plumb_head_product(b, steps.weights, plumb_cast_like(b, value, query));
  return steps;
}

MlirValue plumb_rotate_pairs(plumb_builder *b, MlirValue x, MlirValue cosines, MlirValue sines,
                             bool interleaved) {
  plumb_dim zero = plumb_dim_of(b, 0), pairs = plumb_size_of(b, cosines, 2);
  plumb_dim turned = plumb_dim_times(pairs, 2), width = plumb_size_of(b, x, 3);
  plumb_require_at_most(b, turned, width, "the number of features that are rotated");
  plumb_shape shape = {3, {plumb_size_of(b, x, 0), plumb_size_of(b, x, 2), pairs}};
  int axis = interleaved ? 4 : 3;  // Runs over the two members of a pair.
  cosines =
      plumb_unsqueeze(b, plumb_broadcast(b, cosines, &shape), plumb_axis(1) | plumb_axis(axis));
  sines = plumb_unsqueeze(b, plumb_broadcast(b, sines, &shape), plumb_axis(1) | plumb_axis(axis));
  plumb_dim sizes[] = {pairs, pairs};
  sizes[axis - 3] = plumb_dim_of(b, 2);
  MlirValue members = plumb_reshape_axes(b, plumb_narrow(b, x, 3, zero, turned), 3, 4, 2, sizes);
  MlirValue signs = plumb_cast_like(b, plumb_positions(b, members, axis), x);
  sines = plumb_mul(b, sines, plumb_plus(b, plumb_times(b, signs, 2), -1));
  MlirValue across = plumb_mul(b, plumb_reverse(b, members, axis), sines);
  MlirValue y = plumb_merge_axes(b, plumb_add(b, plumb_mul(b, members, cosines), across), 3, 5);
  if (turned == width) return y;
  MlirValue rest = plumb_narrow(b, x, 3, turned, plumb_dim_sub(width, turned));
  return plumb_concat(b, 2, (MlirValue[]){y, rest}, 3);
}
