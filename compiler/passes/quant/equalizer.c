#include "passes/quant/equalizer.h"

#include <math.h>

#include "ir/tensor/number.h"

enum { DIRECTIONS = PLUMB_WHITENED_DIRECTIONS };
enum { SAMPLED_ROWS = 4096 };  // About so many show the directions as well as all do.

static void subtract_means(const plumb_equalizer *e, float *weights, int64_t k) {
  for (int64_t i = 0; e->means && i < k; i++) weights[i] -= e->means[i];
}

void plumb_equalize_row(const plumb_equalizer *e, float *weights, int64_t k) {
  subtract_means(e, weights, k);
  for (int64_t i = 0; i < k; i++) weights[i] /= e->factors[i];
  if (!e->basis) return;
  float along[DIRECTIONS] = {0};
  for (int64_t i = 0; i < k; i++)
    for (int j = 0; j < DIRECTIONS; j++) along[j] += weights[i] * e->basis[i * DIRECTIONS + j];
  for (int j = 0; j < DIRECTIONS; j++)
    for (int64_t i = 0; i < k; i++) weights[i] += along[j] * e->whitening[j * k + i];
}

static void add_row(void *user, int64_t row, float *weights, int64_t k) {
  (void)row;
  double *sums = user;
  for (int64_t i = 0; i < k; i++) sums[i] += weights[i];
}

void plumb_find_means(plumb_arena *arena, plumb_equalizer *e, plumb_weight_rows from) {
  double *sums = PLUMB_NEW(arena, double, (size_t)from.k);
  plumb_visit_rows(from, 1, add_row, sums);
  e->means = PLUMB_NEW(arena, float, (size_t)from.k);
  // They are rounded to the weights' type, since the activations may have no wider one.
  for (int64_t i = 0; i < from.k; i++)
    e->means[i] =
        (float)plumb_number_round(from.type, (plumb_number){.real = sums[i] / (double)from.rows})
            .real;
}

// What a visitor of rows adds to.
typedef struct tally {
  const plumb_equalizer *e;
  double *sums;             // [k].
  const double *direction;  // [k], for multiply_by_covariance.
  double energy;            // The same adds the squares of all weights here.
} tally;

// Each row has scales of its own, so a row counts by its shape and not by its size.
static void add_energies(void *user, int64_t row, float *weights, int64_t k) {
  (void)row;
  tally *t = user;
  subtract_means(t->e, weights, k);
  double total = 0;
  for (int64_t i = 0; i < k; i++) total += (double)weights[i] * weights[i];
  double share = total > 0 ? 1 / total : 0;
  for (int64_t i = 0; i < k; i++) t->sums[i] += share * weights[i] * weights[i];
}

void plumb_add_channel_energies(const plumb_equalizer *e, plumb_weight_rows from,
                                double *energies) {
  plumb_visit_rows(from, 1, add_energies, &(tally){.e = e, .sums = energies});
}

void plumb_find_factors(plumb_arena *arena, plumb_equalizer *e, const double *energies, int64_t k) {
  // A channel with still larger weights keeps some of its size, and so of its precision. On
  // SmolLM2, this limit gave a lower KL divergence than 1, 1.3 and 4 did.
  const double largest = 2;
  double mean = 0;
  for (int64_t i = 0; i < k; i++) mean += energies[i] / (double)k;
  e->factors = PLUMB_NEW(arena, float, (size_t)k);
  for (int64_t i = 0; i < k; i++) {
    double size = mean > 0 ? sqrt(energies[i] / mean) : 1;
    plumb_number factor = {.real = fmax(fmin(size / largest, 1), 1.0 / PLUMB_EQUALIZER_RANGE)};
    e->factors[i] = (float)plumb_number_round(PLUMB_BF16, factor).real;
  }
}

static void multiply_by_covariance(void *user, int64_t row, float *weights, int64_t k) {
  (void)row;
  tally *t = user;
  plumb_equalize_row(t->e, weights, k);
  double along = 0, energy = 0;
  for (int64_t i = 0; i < k; i++) {
    along += weights[i] * t->direction[i];
    energy += (double)weights[i] * weights[i];
  }
  for (int64_t i = 0; i < k; i++) t->sums[i] += along * weights[i];
  t->energy += energy;
}

static double dot(const double *x, const double *y, int64_t k) {
  double sum = 0;
  for (int64_t i = 0; i < k; i++) sum += x[i] * y[i];
  return sum;
}

// Lanczos's iteration gives an orthonormal basis B that nearly holds the extreme eigenvectors of
// the rows' covariance C, and in which T = Bᵀ C B is tridiagonal. It starts from the means, since
// the mean activations of a head lie close to C⁻¹ means. If Uᵀ U is T over the variance of the
// other directions, then U is bidiagonal, and A = I + B (U - I) Bᵀ whitens within B.
void plumb_find_whitening(plumb_arena *arena, plumb_equalizer *e, plumb_weight_rows from) {
  int64_t k = from.k;
  double *basis =
      PLUMB_NEW(arena, double, (size_t)((DIRECTIONS + 1) * k));      // Bᵀ, and one more row.
  double diagonal[DIRECTIONS], above[DIRECTIONS] = {0}, energy = 0;  // First T's, then U's.
  for (int64_t i = 0; i < k; i++) basis[i] = (double)e->means[i] / e->factors[i];
  for (int j = 0; j < DIRECTIONS; j++) {
    double *direction = basis + j * k, *next = direction + k;
    double length = sqrt(dot(direction, direction, k));
    if (!(length > 1e-6 * energy / (double)k)) return;
    if (j) above[j - 1] = length;
    for (int64_t i = 0; i < k; i++) direction[i] /= length;
    tally t = {.e = e, .sums = next, .direction = direction};
    plumb_visit_rows(from, from.rows / SAMPLED_ROWS + 1, multiply_by_covariance, &t);
    energy = t.energy;
    diagonal[j] = dot(next, direction, k);
    // What rounding leaves of a large eigenvector would grow with each step, so this is done twice.
    for (int turn = 0; turn < 2; turn++)
      for (const double *earlier = basis; earlier < next; earlier += k) {
        double overlap = dot(next, earlier, k);
        for (int64_t i = 0; i < k; i++) next[i] -= overlap * earlier[i];
      }
  }

  // Any U that can be inverted is exact. These bounds keep A well conditioned.
  const double least = 0.25, greatest = 64;
  double variance = energy;
  for (int j = 0; j < DIRECTIONS; j++) variance -= diagonal[j];
  variance /= (double)(k - DIRECTIONS);
  for (int j = 0; j < DIRECTIONS; j++) {
    if (!(diagonal[j] < variance * greatest * greatest)) return;
    double square = diagonal[j] / variance - (j ? above[j - 1] * above[j - 1] : 0);
    diagonal[j] = sqrt(fmax(square, least * least));
    above[j] /= variance * diagonal[j];
  }

  e->basis = PLUMB_NEW(arena, float, (size_t)(DIRECTIONS * k));
  e->whitening = PLUMB_NEW(arena, float, (size_t)(DIRECTIONS * k));
  e->restoring = PLUMB_NEW(arena, float, (size_t)(DIRECTIONS * k));
  for (int64_t i = 0; i < k; i++) {
    double solved = 0;  // An element of U⁻¹ Bᵀ, by back substitution.
    for (int j = DIRECTIONS - 1; j >= 0; j--) {
      double x = basis[j * k + i];
      solved = (x - above[j] * solved) / diagonal[j];
      e->basis[i * DIRECTIONS + j] = (float)x;
      e->whitening[j * k + i] = (float)(solved - x);
      e->restoring[j * k + i] = (float)((diagonal[j] - 1) * x + above[j] * basis[(j + 1) * k + i]);
    }
  }
}
