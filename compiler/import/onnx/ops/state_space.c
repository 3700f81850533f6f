// state_space.c: layers of language models that carry a state of fixed size from token to token.
#include "import/formulas/attention.h"
#include "import/formulas/axes.h"
#include "import/formulas/matmul.h"
#include "import/onnx/ops.h"
#include "ir/tensor/control.h"

enum { STANDARD, MICROSOFT };

// Each tensor is [batch, heads, tokens, width]. The decay and the rate may be null.
typedef struct tokens {
  MlirValue query, key, value, decay, rate;
} tokens;

// Input `index`, which has the query's batch and tokens, as that many heads.
static MlirValue heads_of(plumb_builder *b, const onnx_node *node, size_t index, int64_t heads) {
  plumb_shape shape = *plumb_shape_of(b, plumb_input_of_rank(node, 0, 3));
  shape.dims[2] = plumb_size_of(b, plumb_input_of_rank(node, index, 3), 2);
  return plumb_split_heads(b, plumb_cast(b, plumb_input_of_shape(node, index, &shape), PLUMB_F32),
                           heads);
}

// In ONNX Runtime's operator, kv_num_heads counts the states, and a key has the width of a query.
// Several states may share a head of either.
static int64_t microsoft_key_heads(plumb_builder *b, const onnx_node *node, int64_t queries,
                                   int64_t states) {
  plumb_dim query_size = plumb_size_of(b, plumb_input_of_rank(node, 0, 3), 2);
  plumb_dim key_size = plumb_size_of(b, plumb_input_of_rank(node, 1, 3), 2);
  plumb_dim keys = plumb_require_quotient(b, plumb_dim_times(key_size, queries), query_size,
                                          "the hidden size of the keys, times q_num_heads,");
  if (!plumb_dim_is_static(keys))
    plumb_unsupported(b, "the hidden sizes must be known at compile time: fix them with --dim");
  if (plumb_dim_is(keys, 0) || states % plumb_dim_value(keys) ||
      (queries < states && states % queries))
    plumb_refuse(b, "kv_num_heads must be a multiple of the heads of the keys and of the queries");
  return plumb_dim_value(keys);
}

static tokens read_tokens(plumb_builder *b, const onnx_node *node) {
  int64_t queries = plumb_attr_positive(node, "q_num_heads", 0);
  int64_t keys = plumb_attr_positive(node, "kv_num_heads", 0), states = keys;
  if (plumb_attr_int(node, "v_num_heads", 0)) {
    states = plumb_attr_positive(node, "v_num_heads", 0);
    if (queries != keys || states % keys)
      plumb_refuse(b,
                   "value heads need as many query heads as key heads, and be a multiple of them");
  }
  if (node->op->variant == MICROSOFT) keys = microsoft_key_heads(b, node, queries, states);
  enum { GATED_DELTA, GATED, DELTA, LINEAR };
  int rule = plumb_attr_choice(node, "update_rule", "gated_delta gated delta linear");
  if (!node->in[4].ptr == (rule == GATED_DELTA || rule == GATED) ||
      !node->in[5].ptr == (rule == GATED_DELTA || rule == DELTA))
    plumb_refuse(b, "decay and beta must be given just when the update rule uses them");
  plumb_dim readers = plumb_dim_of(b, queries < states ? states / queries : 1);
  tokens t = {plumb_repeat(b, heads_of(b, node, 0, queries), 1, readers)};
  t.key = plumb_repeat(b, heads_of(b, node, 1, keys), 1, plumb_dim_of(b, states / keys));
  t.value = heads_of(b, node, 2, states);
  if (node->in[4].ptr)
    t.decay = plumb_broadcast(b, plumb_unary(b, PLUMB_EXP, heads_of(b, node, 4, states)),
                              plumb_shape_of(b, t.key));
  plumb_shape one_each = *plumb_shape_of(b, t.value);
  one_each.dims[3] = plumb_dim_of(b, 1);
  if (node->in[5].ptr)
    t.rate = plumb_broadcast(b, plumb_transpose(b, heads_of(b, node, 5, 1), (int[]){0, 3, 2, 1}),
                             &one_each);
  return t;
}

static MlirValue token(plumb_builder *b, MlirValue x, plumb_dim step) {
  return plumb_narrow(b, x, 2, step, plumb_dim_of(b, 1));
}

// The state is [batch, heads, key width, value width].
static MlirValue next_state(plumb_builder *b, MlirValue state, const tokens *t, plumb_dim step) {
  if (t->decay.ptr) state = plumb_mul(b, state, plumb_swap_last_axes(b, token(b, t->decay, step)));
  MlirValue key = token(b, t->key, step), value = token(b, t->value, step);
  if (t->rate.ptr) {
    MlirValue surprise = plumb_sub(b, value, plumb_head_product(b, key, state));
    value = plumb_mul(b, surprise, token(b, t->rate, step));
  }
  return plumb_add(b, state, plumb_mul(b, plumb_swap_last_axes(b, key), value));
}

static MlirValue lower_linear_attention(plumb_builder *b, const onnx_node *node) {
  plumb_attr_int(node, "chunk_size", 0);  // Only a hint.
  plumb_attr_default(node, "state_window", 0);
  tokens t = read_tokens(b, node);
  plumb_shape shape = *plumb_shape_of(b, t.value);
  shape.dims[2] = plumb_size_of(b, t.key, 3);
  MlirValue past = plumb_input_of_shape(node, 3, &shape), typed = past.ptr ? past : node->in[0];
  MlirValue state = past.ptr ? plumb_cast(b, past, PLUMB_F32) : plumb_full(b, PLUMB_F32, 0, &shape);
  plumb_region loop = plumb_loop_begin(b, plumb_size_of(b, t.key, 2), false, 1, &state);
  state = next_state(b, loop.values[0], &t, loop.counter);
  MlirValue read = plumb_head_product(b, token(b, t.query, loop.counter), state);
  bool keeps_all = plumb_wants_output(node, 2);
  plumb_loop_end(b, &loop, 1 + keeps_all, (MlirValue[]){state, read, state});
  node->out[1].tensor = plumb_cast_like(b, loop.values[0], typed);
  if (keeps_all)
    node->out[2].tensor = plumb_cast_like(b, plumb_move_axis(b, loop.values[2], 0, 1), typed);
  MlirValue y = plumb_merge_axes(b, plumb_move_axis(b, loop.values[1], 0, 1), 2, 5);
  y = plumb_scale_scores(b, y, plumb_attr_float(node, "scale", 0), shape.dims[2]);
  return plumb_cast_like(b, y, node->in[0]);
}

static MlirValue lower_causal_conv(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_of_rank(node, 0, 3);
  plumb_dim zero = plumb_dim_of(b, 0), channels = plumb_size_of(b, x, 1);
  plumb_dim length = plumb_size_of(b, x, 2),
            taps = plumb_size_of(b, plumb_input_of_rank(node, 1, 3), 2);
  if (!plumb_dim_is_static(channels) || plumb_dim_is(channels, 0))
    plumb_unsupported(b, "the number of channels must be positive and known at compile time");
  plumb_require_at_least(b, taps, 1, "the size of the kernel");
  MlirValue weights =
      plumb_input_of_shape(node, 1, &(plumb_shape){3, {channels, plumb_dim_of(b, 1), taps}});
  plumb_window window = {1, {1}, {plumb_attr_positive(node, "dilation", 1)}, {zero}, {zero}};
  plumb_dim history = plumb_dim_times(plumb_dim_plus(taps, -1), window.dilations[0]);
  plumb_shape kept = {3, {plumb_size_of(b, x, 0), channels, history}};
  MlirValue past = plumb_input_of_shape(node, 3, &kept);
  MlirValue all =
      plumb_append_tokens(b, past.ptr ? past : plumb_full(b, plumb_type_of(b, x), 0, &kept), x);
  node->out[1].tensor = plumb_narrow(b, all, 2, length, history);
  // One more result than is wanted, so that the kernel fits even when there are no tokens.
  if (!plumb_dim_at_least(length, 1)) window.high[0] = plumb_dim_of(b, 1);
  weights = plumb_transpose(b, weights, (int[]){2, 1, 0});
  MlirValue y =
      plumb_conv(b, plumb_swap_last_axes(b, all), weights, &window, plumb_dim_value(channels));
  y = plumb_add_optional(b, y, plumb_input_of_shape(node, 2, &(plumb_shape){1, {channels}}));
  if (plumb_attr_choice(node, "activation", "none silu swish"))
    y = plumb_mul(b, y, plumb_unary(b, PLUMB_SIGMOID, y));
  return plumb_swap_last_axes(b, plumb_narrow(b, y, 1, zero, length));
}

static MlirValue lower_microsoft_causal_conv(plumb_builder *b, const onnx_node *node) {
  static const char *const unused[] = {"channels_last", "input_channel_offset",  "input_channels",
                                       "state_length",  "state_update_capacity", "state_window"};
  for (size_t i = 0; i < PLUMB_COUNT(unused); i++) plumb_attr_default(node, unused[i], 0);
  plumb_attr_default(node, "ndim", 1);
  plumb_attr_default(node, "state_channels_last", -1);
  return lower_causal_conv(b, node);
}

const onnx_op plumb_onnx_state_space[] = {
    {"CausalConvWithState", lower_causal_conv, "TT|TT", ONNX_REALS, "activation dilation",
     .more_outputs = 1},
    {"LinearAttention", lower_linear_attention, "TTT|fTT", PLUMB_FLOATS,
     "chunk_size kv_num_heads! q_num_heads! scale update_rule v_num_heads", .more_outputs = 2},
    {"com.microsoft.CausalConvWithState", lower_microsoft_causal_conv, "TT|TT", ONNX_REALS,
     "activation channels_last dilation input_channel_offset input_channels ndim "
     "state_channels_last state_length state_update_capacity state_window",
     .more_outputs = 1},
    {"com.microsoft.LinearAttention", lower_linear_attention, "TTT|fTT", PLUMB_FLOATS,
     "chunk_size kv_num_heads! q_num_heads! scale state_window update_rule", MICROSOFT, 1},
    {NULL},
};
