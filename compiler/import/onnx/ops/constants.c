// constants.c: operators that make a tensor from attributes and sizes, or pass one on.
#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops.h"

static MlirValue lower_identity(plumb_builder *b, const onnx_node *node) {
  (void)b;
  node->out[0] = node->operands[0];
  return node->in[0];
}

// A node that is set to train would need random numbers, unless it drops nothing.
static MlirValue lower_constant(plumb_builder *b, const onnx_node *node) {
  if (node->attributes.count != 1) plumb_refuse(b, "it needs exactly one value");
  const onnx_attribute *value = &node->attributes.items[0];
  if (value->kind == ONNX_STRING || value->kind == ONNX_STRINGS)
    plumb_unsupported(b, "tensors of type string are not supported");
  if (value->kind == ONNX_TENSOR)
    return (node->out[0] = plumb_tensor_value(node->scope, &value->tensor)).tensor;
  MlirValue list = plumb_attr_list(node, value->name);
  return value->kind == ONNX_INT || value->kind == ONNX_FLOAT ? plumb_list_entry(b, list, 0) : list;
}

static MlirValue lower_constant_of_shape(plumb_builder *b, const onnx_node *node) {
  plumb_shape shape = plumb_list_shape(b, node->in[0], "shape");
  const onnx_attribute *value = plumb_attr(node, "value", ONNX_TENSOR);
  if (!value) return plumb_full(b, PLUMB_F32, 0, &shape);
  if (plumb_literal_count(b, &value->tensor.literal) != 1)
    plumb_refuse(b, "attribute 'value' must have one element");
  node->out[0] = plumb_tensor_value(node->scope, &value->tensor);
  return plumb_broadcast(b, plumb_reshape(b, node->out[0].tensor, &(plumb_shape){0}), &shape);
}

static int clamped_axis(int64_t axis, int rank) {
  if (axis < 0) axis += rank;
  return axis < 0 ? 0 : axis > rank ? rank : (int)axis;
}

static MlirValue lower_shape(plumb_builder *b, const onnx_node *node) {
  const plumb_shape *shape = plumb_shape_of(b, node->in[0]);
  int start = clamped_axis(plumb_attr_int(node, "start", 0), shape->rank);
  int end = clamped_axis(plumb_attr_int(node, "end", shape->rank), shape->rank);
  return plumb_dims_list(b, end > start ? end - start : 0, shape->dims + start);
}

static MlirValue lower_size(plumb_builder *b, const onnx_node *node) {
  return plumb_size(b, PLUMB_I64, plumb_count_of(b, node->in[0]));
}

// x / y, rounded up. Where y is 0, the result is too large to be a size.
static MlirValue quotient_rounded_up(plumb_builder *b, MlirValue x, MlirValue y) {
  MlirValue whole = plumb_div(b, x, y), reached = plumb_mul(b, whole, y);
  MlirValue is_falling = plumb_binary_with(b, PLUMB_LESS, y, 0);
  MlirValue is_above = plumb_binary(b, PLUMB_LESS, x, reached);
  MlirValue is_below = plumb_binary(b, PLUMB_LESS, reached, x);
  MlirValue is_short = plumb_select(b, is_falling, is_above, is_below);
  MlirValue steps = plumb_add(b, whole, plumb_cast(b, is_short, PLUMB_I64));
  MlirValue stands = plumb_binary_with(b, PLUMB_EQUAL, y, 0);
  return plumb_select(b, stands, plumb_binary_with(b, PLUMB_MAX, y, 0x1p62), steps);
}

// Whether sums of a few such sizes cannot overflow.
static bool is_safe_to_add(const plumb_dim *x) {
  return x && plumb_dim_value(*x) <= PLUMB_MAX_ELEMENTS &&
         plumb_dim_value(*x) >= -PLUMB_MAX_ELEMENTS;
}

static plumb_dim range_length(plumb_builder *b, MlirValue start, MlirValue limit, MlirValue delta) {
  const plumb_dim *from = plumb_known_dims(b, start), *to = plumb_known_dims(b, limit);
  const plumb_dim *by = plumb_known_dims(b, delta);
  if (by && plumb_dim_is(*by, 0)) plumb_refuse(b, "the step cannot be 0");
  if (is_safe_to_add(from) && is_safe_to_add(to) && is_safe_to_add(by) &&
      plumb_dim_is_static(*by)) {
    int64_t step = plumb_dim_value(*by);
    plumb_dim distance = step > 0 ? plumb_dim_sub(*to, *from) : plumb_dim_sub(*from, *to);
    return plumb_dim_ceil_div(plumb_dim_max(distance, plumb_dim_of(b, 0)), step > 0 ? step : -step);
  }
  bool is_float = plumb_is_float(plumb_type_of(b, start));
  if (!is_float) {
    start = plumb_cast(b, start, PLUMB_I64);
    limit = plumb_cast(b, limit, PLUMB_I64);
  }
  plumb_type wide = is_float ? PLUMB_F64 : PLUMB_I64;  // Not every GPU has f64.
  MlirValue distance = plumb_cast(b, plumb_sub(b, limit, start), wide);
  delta = plumb_cast(b, delta, wide);
  MlirValue steps = is_float ? plumb_unary(b, PLUMB_CEIL, plumb_div(b, distance, delta))
                             : quotient_rounded_up(b, distance, delta);
  return plumb_as_size(b, plumb_binary_with(b, PLUMB_MAX, plumb_cast(b, steps, PLUMB_I64), 0),
                       "length");
}

static bool is_constant(plumb_builder *b, MlirValue x, int64_t value) {
  const plumb_dim *known = plumb_known_dims(b, x);
  return known && plumb_dim_is(*known, value);
}

static MlirValue lower_range(plumb_builder *b, const onnx_node *node) {
  plumb_attr_type(node, "stash_type", PLUMB_F32);
  MlirValue start = plumb_scalar_input(node, 0), limit = plumb_scalar_input(node, 1);
  MlirValue delta = plumb_scalar_input(node, 2);
  MlirValue y = plumb_cast_like(b, plumb_iota(b, range_length(b, start, limit, delta)), start);
  if (!is_constant(b, delta, 1)) y = plumb_mul(b, y, delta);
  return is_constant(b, start, 0) ? y : plumb_add(b, y, start);
}

// The column index minus the row index, over the last two axes.
static MlirValue diagonals(plumb_builder *b, MlirValue x) {
  MlirValue columns = plumb_positions(b, x, plumb_rank_of(b, x) - 1);
  return plumb_sub(b, columns, plumb_positions(b, x, plumb_rank_of(b, x) - 2));
}

static MlirValue lower_eye_like(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_of_rank(node, 0, 2);
  MlirValue k = plumb_integer(b, PLUMB_I64, plumb_attr_int(node, "k", 0));
  MlirValue ones = plumb_binary(b, PLUMB_EQUAL, diagonals(b, x), k);
  return plumb_cast(b, ones, plumb_attr_type(node, "dtype", plumb_type_of(b, x)));
}

static MlirValue lower_trilu(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_from_rank(node, 0, 2), diagonal = diagonals(b, x);
  MlirValue k = node->in[1].ptr ? plumb_cast(b, plumb_scalar_input(node, 1), PLUMB_I64)
                                : plumb_integer(b, PLUMB_I64, 0);
  bool upper = plumb_attr_flag(node, "upper", true);
  return plumb_keep_if(
      b, plumb_binary(b, PLUMB_LESS_EQUAL, upper ? k : diagonal, upper ? diagonal : k), x, 0);
}

static MlirValue lower_one_hot(plumb_builder *b, const onnx_node *node) {
  int rank = plumb_rank_of(b, node->in[0]) + 1, axis = plumb_attr_axis(node, -1, rank);
  plumb_dim depth =
      plumb_as_size(b, plumb_cast(b, plumb_scalar_input(node, 1), PLUMB_I64), "depth");
  if (plumb_list_length(b, node->in[2], "values") != 2)
    plumb_refuse(b, "it needs exactly two values");
  MlirValue indices = plumb_insert_axes(b, plumb_wrap_indices(b, node->in[0], depth), axis, 1);
  MlirValue hot =
      plumb_binary(b, PLUMB_EQUAL, indices, plumb_along(b, plumb_iota(b, depth), axis, rank));
  MlirValue off = plumb_list_entry(b, node->in[2], 0);
  return plumb_select(b, hot, plumb_list_entry(b, node->in[2], 1), off);
}

const onnx_op plumb_onnx_constants[] = {
    {"Constant", lower_constant, "", 0,
     "sparse_value value value_float value_floats value_int value_ints value_string value_strings"},
    {"ConstantOfShape", lower_constant_of_shape, "i", 0, "value"},
    {"EyeLike", lower_eye_like, "a", 0, "dtype k"},
    {"Identity", lower_identity, "v"},
    {"OneHot", lower_one_hot, "aaT", ONNX_ANY, "axis"},
    {"Range", lower_range, "TTT", PLUMB_SIGNED | ONNX_REALS, "stash_type"},
    {"Shape", lower_shape, "a", 0, "end start"},
    {"Size", lower_size, "a"},
    {"Trilu", lower_trilu, "T|i", ONNX_ANY, "upper"},
    {NULL},
};
