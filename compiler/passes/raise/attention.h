// attention.h: what the matcher of attention finds, from which the raising pass builds the op.
#ifndef PLUMB_PASSES_RAISE_ATTENTION_H
#define PLUMB_PASSES_RAISE_ATTENTION_H

#include "passes/attention/viewed.h"

// One elementwise step on the way from query @ key^T to the logits.
typedef struct plumb_score_step {
  plumb_fn fn;           // Add, sub, mul, div, tanh or select.
  plumb_viewed operand;  // The other operand. That of a select is the fill value.
  plumb_viewed condition;
  bool keeps_if;  // The value of a select's condition for which the score is kept.
} plumb_score_step;

// The steps' tensors are in the space of the weights, [rows..., keys].
typedef struct plumb_attention_match {
  plumb_viewed query;       // [rows..., head size].
  plumb_viewed key, value;  // [rows..., keys, size], broadcast over the rows that share them.
  PLUMB_LIST(plumb_score_step) steps;  // First to last.
  plumb_zeroed_rows zeroed_rows;
  bool is_transposed;    // The matmul gives value^T @ weights^T, as JAX writes it.
  MlirOperation scores;  // The first matmul.
  MlirLocation sources;  // Of all the ops that it replaces.
} plumb_attention_match;

// Whether `matmul` multiplies values by the softmax of another matmul, and nothing else reads what
// lies between the two. It does not change the IR.
bool plumb_match_attention(plumb_builder *b, MlirOperation matmul, plumb_attention_match *match);
// Replaces the attention whose second matmul this is by an `attention` op for a CPU, however short
// its rows are, and returns that. If there is none, it returns the matmul.
MlirOperation plumb_as_attention(plumb_builder *b, MlirOperation matmul);

#endif
