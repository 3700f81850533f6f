// attention.h: what the CPU's and the GPU's emitters of the `attention` op share.
//
// Both compute an online softmax (Milakov and Gimelshein, 2018), as FlashAttention does. They go
// through the keys in blocks, and keep for each query the largest logit so far, and the sums of the
// weights and of the weighted values relative to it:
//
//   new_max = max(max, the block's logits)
//   rescale = exp(max - new_max)
//   weights = exp(logits - new_max)
//   sum     = sum * rescale + Σ weights
//   acc     = acc * rescale + weights @ values        and at the end, result = acc / sum
#ifndef PLUMB_CODEGEN_ELEMENT_ATTENTION_H
#define PLUMB_CODEGEN_ELEMENT_ATTENTION_H

#include "codegen/element/point.h"
#include "ir/tensor/attention.h"

typedef struct plumb_flash {
  plumb_emitter *e;
  plumb_attention_op op;
  // Each has its operand's own axes. The mask and the bias have none, since they are computed.
  plumb_access operands[PLUMB_ATTENTION_OPERANDS], result;
  int mask_step, bias_step;  // In the emitter's body. -1 if the mask is all true, or the bias 0.
  int group_axis, query_axis, key_axis;  // Of the scores. The batch axes come before these.
  plumb_dim batch, group, queries, keys, head_size, value_size;
  bool has_bounds;
} plumb_flash;

// Reads the emitter's kernel, and makes the space of the scores the emitter's iteration space.
plumb_flash plumb_read_flash(plumb_emitter *e);

// Where a head of K or V begins, and where a row of any other operand or of the result does.
MlirValue plumb_flash_head(const plumb_flash *f, const plumb_access *access, MlirValue batch);
MlirValue plumb_flash_row(const plumb_flash *f, const plumb_access *access, MlirValue batch,
                          MlirValue head, MlirValue query);
// `offset`, moved by `distance` along an axis of the access. -1 is the last axis.
MlirValue plumb_flash_move(const plumb_flash *f, const plumb_access *access, MlirValue offset,
                           int axis, MlirValue distance);
// These load elements of Q, K or V as f32, and store f32 to the result.
MlirValue plumb_flash_load(const plumb_flash *f, const plumb_access *access, plumb_lanes lanes);
void plumb_flash_store(const plumb_flash *f, plumb_lanes lanes, MlirValue x);
// The point of a row's first score, from which its mask and bias are evaluated.
plumb_point plumb_flash_point(const plumb_flash *f, MlirValue batch, MlirValue head,
                              MlirValue query);
// Widens range[0] to range[1] to the keys that a row may see, within those that exist.
void plumb_flash_widen_range(const plumb_flash *f, MlirValue batch, MlirValue head, MlirValue query,
                             MlirValue range[2]);
// Narrows range[0] to range[1] to what some row of this K and V head may see.
void plumb_flash_narrow_range(const plumb_flash *f, MlirValue batch, MlirValue range[2]);
// A query that sees no key within its bounds may give weight to the others: under a mask of the
// lowest finite number, it attends to all keys alike. So the code between these two calls runs
// first on the range of keys in state[0] and state[1], and then, unless every row of the tile had a
// maximum that plumb_flash_may_skip accepts, again on all keys.
enum { PLUMB_ATTEMPT_VALUES = 3 };
plumb_scope plumb_flash_begin_attempts(const plumb_flash *f, MlirValue state[PLUMB_ATTEMPT_VALUES]);
void plumb_flash_end_attempts(const plumb_flash *f, plumb_scope *attempts, MlirValue may_skip);
// The keys of one split, which are all of them if the op is not split.
void plumb_flash_split_range(const plumb_flash *f, MlirValue split, MlirValue range[2]);

// The steps of the formula, on scalars or vectors of f32.
MlirValue plumb_flash_real(const plumb_flash *f, double value);
MlirValue plumb_flash_score(const plumb_flash *f, MlirValue dot);  // Scaled and capped.
MlirValue plumb_flash_logit(const plumb_flash *f, MlirValue score, MlirValue mask, MlirValue bias);
// It passes over a NaN, which reaches the sum by way of its weight.
MlirValue plumb_flash_max(const plumb_flash *f, MlirValue max, MlirValue logit);
// What to subtract from the logits: their maximum, or 0 while that is -inf.
MlirValue plumb_flash_shift(const plumb_flash *f, MlirValue max);
MlirValue plumb_flash_exp(const plumb_flash *f, MlirValue x, MlirValue shift);
// Whether a row with this maximum gives no weight to the keys outside its bounds.
MlirValue plumb_flash_may_skip(const plumb_flash *f, MlirValue max);
MlirValue plumb_flash_normalize(const plumb_flash *f, MlirValue acc, MlirValue sum);

#endif
