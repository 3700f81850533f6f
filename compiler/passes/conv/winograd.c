// winograd.c: 3x3 convolutions with fewer multiplications. A tile of m by m outputs is
// Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A, which takes (m + 2)² products for each pair of channels, not 9m².
// The weights are transformed here. What is left is a transform, a batched matmul and a transform.
// A guard (winograd_guard.c) flags the pixels on which that would be too inaccurate, and the last
// transform computes those directly.
//
// A 2x3 or 3x2 kernel, as the phases of a 5x5 transposed convolution have, counts as a 3x3 one
// whose first row or column is zero. The direct sums leave those out, so no infinity meets them.
#include "passes/conv/winograd.h"

#include <math.h>
#include <stdlib.h>

#include "ir/ops.h"
#include "ir/remarks.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/layer_precision.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"
#include "passes/conv/im2col.h"
#include "passes/conv/winograd_guard.h"
#include "passes/passes.h"
#include "passes/weights/fold_weights.h"
#include "support/fatal.h"

enum { TAPS = PLUMB_TAPS };

// The taps that the kernel lacks along its rows (0) or its columns (1).
static int missing_taps(plumb_builder *b, MlirValue weights, int axis) {
  return TAPS - (int)plumb_dim_value(plumb_size_of(b, weights, axis));
}

static int tap_count(plumb_builder *b, MlirValue weights) {
  return (TAPS - missing_taps(b, weights, 0)) * (TAPS - missing_taps(b, weights, 1));
}

// The coefficients of the product of (x - point) over all points but one.
static void expand_roots(const double *points, int count, int omitted, double *coefficients) {
  coefficients[0] = 1;
  for (int i = 0; i < count; i++)
    for (int k = count; k >= 0 && i != omitted; k--)
      coefficients[k] = (k ? coefficients[k - 1] : 0) - points[i] * coefficients[k];
}

// Toom and Cook's interpolation, at these points and infinity. Those for m = 4 lose half as much
// accuracy as the usual ±1 and ±2, and still keep A and B exact in f32.
static plumb_winograd_variant matrices_for(int outputs) {
  static const double small[] = {0, 1, -1}, large[] = {0, 0.625, -0.625, 1.5, -1.5};
  const double *points = outputs == 2 ? small : large;
  plumb_winograd_variant m = {.outputs = outputs, .width = outputs + TAPS - 1};
  int count = m.width - 1;
  for (int i = 0; i < m.width; i++)
    expand_roots(points, count, i, &m.input[(ptrdiff_t)i * m.width]);
  for (int i = 0; i < count; i++) {
    double scale = 1;
    for (int k = 0; k < count; k++) scale *= k == i ? 1 : points[i] - points[k];
    for (int k = 0; k < TAPS; k++) m.weights[i * TAPS + k] = pow(points[i], k) / scale;
    for (int k = 0; k < outputs; k++) m.output[k * m.width + i] = pow(points[i], k);
  }
  m.weights[m.width * TAPS - 1] = m.output[outputs * m.width - 1] = 1;
  return m;
}

// G w Gᵀ, in double and rounded once.
static MlirValue transform_weights(plumb_builder *b, MlirValue weights,
                                   const plumb_winograd_variant *m) {
  plumb_shape shape = *plumb_shape_of(b, weights);
  size_t pairs = (size_t)plumb_dim_value(plumb_dim_mul(shape.dims[2], shape.dims[3]));
  size_t width = (size_t)m->width;
  int first_row = missing_taps(b, weights, 0), first_column = missing_taps(b, weights, 1);
  plumb_elements old = plumb_read_constant(b, weights);
  float *wide = plumb_need(malloc(width * width * pairs * sizeof *wide));
  for (size_t pair = 0; pair < pairs; pair++) {
    double w[TAPS * TAPS] = {0};
    size_t at = pair;
    for (int i = first_row; i < TAPS; i++)
      for (int k = first_column; k < TAPS; k++, at += pairs)
        w[i * TAPS + k] = plumb_number_load(PLUMB_F32, old.data, (int64_t)at).real;
    for (size_t i = 0; i < width; i++) {
      const double *g = &m->weights[i * TAPS], *h = m->weights;
      double row[TAPS];
      for (int k = 0; k < TAPS; k++) row[k] = g[0] * w[k] + g[1] * w[3 + k] + g[2] * w[6 + k];
      for (size_t k = 0; k < width; k++, h += TAPS)
        wide[(i * width + k) * pairs + pair] =
            (float)(row[0] * h[0] + row[1] * h[1] + row[2] * h[2]);
    }
  }
  free(old.owned);
  shape.dims[0] = shape.dims[1] = plumb_dim_of(b, m->width);
  return plumb_owned_constant(b, PLUMB_F32, &shape, wide);
}

// `operands` is the source, and then those of the fallback if there is one.
static MlirValue transform(plumb_builder *b, size_t count, const MlirValue *operands,
                           plumb_axes axes, const double *matrix, int rows, int columns) {
  plumb_shape shape = *plumb_shape_of(b, operands[0]);
  for (int i = 0; i < shape.rank; i++)
    if (axes & plumb_axis(i)) shape.dims[i] = plumb_dim_of(b, rows);
  MlirOperation op = plumb_create_value(b, PLUMB_OP_TRANSFORM, count, operands, PLUMB_F32, &shape);
  plumb_set_axes(b, op, axes);
  plumb_set_matrix(b, op, (size_t)rows * (size_t)columns, matrix);
  return plumb_result(op);
}

// The input with the convolution's padding, and with as much more as makes the result
// `whole_tiles`.
static MlirValue padded_input(plumb_builder *b, MlirOperation op, const plumb_shape *whole_tiles) {
  plumb_window window = plumb_get_window(op);
  plumb_dim zero = plumb_dim_of(b, 0);
  plumb_dim low[] = {zero, window.low[0], window.low[1], zero}, high[] = {zero, zero, zero, zero};
  for (int i = 1; i <= 2; i++) {
    plumb_dim surplus = plumb_dim_sub(whole_tiles->dims[i], plumb_size_of(b, plumb_result(op), i));
    high[i] = plumb_dim_add(window.high[i - 1], surplus);
    low[i] = plumb_dim_plus(low[i], missing_taps(b, plumb_operand(op, 1), i - 1));
  }
  MlirValue x = plumb_with_adjacent_channels(b, plumb_operand(op, 0));
  x = plumb_cast(b, x, PLUMB_F32);
  return plumb_pad(b, x, low, high, plumb_like(b, x, 0));
}

// Weights that the model casts from f16 or bf16 are stored in that type.
static MlirValue stored_weights(plumb_builder *b, MlirOperation conv) {
  MlirValue narrow = plumb_plain_values_of(b, plumb_operand(conv, 1));
  return narrow.ptr ? narrow : plumb_operand(conv, 1);
}

// The weights in panels, as the direct sums read them: [panel, rows, columns, channel, column].
static MlirValue weight_panels(plumb_builder *b, MlirOperation conv) {
  return plumb_in_panels(b, stored_weights(b, conv), 0, (plumb_panels){.columns = PLUMB_PANEL});
}

// G w Gᵀ, computed in each run from the narrow weights that the direct sums keep anyway. Only
// F(2x2) is, since its G holds only 0, 1 and halves, so that f32 has bits to spare for the sums.
static MlirValue transform_weights_in_each_run(plumb_builder *b, MlirOperation conv,
                                               const plumb_winograd_variant *m) {
  MlirValue w = weight_panels(b, conv);
  w = transform(b, 1, &w, plumb_axis(1) | plumb_axis(2), m->weights, m->width, TAPS);
  w = plumb_move_axis(b, w, 0, 3);
  plumb_shape shape = *plumb_shape_of(b, w);
  shape.dims[3] = plumb_dim_times(shape.dims[3], PLUMB_PANEL);
  shape.dims[--shape.rank] = NULL;
  plumb_dim outputs = plumb_size_of(b, plumb_result(conv), 3);
  return plumb_narrow(b, plumb_reshape(b, w, &shape), 3, plumb_dim_of(b, 0), outputs);
}

// The guard reads the input just before the input transform, while it is in the cache.
static MlirValue convolve(plumb_builder *b, MlirOperation op, const plumb_winograd_guard *guard,
                          MlirValue transformed_weights) {
  const plumb_winograd_variant *m = &guard->matrices;
  plumb_shape shape = *plumb_shape_of(b, plumb_result(op)), whole_tiles = shape;
  for (int i = 1; i <= 2; i++)
    whole_tiles.dims[i] =
        plumb_dim_times(plumb_dim_ceil_div(shape.dims[i], m->outputs), m->outputs);
  MlirValue padded = padded_input(b, op, &whole_tiles), tiles = plumb_tiles_of(b, padded, m);
  plumb_pixel_norms norms = plumb_measure_pixels(b, guard, padded);
  // From [n, tile row, tile column, i, j, channel]: one matrix of tiles by channels for each i, j.
  MlirValue x = plumb_transpose(b, tiles, (int[]){3, 4, 0, 1, 2, 5});
  x = transform(b, 1, &x, plumb_axis(0) | plumb_axis(1), m->input, m->width, m->width);
  MlirValue flags = plumb_flag_inaccurate_pixels(b, guard, norms, &shape);
  x = plumb_contract(b, x, transformed_weights, 2, 1);
  plumb_inherit_precision(b, x, op);
  x = plumb_transpose(b, x, (int[]){2, 3, 0, 4, 1, 5});
  MlirValue operands[] = {x, tiles, flags, weight_panels(b, op)};
  x = transform(b, PLUMB_COUNT(operands), operands, plumb_axis(2) | plumb_axis(4), m->output,
                m->outputs, m->width);
  x = plumb_cast(b, x, plumb_type_of(b, plumb_result(op)));
  plumb_view image = plumb_view_dense(&b->symbols, &whole_tiles);
  image.shape = shape;
  return plumb_apply_view(b, x, &image);
}

// A direct sum of dequantised values can be exact, and a quantised model then rounds it at ties.
// The small errors of a transform would flip those, so such an input keeps its direct convolution.
static bool is_dequantized(plumb_builder *b, MlirValue x, int depth) {
  x = plumb_strip_views(b, x);
  if (!plumb_is_float(plumb_type_of(b, x)) || plumb_is_map(b, x, PLUMB_ROUND)) return true;
  plumb_op_kind kind = plumb_maker_of(b, x);
  bool passes_on = kind == PLUMB_OP_MAP || kind == PLUMB_OP_PAD || kind == PLUMB_OP_CONCAT;
  size_t first = plumb_is_map(b, x, PLUMB_SELECT);
  for (size_t i = first; passes_on && depth && i < plumb_operand_count(plumb_producer(x)) && i < 3;
       i++)
    if (is_dequantized(b, plumb_operand(plumb_producer(x), i), depth - 1)) return true;
  return false;
}

static bool is_eligible(plumb_builder *b, MlirOperation op) {
  plumb_window window = plumb_get_window(op);
  MlirValue weights = plumb_operand(op, 1);
  for (int i = 0; i < window.rank; i++)
    if (window.strides[i] != 1 || !(plumb_dim_is(plumb_size_of(b, weights, i), TAPS) ||
                                    plumb_dim_is(plumb_size_of(b, weights, i), TAPS - 1)))
      return false;
  // The transform of a 2x2 kernel would be nine times its size, and save little.
  return window.rank == 2 && tap_count(b, weights) >= TAPS * (TAPS - 1) &&
         plumb_get_groups(op) == 1 &&
         (plumb_is_constant(b, stored_weights(b, op)) || plumb_is_from_parameters(b, weights)) &&
         plumb_is_float(plumb_type_of(b, weights)) && plumb_type_of(b, weights) != PLUMB_F64 &&
         !is_dequantized(b, plumb_operand(op, 0), 5);
}

// The cost model counts in multiply-adds. Streaming one weight from memory takes as long as
// WEIGHT_COST of them, and transforming one element as long as TRANSFORM_COST.
enum { WEIGHT_COST = 20, TRANSFORM_COST = PLUMB_TRANSFORM_COST };
// A larger tile also enlarges the weights, so it must be this many times cheaper to be chosen.
static const double min_speedup = 1.35;

// Gives the cost of F(m x m, 3x3) for m = `outputs`, where 1 stands for a direct convolution. A
// dynamic size with no typical value counts as that of one small image, which shrinks as its
// channels grow, as it does in a CNN.
static double cost_of(plumb_builder *b, MlirOperation op, int outputs) {
  const plumb_shape *shape = plumb_shape_of(b, plumb_result(op));
  double in = (double)plumb_dim_value(plumb_size_of(b, plumb_operand(op, 1), 2));
  double out = (double)plumb_dim_value(shape->dims[3]);
  double tiles = (double)plumb_dim_estimate_or(shape->dims[0], 1);
  for (int i = 1; i <= 2; i++) {
    plumb_dim extent = shape->dims[i];
    double size = plumb_dim_has_typical_size(extent) ? (double)plumb_dim_estimate(extent)
                                                     : 4096 / fmax(in, out);
    tiles *= ceil(size / outputs);
  }
  double products = in * out * fmax(tiles, WEIGHT_COST);
  if (outputs == 1) return tap_count(b, plumb_operand(op, 1)) * products;
  return (outputs + TAPS - 1) * (outputs + TAPS - 1) *
         (products + TRANSFORM_COST * tiles * (in + out));
}

// Chooses m, or 1 for a direct convolution. With a profile, it considers only tiles on which the
// guard seldom fires.
static int best_tile(plumb_builder *b, MlirOperation op, const plumb_weight_profile *profile) {
  int best = 1;
  for (int outputs = 2; outputs <= PLUMB_WIDEST_TILE - TAPS + 1; outputs += 2) {
    plumb_winograd_variant m = matrices_for(outputs);
    if (cost_of(b, op, outputs) * min_speedup < cost_of(b, op, best) &&
        (!profile || plumb_guard_seldom_fires(profile, &m)))
      best = outputs;
  }
  return best;
}

int plumb_winograd_tile(plumb_builder *b, MlirOperation conv) {
  return is_eligible(b, conv) ? best_tile(b, conv, NULL) : 1;
}

// What the convolutions of one block that share weights need only work out once.
typedef struct prepared_weights {
  bool is_profiled;
  MlirValue as_f32;
  const plumb_weight_profile *profile;
  struct {
    MlirValue transformed;
    plumb_winograd_guard guard;
  } forms[2];  // For F(2x2) and F(4x4).
} prepared_weights;

typedef struct rewriter {
  plumb_table prepared;
  double spare_bytes;  // That the transforms of narrow weights may still take.
} rewriter;

static double transformed_bytes(plumb_builder *b, MlirValue weights, int outputs) {
  double pairs = (double)plumb_dim_value(plumb_count_of(b, weights)) / tap_count(b, weights);
  return sizeof(float) * pairs * (outputs + TAPS - 1) * (outputs + TAPS - 1);
}

// Whether F(2x2) gains even if each run must transform the weights.
static bool repays_transforming_weights(plumb_builder *b, MlirOperation op) {
  MlirValue weights = plumb_operand(op, 1);
  double cost = TRANSFORM_COST * transformed_bytes(b, weights, 2) / sizeof(float);
  return tap_count(b, weights) == TAPS * TAPS &&
         (cost_of(b, op, 2) + cost) * min_speedup < cost_of(b, op, 1);
}

static MlirValue decline_narrow_weights(plumb_builder *b, MlirOperation op) {
  plumb_remark_slow_path(b, op,
                         "A 3x3 convolution is computed directly, since its weights are f16 or "
                         "bf16, and Winograd's algorithm would make the module much larger.");
  return (MlirValue){0};
}

// Returns the result of the algorithm, or a null value if the convolution is better done directly.
static MlirValue try_winograd(plumb_builder *b, rewriter *r, MlirOperation op) {
  if (best_tile(b, op, NULL) == 1) return (MlirValue){0};
  MlirValue weights = plumb_operand(op, 1);
  if (plumb_is_from_parameters(b, weights)) {
    plumb_remark_slow_path(
        b, op,
        "A 3x3 convolution is computed directly, since Winograd's algorithm is "
        "accurate only on some weights, and these are not known when compiling.");
    return (MlirValue){0};
  }
  const void *key[] = {weights.ptr, b->block.ptr};
  prepared_weights *prepared =
      plumb_table_record(&r->prepared, (const void *)key, sizeof key, sizeof *prepared);
  bool is_narrow = plumb_type_of(b, stored_weights(b, op)) != PLUMB_F32;
  if (!prepared->is_profiled && is_narrow && transformed_bytes(b, weights, 2) > r->spare_bytes &&
      !repays_transforming_weights(b, op))
    return decline_narrow_weights(b, op);
  if (!prepared->is_profiled) {
    // The fallback keeps the weights beside the largest transform.
    MlirValue wide = plumb_cast(b, weights, PLUMB_F32);
    double bytes = plumb_bytes_in(b, wide) +
                   transformed_bytes(b, weights, PLUMB_WIDEST_TILE - TAPS + 1) +
                   (double)plumb_bytes_to_read(b, stored_weights(b, op));
    if (plumb_can_afford(b, bytes)) prepared->as_f32 = plumb_evaluated(b, wide);
    if (prepared->as_f32.ptr) prepared->profile = plumb_profile_weights(b, prepared->as_f32);
  }
  prepared->is_profiled = true;
  int outputs = prepared->profile ? best_tile(b, op, prepared->profile) : 1;
  if (outputs == 1) {
    plumb_remark_slow_path(
        b, op,
        "A 3x3 convolution is computed directly, since Winograd's algorithm would be inaccurate on "
        "its weights: they are sparse, of one sign, whole numbers, or of very different sizes.");
    return (MlirValue){0};
  }
  int form = outputs == 4;
  if (!prepared->forms[form].transformed.ptr && is_narrow &&
      transformed_bytes(b, weights, outputs) > r->spare_bytes) {
    plumb_winograd_variant m = matrices_for(2);
    if (!repays_transforming_weights(b, op) || !plumb_guard_seldom_fires(prepared->profile, &m))
      return decline_narrow_weights(b, op);
    plumb_winograd_guard guard = plumb_make_guard(b, prepared->profile, &m);
    return convolve(b, op, &guard, transform_weights_in_each_run(b, op, &m));
  }
  if (!prepared->forms[form].transformed.ptr) {
    if (is_narrow) r->spare_bytes -= transformed_bytes(b, weights, outputs);
    plumb_winograd_variant m = matrices_for(outputs);
    prepared->forms[form].transformed = transform_weights(b, prepared->as_f32, &m);
    prepared->forms[form].guard = plumb_make_guard(b, prepared->profile, &m);
  }
  return convolve(b, op, &prepared->forms[form].guard, prepared->forms[form].transformed);
}

// A convolution with dilations d is a plain one of each of the d x d images that take every d-th
// pixel. Those become its batch, as in TensorFlow's SpaceToBatch.
static MlirValue try_dilated(plumb_builder *b, rewriter *r, MlirOperation op) {
  plumb_window window = plumb_get_window(op);
  MlirValue x = plumb_operand(op, 0), weights = plumb_operand(op, 1);
  const plumb_shape *result = plumb_shape_of(b, plumb_result(op));
  plumb_dim zero = plumb_dim_of(b, 0), d[3] = {0}, outputs[3] = {0}, inputs[3] = {0};
  plumb_dim low[] = {zero, window.low[0], window.low[1], zero}, high[] = {zero, zero, zero, zero};
  for (int i = 1; i <= 2; i++) {
    d[i] = plumb_dim_of(b, window.dilations[i - 1]);
    outputs[i] = plumb_dim_ceil_div(result->dims[i], window.dilations[i - 1]);
    inputs[i] = plumb_dim_add(outputs[i], plumb_dim_plus(plumb_size_of(b, weights, i - 1), -1));
    plumb_dim surplus = plumb_dim_sub(plumb_dim_mul(outputs[i], d[i]), result->dims[i]);
    high[i] = plumb_dim_add(window.high[i - 1], surplus);
    window.dilations[i - 1] = 1;
    window.low[i - 1] = window.high[i - 1] = zero;
  }
  plumb_dim n = result->dims[0], batch = plumb_dim_mul(n, plumb_dim_mul(d[1], d[2]));
  plumb_dim channels = plumb_size_of(b, x, 3);
  x = plumb_with_adjacent_channels(b, x);
  x = plumb_pad(b, x, low, high, plumb_like(b, x, 0));
  x = plumb_reshape(b, x, &(plumb_shape){6, {n, inputs[1], d[1], inputs[2], d[2], channels}});
  x = plumb_copy_of(b, plumb_transpose(b, x, (int[]){0, 2, 4, 1, 3, 5}));
  x = plumb_reshape(b, x, &(plumb_shape){4, {batch, inputs[1], inputs[2], channels}});
  MlirOperation plain = plumb_producer(plumb_conv(b, x, weights, &window, 1));
  plumb_inherit_precision(b, plumb_result(plain), op);
  // The images are rounded up, so the algorithm must also beat the convolution as it is.
  int tile = best_tile(b, plain, NULL);
  if (cost_of(b, plain, tile) * min_speedup >= cost_of(b, op, 1)) return (MlirValue){0};
  MlirValue y = try_winograd(b, r, plain);
  if (!y.ptr) return y;

  y = plumb_reshape(b, y,
                    &(plumb_shape){6, {n, d[1], d[2], outputs[1], outputs[2], result->dims[3]}});
  y = plumb_copy_of(b, plumb_transpose(b, y, (int[]){0, 3, 1, 4, 2, 5}));
  plumb_shape whole = *result;
  for (int i = 1; i <= 2; i++) whole.dims[i] = plumb_dim_mul(outputs[i], d[i]);
  plumb_view image = plumb_view_dense(&b->symbols, &whole);
  image.shape = *result;
  return plumb_apply_view(b, y, &image);
}

static void rewrite(plumb_builder *b, MlirOperation op, void *user) {
  if (plumb_kind_of(b, op) != PLUMB_OP_CONV || !is_eligible(b, op)) return;
  // The transforms amplify rounding errors about tenfold, which only int16 can bear. A fine int16
  // asks for accuracy.
  if (plumb_has_precision(op) && plumb_layer_precision_of(op) != PLUMB_LAYER_INT16) return;
  plumb_window window = plumb_get_window(op);
  bool is_dilated = window.dilations[0] != 1 || window.dilations[1] != 1;
  // What rounding its images up would cost is known only if their size is.
  const plumb_shape *shape = plumb_shape_of(b, plumb_result(op));
  for (int i = 1; is_dilated && i <= 2; i++)
    if (!plumb_dim_is_static(shape->dims[i]) ||
        plumb_dim_value(shape->dims[i]) < window.dilations[i - 1])
      return;
  MlirValue y = is_dilated ? try_dilated(b, user, op) : try_winograd(b, user, op);
  if (y.ptr) plumb_replace(b, op, y);
}

void plumb_winograd(plumb_builder *b, MlirOperation function) {
  // Transformed weights need f32, and are up to eight times as large as f16 ones. A model that
  // keeps its weights narrow wants to be small, so they may add only a quarter to its size. That
  // goes to the first layers, which have the largest images and the fewest weights, and so gain the
  // most. Later layers transform their weights in each run.
  rewriter r = {.prepared.arena = b->arena, .spare_bytes = (double)b->budget.source_bytes / 4};
  // With --weights, all do.
  if (b->budget.keeps_weights_small) r.spare_bytes = 0;
  plumb_walk(b, function, rewrite, &r);
  plumb_erase_unused(b, function);
}
