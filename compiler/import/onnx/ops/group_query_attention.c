// group_query_attention.c: ONNX Runtime's GroupQueryAttention, which also rotates its queries and
// keys and updates their KV cache. The cache may be padded, quantised, a sliding window, or another
// layer's.
#include "import/formulas/axes.h"
#include "import/formulas/digits.h"
#include "import/formulas/indexing.h"
#include "import/formulas/quantization.h"
#include "import/formulas/sizes.h"
#include "import/formulas/statistics.h"
#include "import/onnx/ops/attention.h"
#include "ir/ops.h"
#include "ir/shape/namesakes.h"
#include "ir/tensor/assertions.h"

// The inputs. PAST and CACHE_SCALE are the keys', and the values' follow them. NORM is the
// queries', and the keys' follows it.
enum {
  PAST = 3,
  LAST_PLACES = 5,
  TOTAL,
  COSINES,
  POSITIONS = 9,
  BIAS,
  SINK,
  CACHE_SCALE,
  NORM = 14,
  QUERY_LENGTHS = 16,
};

static void normalize_heads(plumb_builder *b, const onnx_node *node, MlirValue *heads) {
  if (!node->in[NORM].ptr != !node->in[NORM + 1].ptr)
    plumb_refuse(b, "q_norm_weight and k_norm_weight must be given together");
  for (size_t i = QUERY; i <= KEY && node->in[NORM].ptr; i++) {
    double epsilon = plumb_attr_float(node, i == QUERY ? "q_norm_epsilon" : "k_norm_epsilon",
                                      plumb_attr_float(node, "qk_norm_epsilon", 1e-6));
    MlirValue scale =
        plumb_input_of_shape(node, NORM + i, &(plumb_shape){1, {plumb_size_of(b, heads[i], 3)}});
    heads[i] = plumb_mul(b, plumb_rms_normalize(b, heads[i], plumb_axis(3), epsilon), scale);
  }
}

// Returns the number of new keys. There is one for each query, or none if the node reads a cache
// that another has filled.
static plumb_dim read_heads(plumb_builder *b, const onnx_node *node, MlirValue *heads) {
  int64_t queries = plumb_attr_positive(node, "num_heads", 0),
          keys = plumb_attr_positive(node, "kv_num_heads", 0);
  bool packed = !node->in[KEY].ptr && !node->in[VALUE].ptr;
  for (size_t i = 0; i < (packed ? 1 : PARTS); i++) heads[i] = plumb_input_of_rank(node, i, 3);
  if (packed) {
    plumb_dim width =
        plumb_dim_floor_div(plumb_size_of(b, heads[0], 2), plumb_dim_of(b, queries + 2 * keys));
    plumb_dim shared = plumb_dim_times(width, keys);
    plumb_cut_projections(b, heads[0],
                          (plumb_dim[]){plumb_dim_times(width, queries), shared, shared}, heads);
  }
  for (int i = 0; i < PARTS; i++)
    heads[i] = plumb_split_heads(b, heads[i], i == QUERY ? queries : keys);
  plumb_dim tokens = plumb_size_of(b, heads[QUERY], 2), added = plumb_size_of(b, heads[KEY], 2);
  plumb_require_equal(b, plumb_size_of(b, heads[VALUE], 2), added, "the number of new values");
  (void)plumb_relate_sizes(b, added, tokens);
  bool may_share = node->in[PAST].ptr && !node->in[QUERY_LENGTHS].ptr &&
                   !plumb_attr_flag(node, "sliding_window_cache", false) &&
                   (plumb_dim_is(added, 0) || !plumb_keeps_state(node));
  plumb_dim none = plumb_dim_of(b, 0);
  plumb_dim expected = may_share && added != tokens
                           ? plumb_dim_select(plumb_dim_equal(added, none), none, tokens)
                           : tokens;
  plumb_require_equal(b, added, expected, "the number of new keys");
  normalize_heads(b, node, heads);
  return added;
}

// The scale of the cache of heads[part], ready to broadcast against x. Null if it holds floats.
static MlirValue cache_scale(plumb_builder *b, const onnx_node *node, size_t part, MlirValue x) {
  enum { NONE, PER_TENSOR, PER_CHANNEL };
  size_t index = CACHE_SCALE + part - KEY;
  int kind = plumb_attr_choice(node, part == KEY ? "k_quant_type" : "v_quant_type",
                               "NONE PER_TENSOR PER_CHANNEL");
  if (kind == NONE) return (MlirValue){0};
  if (kind == PER_TENSOR) return plumb_cast(b, plumb_scalar_input(node, index), PLUMB_F32);
  plumb_needed_input(node, index);
  plumb_shape shape = {3, {plumb_size_of(b, x, 1), plumb_dim_of(b, 1), plumb_size_of(b, x, 3)}};
  plumb_require_equal(b, plumb_count_of(b, node->in[index]),
                      plumb_dim_mul(shape.dims[0], shape.dims[2]),
                      "the number of a cache's scales");
  return plumb_reshape(b, plumb_cast(b, node->in[index], PLUMB_F32), &shape);
}

// A cache of 4 bits holds each value plus 8, two to a byte. One of 8 bits is signed.
enum { NIBBLE_VALUES = 16, NIBBLE_ZERO_POINT = 8 };

static bool holds_nibbles(const onnx_node *node) {
  int64_t bits = plumb_attr_int(node, "kv_cache_bit_width", 8);
  if (bits != 4 && bits != 8)
    plumb_refuse(node->b, "attribute 'kv_cache_bit_width' must be 4 or 8");
  return bits == 4;
}

// New keys or values, as their cache holds them.
static MlirValue encoded(plumb_builder *b, const onnx_node *node, size_t part, MlirValue x) {
  static const plumb_range nibble = {0, NIBBLE_VALUES - 1};
  MlirValue scale = cache_scale(b, node, part, x);
  if (!scale.ptr) return x;
  plumb_quantizer q = {.source = plumb_cast(b, x, PLUMB_F32), .scale = scale};
  if (!holds_nibbles(node)) return plumb_quantize(b, q, PLUMB_I8);
  q.zero_point = plumb_real(b, PLUMB_F32, NIBBLE_ZERO_POINT);
  q.limits = &nibble;
  return plumb_join_digits(b, plumb_quantize(b, q, PLUMB_U8), NIBBLE_VALUES, 2);
}

// The reverse, with the type and the width of the new keys or values `like`.
static MlirValue decoded(plumb_builder *b, const onnx_node *node, size_t part, MlirValue cache,
                         MlirValue like) {
  MlirValue scale = cache_scale(b, node, part, like), zero_point = {0};
  if (!scale.ptr) return cache;
  if (holds_nibbles(node)) {
    cache = plumb_split_digits(b, cache, NIBBLE_VALUES, 2);
    cache = plumb_narrow(b, cache, 3, plumb_dim_of(b, 0), plumb_size_of(b, like, 3));
    zero_point = plumb_real(b, PLUMB_F32, NIBBLE_ZERO_POINT);
  }
  MlirValue steps = plumb_less_zero_point(b, cache, zero_point, PLUMB_F32);
  return plumb_cast_like(b, plumb_mul(b, steps, scale), like);
}

// The past of heads[part], whose tokens must be like the encoded ones in `stored`. It may be null.
static MlirValue past_of(plumb_builder *b, const onnx_node *node, size_t part, MlirValue stored) {
  size_t index = PAST + part - KEY;
  if (!node->in[index].ptr) return node->in[index];
  plumb_type type = plumb_type_of(b, stored);
  const onnx_element *needed = plumb_is_float(type) ? plumb_element_of(b, node->operands[QUERY])
                                                    : plumb_onnx_element(plumb_onnx_code(type));
  const onnx_element *found = plumb_element_of(b, node->operands[index]);
  if (found != needed)
    plumb_unsupported(b, "the cache has type %s, but this node's attributes need %s", found->name,
                      needed->name);
  plumb_shape shape = *plumb_shape_of(b, stored);
  shape.dims[2] = plumb_size_of(b, plumb_input_of_rank(node, PAST, 4), 2);
  return plumb_input_of_shape(node, index, &shape);
}

// In a first prompt only the first of the given positions counts.
static MlirValue given_positions(plumb_builder *b, const onnx_node *node, MlirValue query,
                                 MlirValue is_prompt) {
  plumb_shape shape = {2, {plumb_size_of(b, query, 0), plumb_size_of(b, query, 2)}};
  MlirValue given = plumb_cast(b, plumb_input_of_shape(node, POSITIONS, &shape), PLUMB_I64);
  MlirValue all = plumb_flatten(b, given);
  MlirValue first = plumb_take_clamped(b, all, plumb_integer(b, PLUMB_I64, 0), 0);
  return plumb_select(b, is_prompt, plumb_positions_from(b, first, query), given);
}

// Where a step lies in each sequence. The tensors are i64, and broadcast to [batch, 1, 1, 1].
typedef struct step {
  MlirValue starts;   // The place of the first query among the keys.
  MlirValue lengths;  // The number of keys. Null if no sequence is padded.
  MlirValue bias;     // It may be null.
} step;

static MlirValue attend(plumb_builder *b, const onnx_node *node, const MlirValue *heads, step s) {
  plumb_attention how = {plumb_attr_float(node, "scale", 0), plumb_attr_float(node, "softcap", 0),
                         s.bias, .may_see_none = true};
  int64_t window = plumb_attr_int(node, "local_window_size", -1);
  if (window != -1) window = plumb_attr_positive(node, "local_window_size", 0) - 1;
  bool causal = plumb_attr_flag(node, "causal", true);
  if (s.lengths.ptr) {  // A query in the padding sees what the last real one does.
    MlirValue counts = plumb_plus(b, plumb_positions(b, heads[QUERY], 2), 1);
    s.starts = plumb_binary(b, PLUMB_MIN, s.starts, plumb_sub(b, s.lengths, counts));
  }
  plumb_window_attention(b, &how, heads[QUERY], heads[KEY], s.starts, window, causal ? 0 : -1);
  if (!causal && s.lengths.ptr)
    plumb_restrict_attention(
        b, &how,
        plumb_binary(b, PLUMB_LESS, plumb_iota(b, plumb_size_of(b, heads[KEY], 2)), s.lengths));
  MlirValue sinks =
      plumb_input_of_shape(node, SINK, &(plumb_shape){1, {plumb_size_of(b, heads[QUERY], 1)}});
  if (sinks.ptr) how.sink = plumb_along(b, sinks, 1, 4);
  else if (plumb_attr_int(node, "smooth_softmax", 0) == 1)
    how.sink = plumb_like(b, heads[QUERY], 0);
  plumb_attended scores = plumb_attend(b, heads[QUERY], heads[KEY], heads[VALUE], &how);

  enum { NO_SCORES, BEFORE_SOFTMAX, AFTER_SOFTMAX };
  int64_t wanted = plumb_attr_int(node, "qk_output", NO_SCORES);
  if (wanted < NO_SCORES || wanted > AFTER_SOFTMAX)
    plumb_refuse(b, "attribute 'qk_output' must be 0, 1 or 2");
  if (wanted == AFTER_SOFTMAX) node->out[3].tensor = scores.weights;
  if (wanted == BEFORE_SOFTMAX)
    node->out[3].tensor =
        how.visible.ptr ? plumb_keep_if(b, how.visible, scores.masked, 0) : scores.masked;
  return plumb_merge_heads(b, scores.result);
}

// The new tokens of every sequence go at the end of the cache. If that was widened, they are
// rounded to its own type first, so that attention reads what later runs will.
static MlirValue appended(plumb_builder *b, const onnx_node *node, size_t part, MlirValue x) {
  x = encoded(b, node, part, x);
  MlirValue past = past_of(b, node, part, x);
  if (plumb_dim_is(plumb_size_of(b, x, 2), 0)) return past;
  if (plumb_is_map(b, past, PLUMB_CAST)) {
    MlirValue stored = plumb_operand(plumb_producer(past), 0);
    x = plumb_cast_like(b, plumb_cast_like(b, x, stored), past);
  }
  return plumb_append_tokens(b, past, x);
}

// A cache that is state only grows, and by the same tokens in each sequence. So the lengths say
// nothing that the shapes do not, and the positions and the mask need no data. The cache of a
// sliding window grows too, and its mask hides what would have been evicted.
static MlirValue attend_with_state(plumb_builder *b, const onnx_node *node, MlirValue *heads,
                                   plumb_dim keys, plumb_dim total) {
  plumb_dim tokens = plumb_size_of(b, heads[QUERY], 2), start = plumb_dim_sub(keys, tokens);
  plumb_require_equal(b, total, keys, "with a cache that is state, total_sequence_length");
  MlirValue starts = plumb_size(b, PLUMB_I64, start);
  for (int i = QUERY; i <= KEY && plumb_attr_flag(node, "do_rotary", false); i++) {
    if (plumb_dim_is(plumb_size_of(b, heads[i], 2), 0)) continue;
    if (node->in[POSITIONS].ptr) {
      MlirValue is_prompt = plumb_binary_with(b, PLUMB_EQUAL, starts, 0);
      MlirValue positions = given_positions(b, node, heads[i], is_prompt);
      heads[i] = plumb_rotate_at(node, heads[i], positions, COSINES, "rotary_interleaved");
    } else {
      heads[i] = plumb_rotate_from(node, heads[i], start, COSINES, "rotary_interleaved");
    }
  }
  for (size_t i = KEY; i <= VALUE; i++) {
    node->out[i].tensor = appended(b, node, i, heads[i]);
    heads[i] = decoded(b, node, i, node->out[i].tensor, heads[i]);
  }
  MlirValue y = attend(b, node, heads, (step){.starts = starts, .bias = node->in[BIAS]});
  if (node->in[QUERY_LENGTHS].ptr) {
    MlirValue counts = plumb_along(b, plumb_flatten(b, node->in[QUERY_LENGTHS]), 0, 3);
    y = plumb_assert_range(b, y, counts, tokens, tokens,
                           "a cache that is state allows no padding: an entry of query_seqlens");
  }
  MlirValue last = plumb_along(b, plumb_flatten(b, node->in[LAST_PLACES]), 0, 3);
  plumb_dim place = plumb_dim_plus(total, -1);
  return plumb_assert_range(b, y, last, place, place,
                            "a cache that is state allows no padding: an entry of seqlens_k");
}

static MlirValue per_sequence(plumb_builder *b, MlirValue x) {
  return plumb_along(b, plumb_cast(b, x, PLUMB_I64), 0, 4);
}

// Each sequence has its own length. With query_seqlens, any step may be padded on the right.
// Without, only a first prompt is, and later the new tokens are each sequence's last.
static step locate_step(plumb_builder *b, const onnx_node *node, plumb_dim tokens, plumb_dim total,
                        MlirValue is_prompt) {
  plumb_dim zero = plumb_dim_of(b, 0);
  MlirValue counts = node->in[QUERY_LENGTHS];
  plumb_dim earliest = counts.ptr ? zero
                                  : plumb_dim_select(plumb_dim_equal(tokens, total), zero,
                                                     plumb_dim_plus(tokens, -1));
  MlirValue last = plumb_in_range(b, node->in[LAST_PLACES], earliest, plumb_dim_plus(total, -1),
                                  "an entry of seqlens_k");
  step s = {.lengths = plumb_plus(b, per_sequence(b, last), 1), .bias = node->in[BIAS]};
  if (!counts.ptr) {
    s.starts = plumb_binary_with_size(b, PLUMB_SUB, s.lengths, tokens);
    s.starts = plumb_replace_if(b, is_prompt, 0, s.starts);
    return s;
  }
  counts = plumb_in_range(b, counts, zero, tokens, "an entry of query_seqlens");
  bool slides = plumb_attr_flag(node, "sliding_window_cache", false);
  plumb_dim cached = slides ? total : plumb_size_of(b, plumb_input_of_rank(node, PAST, 4), 2);
  s.starts = plumb_in_range(b, plumb_sub(b, s.lengths, per_sequence(b, counts)), zero, cached,
                            "the number of tokens before a chunk");
  return s;
}

// The padding of a chunk may lie beyond the tables of angles, so it takes position 0.
static void rotate_step(plumb_builder *b, const onnx_node *node, MlirValue *heads, step s,
                        MlirValue is_prompt) {
  MlirValue positions = node->in[POSITIONS].ptr ? given_positions(b, node, heads[QUERY], is_prompt)
                                                : plumb_positions_from(b, s.starts, heads[QUERY]);
  if (node->in[QUERY_LENGTHS].ptr) {
    MlirValue counts = plumb_along(b, plumb_sub(b, s.lengths, s.starts), 0, 2);
    MlirValue rows = plumb_iota(b, plumb_size_of(b, heads[QUERY], 2));
    positions = plumb_keep_if(b, plumb_binary(b, PLUMB_LESS, rows, counts), positions, 0);
  }
  for (int i = QUERY; i <= KEY; i++)
    heads[i] = plumb_rotate_at(node, heads[i], positions, COSINES, "rotary_interleaved");
}

// `length` tokens for each sequence: the first `kept` of `past`, then the first `added` of x, and
// then zeros.
static MlirValue joined(plumb_builder *b, MlirValue past, MlirValue kept, MlirValue x,
                        MlirValue added, plumb_dim length) {
  MlirValue places = plumb_sub(b, plumb_along(b, plumb_iota(b, length), 2, 4), kept);
  MlirValue y = plumb_take_along_clamped(b, x, places, 2);
  y = plumb_keep_if(b, plumb_binary(b, PLUMB_LESS, places, added), y, 0);
  if (!past.ptr) return y;
  past = plumb_pad_axis(b, past, 2, plumb_dim_of(b, 0),
                        plumb_dim_sub(length, plumb_size_of(b, past, 2)), plumb_like(b, past, 0));
  return plumb_select(b, plumb_is_negative(b, places), past, y);
}

// How many of the first `count` tokens a windowed cache has evicted. When it overflows, it evicts
// all that the window no longer needs.
static MlirValue evicted(plumb_builder *b, MlirValue count, plumb_dim capacity, int64_t window) {
  plumb_dim at_once = plumb_dim_plus(capacity, 1 - window);
  MlirValue spare = plumb_binary_with(b, PLUMB_MAX, plumb_plus(b, count, -(double)window), 0);
  return plumb_sub(b, spare, plumb_binary_with_size(b, PLUMB_REM, spare, at_once));
}

// The cache holds only the latest tokens, from its first row on. A step may evict some that it
// still reads, so it attends to the whole past and the new tokens, and evicts afterwards.
static MlirValue attend_in_window(plumb_builder *b, const onnx_node *node, MlirValue *heads, step s,
                                  plumb_dim total) {
  int64_t window = plumb_attr_positive(node, "local_window_size", 0);
  if (!window) plumb_refuse(b, "sliding_window_cache needs a local_window_size");
  plumb_attr_default(node, "qk_output", 0);
  plumb_dim capacity = plumb_size_of(b, plumb_input_of_rank(node, PAST, 4), 2);
  plumb_require_at_least(b, capacity, window, "the capacity of a sliding window's cache");
  plumb_dim length = plumb_dim_add(capacity, plumb_size_of(b, heads[QUERY], 2));
  MlirValue before = evicted(b, s.starts, capacity, window);
  MlirValue dropped = plumb_sub(b, evicted(b, s.lengths, capacity, window), before);
  MlirValue rows = plumb_add(b, dropped, plumb_along(b, plumb_iota(b, capacity), 2, 4));
  MlirValue added = plumb_sub(b, s.lengths, s.starts);
  s.starts = plumb_sub(b, s.starts, before);
  s.lengths = plumb_sub(b, s.lengths, before);
  if (s.bias.ptr) {
    plumb_require_equal(b, plumb_size_of(b, plumb_input_of_rank(node, BIAS, 4), 3), total,
                        "the number of keys in the bias");
    s.bias = plumb_take_along_clamped(b, s.bias, plumb_add(b, before, plumb_iota(b, length)), 3);
  }
  for (size_t i = KEY; i <= VALUE; i++) {
    MlirValue x = encoded(b, node, i, heads[i]);
    x = joined(b, past_of(b, node, i, x), s.starts, x, added, length);
    MlirValue resident = plumb_take_along_clamped(b, x, rows, 2);
    node->out[i].tensor = plumb_keep_if(b, plumb_is_inside(b, rows, length), resident, 0);
    heads[i] = decoded(b, node, i, x, heads[i]);
  }
  return attend(b, node, heads, s);
}

// `added` is the number of new keys, which is that of the queries or 0.
static MlirValue attend_to_whole_cache(plumb_builder *b, const onnx_node *node, MlirValue *heads,
                                       step s, plumb_dim past, plumb_dim added, plumb_dim total) {
  MlirValue kept = s.starts, count = plumb_size(b, PLUMB_I64, added);
  if (node->in[QUERY_LENGTHS].ptr) count = plumb_sub(b, s.lengths, s.starts);
  else plumb_require_at_most(b, total, plumb_dim_add(past, added), "total_sequence_length");
  if (added != plumb_size_of(b, heads[QUERY], 2))
    kept = plumb_select(b, plumb_binary_with(b, PLUMB_EQUAL, count, 0), s.lengths, s.starts);
  for (size_t i = KEY; i <= VALUE; i++) {
    MlirValue x = encoded(b, node, i, heads[i]);
    x = joined(b, past_of(b, node, i, x), kept, x, count, plumb_dim_max(total, past));
    node->out[i].tensor = x;
    heads[i] = decoded(b, node, i, plumb_narrow(b, x, 2, plumb_dim_of(b, 0), total), heads[i]);
  }
  return attend(b, node, heads, s);
}

static MlirValue lower_group_query_attention(plumb_builder *b, const onnx_node *node) {
  MlirValue heads[PARTS];
  plumb_dim added = read_heads(b, node, heads), zero = plumb_dim_of(b, 0);
  plumb_dim batch = plumb_size_of(b, heads[QUERY], 0), tokens = plumb_size_of(b, heads[QUERY], 2);
  plumb_needed_input(node, LAST_PLACES);
  plumb_require_equal(b, plumb_count_of(b, node->in[LAST_PLACES]), batch, "the number of lengths");
  bool has_chunks = plumb_input_of_shape(node, QUERY_LENGTHS, &(plumb_shape){1, {batch}}).ptr;
  bool slides = plumb_attr_flag(node, "sliding_window_cache", false);
  plumb_dim total = plumb_as_size(b, plumb_scalar_input(node, TOTAL), "total_sequence_length");
  if (!slides || !has_chunks) plumb_require_at_most(b, tokens, total, "the number of new tokens");
  if (!node->in[PAST].ptr != !node->in[PAST + 1].ptr)
    plumb_refuse(b, "past keys and past values must be given together");
  plumb_dim past =
      node->in[PAST].ptr ? plumb_size_of(b, plumb_input_of_rank(node, PAST, 4), 2) : zero;
  if (node->in[PAST].ptr)
    plumb_require_equal(b, plumb_size_of(b, plumb_input_of_rank(node, PAST + 1, 4), 2), past,
                        "the length of the past values");
  if (node->in[PAST].ptr && plumb_keeps_state(node))
    return attend_with_state(b, node, heads, plumb_dim_add(past, added), total);

  // With as many keys as queries, even if they are padding, no gather reads an empty tensor.
  for (size_t i = KEY; i <= VALUE && added != tokens; i++)
    heads[i] =
        plumb_pad_axis(b, heads[i], 2, zero, plumb_dim_max(plumb_dim_sub(tokens, added), zero),
                       plumb_like(b, heads[i], 0));
  plumb_dim prompt = has_chunks ? zero : plumb_dim_equal(tokens, total);
  MlirValue is_prompt = plumb_cast(b, plumb_size(b, PLUMB_I64, prompt), PLUMB_BOOL);
  step s = locate_step(b, node, tokens, total, is_prompt);
  if (plumb_attr_flag(node, "do_rotary", false)) rotate_step(b, node, heads, s, is_prompt);
  return slides ? attend_in_window(b, node, heads, s, total)
                : attend_to_whole_cache(b, node, heads, s, past, added, total);
}

const onnx_op plumb_onnx_group_query_attention[] = {
    {"com.microsoft.GroupQueryAttention", lower_group_query_attention, "T|TTaaiiTTiTTffTTi",
     ONNX_REALS,
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads! "
     "local_window_size num_heads! q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved "
     "scale sliding_window_cache smooth_softmax softcap v_quant_type",
     .more_outputs = 3},
    {NULL},
};
