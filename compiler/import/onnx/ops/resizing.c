// resizing.c: Resize and Upsample.
#include "import/formulas/axes.h"
#include "import/formulas/fractions.h"
#include "import/formulas/indexing.h"
#include "import/formulas/resize.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops.h"

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, CROP, HALF_PIXEL_FOR_NN };
enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, BY_DIRECTION };

// One axis. The scale is a fraction, so that a coordinate that should be an integer is exactly one.
typedef struct stretch {
  int axis;
  plumb_dim from, to;
  MlirValue above, below;  // The scale is above / below.
  MlirValue start, end;    // Of the region of interest, or null.
} stretch;

typedef struct resizer {
  const onnx_node *node;
  int mode, mapping, rounding;
  plumb_type real;  // Of coordinates.
  int count;
  stretch axes[PLUMB_RANK_LIMIT];
} resizer;

static MlirValue real_size(plumb_builder *b, const resizer *r, plumb_dim size) {
  return plumb_size(b, r->real, size);
}

// x * (from - 1) / (to - 1), with a result of one element at `single` of the way along.
static MlirValue between_corners(plumb_builder *b, const resizer *r, const stretch *s, MlirValue x,
                                 double single) {
  MlirValue intervals = real_size(b, r, plumb_dim_plus(s->to, -1));
  MlirValue lone = plumb_binary_with(b, PLUMB_EQUAL, intervals, 0);
  x = plumb_binary_with_size(b, PLUMB_MUL, plumb_replace_if(b, lone, single, x),
                             plumb_dim_plus(s->from, -1));
  return plumb_div(b, x, plumb_binary_with(b, PLUMB_MAX, intervals, 1));
}

static MlirValue unscaled(plumb_builder *b, const stretch *s, MlirValue x) {
  return plumb_div(b, plumb_mul(b, x, s->below), s->above);
}

// Where each element of the result lies in the input.
static MlirValue coordinates_of(plumb_builder *b, const resizer *r, const stretch *s) {
  MlirValue x = plumb_cast(b, plumb_iota(b, s->to), r->real);
  if (r->mapping == ASYMMETRIC) return unscaled(b, s, x);
  if (r->mapping == ALIGN_CORNERS) return between_corners(b, r, s, x, 0);
  if (r->mapping == CROP) {
    MlirValue origin = plumb_binary_with_size(b, PLUMB_MUL, s->start, plumb_dim_plus(s->from, -1));
    MlirValue along = between_corners(b, r, s, x, 0.5);
    return plumb_add(b, origin, plumb_mul(b, along, plumb_sub(b, s->end, s->start)));
  }
  x = plumb_plus(b, unscaled(b, s, plumb_plus(b, x, 0.5)),
                 r->mapping == HALF_PIXEL_FOR_NN ? 0 : -0.5);
  MlirValue length = real_size(b, r, s->to);
  if (r->mapping == PYTORCH)
    return plumb_replace_if(b, plumb_binary_with(b, PLUMB_EQUAL, length, 1), 0, x);
  if (r->mapping != SYMMETRIC) return x;
  MlirValue excess = plumb_binary_with_size(b, PLUMB_SUB, unscaled(b, s, length), s->from);
  return plumb_sub(b, x, plumb_times(b, excess, 0.5));
}

static MlirValue nearest(plumb_builder *b, const resizer *r, const stretch *s, MlirValue x) {
  MlirValue down = plumb_unary(b, PLUMB_FLOOR, x), fraction = plumb_sub(b, x, down);
  static const double thresholds[] = {
      [PREFER_FLOOR] = 0.5, [PREFER_CEIL] = 0.5, [FLOOR] = 1, [CEIL] = 0, [BY_DIRECTION] = 0};
  plumb_fn passes = r->rounding == PREFER_CEIL ? PLUMB_LESS_EQUAL : PLUMB_LESS;
  MlirValue up = plumb_binary_from(b, passes, thresholds[r->rounding], fraction);
  if (r->rounding == BY_DIRECTION)
    up = plumb_binary(b, PLUMB_AND, up, plumb_binary(b, PLUMB_LESS, s->above, s->below));
  return plumb_cast(b, plumb_add(b, down, plumb_cast_like(b, up, down)), PLUMB_I64);
}

static bool keeps_axis(plumb_builder *b, const resizer *r, const stretch *s) {
  const plumb_dim *above = plumb_known_dims(b, s->above), *below = plumb_known_dims(b, s->below);
  return r->mapping != CROP && above && below && *above == *below && !plumb_dim_is(*below, 0) &&
         s->to == s->from;
}

static bool shrinks(const stretch *s) {
  return plumb_dim_estimate(s->to) < plumb_dim_estimate(s->from);
}

static MlirValue resize_axis(plumb_builder *b, const resizer *r, const stretch *s, MlirValue x) {
  if (keeps_axis(b, r, s)) return x;
  MlirValue coordinates = coordinates_of(b, r, s);
  plumb_resampling how = {r->mode == CUBIC, plumb_attr_float(r->node, "cubic_coeff_a", -0.75),
                          plumb_attr_flag(r->node, "exclude_outside", false)};
  if (plumb_attr_flag(r->node, "antialias", false) && !plumb_dim_is(s->to, 0))
    how.antialiasing = plumb_div(b, s->above, s->below);
  return plumb_resample(b, x, s->axis, coordinates, &how);
}

// The last axis is the most expensive to gather along, so it is resized when the tensor is
// smallest.
static MlirValue interpolate(plumb_builder *b, const resizer *r, MlirValue x) {
  for (int i = 0; i < r->count; i++)
    if (shrinks(&r->axes[i])) x = resize_axis(b, r, &r->axes[i], x);
  for (int i = r->count - 1; i >= 0; i--)
    if (!shrinks(&r->axes[i])) x = resize_axis(b, r, &r->axes[i], x);
  return x;
}

// Gives the scale if it is a whole number and each element is simply repeated so often, or else 0.
static int64_t repeats_of(plumb_builder *b, const resizer *r, const stretch *s) {
  bool floors = r->mapping == ASYMMETRIC && (r->rounding == FLOOR || r->rounding == BY_DIRECTION);
  bool centres = (r->mapping == HALF_PIXEL || r->mapping == SYMMETRIC || r->mapping == PYTORCH) &&
                 (r->rounding == PREFER_FLOOR || r->rounding == PREFER_CEIL);
  const plumb_dim *above = plumb_known_dims(b, s->above), *below = plumb_known_dims(b, s->below);
  if (!(floors || centres) || !above || !below || plumb_dim_is(*below, 0)) return 0;
  plumb_dim rest, factor = plumb_dim_divide(*above, *below, &rest);
  bool is_whole = plumb_dim_is(rest, 0) && plumb_dim_is_static(factor) &&
                  plumb_dim_mul(s->from, factor) == s->to;
  return is_whole ? plumb_dim_value(factor) : 0;
}

// One gather serves all the axes, or as many as the limit on its source's rank allows.
static MlirValue take_nearest(plumb_builder *b, const resizer *r, MlirValue x) {
  int rank = plumb_rank_of(b, x), count = 0;
  MlirValue indices[PLUMB_RANK_LIMIT];
  for (const stretch *s = r->axes; s < r->axes + r->count; s++) {
    if (keeps_axis(b, r, s)) continue;
    if (count && count + rank == PLUMB_RANK_LIMIT) {
      x = plumb_gather(b, x, count, indices);
      count = 0;
    }
    int64_t repeats = repeats_of(b, r, s);
    MlirValue index = repeats
                          ? plumb_binary_with(b, PLUMB_DIV, plumb_iota(b, s->to), (double)repeats)
                          : nearest(b, r, s, coordinates_of(b, r, s));
    indices[count] = plumb_along(b, index, s->axis, rank);
    x = plumb_move_axis(b, x, count + s->axis, count);
    count++;
    x = plumb_insert_axes(b, x, count + s->axis, 1);
  }
  return count ? plumb_gather(b, x, count, indices) : x;
}

static MlirValue extrapolate(plumb_builder *b, const resizer *r, const stretch *s, MlirValue y) {
  MlirValue x = plumb_along(b, coordinates_of(b, r, s), s->axis, plumb_rank_of(b, y));
  MlirValue beyond = plumb_binary(b, PLUMB_LESS, real_size(b, r, plumb_dim_plus(s->from, -1)), x);
  MlirValue outside = plumb_binary(b, PLUMB_OR, beyond, plumb_is_negative(b, x));
  return plumb_replace_if(b, outside, plumb_attr_float(r->node, "extrapolation_value", 0), y);
}

// floor(size * scale).
static plumb_dim scaled_size(plumb_builder *b, plumb_dim size, MlirValue scale) {
  const plumb_number *known = plumb_known_numbers(b, scale);
  if (known && !(known->real > 0))
    plumb_refuse(b, "a scale is %g, but must be positive", known->real);
  MlirValue exact = plumb_binary_with_size(b, PLUMB_MUL, scale, size);
  return plumb_as_size(b, plumb_round_fractions(b, PLUMB_FLOOR, exact), "size");
}

static void read_scales(plumb_builder *b, resizer *r, MlirValue scales) {
  scales = plumb_cast(b, scales, PLUMB_F32);
  for (int i = 0; i < r->count; i++) {
    stretch *s = &r->axes[i];
    MlirValue scale = plumb_list_entry(b, scales, i);
    s->to = scaled_size(b, s->from, scale);
    s->above = plumb_cast(b, scale, r->real);
    s->below = plumb_real(b, r->real, 1);
  }
}

// Gives every axis the minimum or the maximum of their scales.
static void keep_aspect(plumb_builder *b, resizer *r, plumb_fn fn) {
  MlirValue scale = {0};
  for (int i = 0; i < r->count; i++) {
    MlirValue own = plumb_div(b, r->axes[i].above, r->axes[i].below);
    scale = i ? plumb_binary(b, fn, scale, own) : own;
  }
  for (stretch *s = r->axes; s < r->axes + r->count; s++) {
    s->to = plumb_as_size(b, plumb_plus(b, plumb_mul(b, scale, s->below), 0.5), "size");
    s->above = scale;
    s->below = plumb_real(b, r->real, 1);
  }
}

static void read_sizes(plumb_builder *b, resizer *r, MlirValue sizes) {
  for (int i = 0; i < r->count; i++) {
    stretch *s = &r->axes[i];
    s->to = plumb_as_size(b, plumb_list_entry(b, sizes, i), "size");
    s->above = real_size(b, r, s->to);
    s->below = real_size(b, r, s->from);
  }
  int policy =
      plumb_attr_choice(r->node, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
  if (policy) keep_aspect(b, r, policy == 1 ? PLUMB_MIN : PLUMB_MAX);
}

// An empty list stands for one that is left out.
static bool has_entries(plumb_builder *b, MlirValue list, int count, const char *what) {
  int length = list.ptr ? plumb_list_length(b, list, what) : 0;
  if (length && length != count)
    plumb_refuse(b, "the %s must have %d entries, not %d", what, count, length);
  return length;
}

static void read_axes(plumb_builder *b, resizer *r, MlirValue region) {
  const plumb_shape *shape = plumb_shape_of(b, r->node->in[0]);
  MlirValue listed = plumb_attr_list(r->node, "axes");
  const int *axes = listed.ptr ? plumb_known_axes(b, listed, shape->rank) : NULL;
  r->count = axes ? plumb_list_length(b, listed, "axes") : shape->rank;
  if (r->mapping == CROP && !has_entries(b, region, 2 * r->count, "region"))
    plumb_refuse(b, "tf_crop_and_resize needs a region");
  for (int i = 0; i < r->count; i++) {
    stretch *s = &r->axes[i];
    s->axis = axes ? axes[i] : i;
    s->from = shape->dims[s->axis];
    if (r->mapping != CROP) continue;
    s->start = plumb_cast(b, plumb_list_entry(b, region, i), r->real);
    s->end = plumb_cast(b, plumb_list_entry(b, region, r->count + i), r->real);
  }
}

static MlirValue resize(plumb_builder *b, resizer *r, MlirValue region, MlirValue scales,
                        MlirValue sizes) {
  MlirValue x = r->node->in[0];
  r->mode = plumb_attr_choice(r->node, "mode", "nearest linear cubic");
  r->real = plumb_type_of(b, x) == PLUMB_F64 && r->mode != NEAREST ? PLUMB_F64 : PLUMB_F32;
  read_axes(b, r, region);
  bool by_scales = has_entries(b, scales, r->count, "scales");
  if (by_scales == has_entries(b, sizes, r->count, "sizes"))
    plumb_refuse(b, "it needs either scales or sizes");
  if (by_scales) read_scales(b, r, scales);
  else read_sizes(b, r, sizes);
  MlirValue y =
      r->mode == NEAREST ? take_nearest(b, r, x) : interpolate(b, r, plumb_cast(b, x, r->real));
  for (int i = 0; i < r->count && r->mapping == CROP; i++) y = extrapolate(b, r, &r->axes[i], y);
  if (r->mode != NEAREST && !plumb_is_float(plumb_type_of(b, x)))
    y = plumb_unary(b, PLUMB_ROUND, y);
  return plumb_cast_like(b, y, x);
}

static MlirValue lower_upsample(plumb_builder *b, const onnx_node *node) {
  resizer r = {node, .mapping = ASYMMETRIC, .rounding = BY_DIRECTION};
  return resize(b, &r, (MlirValue){0}, plumb_input_or_attr(node, 1, "scales"), (MlirValue){0});
}

static MlirValue lower_resize(plumb_builder *b, const onnx_node *node) {
  if (node->opset < 11) return lower_upsample(b, node);
  resizer r = {node};
  r.mapping = plumb_attr_choice(node, "coordinate_transformation_mode",
                                "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
                                "asymmetric tf_crop_and_resize tf_half_pixel_for_nn");
  r.rounding =
      plumb_attr_choice(node, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil");
  return resize(b, &r, node->in[1], node->in[2], node->in[3]);
}

const onnx_op plumb_onnx_resizing[] = {
    {"Resize", lower_resize, "T|ffi", ONNX_PLAIN,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
    {"Upsample", lower_upsample, "T|f", ONNX_PLAIN, "mode scales"},
    {NULL},
};
