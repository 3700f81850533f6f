#include "import/onnx/ops/activations.h"

#include <strings.h>

#include "import/onnx/ops.h"

#define ACTIVATION(name)                                                                     \
  static MlirValue name(plumb_builder *b, MlirValue x, __attribute__((unused)) double alpha, \
                        __attribute__((unused)) double beta)

ACTIVATION(relu) { return plumb_binary_with(b, PLUMB_MAX, x, 0); }
ACTIVATION(sigmoid) { return plumb_unary(b, PLUMB_SIGMOID, x); }
ACTIVATION(hyperbolic) { return plumb_unary(b, PLUMB_TANH, x); }
ACTIVATION(softplus) { return plumb_softplus(b, x); }
ACTIVATION(softsign) { return plumb_div(b, x, plumb_plus(b, plumb_unary(b, PLUMB_ABS, x), 1)); }
ACTIVATION(mish) { return plumb_mul(b, x, plumb_unary(b, PLUMB_TANH, plumb_softplus(b, x))); }
ACTIVATION(affine) { return plumb_plus(b, plumb_times(b, x, alpha), beta); }
ACTIVATION(hard_sigmoid) { return plumb_clamp(b, affine(b, x, alpha, beta), 0, 1); }
ACTIVATION(hard_swish) { return plumb_mul(b, x, hard_sigmoid(b, x, 1.0 / 6, 0.5)); }
ACTIVATION(swish) {
  return plumb_mul(b, x, plumb_unary(b, PLUMB_SIGMOID, plumb_times(b, x, alpha)));
}
ACTIVATION(scaled_tanh) {
  return plumb_times(b, plumb_unary(b, PLUMB_TANH, plumb_times(b, x, beta)), alpha);
}
ACTIVATION(scaled_softplus) {
  return plumb_times(b, plumb_softplus(b, plumb_times(b, x, beta)), alpha);
}
ACTIVATION(thresholded_relu) {
  return plumb_keep_if(b, plumb_binary_from(b, PLUMB_LESS, alpha, x), x, 0);
}

static MlirValue if_negative(plumb_builder *b, MlirValue x, MlirValue replacement) {
  return plumb_select(b, plumb_is_negative(b, x), replacement, x);
}

// The shorter max(x, alpha * x) picks the wrong branch when alpha > 1.
ACTIVATION(leaky_relu) { return if_negative(b, x, plumb_times(b, x, alpha)); }
ACTIVATION(elu) { return if_negative(b, x, plumb_times(b, plumb_unary(b, PLUMB_EXPM1, x), alpha)); }

ACTIVATION(celu) {
  MlirValue curve = plumb_unary(b, PLUMB_EXPM1, plumb_binary_with(b, PLUMB_DIV, x, alpha));
  return if_negative(b, x, plumb_times(b, curve, alpha));
}

static const onnx_activation activations[] = {
    {"Affine", affine, 2, {1, 0}},
    {"Celu", celu, 1, {1}},
    {"Elu", elu, 1, {1}},
    {"HardSigmoid", hard_sigmoid, 2, {0.2, 0.5}},
    {"HardSwish", hard_swish},
    {"LeakyRelu", leaky_relu, 1, {0.01}},
    {"Mish", mish},
    {"ParametricSoftplus", scaled_softplus, 2, {1, 1}},
    {"Relu", relu},
    {"ScaledTanh", scaled_tanh, 2, {1, 1}},
    {"Sigmoid", sigmoid},
    {"Softplus", softplus},
    {"Softsign", softsign},
    {"Swish", swish, 1, {1}},
    {"Tanh", hyperbolic},
    {"ThresholdedRelu", thresholded_relu, 1, {1}},
};

onnx_activation plumb_onnx_activation(plumb_builder *b, const char *name) {
  for (size_t i = 0; i < PLUMB_COUNT(activations); i++)
    if (!strcasecmp(activations[i].name, name)) return activations[i];
  plumb_unsupported(b, "activation '%s' is not supported", name);
}

static MlirValue lower_activation(plumb_builder *b, const onnx_node *node) {
  onnx_activation f = plumb_onnx_activation(b, node->op->name);
  return f.apply(b, node->in[0], plumb_attr_float(node, "alpha", f.parameters[0]),
                 plumb_attr_float(node, "beta", f.parameters[1]));
}

static MlirValue lower_selu(plumb_builder *b, const onnx_node *node) {
  MlirValue y = elu(b, node->in[0], plumb_attr_float(node, "alpha", 1.6732632423543772), 0);
  return plumb_times(b, y, plumb_attr_float(node, "gamma", 1.0507009873554805));
}

static MlirValue lower_prelu(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0];
  return if_negative(b, x, plumb_mul(b, x, plumb_broadcast(b, node->in[1], plumb_shape_of(b, x))));
}

static MlirValue lower_gelu(plumb_builder *b, const onnx_node *node) {
  return plumb_gelu(b, node->in[0], plumb_attr_choice(node, "approximate", "none tanh"));
}

static MlirValue gate(plumb_builder *b, const onnx_node *node, MlirValue opening) {
  return plumb_mul(b, opening,
                   plumb_expect_shape(b, node->in[1], plumb_shape_of(b, opening), "input B"));
}

static MlirValue lower_geglu(plumb_builder *b, const onnx_node *node) {
  return gate(b, node, lower_gelu(b, node));
}

static MlirValue lower_swiglu(plumb_builder *b, const onnx_node *node) {
  return gate(b, node, swish(b, node->in[0], plumb_attr_float(node, "alpha", 1), 0));
}

static MlirValue lower_shrink(plumb_builder *b, const onnx_node *node) {
  double bias = plumb_attr_float(node, "bias", 0), limit = plumb_attr_float(node, "lambd", 0.5);
  MlirValue x = node->in[0];
  if (!plumb_is_float(plumb_type_of(b, x))) x = plumb_cast(b, x, PLUMB_F64);
  MlirValue above = plumb_binary_from(b, PLUMB_LESS, limit, x);
  MlirValue y = plumb_keep_if(b, above, plumb_plus(b, x, -bias), 0);
  MlirValue below = plumb_binary_with(b, PLUMB_LESS, x, -limit);
  return plumb_cast_like(b, plumb_select(b, below, plumb_plus(b, x, bias), y), node->in[0]);
}

const onnx_op plumb_onnx_activations[] = {
    {"Affine", lower_activation, "T", ONNX_REALS, "alpha beta"},
    {"Celu", lower_activation, "T", ONNX_REALS, "alpha"},
    {"Elu", lower_activation, "T", ONNX_REALS, "alpha"},
    {"GeGLU", lower_geglu, "TT", ONNX_REALS, "approximate"},
    {"Gelu", lower_gelu, "T", ONNX_REALS, "approximate"},
    {"HardSigmoid", lower_activation, "T", ONNX_REALS, "alpha beta"},
    {"HardSwish", lower_activation, "T", ONNX_REALS},
    {"LeakyRelu", lower_activation, "T", ONNX_REALS, "alpha"},
    {"Mish", lower_activation, "T", ONNX_REALS},
    {"PRelu", lower_prelu, "TT", PLUMB_NUMBERS},
    {"ParametricSoftplus", lower_activation, "T", ONNX_REALS, "alpha! beta!"},
    {"Relu", lower_activation, "T", PLUMB_FLOATS | PLUMB_SIGNED},
    {"ScaledTanh", lower_activation, "T", ONNX_REALS, "alpha! beta!"},
    {"Selu", lower_selu, "T", ONNX_REALS, "alpha gamma"},
    {"Shrink", lower_shrink, "T", PLUMB_NUMBERS | ONNX_WIDEN, "bias lambd"},
    {"Softplus", lower_activation, "T", ONNX_REALS},
    {"Softsign", lower_activation, "T", ONNX_REALS},
    {"SwiGLU", lower_swiglu, "TT", ONNX_REALS, "alpha"},
    {"Swish", lower_activation, "T", ONNX_REALS, "alpha"},
    {"ThresholdedRelu", lower_activation, "T", ONNX_REALS, "alpha"},
    {NULL},
};
