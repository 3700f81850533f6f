// winograd.c: 3x3 convolutions with fewer multiplications. A tile of m by m outputs is
// Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A, which takes (m + 2)² products for each pair of channels, not 9m².
// The weights are transformed here. What is left is a transform, a batched matmul and a transform.
// A guard (winograd_guard.c) flags the pixels on which that would be too inaccurate, and the last
// transform computes those directly.
#include <math.h>
#include <stdlib.h>

#include "ir/ops.h"
#include "ir/remarks.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/views.h"
#include "passes/conv/winograd_guard.h"
#include "passes/passes.h"
#include "passes/weights/fold_weights.h"
#include "support/fatal.h"

enum { TAPS = PLUMB_TAPS };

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
  plumb_elements old = plumb_read_constant(b, weights);
  float *wide = plumb_need(malloc(width * width * pairs * sizeof *wide));
  for (size_t pair = 0; pair < pairs; pair++) {
    double w[TAPS * TAPS];
    for (size_t i = 0; i < PLUMB_COUNT(w); i++)
      w[i] = plumb_number_load(PLUMB_F32, old.data, (int64_t)(i * pairs + pair)).real;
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
  }
  MlirValue x = plumb_operand(op, 0);
  return plumb_pad(b, x, low, high, plumb_like(b, x, 0));
}

// Weights that the model casts from f16 or bf16 are stored in that type.
static MlirValue stored_weights(plumb_builder *b, MlirOperation conv) {
  MlirValue narrow = plumb_plain_values_of(b, plumb_operand(conv, 1));
  return narrow.ptr ? narrow : plumb_operand(conv, 1);
}

// The guard reads the input just before the input transform, while it is in the cache.
static MlirValue convolve(plumb_builder *b, MlirOperation op, const plumb_guard *guard,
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
  x = plumb_transpose(b, x, (int[]){2, 3, 0, 4, 1, 5});
  plumb_panels panels = {.columns = PLUMB_PANEL};
  MlirValue operands[] = {x, tiles, flags, plumb_in_panels(b, stored_weights(b, op), 0, panels)};
  x = transform(b, PLUMB_COUNT(operands), operands, plumb_axis(2) | plumb_axis(4), m->output,
                m->outputs, m->width);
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
    if (window.strides[i] != 1 || window.dilations[i] != 1 ||
        !plumb_dim_is(plumb_size_of(b, weights, i), TAPS))
      return false;
  return window.rank == 2 && plumb_get_groups(op) == 1 &&
         plumb_is_constant(b, stored_weights(b, op)) && plumb_type_of(b, weights) == PLUMB_F32 &&
         !is_dequantized(b, plumb_operand(op, 0), 5);
}

// The cost model counts in multiply-adds. Streaming one weight from memory takes as long as
// WEIGHT_COST of them, and transforming one element as long as TRANSFORM_COST.
enum { WEIGHT_COST = 20, TRANSFORM_COST = 16 };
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
  double products = in * out * fmax(tiles, WEIGHT_COST),
         transforms = outputs > 1 ? TRANSFORM_COST * tiles * (in + out) : 0;
  return (outputs + TAPS - 1) * (outputs + TAPS - 1) * (products + transforms);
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

// What the convolutions of one block that share weights need only work out once.
typedef struct prepared_weights {
  bool is_profiled;
  MlirValue as_f32;
  const plumb_weight_profile *profile;
  struct {
    MlirValue transformed;
    plumb_guard guard;
  } forms[2];  // For F(2x2) and F(4x4).
} prepared_weights;

typedef struct rewriter {
  plumb_table prepared;
  double spare_bytes;  // That the transforms of narrow weights may still take.
} rewriter;

static double transformed_bytes(plumb_builder *b, MlirValue weights, int outputs) {
  return plumb_bytes_in(b, weights) * (outputs + TAPS - 1) * (outputs + TAPS - 1) / (TAPS * TAPS);
}

static bool has_room(plumb_builder *b, const rewriter *r, MlirOperation op, int outputs) {
  if (transformed_bytes(b, plumb_operand(op, 1), outputs) <= r->spare_bytes) return true;
  plumb_remark_slow_path(b, op,
                         "A 3x3 convolution is computed directly, since its weights are f16 or "
                         "bf16, and Winograd's algorithm would make the module much larger.");
  return false;
}

static void rewrite(plumb_builder *b, MlirOperation op, void *user) {
  rewriter *r = user;
  if (plumb_kind_of(b, op) != PLUMB_OP_CONV || !is_eligible(b, op) || best_tile(b, op, NULL) == 1)
    return;
  MlirValue weights = plumb_operand(op, 1);
  const void *key[] = {weights.ptr, b->block.ptr};
  prepared_weights *prepared =
      plumb_table_record(&r->prepared, (const void *)key, sizeof key, sizeof *prepared);
  bool is_narrow = plumb_is_dequantized(b, weights);
  if (!prepared->is_profiled && is_narrow && !has_room(b, r, op, 2)) return;
  if (!prepared->is_profiled) {
    // The largest transform has four times the weights' size, and the fallback keeps them too.
    double bytes =
        5 * plumb_bytes_in(b, weights) + (double)plumb_bytes_to_read(b, stored_weights(b, op));
    if (plumb_can_afford(b, bytes)) prepared->as_f32 = plumb_evaluated(b, weights);
    if (prepared->as_f32.ptr) prepared->profile = plumb_profile_weights(b, prepared->as_f32);
  }
  prepared->is_profiled = true;
  int outputs = prepared->profile ? best_tile(b, op, prepared->profile) : 1;
  if (outputs == 1) {
    plumb_remark_slow_path(
        b, op,
        "A 3x3 convolution is computed directly, since Winograd's algorithm would be inaccurate on "
        "its weights: they are sparse, of one sign, whole numbers, or of very different sizes.");
    return;
  }
  int form = outputs == 4;
  if (!prepared->forms[form].transformed.ptr) {
    if (is_narrow && !has_room(b, r, op, outputs)) return;
    if (is_narrow) r->spare_bytes -= transformed_bytes(b, weights, outputs);
    plumb_winograd_variant m = matrices_for(outputs);
    prepared->forms[form].transformed = transform_weights(b, prepared->as_f32, &m);
    prepared->forms[form].guard = plumb_make_guard(b, prepared->profile, &m);
  }
  plumb_replace(b, op,
                convolve(b, op, &prepared->forms[form].guard, prepared->forms[form].transformed));
}

void plumb_winograd(plumb_builder *b, MlirOperation function) {
  // Transformed weights need f32, and are up to eight times as large as f16 ones. A model that
  // keeps its weights narrow wants to be small, so they may add only a quarter to its size. That
  // goes to the first layers, which have the largest images and the fewest weights, and so gain the
  // most.
  rewriter r = {.prepared.arena = b->arena, .spare_bytes = (double)b->budget.source_bytes / 4};
  plumb_walk(b, function, rewrite, &r);
  plumb_erase_unused(b, function);
}
