// microsoft_attention.c: ONNX Runtime's own attention operators, as its CPU kernels define them.
#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/formulas/matmul.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops/attention.h"
#include "ir/ops.h"
#include "ir/shape/namesakes.h"
#include "ir/tensor/assertions.h"

enum { QUERY, KEY, VALUE, PARTS };

// A mask has an entry for each key, or for each query and key. Or it has where the keys of each
// sequence end, perhaps followed by where they start.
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
  plumb_require_equal(b, size, plumb_dim_select(has_starts, twice, batch),
                      "the length of the mask");
  MlirValue kept =
      plumb_binary(b, PLUMB_LESS, places, plumb_narrow(b, bounds, 0, plumb_dim_of(b, 0), batch));
  if (plumb_dim_is(has_starts, 0)) return kept;
  // If the mask turns out to have no starts, this reads the ends again, and makes them 0.
  MlirValue starts = plumb_narrow(b, bounds, 0, plumb_dim_sub(size, batch), batch);
  starts = plumb_binary_with_size(b, PLUMB_MUL, starts, has_starts);
  return plumb_binary(b, PLUMB_AND, kept, plumb_binary(b, PLUMB_LESS_EQUAL, starts, places));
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
  if (plumb_attr_flag(node, "unidirectional", false)) {
    plumb_require_equal(b, plumb_size_of(b, heads[KEY], 2),
                        plumb_dim_add(past, plumb_size_of(b, heads[QUERY], 2)),
                        "the number of keys");
    plumb_window_attention(b, &how, heads[QUERY], heads[KEY], plumb_size(b, PLUMB_I64, past), -1,
                           0);
  }
  return plumb_merge_heads(b, plumb_attend(b, heads[QUERY], heads[KEY], heads[VALUE], &how).result);
}

// Cuts the last axis of x into parts of these sizes, which must use it up.
static void cut(plumb_builder *b, MlirValue x, const plumb_dim *sizes, MlirValue *parts) {
  plumb_dim start = plumb_dim_of(b, 0);
  plumb_require_equal(b, plumb_size_of(b, x, -1),
                      plumb_dim_add(plumb_dim_add(sizes[QUERY], sizes[KEY]), sizes[VALUE]),
                      "the size of query, key and value together");
  for (int i = 0; i < PARTS; start = plumb_dim_add(start, sizes[i++]))
    parts[i] = plumb_narrow(b, x, plumb_rank_of(b, x) - 1, start, sizes[i]);
}

static void require_default(const onnx_node *node, const char *name) {
  if (plumb_attr_int(node, name, 0)) plumb_unsupported(node->b, "attribute '%s' must be 0", name);
}

// `projected` holds query, key and value side by side. The past and the present stack key and
// value.
static MlirValue self_attention(plumb_builder *b, const onnx_node *node, MlirValue projected,
                                MlirValue mask, size_t past, MlirValue bias) {
  require_default(node, "do_rotary");
  require_default(node, "past_present_share_buffer");
  const int64_t *given = plumb_attr_ints(node, "qkv_hidden_sizes", PARTS, 1, 0);
  plumb_dim sizes[PARTS],
      third = plumb_dim_floor_div(plumb_size_of(b, projected, 2), plumb_dim_of(b, PARTS));
  for (int i = 0; i < PARTS; i++) sizes[i] = given[i] ? plumb_dim_of(b, given[i]) : third;
  MlirValue heads[PARTS], earlier = node->in[past];
  cut(b, projected, sizes, heads);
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

// Keys and values that come as heads have been projected before, bias and all.
static MlirValue lower_multi_head_attention(plumb_builder *b, const onnx_node *node) {
  MlirValue heads[PARTS], biases[PARTS] = {0};
  plumb_dim sizes[PARTS];
  plumb_input_of_rank(node, QUERY, 3);
  for (size_t i = 0; i < PARTS; i++) {
    heads[i] = plumb_input_heads(node, i, "num_heads");
    sizes[i] = plumb_count_on(b, heads[i], plumb_axis(1) | plumb_axis(3));
  }
  if (node->in[3].ptr) cut(b, plumb_input_of_rank(node, 3, 1), sizes, biases);
  for (int i = 0; i < PARTS; i++) {
    if (!biases[i].ptr || plumb_rank_of(b, node->in[i]) != 3) continue;
    heads[i] = plumb_split_heads(b, plumb_add(b, node->in[i], biases[i]),
                                 plumb_attr_positive(node, "num_heads", 0));
  }
  plumb_dim past = plumb_extend_cache(node, 6, &heads[KEY], &heads[VALUE]);
  return attend(b, node, heads, past, node->in[4], node->in[5]);
}

// [batch or 1, tokens], counted from `first`.
static MlirValue positions_from(plumb_builder *b, MlirValue first, MlirValue x) {
  first = plumb_along(b, plumb_cast(b, first, PLUMB_I64), 0, 2);
  return plumb_add(b, first, plumb_iota(b, plumb_size_of(b, x, 2)));
}

static MlirValue lower_rotary_embedding(plumb_builder *b, const onnx_node *node) {
  require_default(node, "is_packed_batching");
  if (plumb_attr_float(node, "scale", 1) != 1) plumb_unsupported(b, "attribute 'scale' must be 1");
  plumb_dim turned = plumb_dim_times(plumb_size_of(b, plumb_input_of_rank(node, 2, 2), 1), 2);
  MlirValue x = node->in[0];
  bool merged = plumb_rank_of(b, x) == 3;
  if (merged && !plumb_attr_int(node, "num_heads", 0)) {
    plumb_dim heads = plumb_require_quotient(b, plumb_size_of(b, x, 2), turned, "the hidden size");
    x = plumb_move_axis(b, plumb_reshape_axes(b, x, 2, 3, 2, (plumb_dim[]){heads, turned}), 2, 1);
  } else {
    x = merged ? plumb_input_heads(node, 0, "num_heads") : plumb_input_of_rank(node, 0, 4);
  }
  plumb_check_rotary_size(node, x, turned);
  MlirValue positions = plumb_rank_of(b, node->in[1]) == 2
                            ? plumb_cast(b, node->in[1], PLUMB_I64)
                            : positions_from(b, plumb_scalar_input(node, 1), x);
  x = plumb_rotate_at(node, x, positions, 2, "interleaved");
  return merged ? plumb_merge_heads(b, x) : x;
}

enum { PAST = 3, LAST_PLACES = 5, TOTAL, COSINES, POSITIONS = 9, BIAS, SINK };

static void grouped_heads(plumb_builder *b, const onnx_node *node, MlirValue *heads) {
  int64_t queries = plumb_attr_positive(node, "num_heads", 0),
          keys = plumb_attr_positive(node, "kv_num_heads", 0);
  bool packed = !node->in[KEY].ptr && !node->in[VALUE].ptr;
  for (size_t i = 0; i < (packed ? 1 : PARTS); i++) heads[i] = plumb_input_of_rank(node, i, 3);
  if (packed) {
    plumb_dim width =
        plumb_dim_floor_div(plumb_size_of(b, heads[0], 2), plumb_dim_of(b, queries + 2 * keys));
    plumb_dim shared = plumb_dim_times(width, keys);
    cut(b, heads[0], (plumb_dim[]){plumb_dim_times(width, queries), shared, shared}, heads);
  }
  for (int i = 0; i < PARTS; i++) {
    heads[i] = plumb_split_heads(b, heads[i], i == QUERY ? queries : keys);
    plumb_require_equal(b, plumb_size_of(b, heads[i], 2), plumb_size_of(b, heads[QUERY], 2),
                        "the number of new tokens");
  }
}

// The first `starts` tokens of each sequence in input `index`, then those of x, then zeros.
static MlirValue updated_cache(plumb_builder *b, const onnx_node *node, size_t index, MlirValue x,
                               MlirValue starts, plumb_dim total) {
  plumb_shape shape = *plumb_shape_of(b, x);
  plumb_dim tokens = shape.dims[2], zero = plumb_dim_of(b, 0);
  shape.dims[2] =
      node->in[index].ptr ? plumb_size_of(b, plumb_input_of_rank(node, index, 4), 2) : zero;
  plumb_dim length = plumb_dim_max(total, shape.dims[2]);
  MlirValue places = plumb_sub(b, plumb_along(b, plumb_iota(b, length), 2, 4), starts);
  MlirValue y = plumb_take_along_clamped(b, x, places, 2);
  y = plumb_keep_if(b, plumb_is_inside(b, places, tokens), y, 0);
  if (!node->in[index].ptr) return y;
  MlirValue past = plumb_input_of_shape(node, index, &shape);
  past = plumb_pad_axis(b, past, 2, zero, plumb_dim_sub(length, shape.dims[2]),
                        plumb_like(b, past, 0));
  return plumb_select(b, plumb_is_negative(b, places), past, y);
}

// In a first prompt only the first of the given positions counts.
static MlirValue grouped_positions(plumb_builder *b, const onnx_node *node, MlirValue query,
                                   MlirValue starts, MlirValue is_prompt) {
  if (!node->in[POSITIONS].ptr) return positions_from(b, starts, query);
  plumb_shape shape = {2, {plumb_size_of(b, query, 0), plumb_size_of(b, query, 2)}};
  MlirValue given = plumb_cast(b, plumb_input_of_shape(node, POSITIONS, &shape), PLUMB_I64);
  MlirValue all = plumb_flatten(b, given);
  MlirValue first = plumb_take_clamped(b, all, plumb_integer(b, PLUMB_I64, 0), 0);
  return plumb_select(b, is_prompt, positions_from(b, first, query), given);
}

// `lengths` is null if no sequence is padded.
static plumb_attention grouped_attention(plumb_builder *b, const onnx_node *node,
                                         const MlirValue *heads, MlirValue starts,
                                         MlirValue lengths) {
  plumb_attention how = {plumb_attr_float(node, "scale", 0), plumb_attr_float(node, "softcap", 0),
                         node->in[BIAS], .may_see_none = true};
  int64_t window = plumb_attr_int(node, "local_window_size", -1);
  if (window != -1) window = plumb_attr_positive(node, "local_window_size", 0) - 1;
  bool causal = plumb_attr_flag(node, "causal", true);
  if (lengths.ptr) {  // A query in the padding sees what the last real one does.
    MlirValue counts = plumb_plus(b, plumb_positions(b, heads[QUERY], 2), 1);
    starts = plumb_binary(b, PLUMB_MIN, starts, plumb_sub(b, lengths, counts));
  }
  plumb_window_attention(b, &how, heads[QUERY], heads[KEY], starts, window, causal ? 0 : -1);
  if (!causal && lengths.ptr)
    plumb_restrict_attention(
        b, &how,
        plumb_binary(b, PLUMB_LESS, plumb_iota(b, plumb_size_of(b, heads[KEY], 2)), lengths));
  MlirValue sinks =
      plumb_input_of_shape(node, SINK, &(plumb_shape){1, {plumb_size_of(b, heads[QUERY], 1)}});
  if (sinks.ptr) how.sink = plumb_along(b, sinks, 1, 4);
  else if (plumb_attr_int(node, "smooth_softmax", 0) == 1)
    how.sink = plumb_like(b, heads[QUERY], 0);
  return how;
}

// The new tokens of every sequence go at the end of the cache. If that was widened, they are
// rounded to its own type first, so that attention reads what later runs will.
static void append_to_cache(plumb_builder *b, const onnx_node *node, MlirValue *heads,
                            plumb_dim past) {
  for (size_t i = KEY; i <= VALUE; i++) {
    plumb_shape shape = *plumb_shape_of(b, heads[i]);
    shape.dims[2] = past;
    MlirValue earlier = plumb_input_of_shape(node, PAST + i - KEY, &shape);
    if (plumb_is_map(b, earlier, PLUMB_CAST)) {
      MlirValue stored = plumb_operand(plumb_producer(earlier), 0);
      heads[i] = plumb_cast_like(b, plumb_cast_like(b, heads[i], stored), earlier);
    }
    node->out[i].tensor = heads[i] = plumb_append_tokens(b, earlier, heads[i]);
  }
}

// A cache that is state only grows, and by the same tokens in each sequence. So the lengths say
// nothing that the shapes do not, and the positions and the mask need no data.
static MlirValue attend_with_state(plumb_builder *b, const onnx_node *node, MlirValue *heads,
                                   plumb_dim past, plumb_dim total) {
  plumb_dim tokens = plumb_size_of(b, heads[QUERY], 2), keys = plumb_dim_add(past, tokens);
  plumb_require_equal(b, total, keys, "with a cache that is state, total_sequence_length");
  MlirValue starts = plumb_size(b, PLUMB_I64, past);
  for (int i = QUERY; i <= KEY && plumb_attr_flag(node, "do_rotary", false); i++) {
    if (node->in[POSITIONS].ptr) {
      MlirValue is_prompt = plumb_binary_with(b, PLUMB_EQUAL, starts, 0);
      MlirValue positions = grouped_positions(b, node, heads[i], starts, is_prompt);
      heads[i] = plumb_rotate_at(node, heads[i], positions, COSINES, "rotary_interleaved");
    } else {
      heads[i] = plumb_rotate_from(node, heads[i], past, COSINES, "rotary_interleaved");
    }
  }
  append_to_cache(b, node, heads, past);
  plumb_attention how = grouped_attention(b, node, heads, starts, (MlirValue){0});
  MlirValue y = plumb_attend(b, heads[QUERY], heads[KEY], heads[VALUE], &how).result;
  MlirValue last = plumb_along(b, plumb_flatten(b, node->in[LAST_PLACES]), 0, 3);
  plumb_dim place = plumb_dim_plus(total, -1);
  return plumb_assert_range(b, plumb_merge_heads(b, y), last, place, place,
                            "a cache that is state allows no padding: an entry of seqlens_k");
}

// Each sequence has its own length. A first prompt is padded on the right; later, the new tokens
// are each sequence's last.
static MlirValue lower_group_query_attention(plumb_builder *b, const onnx_node *node) {
  MlirValue heads[PARTS];
  grouped_heads(b, node, heads);
  plumb_needed_input(node, LAST_PLACES);
  plumb_dim tokens = plumb_size_of(b, heads[QUERY], 2);
  plumb_dim total = plumb_as_size(b, plumb_scalar_input(node, TOTAL), "total_sequence_length");
  plumb_require_at_most(b, tokens, total, "the number of new tokens");
  plumb_require_equal(b, plumb_count_of(b, node->in[LAST_PLACES]),
                      plumb_size_of(b, heads[QUERY], 0), "the number of lengths");
  plumb_dim past = node->in[PAST].ptr ? plumb_size_of(b, plumb_input_of_rank(node, PAST, 4), 2)
                                      : plumb_dim_of(b, 0);
  if (node->in[PAST].ptr && node->in[PAST + 1].ptr)
    plumb_require_equal(b, plumb_size_of(b, plumb_input_of_rank(node, PAST + 1, 4), 2), past,
                        "the length of the past values");
  if (node->in[PAST].ptr && node->in[PAST + 1].ptr && plumb_keeps_state(node))
    return attend_with_state(b, node, heads, past, total);
  plumb_require_at_most(b, total, plumb_dim_add(past, tokens), "total_sequence_length");
  plumb_dim prompt = plumb_dim_equal(tokens, total);
  plumb_dim earliest = plumb_dim_select(prompt, plumb_dim_of(b, 0), plumb_dim_plus(tokens, -1));
  MlirValue last = plumb_in_range(b, node->in[LAST_PLACES], earliest, plumb_dim_plus(total, -1),
                                  "an entry of seqlens_k");
  MlirValue lengths = plumb_plus(b, plumb_along(b, plumb_cast(b, last, PLUMB_I64), 0, 4), 1);
  MlirValue is_prompt = plumb_cast(b, plumb_size(b, PLUMB_I64, prompt), PLUMB_BOOL);
  MlirValue starts =
      plumb_replace_if(b, is_prompt, 0, plumb_binary_with_size(b, PLUMB_SUB, lengths, tokens));
  for (int i = QUERY; i <= KEY && plumb_attr_flag(node, "do_rotary", false); i++)
    heads[i] =
        plumb_rotate_at(node, heads[i], grouped_positions(b, node, heads[i], starts, is_prompt),
                        COSINES, "rotary_interleaved");
  for (size_t i = KEY; i <= VALUE; i++) {
    node->out[i].tensor = updated_cache(b, node, PAST + i - KEY, heads[i], starts, total);
    heads[i] = plumb_narrow(b, node->out[i].tensor, 2, plumb_dim_of(b, 0), total);
  }
  plumb_attention how = grouped_attention(b, node, heads, starts, lengths);
  return plumb_merge_heads(b, plumb_attend(b, heads[QUERY], heads[KEY], heads[VALUE], &how).result);
}

#define COMMON "mask_filter_value num_heads! scale unidirectional"

const onnx_op plumb_onnx_microsoft_attention[] = {
    {"com.microsoft.Attention", lower_attention, "TT|TiTT", ONNX_REALS,
     COMMON " do_rotary past_present_share_buffer qkv_hidden_sizes", .more_outputs = 1},
    {"com.microsoft.GroupQueryAttention", lower_group_query_attention, "T|TTTTiiTTiTT", ONNX_REALS,
     "causal do_rotary kv_num_heads! local_window_size num_heads! rotary_interleaved scale "
     "smooth_softmax softcap",
     .more_outputs = 2},
    {"com.microsoft.MultiHeadAttention", lower_multi_head_attention, "TTT|TiTTT", ONNX_REALS,
     COMMON, .more_outputs = 2},
    {"com.microsoft.QAttention", lower_quantized_attention, "iiTTT|iiiT", ONNX_REALS,
     COMMON " do_rotary past_present_share_buffer", .more_outputs = 1},
    {"com.microsoft.RotaryEmbedding", lower_rotary_embedding, "TiTT", ONNX_REALS,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
    {NULL},
};
