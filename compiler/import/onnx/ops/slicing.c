// slicing.c: operators that cut or extend axes.
#include <stdlib.h>

#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops.h"
#include "ir/shape/guards.h"

static plumb_dim at_least(plumb_builder *b, plumb_dim x, plumb_dim bound) {
  return plumb_guard_nonempty(b, plumb_dim_sub(x, bound)) ? x : plumb_dim_max(x, bound);
}

static plumb_dim at_most(plumb_builder *b, plumb_dim x, plumb_dim bound) {
  return plumb_guard_nonempty(b, plumb_dim_sub(bound, x)) ? x : plumb_dim_min(x, bound);
}

// Whether `x` is a number that no index of the axis reaches, as exporters write "to the end".
static bool is_beyond(plumb_dim x, plumb_dim size) {
  int64_t value = plumb_dim_value(x), longest = plumb_dim_range(size).high;
  if (longest > PLUMB_MAX_DIMENSION - 1) longest = PLUMB_MAX_DIMENSION - 1;
  return plumb_dim_is_static(x) && (value > longest || value < -longest - 1);
}

// A start or an end, counted from the front and clamped. "To the end" must give the size itself,
// not a minimum of it.
static plumb_dim slice_bound(plumb_builder *b, plumb_dim index, plumb_dim size, plumb_dim low,
                             plumb_dim high) {
  if (is_beyond(index, size)) return plumb_dim_value(index) > 0 ? high : at_most(b, low, high);
  // INT32_MIN is kept as a symbolic minimum, which a later operator can show to make no difference.
  if (plumb_dim_is_static(index) && plumb_dim_value(index) <= -INT32_MAX) {
    plumb_dim back = plumb_dim_min(plumb_dim_sub(size, low), plumb_dim_times(index, -1));
    return at_most(b, plumb_dim_sub(size, back), high);
  }
  if (!plumb_guard_nonempty(b, index)) {
    bool negative = plumb_guard_nonempty(b, plumb_dim_sub(plumb_dim_of(b, -1), index));
    plumb_dim wraps = negative ? plumb_dim_of(b, 1) : plumb_dim_less(index, plumb_dim_of(b, 0));
    index = at_least(b, plumb_dim_add(index, plumb_dim_mul(wraps, size)), low);
  }
  return at_most(b, index, high);
}

// A step beyond the axis takes one element at most, as a step of its size does, and would overflow
// as a stride.
static plumb_dim shortened_step(plumb_builder *b, plumb_dim step, plumb_dim size) {
  int64_t value = plumb_dim_value(step);
  if (!plumb_dim_is_static(step) || (value < INT32_MAX && value > -INT32_MAX)) return step;
  plumb_dim length = plumb_dim_max(size, plumb_dim_of(b, 1));
  if (!is_beyond(step, size)) length = plumb_dim_min(length, plumb_dim_of(b, llabs(value)));
  return value > 0 ? length : plumb_dim_times(length, -1);
}

static MlirValue slice_axis(plumb_builder *b, MlirValue x, int axis, plumb_dim start, plumb_dim end,
                            plumb_dim step) {
  plumb_dim size = plumb_size_of(b, x, axis), zero = plumb_dim_of(b, 0);
  step = shortened_step(b, step, size);
  // Exporters also write "to the end" as the largest i32, and ONNX Runtime takes it so at any size.
  if (plumb_dim_is(end, INT32_MAX)) end = plumb_dim_of(b, INT64_MAX);
  plumb_dim backward = plumb_dim_less(step, zero), last = plumb_dim_sub(size, backward);
  plumb_dim magnitude = plumb_dim_max(step, plumb_dim_times(step, -1));
  plumb_require_at_least(b, magnitude, 1, "the length of a step");
  start = slice_bound(b, start, size, zero, last);
  end = slice_bound(b, end, size, plumb_dim_sub(zero, backward), last);
  plumb_dim distance =
      plumb_dim_select(backward, plumb_dim_sub(start, end), plumb_dim_sub(end, start));
  plumb_dim covered = plumb_dim_add(at_least(b, distance, zero), plumb_dim_plus(magnitude, -1));
  plumb_dim count = plumb_dim_floor_div(covered, magnitude);
  return plumb_slice(b, x, axis, start, count, plumb_dim_is(count, 1) ? count : step);
}

static MlirValue lower_slice(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0], axes = plumb_input_or_attr(node, 3, "axes");
  MlirValue from = plumb_input_or_attr(node, 1, "starts"),
            to = plumb_input_or_attr(node, 2, "ends");
  if (!from.ptr || !to.ptr) plumb_refuse(b, "the starts or the ends are missing");
  if (plumb_list_length(b, from, "starts") != plumb_list_length(b, to, "ends"))
    plumb_refuse(b, "the starts and the ends differ in length");
  int rank = plumb_rank_of(b, x);
  const plumb_dim *starts = plumb_per_axis(b, from, axes, rank, 0, "starts");
  const plumb_dim *ends = plumb_per_axis(b, to, axes, rank, PLUMB_MAX_DIMENSION, "ends");
  const plumb_dim *steps = plumb_per_axis(b, node->in[4], axes, rank, 1, "steps");
  for (int axis = 0; axis < rank; axis++)
    x = slice_axis(b, x, axis, starts[axis], ends[axis], steps[axis]);
  return x;
}

static plumb_dim *split_sizes(plumb_builder *b, const onnx_node *node, plumb_dim total) {
  int64_t count = (int64_t)node->output_count;
  plumb_dim *sizes = PLUMB_NEW(b->arena, plumb_dim, node->output_count);
  MlirValue given = plumb_input_or_attr(node, 1, "split");
  if (given.ptr && plumb_list_length(b, given, "split")) {
    if (plumb_list_length(b, given, "split") != count)
      plumb_refuse(b, "it needs one size for each output");
    for (int i = 0; i < count; i++)
      sizes[i] = plumb_as_size(b, plumb_list_entry(b, given, i), "part");
    return sizes;
  }
  if (plumb_attr_int(node, "num_outputs", count) != count)
    plumb_refuse(b, "attribute 'num_outputs' is not the number of outputs");
  plumb_dim part = node->opset >= 18 ? plumb_dim_ceil_div(total, count)
                                     : plumb_require_quotient(b, total, plumb_dim_of(b, count),
                                                              "the split dimension");
  for (int i = 0; i < count; i++) sizes[i] = part;
  if (node->opset >= 18) sizes[count - 1] = plumb_dim_sub(total, plumb_dim_times(part, count - 1));
  plumb_require_at_least(b, sizes[count - 1], 0, "the size of the last part");
  return sizes;
}

static MlirValue lower_split(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0];
  int axis = plumb_attr_axis(node, 0, plumb_rank_of(b, x));
  plumb_dim *sizes = split_sizes(b, node, plumb_size_of(b, x, axis)), end = plumb_dim_of(b, 0);
  for (size_t i = 0; i < node->output_count; i++) end = plumb_dim_add(end, sizes[i]);
  plumb_require_equal(b, end, plumb_size_of(b, x, axis), "the sum of the parts");
  plumb_dim start = plumb_dim_of(b, 0);
  for (size_t i = 0; i < node->output_count; start = plumb_dim_add(start, sizes[i++]))
    node->out[i].tensor = plumb_narrow(b, x, axis, start, sizes[i]);
  return node->out[0].tensor;
}

enum { CONSTANT, EDGE, REFLECT, WRAP };

// The `count` elements from position `first` on, where x is continued beyond its ends.
static MlirValue continued(plumb_builder *b, MlirValue x, int axis, plumb_dim first,
                           plumb_dim count, int mode) {
  plumb_dim size = plumb_size_of(b, x, axis);
  MlirValue source = plumb_binary_with_size(b, PLUMB_ADD, plumb_iota(b, count), first);
  if (mode == WRAP) source = plumb_floor_mod(b, source, plumb_size(b, PLUMB_I64, size));
  if (mode == REFLECT) {
    plumb_dim period =
        plumb_dim_max(plumb_dim_plus(plumb_dim_times(size, 2), -2), plumb_dim_of(b, 1));
    MlirValue phase =
        plumb_binary_with_size(b, PLUMB_REM, plumb_unary(b, PLUMB_ABS, source), period);
    source =
        plumb_binary(b, PLUMB_MIN, phase, plumb_sub(b, plumb_size(b, PLUMB_I64, period), phase));
  }
  return plumb_take_clamped(b, x, source, axis);
}

// Pads with x's own elements, after removing what negative amounts ask for.
static MlirValue pad_from_itself(plumb_builder *b, MlirValue x, int axis, plumb_dim low,
                                 plumb_dim high, int mode) {
  plumb_dim zero = plumb_dim_of(b, 0), before = plumb_dim_max(low, zero),
            after = plumb_dim_max(high, zero);
  x = plumb_pad_axis(b, x, axis, plumb_dim_sub(low, before), plumb_dim_sub(high, after),
                     plumb_like(b, x, 0));
  if (before == zero && after == zero) return x;
  plumb_dim size = plumb_size_of(b, x, axis), added = plumb_dim_add(before, after);
  plumb_require_at_most(b, plumb_dim_min(added, plumb_dim_of(b, 1)), size,
                        "the padding of an empty axis");
  // Only the borders are gathered, so that x's producer can store straight into the result.
  MlirValue parts[3];
  size_t count = 0;
  if (before != zero)
    parts[count++] = continued(b, x, axis, plumb_dim_times(before, -1), before, mode);
  parts[count++] = x;
  if (after != zero) parts[count++] = continued(b, x, axis, size, after, mode);
  return plumb_concat(b, count, parts, axis);
}

static const plumb_dim *read_pads(plumb_builder *b, MlirValue pads, MlirValue axes, int rank) {
  const plumb_dim *amounts = plumb_per_axis(b, pads, axes, rank, 0, "pads");
  for (int axis = 0; axis < rank; axis++) {
    int64_t value = plumb_dim_value(amounts[axis]);
    if (value > PLUMB_MAX_DIMENSION || value < -PLUMB_MAX_DIMENSION)
      plumb_unsupported(b, "a pad of %s is beyond the limit of 2^40",
                        plumb_dim_text(amounts[axis]));
  }
  return amounts;
}

static MlirValue lower_pad(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0], pads = plumb_input_or_attr(node, 1, "pads"), axes = node->in[3];
  if (!pads.ptr) plumb_refuse(b, "the pads are missing");
  int rank = plumb_rank_of(b, x), count = axes.ptr ? plumb_list_length(b, axes, "axes") : rank;
  if (plumb_list_length(b, pads, "pads") != 2 * count)
    plumb_refuse(b, "it needs %d pads", 2 * count);
  plumb_dim half = plumb_dim_of(b, count);
  const plumb_dim *low =
      read_pads(b, plumb_narrow(b, pads, 0, plumb_dim_of(b, 0), half), axes, rank);
  const plumb_dim *high = read_pads(b, plumb_narrow(b, pads, 0, half, half), axes, rank);
  int mode = plumb_attr_choice(node, "mode", "constant edge reflect wrap");
  if (mode == CONSTANT) {
    bool given = node->in[2].ptr && !plumb_dim_is(plumb_count_of(b, node->in[2]), 0);
    MlirValue value =
        given ? plumb_scalar_input(node, 2) : plumb_like(b, x, plumb_attr_float(node, "value", 0));
    return plumb_pad_or_crop(b, x, low, high, value);
  }
  for (int axis = 0; axis < rank; axis++)
    x = pad_from_itself(b, x, axis, low[axis], high[axis], mode);
  return x;
}

// An odd difference leaves its extra element at the end, both when padding and when cropping.
static MlirValue lower_center_crop_pad(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0], listed = plumb_attr_list(node, "axes");
  int rank = plumb_rank_of(b, x);
  plumb_shape target = plumb_list_shape(b, node->in[1], "shape");
  if (target.rank != (listed.ptr ? plumb_list_length(b, listed, "axes") : rank))
    plumb_refuse(b, "the shape needs one size for each axis");
  const int *axes = listed.ptr ? plumb_known_axes(b, listed, rank) : NULL;
  for (int i = 0; i < target.rank; i++) {
    int axis = axes ? axes[i] : i;
    plumb_dim growth = plumb_dim_sub(target.dims[i], plumb_size_of(b, x, axis));
    plumb_dim toward_zero = plumb_dim_add(growth, plumb_dim_less(growth, plumb_dim_of(b, 0)));
    plumb_dim low = plumb_dim_floor_div(toward_zero, plumb_dim_of(b, 2));
    x = plumb_pad_axis(b, x, axis, low, plumb_dim_sub(growth, low), plumb_like(b, x, 0));
  }
  return x;
}

const onnx_op plumb_onnx_slicing[] = {
    {"CenterCropPad", lower_center_crop_pad, "Ti", ONNX_ANY, "axes"},
    {"DynamicSlice", lower_slice, "Tii|i", ONNX_ANY},
    {"Pad", lower_pad, "T|iTi", ONNX_ANY, "mode pads value"},
    {"Slice", lower_slice, "T|iiii", ONNX_ANY, "axes ends starts"},
    {"Split", lower_split, "T|i", ONNX_ANY, "axis num_outputs split",
     .more_outputs = ONNX_VARIADIC},
    {NULL},
};
