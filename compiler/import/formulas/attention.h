// attention.h: the steps of attention, on tensors of [batch, heads, tokens, width].
#ifndef PLUMB_IMPORT_FORMULAS_ATTENTION_H
#define PLUMB_IMPORT_FORMULAS_ATTENTION_H

#include "ir/tensor/views.h"

// From [batch, tokens, heads * width], and back.
MlirValue plumb_split_heads(plumb_builder *b, MlirValue x, int64_t heads);
MlirValue plumb_merge_heads(plumb_builder *b, MlirValue x);
// A matrix product for each head of `lhs`. Neighbouring ones share a head of `rhs`, if it has
// fewer.
MlirValue plumb_head_product(plumb_builder *b, MlirValue lhs, MlirValue rhs);
// The tokens of `past`, which may be null, and then those of x.
MlirValue plumb_append_tokens(plumb_builder *b, MlirValue past, MlirValue x);
// A scale of 0 stands for one over the root of the width.
MlirValue plumb_scale_scores(plumb_builder *b, MlirValue scores, double scale, plumb_dim width);

// Each tensor may be null, and broadcasts to [batch, heads, queries, keys].
typedef struct plumb_attention {
  double scale;       // As for plumb_scale_scores.
  double softcap;     // Unless it is 0, scores are squeezed to within this distance of 0.
  MlirValue bias;     // Added to the scores.
  MlirValue visible;  // Whether the query may see the key.
  MlirValue sink;     // The score of one more key, whose value is zero.
  bool may_see_none;  // Whether to give zeros, and not NaN, for a query that sees no key.
} plumb_attention;

// Hides the keys for which `condition` is false.
void plumb_restrict_attention(plumb_builder *b, plumb_attention *how, MlirValue condition);
// Hides the keys that are more than `before` places before the query or `after` places after it.
// A negative bound is none. `first` is the first query's place among the keys, as i64.
void plumb_window_attention(plumb_builder *b, plumb_attention *how, MlirValue query, MlirValue key,
                            MlirValue first, int64_t before, int64_t after);

typedef struct plumb_attended {
  MlirValue scaled, capped, masked, weights;  // The scores after each step.
  MlirValue result;
} plumb_attended;
plumb_attended plumb_attend(plumb_builder *b, MlirValue query, MlirValue key, MlirValue value,
                            const plumb_attention *how);

// Turns pairs of x's first features by angles that are given as [batch, tokens, pairs]. A pair is
// two neighbours if `interleaved`, and otherwise one feature of each half.
MlirValue plumb_rotate_pairs(plumb_builder *b, MlirValue x, MlirValue cosines, MlirValue sines,
                             bool interleaved);

#endif
