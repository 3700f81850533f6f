// attention.h: the `attention` op, which is softmax(logits) @ value for each head.
//
//   score = scale * query @ key^T, and with a soft cap, softcap * tanh(score)
//   logit = (mask ? score : 0) + bias
//
// Any chain of additive masks and `where`s has this form. A key that a `where` hides has a false
// mask and the fill value as its bias, so not even a NaN in that key reaches the result.
#ifndef PLUMB_IR_TENSOR_ATTENTION_H
#define PLUMB_IR_TENSOR_ATTENTION_H

#include "ir/tensor/layer_precision.h"

// Q, K, V and the result are each f32, f16 or bf16. The arithmetic is f32, but a precision of f16
// or bf16 allows Q, K, V and the weights to be rounded to that.
typedef enum plumb_attention_operand {
  PLUMB_QUERY,       // [batch..., group, queries, head size].
  PLUMB_KEY,         // [batch..., keys, head size], which the query heads of a group share.
  PLUMB_VALUE,       // [batch..., keys, value size].
  PLUMB_MASK,        // bool [batch..., group, queries, keys].
  PLUMB_BIAS,        // f32, of the mask's shape.
  PLUMB_KEYS_BEGIN,  // Optional, with the next: i64 [batch..., group, queries].
  PLUMB_KEYS_END,
  PLUMB_ATTENTION_OPERANDS
} plumb_attention_operand;

// A CPU takes the keys in blocks of this many. It is a multiple of every vector length and of the
// microkernel's rows, and the scores of a block and a tile of queries take 24 KB of the L1 cache.
enum { PLUMB_KEY_BLOCK = 96 };

// With no more keys than this, a GPU's attention is one launch. To bound or to split the keys takes
// two or three more, of over a microsecond each.
enum { PLUMB_GPU_FEW_KEYS = 1024 };

// With a precision of int16, Q, K and V may all be in the blocks of ir/encoding/scaled_blocks.h. A
// row of Q or of K is then one block with its trailer. V's blocks run down its columns, so it has
// the rows of a trailer after each PLUMB_KEY_BLOCK keys. Such an op is not split.

// The bounds do not change the result. They promise that each key outside them has a logit of about
// PLUMB_HIDDEN_LOGIT or less, and a finite value. Such a key has a weight of exactly 0, and may be
// skipped, if some logit within the bounds is above PLUMB_VISIBLE_LOGIT. The kernel of an unsplit
// op tests that. A split cannot see the logits of the others, so there the bounds must promise it
// too.
#define PLUMB_HIDDEN_LOGIT (-1e30)
#define PLUMB_VISIBLE_LOGIT (-1e29)

// A softmax is NaN if all its logits are -inf, or if one is NaN or +inf. Frameworks differ in which
// of those rows they replace by zeros.
typedef enum plumb_zeroed_rows {
  PLUMB_ZERO_NO_ROWS,      // A plain softmax.
  PLUMB_ZERO_MASKED_ROWS,  // ONNX's Attention: those whose logits are all -inf.
  PLUMB_ZERO_NAN_ROWS,     // PyTorch's export of scaled_dot_product_attention: all of them.
  PLUMB_ZEROED_ROWS_COUNT
} plumb_zeroed_rows;

// With `splits`, the keys are cut into that many equal spans, and the result holds the state of an
// online softmax for each: [batch..., group, queries, splits, value size + 2]. The last axis has
// the sum of exp(logit - max) * value, and then these two.
enum { PLUMB_PARTIAL_MAX, PLUMB_PARTIAL_SUM, PLUMB_PARTIAL_STATISTICS };

typedef struct plumb_attention_op {
  MlirValue operands[PLUMB_ATTENTION_OPERANDS];
  plumb_type type;        // Of the result. That of a split op is f32 in any case.
  double scale, softcap;  // A soft cap of 0 is none.
  plumb_zeroed_rows zeroed_rows;
  plumb_dim splits;  // Or NULL, and then the result is [batch..., group, queries, value size].
  plumb_layer_precision precision;
} plumb_attention_op;

bool plumb_is_attention_type(plumb_type type);  // Whether Q, K, V or the result may have it.
MlirValue plumb_create_attention(plumb_builder *b, const plumb_attention_op *attention);
plumb_attention_op plumb_read_attention(plumb_builder *b, MlirOperation op);
bool plumb_is_scalable_head(plumb_dim head_size);  // Whether it can be one block of int16.
bool plumb_has_scaled_operands(plumb_builder *b, const plumb_attention_op *attention);
const char *plumb_verify_attention(plumb_builder *b, MlirOperation op);

// The narrow type to which Q, K and V may be rounded, or else that they all have, or else f32.
plumb_type plumb_multiplied_type(plumb_builder *b, const plumb_attention_op *attention);
// Whether the sizes of a head and a value are static, and small enough for a GPU's tensor cores,
// where a thread keeps half as many accumulators as a value has elements.
enum { PLUMB_MAX_MMA_HEAD = 128 };
bool plumb_has_mma_heads(plumb_builder *b, const plumb_attention_op *attention);

// The keys in each span. The last spans may have fewer, or none.
plumb_dim plumb_split_length(plumb_builder *b, const plumb_attention_op *attention);
// The result of the unsplit op, from that of the split one.
MlirValue plumb_merge_splits(plumb_builder *b, const plumb_attention_op *attention,
                             MlirValue partials);
// The op's definition in terms of other ops, which is what the reference interpreter runs.
MlirValue plumb_decompose_attention(plumb_builder *b, const plumb_attention_op *attention);

#endif
