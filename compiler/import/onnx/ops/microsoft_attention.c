// microsoft_attention.c: ONNX Runtime's own attention operators, as its CPU kernels define them.
#include <float.h>

#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/formulas/matmul.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops/attention.h"
#include "ir/shape/namesakes.h"
#include "ir/tensor/assertions.h"

// A mask has an entry for each key, or for each query and key. Or it has where the keys of each
// sequence end, perhaps followed by where they start, or by 2 * batch + 2 offsets that only kernels
// for packed sequences read.
static MlirValue unmasked_keys(plumb_builder *b, MlirValue mask, MlirValue key) {
  int rank = plumb_rank_of(b, mask);
  if (rank < 1 || rank > 3) plumb_unsupported(b, "a mask of rank %d is not supported", rank);
  if (rank > 1) return plumb_insert_axes(b, plumb_binary_from(b, PLUMB_LESS, 0, mask), 1, 4 - rank);
  plumb_dim batch = plumb_size_of(b, key, 0), size = plumb_count_of(b, mask);
  mask = plumb_in_range(b, mask, plumb_dim_of(b, 0), plumb_dim_of(b, INT32_MAX),
                        "a position in the mask");
  MlirValue bounds = plumb_along(b, plumb_cast(b, mask, PLUMB_I64), 0, 4);
  MlirValue places = plumb_iota(b, plumb_size_of(b, key, 2));
  plumb_dim twice = plumb_dim_times(batch, 2);
  (void)plumb_relate_sizes(b, size, batch);
  plumb_dim has_starts = size == batch ? plumb_dim_of(b, 0) : plumb_dim_equal(size, twice);
  plumb_dim with_offsets = plumb_dim_plus(plumb_dim_times(batch, 3), 2);
  plumb_dim without_starts =
      size == batch ? batch
                    : plumb_dim_select(plumb_dim_equal(size, with_offsets), with_offsets, batch);
  plumb_require_equal(b, size, plumb_dim_select(has_starts, twice, without_starts),
                      "the length of the mask");
  MlirValue kept =
      plumb_binary(b, PLUMB_LESS, places, plumb_narrow(b, bounds, 0, plumb_dim_of(b, 0), batch));
  if (plumb_dim_is(has_starts, 0)) return kept;
  // If the mask turns out to have no starts, this reads other entries, and makes them 0.
  MlirValue starts = plumb_narrow(b, bounds, 0, plumb_dim_sub(size, batch), batch);
  starts = plumb_binary_with_size(b, PLUMB_MUL, starts, has_starts);
  return plumb_binary(b, PLUMB_AND, kept, plumb_binary(b, PLUMB_LESS_EQUAL, starts, places));
}

// Where the new keys are not as many as the queries, ONNX Runtime lets the last query see them all.
static void hide_later_keys(plumb_builder *b, plumb_attention *how, const MlirValue *heads,
                            plumb_dim past) {
  plumb_dim queries = plumb_size_of(b, heads[QUERY], 2), keys = plumb_size_of(b, heads[KEY], 2);
  MlirValue first = plumb_size(b, PLUMB_I64, past);
  (void)plumb_relate_sizes(b, plumb_dim_sub(keys, past), queries);
  if (keys != plumb_dim_add(past, queries)) {
    MlirValue is_last = plumb_binary_with_size(b, PLUMB_EQUAL, plumb_positions(b, heads[QUERY], 2),
                                               plumb_dim_plus(queries, -1));
    first = plumb_select(b, is_last, plumb_size(b, PLUMB_I64, keys), first);
  }
  plumb_window_attention(b, how, heads[QUERY], heads[KEY], first, -1, 0);
}

// The keys and values begin with `past` earlier tokens. The mask and the bias may be null.
static MlirValue attend(plumb_builder *b, const onnx_node *node, const MlirValue *heads,
                        plumb_dim past, MlirValue mask, MlirValue bias) {
  plumb_attention how = {plumb_attr_float(node, "scale", 0), .bias = bias};
  if (mask.ptr) {
    MlirValue penalty =
        plumb_like(b, heads[QUERY], plumb_attr_float(node, "mask_filter_value", -10000));
    how.bias = plumb_add_optional(
        b, plumb_replace_if(b, unmasked_keys(b, mask, heads[KEY]), 0, penalty), bias);
  }
  if (plumb_attr_flag(node, "unidirectional", false)) hide_later_keys(b, &how, heads, past);
  plumb_attended steps = plumb_attend(b, heads[QUERY], heads[KEY], heads[VALUE], &how);
  if (plumb_wants_output(node, 3))
    node->out[3].tensor =
        how.visible.ptr ? plumb_keep_if(b, how.visible, steps.masked, -FLT_MAX) : steps.masked;
  return plumb_merge_heads(b, steps.result);
}

// `projected` holds query, key and value side by side. The past and the present stack key and
// value.
static MlirValue self_attention(plumb_builder *b, const onnx_node *node, MlirValue projected,
                                MlirValue mask, size_t past, MlirValue bias) {
  plumb_attr_default(node, "do_rotary", 0);
  plumb_attr_default(node, "past_present_share_buffer", 0);
  const int64_t *given = plumb_attr_ints(node, "qkv_hidden_sizes", PARTS, 1, 0);
  plumb_dim sizes[PARTS],
      third = plumb_dim_floor_div(plumb_size_of(b, projected, 2), plumb_dim_of(b, PARTS));
  for (int i = 0; i < PARTS; i++) sizes[i] = given[i] ? plumb_dim_of(b, given[i]) : third;
  MlirValue heads[PARTS], earlier = node->in[past];
  plumb_cut_projections(b, projected, sizes, heads);
  for (int i = 0; i < PARTS; i++)
    heads[i] = plumb_split_heads(b, heads[i], plumb_attr_positive(node, "num_heads", 0));
  if (earlier.ptr)
    plumb_require_equal(b, plumb_size_of(b, plumb_input_of_rank(node, past, 5), 0),
                        plumb_dim_of(b, 2), "axis 0 of the past");
  MlirValue present[2];
  for (int i = 0; i < 2; i++) {
    if (earlier.ptr)
      heads[KEY + i] =
          plumb_append_tokens(b, plumb_at(b, earlier, 0, plumb_dim_of(b, i)), heads[KEY + i]);
    present[i] = plumb_insert_axes(b, heads[KEY + i], 0, 1);
  }
  if (plumb_wants_output(node, 1)) node->out[1].tensor = plumb_concat(b, 2, present, 0);
  return attend(b, node, heads, earlier.ptr ? plumb_size_of(b, earlier, 3) : plumb_dim_of(b, 0),
                mask, bias);
}

static MlirValue add_projection_bias(plumb_builder *b, const onnx_node *node, MlirValue x) {
  return plumb_add_optional(
      b, x, plumb_input_of_shape(node, 2, &(plumb_shape){1, {plumb_size_of(b, x, 2)}}));
}

static MlirValue lower_attention(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_matmul(b, plumb_input_of_rank(node, 0, 3), plumb_input_of_rank(node, 1, 2));
  return self_attention(b, node, add_projection_bias(b, node, x), node->in[3], 4, node->in[5]);
}

static MlirValue lower_quantized_attention(plumb_builder *b, const onnx_node *node) {
  MlirValue operands[] = {plumb_input_of_rank(node, 0, 3),
                          plumb_input_of_rank(node, 1, 2),
                          node->in[3],
                          node->in[4],
                          node->in[6],
                          node->in[7]};
  MlirValue x =
      plumb_lower_as(node, "com.microsoft.MatMulIntegerToFloat", PLUMB_COUNT(operands), operands)
          ->tensor;
  return self_attention(b, node, add_projection_bias(b, node, x), node->in[5], 8, (MlirValue){0});
}

enum { PROJECTION_BIAS = 3, MASK, SCORE_BIAS, PAST, PAST_LENGTH = 8, BEAMS };

// An input of [batch, tokens, heads, parts, width] holds its own part and all that follow it.
static void unpack_projections(plumb_builder *b, const onnx_node *node, int first) {
  MlirValue packed = node->in[first];
  if (!packed.ptr || plumb_rank_of(b, packed) != 5) return;
  plumb_require_equal(b, plumb_size_of(b, packed, 2),
                      plumb_dim_of(b, plumb_attr_positive(node, "num_heads", 0)),
                      "the number of heads");
  plumb_require_equal(b, plumb_size_of(b, packed, 3), plumb_dim_of(b, PARTS - first),
                      "axis 3 of a packed input");
  for (int i = first; i < PARTS; i++) {
    if (i > first && node->in[i].ptr) plumb_refuse(b, "input %d is also part of a packed input", i);
    node->in[i] = plumb_merge_axes(b, plumb_at(b, packed, 3, plumb_dim_of(b, i - first)), 2, 4);
  }
}

// In a beam search, each of the `past` tokens is read from the beam that wrote it.
static MlirValue follow_beams(plumb_builder *b, const onnx_node *node, MlirValue cache,
                              plumb_dim past) {
  MlirValue beams = plumb_input_of_rank(node, BEAMS, 3);
  plumb_dim width = plumb_size_of(b, beams, 1), zero = plumb_dim_of(b, 0);
  beams = plumb_merge_axes(b, beams, 0, 2);
  plumb_require_equal(b, plumb_size_of(b, beams, 0), plumb_size_of(b, cache, 0),
                      "the number of beams in all");
  plumb_require_at_most(b, past, plumb_size_of(b, beams, 1), "past_sequence_length");
  beams = plumb_checked_positions(b, plumb_narrow(b, beams, 1, zero, past), width, "a beam");
  MlirValue rows = plumb_positions(b, beams, 0);
  rows = plumb_add(b, plumb_sub(b, rows, plumb_binary_with_size(b, PLUMB_REM, rows, width)), beams);
  rows = plumb_unsqueeze(b, rows, plumb_axis(1) | plumb_axis(3));
  return plumb_take_along_clamped(b, cache, rows, 0);
}

// The past and the present are one buffer of fixed capacity, of which an input says how much is in
// use. This writes the new tokens after that, and returns it.
static plumb_dim update_shared_cache(plumb_builder *b, const onnx_node *node, MlirValue *heads) {
  plumb_dim past = plumb_as_size(b, plumb_scalar_input(node, PAST_LENGTH), "past_sequence_length");
  for (size_t i = KEY; i <= VALUE; i++) {
    size_t index = PAST + i - KEY;
    plumb_shape shape = *plumb_shape_of(b, heads[i]);
    plumb_dim end = plumb_dim_add(past, shape.dims[2]);
    shape.dims[2] = plumb_size_of(b, plumb_input_of_rank(node, index, 4), 2);
    plumb_require_at_most(b, end, shape.dims[2], "past_sequence_length plus the new tokens");
    MlirValue buffer = plumb_input_of_shape(node, index, &shape);
    MlirValue places = plumb_binary_with_size(b, PLUMB_ADD, plumb_positions(b, heads[i], 2), past);
    node->out[i].tensor = plumb_put_along_unchecked(b, PLUMB_SELECT, buffer, places, heads[i], 2);
    MlirValue earlier = plumb_narrow(b, buffer, 2, plumb_dim_of(b, 0), past);
    if (node->in[BEAMS].ptr) earlier = follow_beams(b, node, earlier, past);
    heads[i] = plumb_append_tokens(b, earlier, heads[i]);
  }
  return past;
}

// Keys and values that come as heads have been projected before, bias and all.
static MlirValue lower_multi_head_attention(plumb_builder *b, const onnx_node *node) {
  MlirValue heads[PARTS], biases[PARTS] = {0};
  plumb_dim sizes[PARTS];
  unpack_projections(b, node, QUERY);
  unpack_projections(b, node, KEY);
  plumb_input_of_rank(node, QUERY, 3);
  for (size_t i = 0; i < PARTS; i++) {
    plumb_needed_input(node, i);
    heads[i] = plumb_input_heads(node, i, "num_heads");
    sizes[i] = plumb_count_on(b, heads[i], plumb_axis(1) | plumb_axis(3));
  }
  if (node->in[PROJECTION_BIAS].ptr)
    plumb_cut_projections(b, plumb_input_of_rank(node, PROJECTION_BIAS, 1), sizes, biases);
  for (int i = 0; i < PARTS; i++) {
    if (!biases[i].ptr || plumb_rank_of(b, node->in[i]) != 3) continue;
    heads[i] = plumb_split_heads(b, plumb_add(b, node->in[i], biases[i]),
                                 plumb_attr_positive(node, "num_heads", 0));
  }
  bool shares = node->in[PAST].ptr && node->in[PAST_LENGTH].ptr;
  if (node->in[BEAMS].ptr && node->in[PAST].ptr && !shares)
    plumb_refuse(b, "cache_indirection needs past_sequence_length");
  plumb_dim past = shares ? update_shared_cache(b, node, heads)
                          : plumb_extend_cache(node, PAST, &heads[KEY], &heads[VALUE]);
  return attend(b, node, heads, past, node->in[MASK], node->in[SCORE_BIAS]);
}

enum { POSITIONS = 1, COSINES, SINES };

// Tables may be as wide as half a head, though fewer features are rotated. ONNX Runtime then still
// reads them as rows of as many angles as it needs.
static void reread_wide_tables(plumb_builder *b, const onnx_node *node, MlirValue x) {
  if (!plumb_attr_int(node, "rotary_embedding_dim", 0)) return;
  plumb_shape shape = *plumb_shape_of(b, node->in[COSINES]);
  plumb_dim pairs = plumb_dim_of(b, plumb_attr_positive(node, "rotary_embedding_dim", 0) / 2);
  if (shape.dims[1] == pairs || plumb_dim_times(shape.dims[1], 2) != plumb_size_of(b, x, 3)) return;
  plumb_require_at_most(b, pairs, shape.dims[1], "half of rotary_embedding_dim");
  plumb_shape read = {2, {shape.dims[0], pairs}};
  for (size_t i = COSINES; i <= SINES; i++) {
    MlirValue all = plumb_flatten(b, plumb_input_of_shape(node, i, &shape));
    all = plumb_narrow(b, all, 0, plumb_dim_of(b, 0), plumb_dim_mul(shape.dims[0], pairs));
    node->in[i] = plumb_reshape(b, all, &read);
  }
}

// The input of a rotary embedding, as heads.
static MlirValue rotary_heads(plumb_builder *b, const onnx_node *node) {
  // This only lifts ONNX Runtime's demand that the tables have a row for each token.
  plumb_attr_flag(node, "is_packed_batching", false);
  plumb_dim turned = plumb_dim_times(plumb_size_of(b, plumb_input_of_rank(node, COSINES, 2), 1), 2);
  MlirValue x = node->in[0];
  if (plumb_rank_of(b, x) != 3) {
    x = plumb_input_of_rank(node, 0, 4);
  } else if (plumb_attr_int(node, "num_heads", 0)) {
    x = plumb_input_heads(node, 0, "num_heads");
  } else {
    plumb_dim heads = plumb_require_quotient(b, plumb_size_of(b, x, 2), turned, "the hidden size");
    x = plumb_move_axis(b, plumb_reshape_axes(b, x, 2, 3, 2, (plumb_dim[]){heads, turned}), 2, 1);
  }
  reread_wide_tables(b, node, x);
  plumb_check_rotary_size(node, x, plumb_dim_times(plumb_size_of(b, node->in[COSINES], 1), 2));
  return x;
}

static MlirValue lower_rotary_embedding(plumb_builder *b, const onnx_node *node) {
  plumb_attr_float(node, "scale", 1);  // It has no effect in ONNX Runtime.
  MlirValue x = rotary_heads(b, node);
  MlirValue positions = plumb_rank_of(b, node->in[POSITIONS]) == 2
                            ? plumb_cast(b, node->in[POSITIONS], PLUMB_I64)
                            : plumb_positions_from(b, plumb_scalar_input(node, POSITIONS), x);
  x = plumb_rotate_at(node, x, positions, COSINES, "interleaved");
  return plumb_rank_of(b, node->in[0]) == 3 ? plumb_merge_heads(b, x) : x;
}

// Which of a token's three positions turns each pair of features: 0 for its time, 1 for its row and
// 2 for its column.
static MlirValue position_of_each_pair(plumb_builder *b, const onnx_node *node, plumb_dim pairs) {
  const int64_t *sections = plumb_attr_ints(node, "mrope_section", 3, 0, 0);
  plumb_require_equal(b, plumb_dim_of(b, sections[0] + sections[1] + sections[2]), pairs,
                      "the sum of mrope_section");
  bool takes_turns = plumb_attr_flag(node, "mrope_layout", false);
  MlirValue pair = plumb_iota(b, pairs), chosen = plumb_like(b, pair, 0);
  MlirValue turn = plumb_binary_with(b, PLUMB_REM, pair, 3);
  int64_t start = 0;
  for (int i = 1; i < 3; i++) {
    start += sections[i - 1];
    MlirValue applies = plumb_binary_from(b, PLUMB_LESS_EQUAL, (double)start, pair);
    if (takes_turns) {
      applies = plumb_binary_with(b, PLUMB_LESS, pair, 3 * (double)sections[i]);
      applies = plumb_binary(b, PLUMB_AND, applies, plumb_binary_with(b, PLUMB_EQUAL, turn, i));
    }
    chosen = plumb_replace_if(b, applies, i, chosen);
  }
  return chosen;
}

static MlirValue lower_multimodal_rotary_embedding(plumb_builder *b, const onnx_node *node) {
  MlirValue x = rotary_heads(b, node), angles[2];
  const plumb_shape *table = plumb_shape_of(b, node->in[COSINES]);
  plumb_shape shape = {3, {plumb_dim_of(b, 3), plumb_size_of(b, x, 0), plumb_size_of(b, x, 2)}};
  MlirValue positions = plumb_input_of_shape(node, POSITIONS, &shape);
  positions =
      plumb_move_axis(b, plumb_checked_positions(b, positions, table->dims[0], "a position"), 0, 2);
  positions = plumb_take_clamped(b, positions, position_of_each_pair(b, node, table->dims[1]), 2);
  for (size_t i = 0; i < 2; i++) {
    MlirValue all = plumb_insert_axes(b, plumb_input_of_shape(node, COSINES + i, table), 1, 1);
    angles[i] = plumb_times(b, plumb_take_along_clamped(b, all, positions, 0),
                            plumb_attr_float(node, "scale", 1));
  }
  x = plumb_rotate_pairs(b, x, angles[0], angles[1], plumb_attr_flag(node, "interleaved", false));
  return plumb_rank_of(b, node->in[0]) == 3 ? plumb_merge_heads(b, x) : x;
}

#define ROTARY "interleaved is_packed_batching num_heads rotary_embedding_dim scale"
#define COMMON "mask_filter_value num_heads! scale unidirectional"

const onnx_op plumb_onnx_microsoft_attention[] = {
    {"com.microsoft.Attention", lower_attention, "TT|TiTT", ONNX_REALS,
     COMMON " do_rotary past_present_share_buffer qkv_hidden_sizes", .more_outputs = 1},
    {"com.microsoft.MRotaryEmbedding", lower_multimodal_rotary_embedding, "TiTT", ONNX_REALS,
     ROTARY " mrope_layout mrope_section!"},
    {"com.microsoft.MultiHeadAttention", lower_multi_head_attention, "T|TTTiTTTii", ONNX_REALS,
     COMMON, .more_outputs = 3},
    {"com.microsoft.QAttention", lower_quantized_attention, "iiTTT|iiiT", ONNX_REALS,
     COMMON " do_rotary past_present_share_buffer", .more_outputs = 1},
    {"com.microsoft.RotaryEmbedding", lower_rotary_embedding, "TiTT", ONNX_REALS, ROTARY},
    {NULL},
};
