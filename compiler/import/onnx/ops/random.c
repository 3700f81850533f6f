// random.c: operators that draw random numbers.
#include "import/formulas/random.h"

#include <string.h>

#include "import/formulas/axes.h"
#include "import/formulas/sizes.h"
#include "import/formulas/statistics.h"
#include "import/onnx/ops.h"
#include "import/onnx/scope.h"
#include "ir/tensor/assertions.h"

// With no seed, the name of the result stands in, so that two nodes draw different numbers.
static MlirValue seeded_key(plumb_builder *b, const onnx_node *node, double seed) {
  bool has_seed = plumb_find_attribute(&node->attributes, "seed");
  const char *text = has_seed ? plumb_format(b->arena, "%a", seed)
                              : plumb_format(b->arena, "%s%s", node->scope->prefix,
                                             node->source->outputs.items[0]);
  return plumb_random_key(b, plumb_hash(text, strlen(text)) ^ node->scope->repetition, has_seed);
}

static MlirValue key_of(plumb_builder *b, const onnx_node *node) {
  return seeded_key(b, node, plumb_attr_float(node, "seed", 0));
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

// The share of its input that a Dropout drops, which is 0 outside training.
static MlirValue dropped_share(plumb_builder *b, const onnx_node *node) {
  MlirValue none = plumb_real(b, PLUMB_F32, 0);
  if (!node->in[2].ptr || plumb_is_splat_of(b, node->in[2], 0)) return none;
  MlirValue ratio = node->in[1].ptr ? plumb_cast(b, plumb_scalar_input(node, 1), PLUMB_F32)
                                    : plumb_like(b, none, plumb_attr_float(node, "ratio", 0.5));
  if (plumb_is_splat_of(b, ratio, 0)) return none;
  ratio = plumb_select(b, plumb_scalar_input(node, 2), ratio, none);
  MlirValue whole = plumb_cast(b, plumb_unary(b, PLUMB_FLOOR, ratio), PLUMB_I32);
  return plumb_assert_range(b, ratio, whole, plumb_dim_of(b, 0), plumb_dim_of(b, 0),
                            "in training mode, the whole part of the ratio");
}

static MlirValue lower_dropout(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0], ratio = dropped_share(b, node);
  plumb_type mask_type = node->opset < 10 ? plumb_type_of(b, x) : PLUMB_BOOL;
  if (plumb_is_splat_of(b, ratio, 0)) {
    node->out[1].tensor = plumb_full(b, mask_type, 1, plumb_shape_of(b, x));
    return x;
  }
  MlirValue key = seeded_key(b, node, (double)plumb_attr_int(node, "seed", 0));
  MlirValue draws = plumb_random_uniform(b, key, PLUMB_F32, plumb_shape_of(b, x));
  MlirValue kept = plumb_binary(b, PLUMB_LESS_EQUAL, ratio, draws);
  node->out[1].tensor = plumb_cast(b, kept, mask_type);
  MlirValue y = plumb_widen(b, x);
  y = plumb_mul(b, y, plumb_cast_like(b, kept, y));
  y = plumb_div(b, y, plumb_binary_from(b, PLUMB_SUB, 1, plumb_cast_like(b, ratio, y)));
  return plumb_cast_like(b, y, x);
}

const onnx_op plumb_onnx_random[] = {
    {"Bernoulli", lower_bernoulli, "T", PLUMB_FLOATS, "dtype seed"},
    {"Dropout", lower_dropout, "T|fb", PLUMB_FLOATS, "ratio seed", .more_outputs = 1},
    {"Multinomial", lower_multinomial, "T", ONNX_REALS, "dtype sample_size seed"},
    {"RandomNormal", lower_normal, "", 0, "dtype mean scale seed shape!"},
    {"RandomNormalLike", lower_normal, "a", 0, "dtype mean scale seed"},
    {"RandomUniform", lower_uniform, "", 0, "dtype high low seed shape!"},
    {"RandomUniformLike", lower_uniform, "a", 0, "dtype high low seed"},
    {NULL},
};
