// reductions.c: the Reduce family, and softmax and its kin.
#include "import/formulas/axes.h"
#include "import/formulas/reshape.h"
#include "import/formulas/sizes.h"
#include "import/formulas/statistics.h"
#include "import/onnx/ops.h"

// The variants that are not a plumb_fn.
enum { MEAN = PLUMB_FN_COUNT, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

static MlirValue as_real(plumb_builder *b, MlirValue x) {
  return plumb_is_float(plumb_type_of(b, x)) ? x : plumb_cast(b, x, PLUMB_F64);
}

static MlirValue apply(plumb_builder *b, int variant, MlirValue x, plumb_axes axes) {
  switch (variant) {
    case MEAN: return plumb_mean(b, plumb_widen_for_sum(b, x), axes);
    case L1: return plumb_p_norm(b, x, axes, 1);
    case L2: return plumb_p_norm(b, as_real(b, x), axes, 2);
    case SUM_SQUARE: return plumb_reduce(b, PLUMB_ADD, plumb_square(b, x), axes);
    case LOG_SUM: return plumb_unary(b, PLUMB_LOG, plumb_reduce(b, PLUMB_ADD, as_real(b, x), axes));
    case LOG_SUM_EXP: return plumb_log_sum_exp(b, as_real(b, x), axes);
    default: return plumb_reduce(b, (plumb_fn)variant, x, axes);
  }
}

static MlirValue reduce(plumb_builder *b, const onnx_node *node, MlirValue x, plumb_axes axes,
                        bool keep) {
  MlirValue y = plumb_cast_like(b, apply(b, node->op->variant, x, axes), x);
  return keep ? y : plumb_squeeze(b, y, axes);
}

static MlirValue lower_reduce(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0], axes = plumb_input_or_attr(node, 1, "axes");
  bool keep = plumb_attr_flag(node, "keepdims", true);
  int rank = plumb_rank_of(b, x), count = axes.ptr ? plumb_list_length(b, axes, "axes") : 0;
  if (!count)
    return reduce(b, node, x,
                  plumb_attr_flag(node, "noop_with_empty_axes", false) ? 0 : plumb_all_axes(b, x),
                  keep);
  const int *known = plumb_known_axes(b, axes, rank);
  if (known) return reduce(b, node, x, plumb_axes_set(count, known), keep);
  MlirValue separated = plumb_separate_listed(b, x, axes);
  MlirValue y = reduce(b, node, separated, plumb_axis_range(rank, 2 * rank), false);
  return keep ? y : plumb_squeeze_listed(b, y, axes);
}

static MlirValue lower_arg_extreme(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0];
  int axis = plumb_attr_axis(node, 0, plumb_rank_of(b, x));
  plumb_require_at_least(b, plumb_size_of(b, x, axis), 1, "the size of the searched axis");
  MlirValue y = plumb_arg_extreme(b, (plumb_fn)node->op->variant, x, axis,
                                  plumb_attr_flag(node, "select_last_index", false));
  return plumb_attr_flag(node, "keepdims", true) ? y : plumb_squeeze(b, y, plumb_axis(axis));
}

// Before opset 13, the axis and all that follow it act as one.
static int row_axis(const onnx_node *node) {
  return plumb_attr_axis(node, node->opset < 13 ? 1 : -1, plumb_rank_of(node->b, node->in[0]));
}

static int row_end(const onnx_node *node) {
  return node->opset < 13 ? plumb_rank_of(node->b, node->in[0]) : row_axis(node) + 1;
}

static MlirValue lower_softmax(plumb_builder *b, const onnx_node *node) {
  return plumb_softmax(b, node->in[0], plumb_axis_range(row_axis(node), row_end(node)));
}

static MlirValue lower_log_softmax(plumb_builder *b, const onnx_node *node) {
  return plumb_log_softmax(b, node->in[0], plumb_axis_range(row_axis(node), row_end(node)));
}

static MlirValue lower_hardmax(plumb_builder *b, const onnx_node *node) {
  int axis = row_axis(node);
  MlirValue x = plumb_merge_axes(b, node->in[0], axis, row_end(node));
  MlirValue winner = plumb_arg_extreme(b, PLUMB_MAX, x, axis, false);
  MlirValue hot = plumb_binary(b, PLUMB_EQUAL, plumb_positions(b, x, axis), winner);
  return plumb_reshape(b, plumb_cast_like(b, hot, x), plumb_shape_of(b, node->in[0]));
}

enum { SUMMED = PLUMB_NUMBERS | ONNX_WIDEN };
static const char reduce_attributes[] = "axes keepdims noop_with_empty_axes";
static const char arg_attributes[] = "axis keepdims select_last_index";

const onnx_op plumb_onnx_reductions[] = {
    {"ArgMax", lower_arg_extreme, "T", PLUMB_NUMBERS, arg_attributes, PLUMB_MAX},
    {"ArgMin", lower_arg_extreme, "T", PLUMB_NUMBERS, arg_attributes, PLUMB_MIN},
    {"Hardmax", lower_hardmax, "T", PLUMB_FLOATS, "axis"},
    {"LogSoftmax", lower_log_softmax, "T", ONNX_REALS, "axis"},
    {"ReduceL1", lower_reduce, "T|i", SUMMED, reduce_attributes, L1},
    {"ReduceL2", lower_reduce, "T|i", SUMMED, reduce_attributes, L2},
    {"ReduceLogSum", lower_reduce, "T|i", SUMMED, reduce_attributes, LOG_SUM},
    {"ReduceLogSumExp", lower_reduce, "T|i", SUMMED, reduce_attributes, LOG_SUM_EXP},
    {"ReduceMax", lower_reduce, "T|i", ONNX_PLAIN, reduce_attributes, PLUMB_MAX},
    {"ReduceMean", lower_reduce, "T|i", SUMMED, reduce_attributes, MEAN},
    {"ReduceMin", lower_reduce, "T|i", ONNX_PLAIN, reduce_attributes, PLUMB_MIN},
    {"ReduceProd", lower_reduce, "T|i", SUMMED, reduce_attributes, PLUMB_MUL},
    {"ReduceSum", lower_reduce, "T|i", SUMMED, reduce_attributes, PLUMB_ADD},
    {"ReduceSumSquare", lower_reduce, "T|i", SUMMED, reduce_attributes, SUM_SQUARE},
    {"Softmax", lower_softmax, "T", ONNX_REALS, "axis"},
    {NULL},
};
