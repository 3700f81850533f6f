// ordering.c: operators that sort an axis or run along it.
#include <math.h>

#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops.h"

static MlirValue lower_top_k(plumb_builder *b, const onnx_node *node) {
  int last = plumb_rank_of(b, node->in[0]) - 1, axis = plumb_attr_axis(node, -1, last + 1);
  MlirValue x = plumb_move_axis(b, node->in[0], axis, last),
            given = plumb_input_or_attr(node, 1, "k");
  if (!given.ptr) plumb_refuse(b, "k is missing");
  plumb_dim k = plumb_as_size(b, given, "k");
  plumb_require_at_most(b, k, plumb_size_of(b, x, last), "k");
  plumb_attr_flag(node, "sorted", true);  // Any order will do when it is 0.
  MlirValue order = plumb_topk(b, x, k, plumb_attr_flag(node, "largest", true));
  MlirValue indices = plumb_move_axis(b, order, last, axis);
  node->out[1].tensor = indices;
  return plumb_take_along_clamped(b, node->in[0], indices, axis);
}

static MlirValue accumulate(plumb_builder *b, const onnx_node *node, MlirValue x, int axis) {
  plumb_fn fn = (plumb_fn)node->op->variant;
  bool reverse = plumb_attr_flag(node, "reverse", false);
  // An exclusive scan is that of all but the last element, after an identity.
  plumb_dim size = plumb_size_of(b, x, axis), zero = plumb_dim_of(b, 0);
  plumb_dim shift = plumb_dim_min(plumb_dim_of(b, plumb_attr_flag(node, "exclusive", false)), size);
  if (reverse) x = plumb_reverse(b, x, axis);
  x = plumb_scan_along(b, fn, plumb_narrow(b, x, axis, zero, plumb_dim_sub(size, shift)), axis);
  if (reverse) x = plumb_reverse(b, x, axis);
  return plumb_pad_axis(b, x, axis, reverse ? zero : shift, reverse ? shift : zero,
                        plumb_identity_like(b, fn, x));
}

// An axis that comes from data is the middle one of [before, size, after], with bound sizes.
static MlirValue lower_cumulative(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_from_rank(node, 0, 1), axis = plumb_scalar_input(node, 1);
  const plumb_shape *shape = plumb_shape_of(b, x);
  const int *known = plumb_known_axes(b, axis, shape->rank);
  if (known) return accumulate(b, node, x, *known);
  MlirValue flags = plumb_axis_flags(b, axis, shape->rank),
            reached = plumb_scan(b, PLUMB_OR, flags);
  MlirValue sizes = plumb_dims_list(b, shape->rank, shape->dims);
  MlirValue parts[] = {plumb_unary(b, PLUMB_NOT, reached), flags, {0}};
  parts[2] = plumb_binary(b, PLUMB_XOR, reached, flags);
  plumb_shape three = {3};
  for (int i = 0; i < 3; i++)
    three.dims[i] = plumb_as_size(
        b, plumb_reduce(b, PLUMB_MUL, plumb_keep_if(b, parts[i], sizes, 1), plumb_axis(0)), "size");
  return plumb_reshape(b, accumulate(b, node, plumb_reshape(b, x, &three), 1), shape);
}

// log(exp(x) + exp(y)). Equal operands are kept from the difference, which is NaN for infinities.
static MlirValue log_add_exp(plumb_builder *b, MlirValue x, MlirValue y) {
  MlirValue gap = plumb_unary(b, PLUMB_NEG, plumb_unary(b, PLUMB_ABS, plumb_sub(b, x, y)));
  gap = plumb_replace_if(b, plumb_binary(b, PLUMB_EQUAL, x, y), 0, gap);
  MlirValue excess = plumb_unary(b, PLUMB_LOG1P, plumb_unary(b, PLUMB_EXP, gap));
  return plumb_add(b, plumb_binary(b, PLUMB_MAX, x, y), excess);
}

// A loop, since one shift for a whole row would let its early prefixes underflow.
static MlirValue lower_log_cum_sum_exp(plumb_builder *b, const onnx_node *node) {
  int axis = plumb_attr_axis(node, 0, plumb_rank_of(b, node->in[0]));
  MlirValue x = plumb_move_axis(b, node->in[0], axis, 0);
  plumb_shape row = {0};
  plumb_add_axes(b, &row, plumb_shape_of(b, x), 1, plumb_rank_of(b, x));
  MlirValue nothing = plumb_full(b, plumb_type_of(b, x), -INFINITY, &row);
  plumb_region loop = plumb_loop_begin(b, plumb_size_of(b, x, 0), false, 1, &nothing);
  MlirValue total = log_add_exp(b, loop.values[0], plumb_at(b, x, 0, loop.counter));
  plumb_loop_end(b, &loop, 1, (MlirValue[]){total, total});
  return plumb_move_axis(b, loop.values[1], 0, axis);
}

// The order that sorts the rows of a matrix lexicographically: a stable sort by each column, from
// the last.
static MlirValue sort_rows(plumb_builder *b, MlirValue rows) {
  plumb_dim width = plumb_size_of(b, rows, 1);
  if (plumb_dim_is(width, 1)) return plumb_sort(b, plumb_flatten(b, rows), false);
  MlirValue order = plumb_iota(b, plumb_size_of(b, rows, 0));
  plumb_region loop = plumb_loop_begin(b, width, false, 1, &order);
  MlirValue column = plumb_at(b, rows, 1, plumb_dim_sub(plumb_dim_plus(width, -1), loop.counter));
  MlirValue step = plumb_sort(b, plumb_take_clamped(b, column, loop.values[0], 0), false);
  order = plumb_take_clamped(b, loop.values[0], step, 0);
  plumb_loop_end(b, &loop, 0, &order);
  return loop.values[0];
}

// Whether each of the sorted rows differs from the one before it. NaNs count as one value.
static MlirValue starts_of_runs(plumb_builder *b, MlirValue rows) {
  MlirValue positions = plumb_iota(b, plumb_size_of(b, rows, 0));
  MlirValue previous = plumb_take_clamped(b, rows, plumb_plus(b, positions, -1), 0);
  MlirValue differs = plumb_binary(b, PLUMB_NOT_EQUAL, rows, previous);
  // NaN sorts last, so only NaN can follow one in its column of otherwise equal rows.
  differs = plumb_replace_if(b, plumb_is_nan(b, previous), 0, differs);
  differs = plumb_flatten(b, plumb_reduce(b, PLUMB_OR, differs, plumb_axis(1)));
  return plumb_binary(b, PLUMB_OR, differs, plumb_binary_with(b, PLUMB_EQUAL, positions, 0));
}

// The vector whose element order[i] is values[i].
static MlirValue unpermute(plumb_builder *b, MlirValue values, MlirValue order) {
  return plumb_scatter_apart(b, PLUMB_SELECT, values, order, values, plumb_axis(0));
}

static MlirValue lower_unique(plumb_builder *b, const onnx_node *node) {
  bool flat = !plumb_attr(node, "axis", ONNX_INT);
  MlirValue x = flat ? plumb_flatten(b, node->in[0]) : node->in[0];
  int rank = plumb_rank_of(b, x), axis = plumb_attr_axis(node, 0, rank);
  MlirValue rows = plumb_merge_axes(b, plumb_move_axis(b, x, axis, 0), 1, rank),
            order = sort_rows(b, rows);
  MlirValue starts = starts_of_runs(b, plumb_take_clamped(b, rows, order, 0));
  MlirValue firsts = plumb_take_clamped(b, order, plumb_true_positions(b, starts), 0);
  MlirValue runs = plumb_plus(b, plumb_scan(b, PLUMB_ADD, plumb_cast(b, starts, PLUMB_I64)), -1);
  if (!plumb_attr_flag(node, "sorted", true)) {
    MlirValue by_appearance = plumb_sort(b, firsts, false);
    firsts = plumb_take_clamped(b, firsts, by_appearance, 0);
    MlirValue ranks = unpermute(b, plumb_iota(b, plumb_count_of(b, firsts)), by_appearance);
    runs = plumb_take_clamped(b, ranks, runs, 0);
  }
  node->out[1].tensor = firsts;
  node->out[2].tensor = unpermute(b, runs, order);
  MlirValue zeros = plumb_full(b, PLUMB_I64, 0, plumb_shape_of(b, firsts));
  node->out[3].tensor = plumb_scatter(b, PLUMB_ADD, zeros, runs,
                                      plumb_full(b, PLUMB_I64, 1, plumb_shape_of(b, runs)));
  return plumb_take_clamped(b, x, firsts, axis);
}

const onnx_op plumb_onnx_ordering[] = {
    {"CumProd", lower_cumulative, "Ti", PLUMB_NUMBERS | ONNX_WIDEN, "exclusive reverse", PLUMB_MUL},
    {"CumSum", lower_cumulative, "Ti", PLUMB_NUMBERS | ONNX_WIDEN, "exclusive reverse", PLUMB_ADD},
    {"LogCumSumExp", lower_log_cum_sum_exp, "T", ONNX_REALS, "axis"},
    {"TopK", lower_top_k, "T|i", PLUMB_NUMBERS, "axis k largest sorted", .more_outputs = 1},
    {"Unique", lower_unique, "T", ONNX_PLAIN, "axis sorted", .more_outputs = 3},
    {NULL},
};
