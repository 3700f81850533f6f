// indexing.c: operators that read or write at positions that are data.
#include "import/formulas/indexing.h"

#include "import/formulas/axes.h"
#include "import/onnx/ops.h"
#include "ir/tensor/assertions.h"

static int axis_of(const onnx_node *node) {
  return plumb_attr_axis(node, 0, plumb_rank_of(node->b, node->in[0]));
}

static MlirValue lower_gather(plumb_builder *b, const onnx_node *node) {
  return plumb_take(b, node->in[0], node->in[1], axis_of(node));
}

static MlirValue lower_gather_elements(plumb_builder *b, const onnx_node *node) {
  return plumb_take_along(b, node->in[0], node->in[1], axis_of(node));
}

static MlirValue lower_gather_nd(plumb_builder *b, const onnx_node *node) {
  int64_t batch = plumb_attr_int(node, "batch_dims", 0);
  if (batch < 0 || batch >= plumb_rank_of(b, node->in[0]))
    plumb_refuse(b, "attribute 'batch_dims' must be below the rank of the data");
  return plumb_take_points(b, node->in[0], node->in[1], (int)batch);
}

enum { ALONG_AXIS, AT_POINTS };

static MlirValue put(plumb_builder *b, const onnx_node *node, plumb_fn fn, MlirValue x,
                     MlirValue updates) {
  if (node->op->variant == AT_POINTS) return plumb_put_points(b, fn, x, node->in[1], updates);
  return plumb_put_along(b, fn, x, node->in[1], updates, axis_of(node));
}

// Of an element and all its updates. Integers round down.
static MlirValue put_mean(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_widen_for_sum(b, node->in[0]), updates = plumb_widen_for_sum(b, node->in[2]);
  MlirValue sums = put(b, node, PLUMB_ADD, x, updates);
  MlirValue ones = plumb_full(b, PLUMB_I64, 1, plumb_shape_of(b, x));
  MlirValue counts =
      put(b, node, PLUMB_ADD, ones, plumb_full(b, PLUMB_I64, 1, plumb_shape_of(b, updates)));
  counts = plumb_cast_like(b, counts, sums);
  if (!plumb_is_float(plumb_type_of(b, sums)))
    sums = plumb_sub(b, sums, plumb_floor_mod(b, sums, counts));
  return plumb_cast_like(b, plumb_div(b, sums, counts), node->in[0]);
}

static MlirValue lower_scatter(plumb_builder *b, const onnx_node *node) {
  static const plumb_fn numeric[] = {PLUMB_SELECT, PLUMB_ADD, PLUMB_MUL, PLUMB_MAX, PLUMB_MIN};
  static const plumb_fn logical[] = {PLUMB_SELECT, PLUMB_OR, PLUMB_AND, PLUMB_OR, PLUMB_AND};
  bool boolean = plumb_type_of(b, node->in[0]) == PLUMB_BOOL;
  const char *choices = node->operands[0].narrow ? "none"
                        : boolean                ? "none add mul max min"
                                                 : "none add mul max min mean";
  size_t choice = (size_t)plumb_attr_choice(node, "reduction", choices);
  if (choice == PLUMB_COUNT(numeric)) return put_mean(b, node);
  return put(b, node, (boolean ? logical : numeric)[choice], node->in[0], node->in[2]);
}

static MlirValue lower_nonzero(plumb_builder *b, const onnx_node *node) {
  return plumb_nonzero(b, node->in[0]);
}

// The condition may be shorter or longer than the axis.
static MlirValue lower_compress(plumb_builder *b, const onnx_node *node) {
  bool flat = !plumb_attr(node, "axis", ONNX_INT);
  MlirValue x = flat ? plumb_flatten(b, node->in[0]) : node->in[0],
            mask = plumb_input_of_rank(node, 1, 1);
  int axis = flat ? 0 : axis_of(node);
  plumb_dim length = plumb_dim_min(plumb_count_of(b, mask), plumb_size_of(b, x, axis));
  mask = plumb_narrow(b, mask, 0, plumb_dim_of(b, 0), length);
  return plumb_take_clamped(b, x, plumb_true_positions(b, mask), axis);
}

static MlirValue lower_reverse_sequence(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_from_rank(node, 0, 2);
  int batch = plumb_attr_flag(node, "batch_axis", true),
      time = plumb_attr_flag(node, "time_axis", false);
  if (batch == time) plumb_refuse(b, "the batch axis and the time axis must differ");
  MlirValue lengths = plumb_expect_shape(
      b, node->in[1], &(plumb_shape){1, {plumb_size_of(b, x, batch)}}, "the lengths");
  lengths = plumb_in_range(b, lengths, plumb_dim_of(b, 0), plumb_size_of(b, x, time), "a length");
  lengths = plumb_along(b, plumb_cast(b, lengths, PLUMB_I64), batch, plumb_rank_of(b, x));
  MlirValue steps = plumb_positions(b, x, time);
  MlirValue mirrored = plumb_plus(b, plumb_sub(b, lengths, steps), -1);
  MlirValue source = plumb_select(b, plumb_is_negative(b, mirrored), steps, mirrored);
  return plumb_take_along_clamped(b, x, source, time);
}

const onnx_op plumb_onnx_indexing[] = {
    {"Compress", lower_compress, "Tb", ONNX_ANY, "axis"},
    {"Gather", lower_gather, "Ti", ONNX_ANY, "axis"},
    {"GatherElements", lower_gather_elements, "Ti", ONNX_ANY, "axis"},
    {"GatherND", lower_gather_nd, "Ti", ONNX_ANY, "batch_dims"},
    {"NonZero", lower_nonzero, "a"},
    {"ReverseSequence", lower_reverse_sequence, "Ti", ONNX_ANY, "batch_axis time_axis"},
    {"Scatter", lower_scatter, "TiT", ONNX_ANY, "axis"},
    {"ScatterElements", lower_scatter, "TiT", ONNX_ANY, "axis reduction"},
    {"ScatterND", lower_scatter, "TiT", ONNX_ANY, "reduction", AT_POINTS},
    {NULL},
};
