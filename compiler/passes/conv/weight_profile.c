#include "passes/conv/weight_profile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/tensor/constants.h"

enum { MAX_TAPS = PLUMB_TAPS * PLUMB_TAPS };

// Among normal weights, the weakest of a few hundred kernels has about this share of the typical
// magnitude. `low` is never more, which leaves room for the luck of which weights an input meets.
static const double low_share = 0.35;
// In trained weights, one kernel in a hundred is weaker still. `low` may be this many times the
// weakest kernel. The margin above covers that, unless all the data of a window lies in such
// channels.
static const double weakest_excess = 2;
// `high` is at least this many times the typical magnitude, as it is in trained weights. If all the
// kernels are alike, every output comes near the estimated error, and some exceed it.
static const double high_multiple = 4;
// With scales between these, no product of inputs that pass the guard underflows or overflows.
static const double smallest_scale = 0x1p-70, largest_scale = 0x1p40, smallest_high = 0x1p-40;

typedef struct kernel {
  double taps[MAX_TAPS];
  double mean, rms;  // Of their magnitudes.
} kernel;

typedef struct filters {
  const char *data;
  int64_t channels, outputs;
  int taps;        // Of a whole kernel.
  double *scales;  // Of each output. One whose weights are all zero has 0, and is always exact.
} filters;

static kernel kernel_at(const filters *f, int64_t channel, int64_t output) {
  kernel k = {0};
  for (int t = 0; t < f->taps; t++) {
    float weight;
    int64_t index = (t * f->channels + channel) * f->outputs + output;
    memcpy(&weight, f->data + index * (int64_t)sizeof weight, sizeof weight);
    k.taps[t] = weight;
    k.mean += fabs(k.taps[t]);
    k.rms += k.taps[t] * k.taps[t];
  }
  k.mean /= f->taps;
  k.rms = sqrt(k.rms / f->taps);
  return k;
}

// Whether the output's weights are whole numbers, or short binary fractions such as sixteenths. A
// direct sum of those is exact on whole-number data.
static bool is_fixed_point(const filters *f, int64_t output, double largest) {
  enum { BITS = 10 };
  double unit = fmin(1, ldexp(1, ilogb(largest) - BITS));
  for (int64_t c = 0; c < f->channels; c++) {
    kernel k = kernel_at(f, c, output);
    for (int t = 0; t < f->taps; t++)
      if (fmod(k.taps[t], unit) != 0) return false;
  }
  return true;
}

// A weight far below the rest of its kernel has small terms, but suffers the errors of the whole
// kernel. In normal and in trained weights, a fraction of at most 2r is below r times its kernel's
// RMS.
static const double small_ratios[] = {0x1p-6, 0x1p-10};
static bool is_sparse(int64_t small, int64_t count, double ratio) {
  return (double)small > 6 + 5 * ratio * (double)count;
}

// Sets the output's scale to its mean magnitude, and returns whether its weights suit the
// algorithm.
static bool screen_output(filters *f, int64_t output) {
  double minimum = 0, maximum = 0, total = 0;
  int64_t small[PLUMB_COUNT(small_ratios)] = {0};
  for (int64_t c = 0; c < f->channels; c++) {
    kernel k = kernel_at(f, c, output);
    total += k.mean;
    for (int t = 0; t < f->taps; t++) {
      minimum = k.taps[t] < minimum ? k.taps[t] : minimum;
      maximum = k.taps[t] > maximum ? k.taps[t] : maximum;
      for (size_t i = 0; i < PLUMB_COUNT(small); i++)
        small[i] += fabs(k.taps[t]) < small_ratios[i] * k.rms;
    }
  }
  f->scales[output] = total / (double)f->channels;
  if (total == 0) return true;
  for (size_t i = 0; i < PLUMB_COUNT(small); i++)
    if (is_sparse(small[i], f->taps * f->channels, small_ratios[i])) return false;
  return isfinite(total) && minimum < 0 && maximum > 0 &&
         !is_fixed_point(f, output, fmax(-minimum, maximum));
}

static void find_typical(const filters *f, plumb_weight_profile *p) {
  for (int64_t c = 0; c < f->channels; c++) {
    double total = 0, count = 0;
    for (int64_t o = 0; o < f->outputs; o++) {
      if (f->scales[o] == 0) continue;
      total += kernel_at(f, c, o).mean / f->scales[o];
      count++;
    }
    p->typical[c] = count ? total / count : 0;
  }
}

// Refits each output's scale so that channels with smaller weights count as much as the others.
// Those with next to none are left out: one output may hold all that is left of them.
static void refit_scales(filters *f, const plumb_weight_profile *p) {
  for (int64_t o = 0; o < f->outputs; o++) {
    double total = 0, count = 0;
    for (int64_t c = 0; c < f->channels; c++) {
      if (p->typical[c] < PLUMB_NEGLIGIBLE) continue;
      total += kernel_at(f, c, o).mean / p->typical[c];
      count++;
    }
    if (total > 0) f->scales[o] = total / count;
  }
}

// Where the signs of an output's weights agree, the partial sums on positive data grow with the
// number of channels and not with its root, and so do their roundings. Returns the largest such
// factor. A whole kernel of one sign counts for more than single taps, since the transform adds its
// taps up. The shares are measured.
static double find_coherence(const filters *f, const plumb_weight_profile *p) {
  const double share_of_taps = 0.4;
  double largest = 0;
  for (int64_t o = 0; o < f->outputs; o++) {
    double sums[MAX_TAPS] = {0};
    for (int64_t c = 0; c < f->channels; c++) {
      double unit = p->typical[c] * f->scales[o], together = 0, apart = 0;
      if (unit == 0) continue;
      kernel k = kernel_at(f, c, o);
      unit = fmax(unit, k.mean / high_multiple);  // An outlier raises its own channel's `high`.
      for (int t = 0; t < f->taps; t++) {
        sums[t] += k.taps[t] / unit;
        together += sums[t];
        apart += fabs(sums[t]);
      }
      largest = fmax(largest, fmax(fabs(together), share_of_taps * apart) / f->taps);
    }
  }
  return largest / sqrt((double)f->channels);
}

static void find_bounds(const filters *f, plumb_weight_profile *p) {
  double multiple = fmax(high_multiple, find_coherence(f, p));
  for (int64_t c = 0; c < f->channels; c++) {
    p->low[c] = low_share * p->typical[c];
    p->high[c] = multiple * p->typical[c];
    for (int64_t o = 0; o < f->outputs; o++) {
      if (f->scales[o] == 0) continue;
      kernel k = kernel_at(f, c, o);
      p->low[c] = fmin(p->low[c], weakest_excess * k.mean / f->scales[o]);
      p->high[c] = fmax(p->high[c], k.rms / f->scales[o]);
    }
  }
}

static void find_coverage(const filters *f, plumb_weight_profile *p) {
  for (int t = 0; t < f->taps; t++) p->coverage[t] = 1;
  for (int64_t o = 0; o < f->outputs; o++) {
    double shares[MAX_TAPS] = {0}, count = 0;
    for (int64_t c = 0; c < f->channels; c++) {
      double low = p->low[c] * f->scales[o];
      if (low == 0) continue;
      kernel k = kernel_at(f, c, o);
      count++;
      for (int t = 0; t < f->taps; t++)
        shares[t] += fabs(k.taps[t]) < low ? fabs(k.taps[t]) / low : 1;
    }
    for (int t = 0; count && t < f->taps; t++)
      p->coverage[t] = fmin(p->coverage[t], shares[t] / count);
  }
}

static int compare_reals(const void *x, const void *y) {
  return (*(const double *)x > *(const double *)y) - (*(const double *)x < *(const double *)y);
}

// Takes the median of high / low as the spread, and raises `high` where it is less. False if most
// channels have a kernel of zeros.
static bool find_spread(plumb_weight_profile *p, double *ratios) {
  size_t count = 0;
  for (int64_t c = 0; c < p->channels; c++)
    if (p->high[c] > 0) ratios[count++] = p->low[c] > 0 ? p->high[c] / p->low[c] : INFINITY;
  qsort(ratios, count, sizeof *ratios, compare_reals);
  p->spread = count ? ratios[count / 2] : INFINITY;
  if (isinf(p->spread)) return false;
  for (int64_t c = 0; c < p->channels; c++) p->high[c] = fmax(p->high[c], p->spread * p->low[c]);
  return true;
}

// Makes the largest `high` 1. False if an output's scale is then out of range.
static bool normalize(const filters *f, plumb_weight_profile *p) {
  double largest = 0;
  for (int64_t c = 0; c < p->channels; c++) largest = fmax(largest, p->high[c]);
  for (int64_t c = 0; c < p->channels; c++) {
    p->typical[c] /= largest;
    p->low[c] /= largest;
    p->high[c] = fmax(p->high[c] / largest, smallest_high);
  }
  for (int64_t o = 0; o < f->outputs; o++) {
    double scale = f->scales[o] * largest;
    if (scale != 0 && (scale < smallest_scale || scale > largest_scale)) return false;
  }
  return true;
}

static bool fill_profile(plumb_arena *arena, filters *f, plumb_weight_profile *p) {
  for (int64_t o = 0; o < f->outputs; o++)
    if (!screen_output(f, o)) return false;
  find_typical(f, p);
  refit_scales(f, p);
  find_typical(f, p);
  find_bounds(f, p);
  find_coverage(f, p);
  return find_spread(p, PLUMB_NEW(arena, double, (size_t)p->channels)) && normalize(f, p);
}

const plumb_weight_profile *plumb_profile_weights(plumb_builder *b, MlirValue weights) {
  filters f = {.channels = plumb_dim_value(plumb_size_of(b, weights, 2)),
               .outputs = plumb_dim_value(plumb_size_of(b, weights, 3))};
  f.scales = PLUMB_NEW(b->arena, double, (size_t)f.outputs);
  plumb_weight_profile *p = PLUMB_NEW(b->arena, plumb_weight_profile, 1);
  p->channels = f.channels;
  for (int i = 0; i < 2; i++) p->taps[i] = (int)plumb_dim_value(plumb_size_of(b, weights, i));
  f.taps = p->taps[0] * p->taps[1];
  p->typical = PLUMB_NEW(b->arena, double, (size_t)f.channels);
  p->low = PLUMB_NEW(b->arena, double, (size_t)f.channels);
  p->high = PLUMB_NEW(b->arena, double, (size_t)f.channels);
  plumb_elements elements = plumb_read_constant(b, weights);
  f.data = elements.data;
  bool suits = fill_profile(b->arena, &f, p);
  free(elements.owned);
  return suits ? p : NULL;
}
