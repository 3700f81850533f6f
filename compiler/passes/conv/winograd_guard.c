// winograd_guard.c: a direct sum is wrong by a small part of its own terms, Σ |x| |w|. Winograd's
// rounding errors follow all the inputs of a tile and all the taps of a kernel instead. The guard
// estimates both from two numbers for each input pixel q, in which `low` and `high` stand for the
// weights of every output channel (see weight_profile.h):
//
//   magnitude(q) = Σ low[c] |x[q, c]|           energy(q) = Σ (high[c] x[q, c])²
//
// An output pixel p keeps Winograd's result if
//
//   Σ noise(p, q) energy(q)  ≤  (Σ terms(p, q) magnitude(q))²,   summed over the tile.
//
// The right side underestimates the pixel's own terms. The left side is the variance of its error,
// in units of the error that is allowed. So a window of zeros passes only if nothing else reaches
// its result, and a NaN or an infinity fails its whole tile. The test is statistical: worst-case
// bounds are too wide for any input to pass, as they would be for a long direct sum.
#include "passes/conv/winograd_guard.h"

#include <math.h>

#include "ir/tensor/views.h"

enum { MAX_CELLS = PLUMB_WIDEST_TILE * PLUMB_WIDEST_TILE, MAX_PIXELS = 16 };

// The standard deviation that the estimate may reach, as a part of the estimated terms. Those are
// a third of the real ones, so the rule's 1e-5 is about four deviations away in the worst channel.
static const double allowed_error = 7e-6;
// A window's terms must be spread at least as evenly as this many equal ones. If it had fewer, they
// could all meet weights that happen to be small.
static const double min_effective_terms = 5;
// These variances were measured, in units of one rounding squared. The first is what the transforms
// add, and the second what each input channel adds to the sum.
static const double transform_variance = 1, variance_per_channel = 0.09;
enum {
  MAX_KC = 512
};  // The matmul sums a longer K in blocks, which bounds the chain of roundings.

// A square may underflow, so the energy also has a term in |x|, which makes it zero only where all
// the inputs are. With these scales, weighted inputs from about 1e-11 to 1e10 can pass. Larger
// ones overflow the energy long before they could overflow a transform.
static const double square_scale = 0x1p44, linear_scale = 0x1p20;

// The activations of trained ResNets are sparse and uneven. In their worst few percent of pixels,
// they come this many times closer to failing the guard than uniform data does.
static const double unevenness = 4;

MlirValue plumb_tiles_of(plumb_builder *b, MlirValue padded, const plumb_winograd_variant *m) {
  plumb_dim zero = plumb_dim_of(b, 0), width = plumb_dim_of(b, m->width);
  plumb_window window = {.rank = 2,
                         .strides = {m->outputs, m->outputs},
                         .dilations = {1, 1},
                         .low = {zero, zero},
                         .high = {zero, zero}};
  return plumb_windows(b, padded, &window, (plumb_dim[]){width, width}, plumb_like(b, padded, 0));
}

// Along one axis, how much the variance of output p grows with the square of input q.
static double gain(const plumb_winograd_variant *m, int taps, int p, int q) {
  double total = 0;
  for (int i = 0; i < m->width; i++)
    for (int tap = PLUMB_TAPS - taps; tap < PLUMB_TAPS; tap++) {
      double path = m->output[p * m->width + i] * m->weights[i * PLUMB_TAPS + tap] *
                    m->input[i * m->width + q];
      total += path * path;
    }
  return total;
}

// Each is [cells of a tile, output pixels].
typedef struct coefficients {
  double noise[MAX_CELLS * MAX_PIXELS], terms[MAX_CELLS * MAX_PIXELS];
} coefficients;

static coefficients coefficients_for(const plumb_weight_profile *profile,
                                     const plumb_winograd_variant *m) {
  double steps = fmin((double)profile->channels, MAX_KC);
  double variance =
      (transform_variance + variance_per_channel * steps) * pow(0x1p-24 / allowed_error, 2);
  int pixels = m->outputs * m->outputs;
  const int *taps = profile->taps;
  coefficients k = {0};
  for (int q = 0; q < m->width * m->width; q++)
    for (int p = 0; p < pixels; p++) {
      int at = q * pixels + p;
      int row = p / m->outputs, column = p % m->outputs, i = q / m->width, j = q % m->width;
      k.noise[at] = variance * gain(m, taps[0], row, i) * gain(m, taps[1], column, j);
      int down = i - row - (PLUMB_TAPS - taps[0]), across = j - column - (PLUMB_TAPS - taps[1]);
      if (down < 0 || down >= taps[0] || across < 0 || across >= taps[1]) continue;
      k.terms[at] = profile->coverage[down * taps[1] + across];
      // Terms t are worth (Σ t)² / Σ t² equal ones, and energy / spread² bounds their squares.
      k.noise[at] += min_effective_terms * pow(k.terms[at] / profile->spread, 2);
    }
  return k;
}

// The size of an input with which the channel contributes as much as any other. Training leaves
// some channels with next to no weight in most outputs, and their inputs do not make up for that.
static double ordinary_input(const plumb_weight_profile *profile, int64_t channel) {
  double typical = profile->typical[channel];
  bool is_dead = profile->low[channel] <= PLUMB_NEGLIGIBLE * typical;
  return 1 / (is_dead ? profile->high[channel] : typical);
}

bool plumb_guard_seldom_fires(const plumb_weight_profile *profile,
                              const plumb_winograd_variant *m) {
  double magnitude = 0, energy = 0;
  for (int64_t c = 0; c < profile->channels; c++) {
    double x = ordinary_input(profile, c);
    magnitude += profile->low[c] * x;
    energy += pow(profile->high[c] * x, 2);
  }
  coefficients k = coefficients_for(profile, m);
  int pixels = m->outputs * m->outputs;
  for (int p = 0; p < pixels; p++) {
    double noise = 0, terms = 0;
    for (int q = 0; q < m->width * m->width; q++) {
      noise += k.noise[q * pixels + p] * energy;
      terms += k.terms[q * pixels + p] * magnitude;
    }
    if (!(unevenness * sqrt(noise) < terms)) return false;
  }
  return true;
}

static MlirValue constant_of(plumb_builder *b, const double *values, int rank,
                             const int64_t *sizes) {
  plumb_shape shape = plumb_static_shape(b, rank, sizes);
  size_t count = (size_t)plumb_dim_value(plumb_shape_count(&b->symbols, &shape));
  float *narrow = PLUMB_NEW(b->arena, float, count);
  for (size_t i = 0; i < count; i++) narrow[i] = (float)values[i];
  return plumb_constant(b, PLUMB_F32, &shape, narrow);
}

plumb_winograd_guard plumb_make_guard(plumb_builder *b, const plumb_weight_profile *profile,
                                      const plumb_winograd_variant *m) {
  double *low = PLUMB_NEW(b->arena, double, (size_t)profile->channels);
  double *high_squared = PLUMB_NEW(b->arena, double, (size_t)profile->channels);
  for (int64_t c = 0; c < profile->channels; c++) {
    low[c] = sqrt(square_scale) * profile->low[c];
    high_squared[c] = square_scale * profile->high[c] * profile->high[c];
  }
  coefficients k = coefficients_for(profile, m);
  int64_t sizes[] = {m->width, m->width, (int64_t)m->outputs * m->outputs};
  plumb_winograd_guard guard = {.matrices = *m};
  guard.low = constant_of(b, low, 1, &profile->channels);
  guard.high_squared = constant_of(b, high_squared, 1, &profile->channels);
  guard.noise = constant_of(b, k.noise, 3, sizes);
  guard.terms = constant_of(b, k.terms, 3, sizes);
  return guard;
}

plumb_pixel_norms plumb_measure_pixels(plumb_builder *b, const plumb_winograd_guard *guard,
                                       MlirValue padded) {
  // The two sums share no step. A shared |x| would be stored, and not fused into each of them.
  MlirValue terms = plumb_unary(b, PLUMB_ABS, plumb_mul(b, padded, guard->low));
  MlirValue magnitude = plumb_reduce(b, PLUMB_ADD, terms, plumb_axis(3));
  MlirValue size = plumb_unary(b, PLUMB_ABS, padded);
  MlirValue factor =
      plumb_binary_with(b, PLUMB_ADD, plumb_mul(b, size, guard->high_squared), linear_scale);
  MlirValue energy = plumb_reduce(b, PLUMB_ADD, plumb_mul(b, size, factor), plumb_axis(3));
  magnitude = plumb_tiles_of(b, magnitude, &guard->matrices);
  return (plumb_pixel_norms){magnitude, plumb_tiles_of(b, energy, &guard->matrices)};
}

// Clears the flags of the pixels that lie at `size` or beyond on `axis`, which is 1 or 2.
static MlirValue clear_beyond(plumb_builder *b, MlirValue flags, int axis, plumb_dim size,
                              int outputs) {
  plumb_dim tiles = plumb_size_of(b, flags, axis);
  if (plumb_dim_times(tiles, outputs) == size) return flags;
  int64_t pixels = (int64_t)outputs * outputs;
  double offsets[MAX_PIXELS] = {0};
  for (int p = 0; p < pixels; p++) offsets[p] = axis == 1 ? p / outputs : p % outputs;
  MlirValue first = plumb_unsqueeze(b, plumb_iota(b, tiles), plumb_axis_range(1, 6 - axis));
  first = plumb_broadcast(b, first, plumb_shape_of(b, flags));
  first = plumb_binary_with(b, PLUMB_MUL, first, outputs);
  MlirValue at = plumb_add(b, first, plumb_cast(b, constant_of(b, offsets, 1, &pixels), PLUMB_I64));
  MlirValue inside = plumb_binary(b, PLUMB_LESS, at, plumb_size(b, PLUMB_I64, size));
  return plumb_binary(b, PLUMB_AND, flags, inside);
}

MlirValue plumb_flag_inaccurate_pixels(plumb_builder *b, const plumb_winograd_guard *guard,
                                       plumb_pixel_norms norms, const plumb_shape *result) {
  // The sums are [n, tile row, tile column, 1, 1, output pixels].
  plumb_axes cells = plumb_axis(3) | plumb_axis(4);
  MlirValue noise = plumb_reduce(b, PLUMB_ADD, plumb_mul(b, norms.energy, guard->noise), cells);
  MlirValue terms = plumb_reduce(b, PLUMB_ADD, plumb_mul(b, norms.magnitude, guard->terms), cells);
  // If both sides are infinite their difference is NaN, which fails.
  MlirValue excess = plumb_sub(b, noise, plumb_mul(b, terms, terms));
  MlirValue flags = plumb_unary(b, PLUMB_NOT, plumb_binary_with(b, PLUMB_LESS_EQUAL, excess, 0));
  for (int axis = 1; axis <= 2; axis++)
    flags = clear_beyond(b, flags, axis, result->dims[axis], guard->matrices.outputs);
  return plumb_squeeze(b, flags, cells);
}
