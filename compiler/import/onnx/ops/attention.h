// attention.h: what the attention operators of ONNX and of ONNX Runtime read alike.
#ifndef PLUMB_IMPORT_ONNX_OPS_ATTENTION_H
#define PLUMB_IMPORT_ONNX_OPS_ATTENTION_H

#include "import/formulas/attention.h"
#include "import/onnx/ops.h"

enum { QUERY, KEY, VALUE, PARTS };

// Cuts the last axis of x into a query, a key and a value of these sizes, which must use it up.
void plumb_cut_projections(plumb_builder *b, MlirValue x, const plumb_dim *sizes, MlirValue *parts);
// The positions of the tokens of the heads x, as [batch or 1, tokens], counted from `first`.
MlirValue plumb_positions_from(plumb_builder *b, MlirValue first, MlirValue x);
// Input `index` as [batch, heads, tokens, width]. If it has rank 3, `attribute` counts its heads.
MlirValue plumb_input_heads(const onnx_node *node, size_t index, const char *attribute);
// Inputs `index` and `index` + 1, if given, are earlier keys and values. This puts them before
// `key` and `value`, makes the two outputs 1 and 2, and returns how many tokens were earlier.
plumb_dim plumb_extend_cache(const onnx_node *node, size_t index, MlirValue *key, MlirValue *value);
// The node must be meant to rotate `turned` features of each head of x.
void plumb_check_rotary_size(const onnx_node *node, MlirValue x, plumb_dim turned);
// Rotates the heads x by the angles at `positions`, which are [batch or 1, tokens]. Inputs `tables`
// and the next are the cosines and the sines, and attribute `flag` says if pairs are interleaved.
MlirValue plumb_rotate_at(const onnx_node *node, MlirValue x, MlirValue positions, size_t tables,
                          const char *flag);
// The same for the positions from `first` on.
MlirValue plumb_rotate_from(const onnx_node *node, MlirValue x, plumb_dim first, size_t tables,
                            const char *flag);
// Whether the model is compiled with state, which its KV caches are then taken to be.
bool plumb_keeps_state(const onnx_node *node);

#endif
