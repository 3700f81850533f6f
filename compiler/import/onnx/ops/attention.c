#include "import/onnx/ops/attention.h"

#include <math.h>

#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/onnx/scope.h"
#include "ir/shape/namesakes.h"
#include "ir/tensor/assertions.h"

void plumb_cut_projections(plumb_builder *b, MlirValue x, const plumb_dim *sizes,
                           MlirValue *parts) {
  plumb_dim start = plumb_dim_of(b, 0);
  plumb_require_equal(b, plumb_size_of(b, x, -1),
                      plumb_dim_add(plumb_dim_add(sizes[QUERY], sizes[KEY]), sizes[VALUE]),
                      "the size of query, key and value together");
  for (int i = 0; i < PARTS; start = plumb_dim_add(start, sizes[i++]))
    parts[i] = plumb_narrow(b, x, plumb_rank_of(b, x) - 1, start, sizes[i]);
}

MlirValue plumb_positions_from(plumb_builder *b, MlirValue first, MlirValue x) {
  first = plumb_along(b, plumb_cast(b, first, PLUMB_I64), 0, 2);
  return plumb_add(b, first, plumb_iota(b, plumb_size_of(b, x, 2)));
}

MlirValue plumb_input_heads(const onnx_node *node, size_t index, const char *attribute) {
  plumb_builder *b = node->b;
  bool counted = plumb_attr_int(node, attribute, 0);
  int64_t heads = counted ? plumb_attr_positive(node, attribute, 0) : 0;
  if (plumb_rank_of(b, node->in[index]) == 3) {
    if (!counted) plumb_refuse(b, "an input of rank 3 needs attribute '%s'", attribute);
    return plumb_split_heads(b, node->in[index], heads);
  }
  MlirValue x = plumb_input_of_rank(node, index, 4);
  if (counted)
    plumb_require_equal(b, plumb_size_of(b, x, 1), plumb_dim_of(b, heads), "the number of heads");
  return x;
}

plumb_dim plumb_extend_cache(const onnx_node *node, size_t index, MlirValue *key,
                             MlirValue *value) {
  plumb_builder *b = node->b;
  MlirValue past = node->in[index];
  if (!past.ptr != !node->in[index + 1].ptr)
    plumb_refuse(b, "past keys and past values must be given together");
  node->out[1].tensor = *key = plumb_append_tokens(b, past, *key);
  node->out[2].tensor = *value = plumb_append_tokens(b, node->in[index + 1], *value);
  return past.ptr ? plumb_size_of(b, past, 2) : plumb_dim_of(b, 0);
}

void plumb_check_rotary_size(const onnx_node *node, MlirValue x, plumb_dim turned) {
  int64_t stated = plumb_attr_int(node, "rotary_embedding_dim", 0);
  plumb_require_equal(node->b, turned,
                      stated ? plumb_dim_of(node->b, stated) : plumb_size_of(node->b, x, 3),
                      "twice the number of angles");
}

// From opset 24, a mask may stop short of the last keys, which hides them.
static void apply_mask(plumb_builder *b, const onnx_node *node, plumb_attention *how,
                       plumb_dim keys) {
  MlirValue mask = node->in[3];
  bool boolean = plumb_type_of(b, mask) == PLUMB_BOOL;
  if (!boolean && !plumb_is_float(plumb_type_of(b, mask))) mask = plumb_cast(b, mask, PLUMB_F32);
  int last = plumb_rank_of(b, mask) - 1;
  if (node->opset >= 24 && last >= 0) {
    (void)plumb_relate_sizes(b, plumb_size_of(b, mask, last), keys);
    plumb_require_at_most(b, plumb_size_of(b, mask, last), keys, "the length of the mask");
    mask = plumb_pad_axis(b, mask, last, plumb_dim_of(b, 0),
                          plumb_dim_sub(keys, plumb_size_of(b, mask, last)),
                          plumb_like(b, mask, boolean ? 0 : -INFINITY));
  }
  if (boolean) plumb_restrict_attention(b, how, mask);
  else how->bias = mask;
}

static int64_t window_size(const onnx_node *node, const char *name) {
  int64_t size = plumb_attr_int(node, name, -1);
  if (size < -1) plumb_refuse(node->b, "attribute '%s' cannot be below -1", name);
  return size;
}

static plumb_attention attention_of(plumb_builder *b, const onnx_node *node, MlirValue query,
                                    MlirValue key, plumb_dim past) {
  plumb_attention how = {plumb_attr_float(node, "scale", 0),
                         fmax(plumb_attr_float(node, "softcap", 0), 0)};
  if (node->in[3].ptr) apply_mask(b, node, &how, plumb_size_of(b, key, 2));
  MlirValue first = plumb_size(b, PLUMB_I64, past);
  MlirValue lengths = plumb_input_of_shape(node, 6, &(plumb_shape){1, {plumb_size_of(b, key, 0)}});
  if (lengths.ptr) {
    lengths = plumb_in_range(b, lengths, plumb_dim_of(b, 0), plumb_size_of(b, key, 2),
                             "a number of unpadded keys");
    lengths = plumb_along(b, plumb_cast(b, lengths, PLUMB_I64), 0, 4);
    MlirValue places = plumb_iota(b, plumb_size_of(b, key, 2));
    plumb_restrict_attention(b, &how, plumb_binary(b, PLUMB_LESS, places, lengths));
    if (!node->in[4].ptr)
      first = plumb_binary_with_size(b, PLUMB_SUB, lengths, plumb_size_of(b, query, 2));
  }
  int64_t before = window_size(node, "left_window_size");
  int64_t after = window_size(node, "right_window_size");
  if (plumb_attr_flag(node, "is_causal", false)) after = 0;
  plumb_window_attention(b, &how, query, key, first, before, after);
  how.may_see_none = node->in[3].ptr || lengths.ptr || before >= 0;
  return how;
}

// The softmax is never taken in less than f32, whatever softmax_precision allows.
static MlirValue lower_attention(plumb_builder *b, const onnx_node *node) {
  MlirValue query = plumb_input_heads(node, 0, "q_num_heads");
  MlirValue key = plumb_input_heads(node, 1, "kv_num_heads");
  MlirValue value = plumb_input_heads(node, 2, "kv_num_heads");
  plumb_dim past = plumb_extend_cache(node, 4, &key, &value);
  plumb_attention how = attention_of(b, node, query, key, past);
  plumb_type precision = plumb_attr_type(node, "softmax_precision", PLUMB_F32);
  if (!plumb_is_float(precision))
    plumb_refuse(b, "attribute 'softmax_precision' must name a float");
  query = precision == PLUMB_F64 ? plumb_cast(b, query, precision) : plumb_widen(b, query);
  if (how.scale == 0 && plumb_attr(node, "scale", ONNX_FLOAT)) query = plumb_times(b, query, 0);
  plumb_attended steps = plumb_attend(b, query, plumb_cast_like(b, key, query), value, &how);
  MlirValue scores[] = {steps.scaled, steps.capped, steps.masked, steps.weights};
  int64_t mode = plumb_attr_int(node, "qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3) plumb_refuse(b, "attribute 'qk_matmul_output_mode' must be 0 to 3");
  node->out[3].tensor = plumb_cast_like(b, scores[mode], node->in[0]);
  MlirValue y = plumb_cast_like(b, steps.result, node->in[0]);
  return plumb_rank_of(b, node->in[0]) == 3 ? plumb_merge_heads(b, y) : y;
}

// The tables of cosines and of sines, which are inputs `index` and the next.
static void read_angles(const onnx_node *node, size_t index, MlirValue angles[2]) {
  angles[0] = plumb_input_of_rank(node, index, 2);
  plumb_needed_input(node, index + 1);
  angles[1] = plumb_input_of_shape(node, index + 1, plumb_shape_of(node->b, angles[0]));
}

MlirValue plumb_rotate_at(const onnx_node *node, MlirValue x, MlirValue positions, size_t tables,
                          const char *flag) {
  plumb_builder *b = node->b;
  MlirValue angles[2];
  read_angles(node, tables, angles);
  positions = plumb_checked_positions(b, positions, plumb_size_of(b, angles[0], 0), "a position");
  for (int i = 0; i < 2; i++) angles[i] = plumb_take_clamped(b, angles[i], positions, 0);
  return plumb_rotate_pairs(b, x, angles[0], angles[1], plumb_attr_flag(node, flag, false));
}

MlirValue plumb_rotate_from(const onnx_node *node, MlirValue x, plumb_dim first, size_t tables,
                            const char *flag) {
  plumb_builder *b = node->b;
  MlirValue angles[2];
  read_angles(node, tables, angles);
  plumb_dim tokens = plumb_size_of(b, x, 2);
  plumb_require_at_most(b, plumb_dim_add(first, tokens), plumb_size_of(b, angles[0], 0),
                        "the number of positions that are rotated");
  for (int i = 0; i < 2; i++)
    angles[i] = plumb_insert_axes(b, plumb_narrow(b, angles[i], 0, first, tokens), 0, 1);
  return plumb_rotate_pairs(b, x, angles[0], angles[1], plumb_attr_flag(node, flag, false));
}

bool plumb_keeps_state(const onnx_node *node) { return node->scope->lowering->options->state; }

static MlirValue lower_rotary_embedding(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_heads(node, 0, "num_heads");
  MlirValue cosines = plumb_input_of_rank(node, 1, node->in[3].ptr ? 2 : 3);
  plumb_check_rotary_size(node, x, plumb_dim_times(plumb_size_of(b, cosines, -1), 2));
  x = node->in[3].ptr ? plumb_rotate_at(node, x, plumb_input_of_rank(node, 3, 2), 1, "interleaved")
                      : plumb_rotate_pairs(b, x, cosines, plumb_input_of_rank(node, 2, 3),
                                           plumb_attr_flag(node, "interleaved", false));
  return plumb_rank_of(b, node->in[0]) == 3 ? plumb_merge_heads(b, x) : x;
}

static MlirValue lower_tensor_scatter(plumb_builder *b, const onnx_node *node) {
  MlirValue cache = node->in[0];
  plumb_shape shape = *plumb_shape_of(b, cache);
  int axis = plumb_attr_axis(node, -2, shape.rank);
  if (!axis) plumb_refuse(b, "the axis cannot be that of the batch");
  plumb_dim capacity = shape.dims[axis];
  shape.dims[axis] = plumb_size_of(b, plumb_input_of_rank(node, 1, shape.rank), axis);
  plumb_require_at_most(b, shape.dims[axis], capacity, "the length of the update");
  MlirValue update = plumb_input_of_shape(node, 1, &shape),
            places = plumb_positions(b, update, axis);
  MlirValue starts = plumb_input_of_shape(node, 2, &(plumb_shape){1, {shape.dims[0]}});
  bool is_circular = plumb_attr_choice(node, "mode", "linear circular");
  if (starts.ptr) {
    plumb_dim last = is_circular ? plumb_dim_of(b, INT64_MAX - PLUMB_MAX_DIMENSION)
                                 : plumb_dim_sub(capacity, shape.dims[axis]);
    starts = plumb_in_range(b, starts, plumb_dim_of(b, 0), last, "a write index");
    places = plumb_add(b, places, plumb_along(b, plumb_cast(b, starts, PLUMB_I64), 0, shape.rank));
  }
  if (is_circular) places = plumb_floor_mod(b, places, plumb_size(b, PLUMB_I64, capacity));
  return plumb_put_along_unchecked(b, PLUMB_SELECT, cache, places, update, axis);
}

const onnx_op plumb_onnx_attention[] = {
    {"Attention", lower_attention, "TTf|aTfi", PLUMB_FLOATS,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
     "scale softcap softmax_precision",
     .more_outputs = 3},
    {"RotaryEmbedding", lower_rotary_embedding, "TTT|i", ONNX_REALS,
     "interleaved num_heads rotary_embedding_dim"},
    {"TensorScatter", lower_tensor_scatter, "TT|i", ONNX_ANY, "axis mode"},
    {NULL},
};
