// detection.c: operators on boxes in an image.
#include <math.h>

#include "import/formulas/axes.h"
#include "import/formulas/expression.h"
#include "import/formulas/indexing.h"
#include "import/formulas/sampling.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops/convolution.h"
#include "ir/tensor/control.h"

// Regions are pooled over the axes [region, bin down, bin across, sample down, sample across,
// channel]. A `side` is 0 for down and 1 for across.
enum { BINS = 1, SAMPLES = 3, POOLING_RANK = 6 };

static MlirValue region_column(plumb_builder *b, const onnx_node *node, int width, int column) {
  plumb_shape shape = {
      2, {plumb_size_of(b, plumb_input_of_rank(node, 1, 2), 0), plumb_dim_of(b, width)}};
  MlirValue x = plumb_at(b, plumb_input_of_shape(node, 1, &shape), 1, plumb_dim_of(b, column));
  return plumb_along(b, x, 0, POOLING_RANK);
}

// Regions end in x1, y1, x2, y2.
static MlirValue region_edge(plumb_builder *b, const onnx_node *node, int width, int side,
                             bool far) {
  MlirValue x = region_column(b, node, width, width - (far ? 1 : 3) - side);
  return plumb_times(b, x, plumb_attr_float(node, "spatial_scale", 1));
}

// The images of the batch that the regions lie in.
static MlirValue checked_images(plumb_builder *b, const onnx_node *node, MlirValue indices) {
  plumb_dim batch = plumb_size_of(b, plumb_input_of_rank(node, 0, 4), 0);
  return plumb_checked_positions(b, indices, batch, "a batch index");
}

static MlirValue counting(plumb_builder *b, plumb_dim count, int axis, MlirValue like) {
  return plumb_cast_like(b, plumb_along(b, plumb_iota(b, count), axis, POOLING_RANK), like);
}

// Enough samples for the bin that needs the most, and at least one.
static plumb_dim max_samples(plumb_builder *b, MlirValue counts) {
  counts = plumb_cast(b, counts, PLUMB_I64);
  MlirValue max_count = plumb_reduce(b, PLUMB_MAX, counts, plumb_all_axes(b, counts));
  return plumb_as_size(b, plumb_binary_with(b, PLUMB_MAX, max_count, 1), "samples");
}

static MlirValue sample_regions(plumb_builder *b, const onnx_node *node, plumb_fn fn,
                                const plumb_taps *taps) {
  MlirValue x = plumb_channels_last(b, plumb_input_of_rank(node, 0, 4));
  return plumb_sample(b, fn, plumb_insert_axes(b, x, 3, POOLING_RANK - 1), 3, taps);
}

static MlirValue pool_samples(plumb_builder *b, plumb_fn fn, MlirValue samples) {
  return plumb_reduce(b, fn, samples, plumb_axis_range(SAMPLES, SAMPLES + 2));
}

static MlirValue pooled_image(plumb_builder *b, MlirValue y) {
  return plumb_channels_first(b, plumb_squeeze(b, y, plumb_axis_range(SAMPLES, SAMPLES + 2)));
}

typedef struct aligned_side {
  plumb_taps taps;
  MlirValue count;  // Of the samples in each bin.
  MlirValue used;   // Whether a sample is one of those.
  MlirValue near;   // Whether it is within one element of the image.
} aligned_side;

static aligned_side align_side(plumb_builder *b, const onnx_node *node, int side) {
  bool half_pixel = node->opset >= 16 && !plumb_attr_choice(node, "coordinate_transformation_mode",
                                                            "half_pixel output_half_pixel");
  MlirValue start = plumb_plus(b, region_edge(b, node, 4, side, false), half_pixel ? -0.5 : 0);
  MlirValue end = plumb_plus(b, region_edge(b, node, 4, side, true), half_pixel ? -0.5 : 0);
  MlirValue extent = plumb_sub(b, end, start);
  if (!half_pixel) extent = plumb_binary_with(b, PLUMB_MAX, extent, 1);
  int64_t bins = plumb_attr_positive(node, side ? "output_width" : "output_height", 1);
  MlirValue bin = plumb_binary_with(b, PLUMB_DIV, extent, (double)bins);
  aligned_side s = {
      .count = plumb_attr_int(node, "sampling_ratio", 0)
                   ? plumb_like(b, bin, (double)plumb_attr_positive(node, "sampling_ratio", 0))
                   : plumb_binary_with(b, PLUMB_MAX, plumb_unary(b, PLUMB_CEIL, bin), 0)};
  MlirValue samples = counting(b, max_samples(b, s.count), SAMPLES + side, bin);
  s.used = plumb_binary(b, PLUMB_LESS, samples, s.count);
  MlirValue x =
      plumb_add(b, start, plumb_mul(b, counting(b, plumb_dim_of(b, bins), BINS + side, bin), bin));
  x = plumb_add(b, x, plumb_div(b, plumb_mul(b, plumb_plus(b, samples, 0.5), bin), s.count));
  plumb_dim size = plumb_size_of(b, plumb_input_of_rank(node, 0, 4), 2 + side);
  s.near = plumb_binary_from(b, PLUMB_LESS_EQUAL, -1, x);
  s.near = plumb_binary(b, PLUMB_AND, s.near, plumb_binary_with_size(b, PLUMB_LESS_EQUAL, x, size));
  x = plumb_binary_with_size(b, PLUMB_MIN, plumb_binary_with(b, PLUMB_MAX, x, 0),
                             plumb_dim_plus(size, -1));
  s.taps = plumb_taps_at(b, x, PLUMB_LINEAR, false);
  return s;
}

// As ONNX defines it, the mode "max" takes the largest weighted corner, and does not interpolate.
static MlirValue lower_roi_align(plumb_builder *b, const onnx_node *node) {
  plumb_fn fn = plumb_attr_choice(node, "mode", "avg max") ? PLUMB_MAX : PLUMB_ADD;
  aligned_side down = align_side(b, node, 0), across = align_side(b, node, 1);
  MlirValue images =
      plumb_input_of_shape(node, 2, &(plumb_shape){1, {plumb_size_of(b, node->in[1], 0)}});
  images = plumb_along(b, checked_images(b, node, images), 0, POOLING_RANK);
  MlirValue y = sample_regions(b, node, fn, (plumb_taps[]){{1, {images}}, down.taps, across.taps});
  y = plumb_keep_if(b, plumb_binary(b, PLUMB_AND, down.near, across.near), y, 0);
  MlirValue used = plumb_binary(b, PLUMB_AND, down.used, across.used);
  y = pool_samples(b, fn, plumb_select(b, used, y, plumb_identity_like(b, fn, y)));
  MlirValue count = plumb_mul(b, down.count, across.count);
  if (fn == PLUMB_ADD) y = plumb_div(b, y, count);
  return pooled_image(b, plumb_keep_if(b, plumb_binary_from(b, PLUMB_LESS, 0, count), y, 0));
}

static MlirValue round_half_away(plumb_builder *b, MlirValue x) {
  return plumb_express(b, "x: round_away(x)", &x);
}

// The elements of each bin, with the last one repeated to fill up. Updates whether bins have any.
static plumb_taps bin_elements(plumb_builder *b, const onnx_node *node, int side,
                               MlirValue *filled) {
  MlirValue start = round_half_away(b, region_edge(b, node, 5, side, false));
  MlirValue extent = plumb_sub(b, round_half_away(b, region_edge(b, node, 5, side, true)), start);
  extent = plumb_binary_with(b, PLUMB_MAX, plumb_plus(b, extent, 1), 1);
  int64_t bins = plumb_attr_ints(node, "pooled_shape", 2, 1, 0)[side];
  MlirValue bin = plumb_binary_with(b, PLUMB_DIV, extent, (double)bins), edges[2];
  for (int far = 0; far < 2; far++) {
    MlirValue x =
        plumb_mul(b, plumb_plus(b, counting(b, plumb_dim_of(b, bins), BINS + side, bin), far), bin);
    x = plumb_add(b, plumb_unary(b, far ? PLUMB_CEIL : PLUMB_FLOOR, x), start);
    x = plumb_binary_with(b, PLUMB_MAX, plumb_cast(b, x, PLUMB_I64), 0);
    edges[far] = plumb_binary_with_size(
        b, PLUMB_MIN, x, plumb_size_of(b, plumb_input_of_rank(node, 0, 4), 2 + side));
  }
  *filled = plumb_binary(b, PLUMB_AND, *filled, plumb_binary(b, PLUMB_LESS, edges[0], edges[1]));
  plumb_dim max_count = max_samples(b, plumb_sub(b, edges[1], edges[0]));
  MlirValue indices = plumb_add(b, edges[0], counting(b, max_count, SAMPLES + side, edges[0]));
  return (plumb_taps){1, {plumb_binary(b, PLUMB_MIN, indices, plumb_plus(b, edges[1], -1))}};
}

static MlirValue lower_max_roi_pool(plumb_builder *b, const onnx_node *node) {
  MlirValue filled = plumb_integer(b, PLUMB_BOOL, 1);
  plumb_taps taps[3] = {{1, {checked_images(b, node, region_column(b, node, 5, 0))}}};
  for (int side = 0; side < 2; side++) taps[1 + side] = bin_elements(b, node, side, &filled);
  MlirValue y = pool_samples(b, PLUMB_MAX, sample_regions(b, node, PLUMB_MAX, taps));
  return pooled_image(b, plumb_keep_if(b, filled, y, 0));
}

// What non-maximum suppression knows of a box: its edges on each side, and its area.
enum { LOW_EDGES = 0, HIGH_EDGES = 2, AREA = 4, BOX_FIELDS };

static MlirValue area(plumb_builder *b, const MlirValue *box) {
  return plumb_express(b, "top, left, bottom, right: max(bottom - top, 0) * max(right - left, 0)",
                       box);
}

// [field, batch, classes, candidates], for the boxes at `order`.
static MlirValue read_boxes(plumb_builder *b, const onnx_node *node, const plumb_shape *scores,
                            MlirValue order) {
  MlirValue x = plumb_input_of_shape(
      node, 0, &(plumb_shape){3, {scores->dims[0], scores->dims[2], plumb_dim_of(b, 4)}});
  x = plumb_insert_axes(b, plumb_move_axis(b, x, 2, 0), 2, 1);
  x = plumb_take_along_clamped(b, x, plumb_insert_axes(b, order, 0, 1), 3);
  MlirValue fields[BOX_FIELDS];
  for (int side = 0; side < 2; side++) {
    MlirValue first = plumb_narrow(b, x, 0, plumb_dim_of(b, side), plumb_dim_of(b, 1));
    MlirValue second = plumb_narrow(b, x, 0, plumb_dim_of(b, side + 2), plumb_dim_of(b, 1));
    bool centered = plumb_attr_flag(node, "center_point_box", false);
    if (centered) second = plumb_times(b, second, 0.5);
    fields[LOW_EDGES + side] = plumb_binary(b, centered ? PLUMB_SUB : PLUMB_MIN, first, second);
    fields[HIGH_EDGES + side] = plumb_binary(b, centered ? PLUMB_ADD : PLUMB_MAX, first, second);
  }
  fields[AREA] = area(b, fields);
  return plumb_concat(b, BOX_FIELDS, fields, 0);
}

// The intersection over union of each box with the `picked` one of its class.
static MlirValue overlap(plumb_builder *b, MlirValue boxes, MlirValue picked) {
  MlirValue shared[BOX_FIELDS];
  for (int field = 0; field < BOX_FIELDS; field++) {
    MlirValue each = plumb_at(b, boxes, 0, plumb_dim_of(b, field));
    MlirValue one = plumb_at(b, picked, 0, plumb_dim_of(b, field));
    // A NaN edge makes its box's area NaN, so the edges need no `min` or `max` that looks for one.
    const char *formula = field < HIGH_EDGES ? "x, y: y < x ? x : y"
                          : field < AREA     ? "x, y: x < y ? x : y"
                                             : "x, y: x + y";
    shared[field] = plumb_express(b, formula, (MlirValue[]){each, one});
  }
  MlirValue common = area(b, shared);
  return plumb_div(b, common, plumb_sub(b, shared[AREA], common));
}

static bool is_given(plumb_builder *b, MlirValue x) {
  return x.ptr && !plumb_dim_is(plumb_count_of(b, x), 0);
}

// The boxes that pass the score threshold, best first. Each class has as many as the one with most.
typedef struct candidates {
  plumb_dim count;
  MlirValue order;   // [batch, classes, count]: their positions among all the boxes.
  MlirValue passes;  // [batch, classes, 1]: how many really pass.
} candidates;

static candidates find_candidates(plumb_builder *b, const onnx_node *node, MlirValue scores) {
  MlirValue passes = is_given(b, node->in[4])
                         ? plumb_binary(b, PLUMB_LESS, plumb_scalar_input(node, 4), scores)
                         : plumb_binary(b, PLUMB_EQUAL, scores, scores);
  plumb_dim all = plumb_size_of(b, scores, 2);
  plumb_type type = plumb_dim_range(all).high <= INT32_MAX ? PLUMB_I32 : PLUMB_I64;
  candidates c = {.passes = plumb_reduce(b, PLUMB_ADD, plumb_cast(b, passes, type), plumb_axis(2))};
  MlirValue most = plumb_reduce(b, PLUMB_MAX, c.passes, plumb_all_axes(b, c.passes));
  c.count =
      plumb_dim_min(plumb_as_size(b, plumb_binary_with(b, PLUMB_MAX, most, 0), "candidates"), all);
  // NaN sorts last, even after a score of -inf that passes.
  MlirValue keys = plumb_keep_if(b, passes, plumb_unary(b, PLUMB_NEG, scores), NAN);
  c.order = plumb_topk(b, keys, c.count, false);
  return c;
}

// x, with `columns` in place of those from `first` on.
static MlirValue with_columns(plumb_builder *b, MlirValue x, plumb_dim first, MlirValue columns) {
  MlirValue positions = plumb_element_positions(b, x);
  positions = plumb_narrow(b, positions, 2, first, plumb_size_of(b, columns, 2));
  return plumb_scatter_apart(b, PLUMB_SELECT, x, positions, columns, plumb_all_axes(b, x));
}

// [batch, classes, rounds], as positions among the candidates, or their count for none. Each round
// picks the first box that is left in every class, and suppresses those that overlap it.
static MlirValue pick_boxes(plumb_builder *b, const onnx_node *node, MlirValue scores,
                            const candidates *c, plumb_dim max_count) {
  MlirValue boxes = read_boxes(b, node, plumb_shape_of(b, scores), c->order);
  MlirValue limit =
      is_given(b, node->in[3]) ? plumb_scalar_input(node, 3) : plumb_like(b, scores, 0);
  // A box that is left holds its own position, and any other holds `none`.
  enum { LEFT, PICKS, CARRIED };
  MlirValue none = plumb_size(b, plumb_type_of(b, c->passes), c->count), state[CARRIED];
  MlirValue positions = plumb_cast_like(b, plumb_positions(b, c->order, 2), none);
  state[LEFT] = plumb_express(b, "i, passes, none: i < passes ? i : none",
                              (MlirValue[]){positions, c->passes, none});
  plumb_shape rounds = *plumb_shape_of(b, c->order);
  rounds.dims[2] = plumb_dim_min(max_count, c->count);
  state[PICKS] = plumb_broadcast(b, plumb_size(b, PLUMB_I64, c->count), &rounds);

  plumb_region loop = plumb_loop_begin(b, rounds.dims[2], false, CARRIED, state);
  MlirValue pick = plumb_reduce(b, PLUMB_MIN, loop.values[LEFT], plumb_axis(2));
  pick = plumb_cast(b, pick, PLUMB_I64);
  // The boxes before the first pick of any class are all gone, so the round skips them.
  MlirValue earliest = plumb_reduce(b, PLUMB_MIN, pick, plumb_all_axes(b, pick));
  plumb_dim first = plumb_dim_min(plumb_as_size(b, earliest, "first"), c->count);
  plumb_dim count = plumb_dim_sub(c->count, first);
  plumb_loop_while(b, count);
  MlirValue left = plumb_narrow(b, loop.values[LEFT], 2, first, count);
  MlirValue picked = plumb_take_along_clamped(b, boxes, plumb_insert_axes(b, pick, 0, 1), 3);
  MlirValue overlaps = overlap(b, plumb_narrow(b, boxes, 3, first, count), picked);
  MlirValue own = plumb_cast_like(b, plumb_broadcast(b, pick, plumb_shape_of(b, left)), left);
  left = plumb_express(b, "i, pick, none, limit, overlap: i == pick | limit < overlap ? none : i",
                       (MlirValue[]){left, own, none, limit, overlaps});
  state[LEFT] = with_columns(b, loop.values[LEFT], first, left);
  state[PICKS] = with_columns(b, loop.values[PICKS], loop.counter, pick);
  plumb_loop_end(b, &loop, 0, state);
  return loop.values[PICKS];
}

static MlirValue lower_non_max_suppression(plumb_builder *b, const onnx_node *node) {
  MlirValue scores = plumb_input_of_rank(node, 1, 3);
  plumb_dim count = plumb_size_of(b, scores, 2);
  if (!is_given(b, node->in[2]) || !is_given(b, scores))
    return plumb_full(b, PLUMB_I64, 0, &(plumb_shape){2, {plumb_dim_of(b, 0), plumb_dim_of(b, 3)}});
  MlirValue max_count = plumb_cast(b, plumb_scalar_input(node, 2), PLUMB_I64);
  max_count =
      plumb_binary_with_size(b, PLUMB_MIN, plumb_binary_with(b, PLUMB_MAX, max_count, 0), count);
  candidates c = find_candidates(b, node, scores);
  MlirValue picks = pick_boxes(b, node, scores, &c, plumb_as_size(b, max_count, "boxes"));
  MlirValue points = plumb_move_axis(b, plumb_nonzero(b, plumb_is_inside(b, picks, c.count)), 0, 1);
  picks = plumb_take_along_clamped(b, c.order, picks, 2);
  MlirValue box = plumb_insert_axes(b, plumb_take_points(b, picks, points, 0), 1, 1);
  return plumb_select(b, plumb_binary_with(b, PLUMB_LESS, plumb_positions(b, points, 1), 2), points,
                      box);
}

const onnx_op plumb_onnx_detection[] = {
    {"MaxRoiPool", lower_max_roi_pool, "TT", ONNX_REALS, "pooled_shape! spatial_scale"},
    {"NonMaxSuppression", lower_non_max_suppression, "TT|iTT", ONNX_REALS, "center_point_box"},
    {"RoiAlign", lower_roi_align, "TTi", ONNX_REALS,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
    {NULL},
};
