// experimental.c: operators that ONNX withdrew in opset 9 or 10, and that early exporters wrote.
// Those that are an activation or a slice are rows of those families.
#include "import/formulas/axes.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops.h"

static MlirValue lower_scale(plumb_builder *b, const onnx_node *node) {
  return plumb_times(b, node->in[0], plumb_attr_float(node, "scale", 1));
}

static MlirValue lower_image_scaler(plumb_builder *b, const onnx_node *node) {
  plumb_dim channels = plumb_size_of(b, plumb_input_of_rank(node, 0, 4), 1);
  MlirValue y = lower_scale(b, node);
  if (!plumb_attr(node, "bias", ONNX_FLOATS)) return y;
  MlirValue bias = plumb_attr_list(node, "bias");
  bias = plumb_expect_shape(b, bias, &(plumb_shape){1, {channels}}, "attribute 'bias'");
  return plumb_add(b, y, plumb_along(b, plumb_cast_like(b, bias, y), 1, 4));
}

// The border is left, top, right and bottom. A "scale" is the result's height and width, and
// replaces the last two.
static MlirValue lower_crop(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_of_rank(node, 0, 4);
  const int64_t *border = plumb_attr_ints(node, "border", 4, 0, 0);
  const int64_t *sizes = plumb_attr_ints(node, "scale", 2, 0, -1);
  for (int axis = 2; axis < 4; axis++) {
    int64_t before = border[3 - axis], after = border[5 - axis], size = sizes[axis - 2];
    plumb_dim whole = plumb_size_of(b, x, axis);
    plumb_require_at_least(b, whole, before + (size < 0 ? after : size),
                           axis == 2 ? "the height" : "the width");
    plumb_dim kept = size < 0 ? plumb_dim_plus(whole, -before - after) : plumb_dim_of(b, size);
    x = plumb_narrow(b, x, axis, plumb_dim_of(b, before), kept);
  }
  return x;
}

// The shape is an attribute, that of the input, or the input's values. More axes may follow it.
static MlirValue lower_constant_fill(plumb_builder *b, const onnx_node *node) {
  MlirValue given = plumb_input_or_attr(node, 0, "shape");
  MlirValue extra = plumb_attr_list(node, "extra_shape");
  if (!given.ptr) plumb_refuse(b, "the shape is missing");
  plumb_shape shape = node->in[0].ptr && !plumb_attr_flag(node, "input_as_shape", false)
                          ? *plumb_shape_of(b, given)
                          : plumb_list_shape(b, plumb_cast(b, given, PLUMB_I64), "shape");
  if (extra.ptr) {
    plumb_shape more = plumb_list_shape(b, plumb_cast(b, extra, PLUMB_I64), "extra_shape");
    plumb_add_axes(b, &shape, &more, 0, more.rank);
  }
  return plumb_full(b, plumb_attr_type(node, "dtype", PLUMB_F32),
                    plumb_attr_float(node, "value", 0), &shape);
}

const onnx_op plumb_onnx_experimental[] = {
    {"ConstantFill", lower_constant_fill, "|T", ONNX_PLAIN,
     "dtype extra_shape input_as_shape shape value"},
    {"Crop", lower_crop, "T", ONNX_ANY, "border! scale"},
    {"ImageScaler", lower_image_scaler, "T", ONNX_REALS, "bias scale"},
    {"Scale", lower_scale, "T", ONNX_REALS, "scale"},
    {NULL},
};
