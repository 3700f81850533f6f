// random.c: operators that draw random numbers.
#include "import/formulas/random.h"

#include <string.h>

#include "import/formulas/axes.h"
#include "import/formulas/sizes.h"
#include "import/formulas/statistics.h"
#include "import/onnx/ops.h"
#include "import/onnx/scope.h"

// With no seed, the name of the result stands in, so that two nodes draw different numbers.
static MlirValue key_of(plumb_builder *b, const onnx_node *node) {
  bool has_seed = plumb_attr(node, "seed", ONNX_FLOAT);
  const char *text = has_seed ? plumb_format(b->arena, "%a", plumb_attr_float(node, "seed", 0))
                              : plumb_format(b->arena, "%s%s", node->scope->prefix,
                                             node->source->outputs.items[0]);
  return plumb_random_key(b, plumb_hash(text, strlen(text)) ^ node->scope->repetition, has_seed);
}

static plumb_type result_type(plumb_builder *b, const onnx_node *node) {
  plumb_type type =
      plumb_attr_type(node, "dtype", node->in[0].ptr ? plumb_type_of(b, node->in[0]) : PLUMB_F32);
  if (!plumb_is_float(type)) plumb_refuse(b, "it cannot draw values of %s", plumb_type_name(type));
  return type;
}

static plumb_shape result_shape(plumb_builder *b, const onnx_node *node) {
  if (node->in[0].ptr) return *plumb_shape_of(b, node->in[0]);
  plumb_attr(node, "shape", ONNX_INTS);
  return plumb_list_shape(b, plumb_attr_list(node, "shape"), "shape");
}

static MlirValue lower_uniform(plumb_builder *b, const onnx_node *node) {
  plumb_type type = result_type(b, node);
  plumb_shape shape = result_shape(b, node);
  double low = plumb_attr_float(node, "low", 0), high = plumb_attr_float(node, "high", 1);
  MlirValue unit = plumb_random_uniform(b, key_of(b, node), type, &shape);
  return plumb_cast(b, plumb_plus(b, plumb_times(b, unit, high - low), low), type);
}

static MlirValue lower_normal(plumb_builder *b, const onnx_node *node) {
  plumb_type type = result_type(b, node);
  plumb_shape shape = result_shape(b, node);
  MlirValue y = plumb_random_normal(b, key_of(b, node), type, &shape);
  y = plumb_times(b, y, plumb_attr_float(node, "scale", 1));
  return plumb_cast(b, plumb_plus(b, y, plumb_attr_float(node, "mean", 0)), type);
}

static MlirValue lower_bernoulli(plumb_builder *b, const onnx_node *node) {
  MlirValue p = plumb_widen(b, node->in[0]);
  MlirValue draws =
      plumb_random_uniform(b, key_of(b, node), plumb_type_of(b, p), plumb_shape_of(b, p));
  return plumb_cast(b, plumb_binary(b, PLUMB_LESS, draws, p),
                    plumb_attr_type(node, "dtype", plumb_type_of(b, node->in[0])));
}

// The outcome is the one whose log-probability is largest once Gumbel noise is added.
static MlirValue lower_multinomial(plumb_builder *b, const onnx_node *node) {
  plumb_type type = plumb_attr_type(node, "dtype", PLUMB_I32);
  if (type != PLUMB_I32 && type != PLUMB_I64)
    plumb_refuse(b, "it cannot draw values of %s", plumb_type_name(type));
  MlirValue x = plumb_insert_axes(b, plumb_input_of_rank(node, 0, 2), 1, 1);
  plumb_shape shape = *plumb_shape_of(b, x);
  plumb_require_at_least(b, shape.dims[2], 1, "the number of classes");
  shape.dims[1] = plumb_dim_of(b, plumb_attr_positive(node, "sample_size", 1));
  MlirValue draws = plumb_random_uniform(b, key_of(b, node), plumb_type_of(b, x), &shape);
  MlirValue waits = plumb_unary(b, PLUMB_NEG, plumb_unary(b, PLUMB_LOG, draws));
  MlirValue noisy = plumb_sub(b, x, plumb_unary(b, PLUMB_LOG, waits));
  MlirValue outcomes = plumb_arg_extreme(b, PLUMB_MAX, noisy, 2, false);
  return plumb_cast(b, plumb_squeeze(b, outcomes, plumb_axis(2)), type);
}

const onnx_op plumb_onnx_random[] = {
    {"Bernoulli", lower_bernoulli, "T", PLUMB_FLOATS, "dtype seed"},
    {"Multinomial", lower_multinomial, "T", ONNX_REALS, "dtype sample_size seed"},
    {"RandomNormal", lower_normal, "", 0, "dtype mean scale seed shape!"},
    {"RandomNormalLike", lower_normal, "a", 0, "dtype mean scale seed"},
    {"RandomUniform", lower_uniform, "", 0, "dtype high low seed shape!"},
    {"RandomUniformLike", lower_uniform, "a", 0, "dtype high low seed"},
    {NULL},
};
