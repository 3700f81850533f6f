// mixture_of_experts.c: ONNX Runtime's MoE and QMoE, which send each token through k of many MLPs.
//
//   for each expert that some token chose
//     rows = x[those tokens]
//     rows = that expert's MLP(rows)       a binary search of branches, with one leaf an expert
//     y[those tokens] += rows * their routing weights
//
// So a run reads only the chosen experts. In its leaf an expert's weights are ordinary constants,
// which are packed and stay narrow like those of any other matmul.
#include "import/formulas/axes.h"
#include "import/formulas/digits.h"
#include "import/formulas/indexing.h"
#include "import/formulas/matmul.h"
#include "import/formulas/statistics.h"
#include "import/onnx/ops.h"
#include "import/onnx/ops/activations.h"
#include "ir/tensor/control.h"
#include "ir/tensor/weights.h"

enum { ROUTER = 1, ROUTER_WEIGHTS = 14 };
enum { FC1, FC2, FC3, LAYERS };
enum { RELU, SQUARED_RELU, GELU, SILU, IDENTITY, SWIGLU, GEGLU };
enum { UNFUSED, INTERLEAVED, CONCATENATED };

// One linear layer of all the experts, which are axis 0 of each tensor. All but the weights may be
// null.
typedef struct layer {
  MlirValue weights;  // [experts, n, k], or the bytes that each row is packed in.
  MlirValue scales, zero_points, bias;
  int64_t n, k, bits, block;
} layer;

typedef struct mixture {
  const onnx_node *node;
  int64_t experts;
  int activation, fusion;
  layer layers[LAYERS];
} mixture;

static bool is_quantized(const onnx_node *node) { return node->op->variant; }

static int64_t static_size(plumb_builder *b, plumb_dim size) {
  if (!plumb_dim_is_static(size) || plumb_dim_is(size, 0))
    plumb_unsupported(b, "the experts' weights need a fixed shape, and cannot be empty");
  return plumb_dim_value(size);
}

static size_t weights_input(const onnx_node *node, int index) {
  return 2 + (size_t)index * (is_quantized(node) ? 3 : 2);
}

static int64_t bits_of(const onnx_node *node, int index) {
  const char *own = plumb_format(node->b->arena, "fc%d_expert_weight_bits", index + 1);
  int64_t bits = plumb_attr_int(node, own, plumb_attr_int(node, "expert_weight_bits", 4));
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8)
    plumb_unsupported(node->b, "the experts' weights must have 2, 3, 4 or 8 bits");
  return bits;
}

// How many weights one expert has in a layer.
static int64_t weight_count(plumb_builder *b, const onnx_node *node, int index) {
  MlirValue weights = plumb_input_of_rank(node, weights_input(node, index), 3);
  int64_t stored = static_size(b, plumb_count_on(b, weights, plumb_axis_range(1, 3)));
  return is_quantized(node) ? stored * 8 / bits_of(node, index) : stored;
}

// The last axis holds a stream of values of `bits` bits, the least significant first.
static MlirValue unpacked(plumb_builder *b, MlirValue bytes, int64_t bits) {
  if (bits != 3) return plumb_split_digits(b, bytes, 1 << bits, (int)(8 / bits));
  return plumb_join_digits(b, plumb_split_digits(b, bytes, 2, 8), 2, 3);
}

// A row has one scale, or one for each block. Zero points are packed along the scales' last axis.
static void read_quantization(plumb_builder *b, const onnx_node *node, int index, layer *l) {
  enum { ZERO_POINTS = 11 };
  size_t scales = weights_input(node, index) + 1, zero_points = ZERO_POINTS + (size_t)index;
  plumb_shape shape = {2, {plumb_size_of(b, l->weights, 0), plumb_dim_of(b, l->n)}};
  l->block = l->k;
  if (plumb_rank_of(b, plumb_input_from_rank(node, scales, 2)) == 3) {
    plumb_dim blocks = plumb_size_of(b, node->in[scales], 2);
    l->block = plumb_attr_int(node, "block_size", 0);
    if (l->block <= 0) l->block = l->k / static_size(b, blocks);
    if (!l->block || l->k % l->block) plumb_refuse(b, "the blocks must divide a row of weights");
    plumb_add_axis(b, &shape, plumb_dim_of(b, l->k / l->block));
  }
  l->scales = plumb_input_of_shape(node, scales, &shape);
  if (!node->in[zero_points].ptr) {
    if (l->bits == 3) l->zero_points = plumb_full(b, PLUMB_F32, 4, &shape);
    return;
  }
  int last = shape.rank - 1;
  plumb_dim count = shape.dims[last];
  shape.dims[last] = plumb_dim_ceil_div(plumb_dim_times(count, l->bits), 8);
  if (plumb_type_of(b, node->in[zero_points]) != PLUMB_U8)
    plumb_refuse(b, "packed zero points must have type uint8");
  MlirValue values = unpacked(b, plumb_input_of_shape(node, zero_points, &shape), l->bits);
  l->zero_points = plumb_narrow(b, values, last, plumb_dim_of(b, 0), count);
}

// Older files give the weights the shape [experts, k, n], but store them in the same order.
static layer read_layer(plumb_builder *b, const mixture *m, int index, int64_t n, int64_t k) {
  const onnx_node *node = m->node;
  size_t first = weights_input(node, index);
  layer l = {node->in[first], .n = n, .k = k, .bits = 8};
  if (is_quantized(node)) {
    l.bits = bits_of(node, index);
    if (plumb_type_of(b, l.weights) != PLUMB_U8 || k * l.bits % 8)
      plumb_refuse(b, "each row of packed weights must be whole bytes of type uint8");
  }
  plumb_dim experts = plumb_dim_of(b, m->experts), rows = plumb_dim_of(b, n);
  plumb_shape shape = {3, {experts, rows, plumb_dim_of(b, k * l.bits / 8)}};
  plumb_shape older = {3, {experts, plumb_dim_of(b, k), plumb_dim_of(b, n * l.bits / 8)}};
  bool is_older = n * l.bits % 8 == 0 &&
                  plumb_dim_is(plumb_size_of(b, plumb_input_of_rank(node, first, 3), 1), k);
  l.weights =
      plumb_reshape(b, plumb_input_of_shape(node, first, is_older ? &older : &shape), &shape);
  l.bias = plumb_input_of_shape(node, first + 1 + is_quantized(node),
                                &(plumb_shape){2, {experts, rows}});
  if (is_quantized(node)) read_quantization(b, node, index, &l);
  return l;
}

static void refuse_other_providers(plumb_builder *b, const onnx_node *node) {
  plumb_attr_default(node, "use_sparse_mixer", 0);
  plumb_attr_default(node, "swiglu_limit_after_activation", 0);
  plumb_attr_choice(node, "quant_type", "int");
  int64_t layout = plumb_attr_int(node, "weights_prepacked", -1);
  if (layout != -1 && layout != 0)
    plumb_unsupported(b, "prepacked weights are not supported: export with weights_prepacked=0");
  if (node->input_count > ROUTER_WEIGHTS + 1)
    plumb_refuse(b, "integer weights take no global scales and no scales of activations");
}

static mixture read_mixture(plumb_builder *b, const onnx_node *node) {
  refuse_other_providers(b, node);
  MlirValue first = plumb_input_of_rank(node, weights_input(node, FC1), 3);
  mixture m = {node, static_size(b, plumb_size_of(b, first, 0))};
  m.activation =
      plumb_attr_choice(node, "activation_type", "relu relu2 gelu silu identity swiglu geglu");
  int64_t fusion = plumb_attr_int(node, "swiglu_fusion", UNFUSED);
  if (fusion < UNFUSED || fusion > CONCATENATED)
    plumb_refuse(b, "attribute 'swiglu_fusion' must be 0, 1 or 2");
  bool is_gated = m.activation == SWIGLU || m.activation == GEGLU;
  m.fusion = is_gated ? (int)fusion : UNFUSED;
  bool has_third = node->in[weights_input(node, FC3)].ptr;
  if (is_gated && has_third != (m.fusion == UNFUSED))
    plumb_refuse(b, "a gated activation needs fc3's weights just when swiglu_fusion is 0");
  if (!has_third && node->in[weights_input(node, FC3) + 1 + is_quantized(node)].ptr)
    plumb_refuse(b, "fc3 has a bias but no weights");
  if (m.fusion != UNFUSED && plumb_attr(node, "fc3_expert_weight_bits", ONNX_INT) &&
      bits_of(node, FC3) != bits_of(node, FC1))
    plumb_refuse(b, "fc3 is fused with fc1, so their weights must have the same bits");
  plumb_dim width = plumb_size_of(b, node->in[0], -1);
  if (!plumb_dim_is_static(width))
    width = plumb_size_of(b, plumb_input_of_rank(node, weights_input(node, FC2), 3), 1);
  int64_t hidden = static_size(b, width);
  int64_t inner = static_size(b, plumb_dim_of(b, weight_count(b, node, FC2) / hidden));
  m.layers[FC1] = read_layer(b, &m, FC1, m.fusion == UNFUSED ? inner : 2 * inner, hidden);
  m.layers[FC2] = read_layer(b, &m, FC2, hidden, inner);
  if (has_third) m.layers[FC3] = read_layer(b, &m, FC3, inner, hidden);
  return m;
}

static MlirValue of_expert(plumb_builder *b, MlirValue x, plumb_dim expert) {
  return x.ptr ? plumb_at(b, x, 0, expert) : x;
}

// A quantised layer of one expert is a MatMulNBits, which takes 3 bits as whole bytes.
static MlirValue linear(plumb_builder *b, const mixture *m, int index, plumb_dim expert,
                        MlirValue x) {
  const layer *l = &m->layers[index];
  MlirValue weights = of_expert(b, l->weights, expert), bias = of_expert(b, l->bias, expert);
  if (!l->scales.ptr)
    return plumb_add_optional(b, plumb_matmul(b, x, plumb_swap_last_axes(b, weights)), bias);
  onnx_node matmul = *m->node;
  matmul.attributes = (onnx_attributes){0};
  plumb_add_int_attr(&matmul, "N", l->n);
  plumb_add_int_attr(&matmul, "K", l->k);
  plumb_add_int_attr(&matmul, "bits", l->bits == 3 ? 8 : l->bits);
  plumb_add_int_attr(&matmul, "block_size", l->block);
  plumb_add_int_attr(&matmul, "accuracy_level", plumb_attr_int(m->node, "accuracy_level", 0));
  MlirValue operands[] = {x, l->bits == 3 ? unpacked(b, weights, 3) : weights, {0}, {0}, {0}, bias};
  operands[2] = plumb_cast_like(b, of_expert(b, l->scales, expert), x);
  if (l->zero_points.ptr) operands[3] = plumb_cast_like(b, of_expert(b, l->zero_points, expert), x);
  return plumb_lower_as(&matmul, "com.microsoft.MatMulNBits", PLUMB_COUNT(operands), operands)
      ->tensor;
}

static MlirValue swiglu(plumb_builder *b, const onnx_node *node, MlirValue gate, MlirValue up) {
  if (plumb_attr(node, "swiglu_limit", ONNX_FLOAT)) {
    double limit = plumb_attr_float(node, "swiglu_limit", 0);
    gate = plumb_binary_with(b, PLUMB_MIN, gate, limit);
    up = plumb_clamp(b, up, -limit, limit);
  }
  gate = plumb_onnx_activation(b, "Swish")
             .apply(b, gate, plumb_attr_float(node, "activation_alpha", 1), 0);
  return plumb_mul(b, gate, plumb_plus(b, up, plumb_attr_float(node, "activation_beta", 0)));
}

static MlirValue activated(plumb_builder *b, int activation, MlirValue x) {
  if (activation == IDENTITY) return x;
  if (activation == GELU || activation == GEGLU) return plumb_gelu(b, x, true);
  x = plumb_onnx_activation(b, activation == SILU ? "Swish" : "Relu").apply(b, x, 1, 0);
  return activation == SQUARED_RELU ? plumb_square(b, x) : x;
}

static MlirValue mlp(plumb_builder *b, const mixture *m, plumb_dim expert, MlirValue x) {
  plumb_count_operation(b);
  MlirValue y = linear(b, m, FC1, expert, x), up = {0};
  if (m->layers[FC3].weights.ptr) up = linear(b, m, FC3, expert, x);
  if (m->fusion != UNFUSED) {
    plumb_dim inner = plumb_dim_of(b, m->layers[FC2].k), one = plumb_dim_of(b, 1);
    plumb_dim step = plumb_dim_of(b, m->fusion == INTERLEAVED ? 2 : 1);
    up = plumb_slice(b, y, 1, m->fusion == INTERLEAVED ? one : inner, inner, step);
    y = plumb_slice(b, y, 1, plumb_dim_of(b, 0), inner, step);
  }
  if (m->activation == SWIGLU) return linear(b, m, FC2, expert, swiglu(b, m->node, y, up));
  y = activated(b, m->activation, y);
  return linear(b, m, FC2, expert, up.ptr ? plumb_mul(b, y, up) : y);
}

// The MLP of `expert`, which is from `first` to `end` - 1.
static MlirValue search_experts(plumb_builder *b, const mixture *m, plumb_dim expert, int64_t first,
                                int64_t end, MlirValue x) {
  if (end - first == 1) return mlp(b, m, plumb_dim_of(b, first), x);
  int64_t middle = (first + end) / 2;
  plumb_region branch = plumb_if_begin(b, plumb_dim_less(expert, plumb_dim_of(b, middle)));
  MlirValue y = search_experts(b, m, expert, first, middle, x);
  plumb_if_else(b, &branch, 1, &y);
  y = search_experts(b, m, expert, middle, end, x);
  plumb_if_end(b, &branch, &y);
  return branch.values[0];
}

// Both are [tokens, k].
typedef struct routing {
  MlirValue experts, weights;
} routing;

// These are the rules of the CPU kernels. Among equal scores the last expert wins, and QMoE takes
// its softmax over the chosen experts, whether or not it is asked to normalise, unless its weights
// have 3 bits.
static routing route(plumb_builder *b, const mixture *m, plumb_dim tokens) {
  const onnx_node *node = m->node;
  plumb_shape shape = {2, {tokens, plumb_dim_of(b, m->experts)}};
  plumb_dim k = plumb_dim_of(b, plumb_attr_positive(node, "k", 1));
  plumb_require_at_most(b, k, shape.dims[1], "attribute 'k'");
  MlirValue scores = plumb_input_of_shape(node, ROUTER, &shape);
  MlirValue from_last = plumb_topk(b, plumb_reverse(b, scores, 1), k, true);
  routing r = {plumb_binary_from(b, PLUMB_SUB, (double)(m->experts - 1), from_last)};
  bool normalizes = plumb_attr_flag(node, "normalize_routing_weights", false);
  if (node->in[ROUTER_WEIGHTS].ptr) {
    MlirValue given = plumb_input_of_shape(node, ROUTER_WEIGHTS, &shape);
    r.weights = plumb_take_along_clamped(b, given, r.experts, 1);
    if (!normalizes) return r;
    MlirValue sum = plumb_reduce(b, PLUMB_ADD, r.weights, plumb_axis(1));
    MlirValue is_zero = plumb_binary_with(b, PLUMB_EQUAL, sum, 0);
    r.weights = plumb_replace_if(b, is_zero, 0, plumb_div(b, r.weights, sum));
  } else if (normalizes || (is_quantized(node) && m->layers[FC1].bits != 3)) {
    r.weights = plumb_softmax(b, plumb_take_along_clamped(b, scores, r.experts, 1), plumb_axis(1));
  } else {
    r.weights = plumb_take_along_clamped(b, plumb_softmax(b, scores, plumb_axis(1)), r.experts, 1);
  }
  return r;
}

static MlirValue lower_mixture(plumb_builder *b, const onnx_node *node) {
  const plumb_shape *shape = plumb_shape_of(b, plumb_input_from_rank(node, 0, 2));
  mixture m = read_mixture(b, node);
  MlirValue x = plumb_merge_axes(b, node->in[0], 0, shape->rank - 1);
  plumb_dim tokens = plumb_size_of(b, x, 0), hidden = plumb_dim_of(b, m.layers[FC1].k);
  x = plumb_expect_shape(b, x, &(plumb_shape){2, {tokens, hidden}}, "the input");
  if (plumb_dim_is(tokens, 0)) return node->in[0];
  routing r = route(b, &m, tokens);
  MlirValue choices = plumb_flatten(b, r.experts), weights = plumb_flatten(b, r.weights);
  MlirValue all = plumb_along(b, plumb_iota(b, plumb_dim_of(b, m.experts)), 0, 2);
  MlirValue is_chosen = plumb_binary(b, PLUMB_EQUAL, all, choices);
  MlirValue chosen =
      plumb_true_positions(b, plumb_reduce_away(b, PLUMB_OR, is_chosen, plumb_axis(1)));
  MlirValue y = plumb_full(b, plumb_type_of(b, x), 0, plumb_shape_of(b, x));

  plumb_region loop = plumb_loop_begin(b, plumb_count_of(b, chosen), false, 1, &y);
  MlirValue current = plumb_at(b, chosen, 0, loop.counter);
  MlirValue slots = plumb_true_positions(b, plumb_binary(b, PLUMB_EQUAL, choices, current));
  plumb_dim expert = plumb_bind(b, current, "expert", (plumb_range){0, m.experts - 1});
  MlirValue owners = plumb_binary_with_size(b, PLUMB_DIV, slots, plumb_size_of(b, r.experts, 1));
  MlirValue rows = plumb_take_clamped(b, x, owners, 0);
  // Weights that arrive with each run cannot be packed beforehand, so one MLP serves them all.
  bool are_constant = plumb_depends_only_on_weights(b, m.layers[FC1].weights);
  rows =
      are_constant ? search_experts(b, &m, expert, 0, m.experts, rows) : mlp(b, &m, expert, rows);
  rows = plumb_mul(b, rows, plumb_along(b, plumb_take_clamped(b, weights, slots, 0), 0, 2));
  MlirValue starts = plumb_along(b, plumb_binary_with_size(b, PLUMB_MUL, owners, hidden), 0, 2);
  MlirValue positions = plumb_add(b, starts, plumb_iota(b, hidden));
  // A token chooses an expert at most once, so no two updates collide.
  y = plumb_scatter_apart(b, PLUMB_ADD, loop.values[0], positions, rows, plumb_axis_range(0, 2));
  plumb_loop_end(b, &loop, 0, &y);
  return plumb_reshape(b, loop.values[0], shape);
}

#define COMMON                                                                                  \
  "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion " \
  "swiglu_limit swiglu_limit_after_activation use_sparse_mixer"

const onnx_op plumb_onnx_mixture_of_experts[] = {
    {"com.microsoft.MoE", lower_mixture, "TTT|TTTTT", ONNX_REALS, COMMON},
    {"com.microsoft.QMoE", lower_mixture, "TTa|aTaaTaaTaaaTffffaa", ONNX_REALS,
     COMMON " accuracy_level block_size expert_weight_bits fc1_expert_weight_bits "
            "fc2_expert_weight_bits fc3_expert_weight_bits quant_type weights_prepacked",
     .variant = true},
    {NULL},
};
