// microsoft_fusions.c: what ONNX Runtime's optimiser fuses, other than attention, taken apart
// again.
#include <string.h>

#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/formulas/matmul.h"
#include "import/formulas/statistics.h"
#include "import/onnx/ops/activations.h"
#include "import/onnx/ops/convolution.h"

// Input `index`, a vector along the last axis of x. Null if it is left out.
static MlirValue per_feature(const onnx_node *node, size_t index, MlirValue x) {
  if (!node->in[index].ptr) return node->in[index];
  if (!plumb_rank_of(node->b, x)) plumb_refuse(node->b, "the input cannot have rank 0");
  return plumb_input_of_shape(node, index, &(plumb_shape){1, {plumb_size_of(node->b, x, -1)}});
}

static MlirValue lower_gelu(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_add_optional(b, node->in[0], per_feature(node, 1, node->in[0]));
  return plumb_gelu(b, x, node->op->variant);
}

static MlirValue lower_quick_gelu(plumb_builder *b, const onnx_node *node) {
  return plumb_onnx_activation(b, "Swish")
      .apply(b, node->in[0], plumb_attr_float(node, "alpha", 1.702), 0);
}

// Input `index` is the scale. The shift follows it if the layer is `centered`.
static MlirValue normalized(plumb_builder *b, const onnx_node *node, MlirValue x, size_t index,
                            bool centered) {
  plumb_axes last = plumb_axis(plumb_rank_of(b, x) - 1);
  double epsilon = plumb_attr_float(node, "epsilon", 1e-12);
  x = centered ? plumb_standardize(b, x, last, epsilon) : plumb_rms_normalize(b, x, last, epsilon);
  x = plumb_mul(b, x, per_feature(node, index, x));
  return centered ? plumb_add_optional(b, x, per_feature(node, index + 1, x)) : x;
}

// Outputs 1 and 2 are only of use in training, but files may name them. They are f32 whatever
// the type of the inputs.
static void give_statistics(plumb_builder *b, const onnx_node *node, MlirValue x, bool centered) {
  plumb_axes last = plumb_axis(plumb_rank_of(b, x) - 1);
  MlirValue mean = plumb_mean(b, x, last);
  MlirValue variance = plumb_mean(b, plumb_square(b, centered ? plumb_sub(b, x, mean) : x), last);
  node->out[1].tensor = centered ? plumb_cast(b, mean, PLUMB_F32)
                                 : plumb_full(b, PLUMB_F32, 0, plumb_shape_of(b, mean));
  MlirValue inverse =
      plumb_inverse_deviation(b, variance, plumb_attr_float(node, "epsilon", 1e-12));
  node->out[2].tensor = plumb_cast(b, inverse, PLUMB_F32);
}

static MlirValue lower_skip_normalization(plumb_builder *b, const onnx_node *node) {
  bool centered = node->op->variant;
  MlirValue typed = node->in[0];
  // ONNX_WIDEN would round the statistics too.
  for (size_t i = 0; i < node->input_count; i++)
    if (node->in[i].ptr) node->in[i] = plumb_widen(b, node->in[i]);
  MlirValue x = plumb_input_from_rank(node, 0, 2);
  x = plumb_add(b, x, plumb_broadcast(b, node->in[1], plumb_shape_of(b, x)));
  x = plumb_add_optional(b, x, per_feature(node, 3 + centered, x));
  node->out[3].tensor = plumb_cast_like(b, x, typed);
  if (plumb_wants_output(node, 1) || plumb_wants_output(node, 2))
    give_statistics(b, node, x, centered);
  return plumb_cast_like(b, normalized(b, node, x, 2, centered), typed);
}

static MlirValue embedding(plumb_builder *b, const onnx_node *node, size_t index, MlirValue ids) {
  MlirValue table = plumb_input_of_rank(node, index, 2);
  ids = plumb_checked_positions(b, ids, plumb_size_of(b, table, 0), "an id");
  return plumb_take_clamped(b, table, ids, 0);
}

static MlirValue add_embedding(plumb_builder *b, const onnx_node *node, MlirValue x, size_t table,
                               MlirValue ids) {
  MlirValue rows = embedding(b, node, table, ids);
  return plumb_add(b, x, plumb_broadcast(b, rows, plumb_shape_of(b, x)));
}

static MlirValue lower_embed_normalization(plumb_builder *b, const onnx_node *node) {
  plumb_attr_flag(node, "mask_index_type", true);  // It only says whether output 1 has a use.
  const plumb_shape *shape = plumb_shape_of(b, plumb_input_of_rank(node, 0, 2));
  plumb_needed_input(node, 5);
  if (!node->in[1].ptr != !node->in[4].ptr)
    plumb_refuse(b, "segments and their embedding must be given together");
  MlirValue x = embedding(b, node, 2, node->in[0]);
  x = add_embedding(b, node, x, 3, node->in[8].ptr ? node->in[8] : plumb_iota(b, shape->dims[1]));
  if (node->in[1].ptr) x = add_embedding(b, node, x, 4, plumb_input_of_shape(node, 1, shape));
  MlirValue mask =
      node->in[7].ptr ? plumb_input_of_shape(node, 7, shape) : plumb_full(b, PLUMB_I32, 0, shape);
  MlirValue words = plumb_cast(b, plumb_binary_with(b, PLUMB_EQUAL, mask, 1), PLUMB_I32);
  node->out[1].tensor = plumb_flatten(b, plumb_reduce(b, PLUMB_ADD, words, plumb_axis(1)));
  node->out[2].tensor = x;
  return normalized(b, node, x, 5, true);
}

static MlirValue factor(plumb_builder *b, const onnx_node *node, size_t index,
                        const char *batch_flag, const char *flag) {
  MlirValue x = node->in[index];
  if (plumb_attr_flag(node, batch_flag, false))
    x = plumb_move_axis(b, x, 0, plumb_rank_of(b, plumb_input_from_rank(node, index, 3)) - 2);
  return plumb_attr_flag(node, flag, false) && plumb_rank_of(b, x) > 1 ? plumb_swap_last_axes(b, x)
                                                                       : x;
}

static MlirValue lower_fused_matmul(plumb_builder *b, const onnx_node *node) {
  MlirValue lhs = factor(b, node, 0, "transBatchA", "transA");
  MlirValue y = plumb_matmul(b, lhs, factor(b, node, 1, "transBatchB", "transB"));
  return plumb_times(b, y, plumb_attr_float(node, "alpha", 1));
}

static MlirValue lower_fused_gemm(plumb_builder *b, const onnx_node *node) {
  MlirValue y = plumb_lower_as(node, "Gemm", node->input_count, node->in)->tensor;
  const onnx_attribute *name = plumb_attr(node, "activation", ONNX_STRING);
  if (!name) return y;
  onnx_activation f = plumb_onnx_activation(b, name->strings[0]);
  return f.apply(b, y, plumb_attr_float(node, "activation_alpha", f.parameters[0]),
                 plumb_attr_float(node, "activation_beta", f.parameters[1]));
}

static MlirValue lower_fused_conv(plumb_builder *b, const onnx_node *node) {
  MlirValue y =
      plumb_channels_first(b, plumb_node_conv(node, node->in[0], node->in[1], node->in[2]));
  y = plumb_add_optional(b, y, plumb_input_of_shape(node, 3, plumb_shape_of(b, y)));
  const onnx_attribute *name = plumb_attr(node, "activation", ONNX_STRING);
  const onnx_attribute *given = plumb_attr(node, "activation_params", ONNX_FLOATS);
  if (!name) return y;
  onnx_activation f = strcmp(name->strings[0], "Clip") ? plumb_onnx_activation(b, name->strings[0])
                                                       : (onnx_activation){"Clip", plumb_clamp, 2};
  if ((given ? given->count : 0) != (size_t)f.parameter_count)
    plumb_refuse(b, "activation '%s' needs %d parameters", f.name, f.parameter_count);
  for (size_t i = 0; given && i < given->count; i++) f.parameters[i] = given->floats[i];
  return f.apply(b, y, f.parameters[0], f.parameters[1]);
}

// Each group of as many features as the scale has is normalised by itself.
static MlirValue lower_gated_normalization(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_from_rank(node, 0, 1), scale = plumb_input_of_rank(node, 1, 1);
  const plumb_shape *shape = plumb_shape_of(b, x);
  plumb_dim width = plumb_size_of(b, scale, 0);
  plumb_dim groups = plumb_require_quotient(b, plumb_size_of(b, x, -1), width, "the hidden size");
  x = plumb_reshape_axes(b, x, shape->rank - 1, shape->rank, 2, (plumb_dim[]){groups, width});
  x = plumb_rms_normalize(b, x, plumb_axis(shape->rank), plumb_attr_float(node, "epsilon", 1e-5));
  x = plumb_reshape(b, plumb_mul(b, x, scale), shape);
  enum { SILU, SWISH, SIGMOID };
  bool is_sigmoid = plumb_attr_choice(node, "activation", "silu swish sigmoid") == SIGMOID;
  onnx_activation f = plumb_onnx_activation(b, is_sigmoid ? "Sigmoid" : "Swish");
  return plumb_mul(b, x, f.apply(b, plumb_input_of_shape(node, 2, shape), 1, 0));
}

static MlirValue lower_gated_add(plumb_builder *b, const onnx_node *node) {
  if (node->in[3].ptr)
    plumb_unsupported(b, "gate_weight is only defined for CUDA: export the model for the CPU");
  plumb_shape shape = *plumb_shape_of(b, plumb_input_from_rank(node, 0, 1));
  MlirValue y = plumb_input_of_shape(node, 1, &shape);
  shape.dims[shape.rank - 1] = plumb_dim_of(b, 1);
  return plumb_add(b, node->in[0], plumb_mul(b, y, plumb_input_of_shape(node, 2, &shape)));
}

static MlirValue lower_linear_attention_gate(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0];
  if (node->in[3].ptr)
    node->out[1].tensor =
        plumb_unary(b, PLUMB_SIGMOID, plumb_input_of_shape(node, 3, plumb_shape_of(b, x)));
  x = plumb_softplus(b, plumb_add(b, x, plumb_cast_like(b, per_feature(node, 1, x), x)));
  return plumb_mul(b, x, plumb_cast_like(b, per_feature(node, 2, x), x));
}

const onnx_op plumb_onnx_microsoft_fusions[] = {
    {"com.microsoft.BiasGelu", lower_gelu, "TT", ONNX_REALS},
    {"com.microsoft.EmbedLayerNormalization", lower_embed_normalization, "i|iTTTTTii", ONNX_REALS,
     "epsilon mask_index_type", .more_outputs = 2},
    {"com.microsoft.FastGelu", lower_gelu, "T|T", ONNX_REALS, .variant = true},
    {"com.microsoft.FusedConv", lower_fused_conv, "TT|TT", PLUMB_FLOATS,
     ONNX_CONV_ATTRIBUTES " activation activation_params"},
    {"com.microsoft.FusedGemm", lower_fused_gemm, "TT|T", PLUMB_FLOATS,
     "activation activation_alpha activation_beta alpha beta transA transB"},
    {"com.microsoft.FusedMatMul", lower_fused_matmul, "TT", PLUMB_FLOATS,
     "alpha transA transB transBatchA transBatchB"},
    {"com.microsoft.GatedAdd", lower_gated_add, "TTT|T", PLUMB_FLOATS},
    {"com.microsoft.GatedRMSNorm", lower_gated_normalization, "TTT", ONNX_REALS,
     "activation epsilon"},
    {"com.microsoft.Gelu", lower_gelu, "T", ONNX_REALS},
    {"com.microsoft.LinearAttentionGate", lower_linear_attention_gate, "Tff|T", ONNX_REALS,
     .more_outputs = 1},
    {"com.microsoft.QuickGelu", lower_quick_gelu, "T", ONNX_REALS, "alpha"},
    {"com.microsoft.SkipLayerNormalization", lower_skip_normalization, "TTT|TT", PLUMB_FLOATS,
     "epsilon", true, 3},
    {"com.microsoft.SkipSimplifiedLayerNormalization", lower_skip_normalization, "TTT|T",
     PLUMB_FLOATS, "epsilon", false, 3},
    {NULL},
};
