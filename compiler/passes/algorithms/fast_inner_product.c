// fast_inner_product.c: gives a matmul the operands that Winograd's fast inner product needs, if
// it is large enough to gain and its weights suit the algorithm. ir/encoding/balanced_blocks.h
// describes both.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/encoding/balanced_blocks.h"
#include "ir/encoding/panels.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"
#include "support/fatal.h"

// Balancing an element of A costs as much as the algorithm saves on about 50 columns. With a short
// K the plain kernel wins, since it hides the stores of its results behind its FMAs.
enum { MIN_COLUMNS = 192, MIN_K_RUN = 192 };
// Overlapping windows are written out one by one, which may take this many times their image.
enum { MAX_EXPANSION = 3 };
// Starting and finishing a tile takes as long as this many steps of K.
enum { TILE_OVERHEAD = 12 };
// A block of B that is longer than this evicts A from L1, and took 4% longer on Zen 5.
enum { LONGEST_IN_L1 = 192, BEYOND_L1_PERCENT = 104 };
// The search for a ReLU looks through this many operations. The limit keeps the pass linear.
enum { MAX_PADS_AND_CASTS = 8 };

// A weight b below t = RMS / 16 counts as (1 - |b| / t)² of a zero. If a column has Z such zeros,
// and a row a counts for n equal elements, then by Cauchy and Schwarz Σ|a b| >= t ‖a‖ (√n - √Z). A
// row passes its own test only with n > 32, so its terms cannot be small beside its norm. Of 256
// normal weights, 4 count as zeros.
static const float small_ratio = 1.0F / 16, max_zeros = 14;
// A plain sum of weights on a grid of this many bits is exact on whole-number data.
enum { GRID_BITS = 10 };
// Within these, factors, scales and their reciprocals are all normal numbers.
static const float smallest_scale = 0x1p-100F, largest_scale = 0x1p100F;

typedef float panel_row[PLUMB_PANEL];

// Packed weights [panels, K, 16], where K is one or more runs along its last axis.
typedef struct weights {
  const char *data;
  const float *halves;  // The value of each 16 bits, if the weights have that many.
  int64_t panels, k, run_length;
  int64_t block, blocks_per_run, blocks;
  panel_row *panel;  // The one that was read last, as f32.
} weights;

// The constant operands, in the arena.
typedef struct balance {
  float *factors;      // [K]
  float *reciprocals;  // [blocks, block]
  panel_row *columns;  // [blocks, panels]
  bool is_known, suits;
} balance;

// The length that wastes least on padding and on overhead.
static int64_t choose_block(int64_t run_length) {
  int64_t best = 0, least = INT64_MAX;
  for (int64_t block = PLUMB_SHORTEST_BALANCED; block <= PLUMB_LONGEST_BALANCED;
       block += PLUMB_BALANCED_UNIT) {
    int64_t count = (run_length + block - 1) / block;
    int64_t steps =
        count * (block + TILE_OVERHEAD) * (block > LONGEST_IN_L1 ? BEYOND_L1_PERCENT : 100);
    if (steps < least) best = block, least = steps;
  }
  return best;
}

static void read_panel(const weights *w, int64_t panel) {
  int64_t count = w->k * PLUMB_PANEL;
  float *to = w->panel[0];
  if (!w->halves) {
    memcpy(to, w->data + panel * count * (int64_t)sizeof *to, (size_t)count * sizeof *to);
    return;
  }
  for (int64_t i = 0; i < count; i++) {
    uint16_t bits;
    memcpy(&bits, w->data + (panel * count + i) * (int64_t)sizeof bits, sizeof bits);
    to[i] = w->halves[bits];
  }
}

// A table is several times faster than decoding each weight.
static const float *values_of(plumb_table *known, plumb_type type) {
  if (type == PLUMB_F32) return NULL;
  float **values = (float **)plumb_table_at(known, &type, sizeof type);
  if (*values) return *values;
  *values = PLUMB_NEW(known->arena, float, UINT16_MAX + 1);
  for (int bits = 0; bits <= UINT16_MAX; bits++)
    (*values)[bits] = (float)plumb_number_load(type, &(uint16_t){(uint16_t)bits}, 0).real;
  return *values;
}

static float nearest_power_of_two(float x) { return ldexpf(1, ilogbf(x * (float)M_SQRT2)); }

// A fixed sequence that has no period, from the top bit of a multiplicative hash of k².
static float mixed_sign(int64_t k) {
  return (uint64_t)k * (uint64_t)k * 0x9e3779b97f4a7c15U >> 63 ? -1 : 1;
}

// A row's factor is its mean magnitude, where each column counts alike. It is 0 for a row of zeros.
// Returns false if a weight is not finite.
static bool find_factors(const weights *w, float *factors) {
  panel_row *sums = plumb_need(calloc((size_t)w->k, sizeof *sums));
  bool is_finite = true;
  for (int64_t p = 0; p < w->panels; p++) {
    read_panel(w, p);
    panel_row share = {0};
    for (int64_t k = 0; k < w->k; k++)
      for (int j = 0; j < PLUMB_PANEL; j++) share[j] += fabsf(w->panel[k][j]);
    for (int j = 0; j < PLUMB_PANEL; j++) {
      is_finite = is_finite && isfinite(share[j]);
      share[j] = 1 / fmaxf(share[j], smallest_scale);
    }
    // A weight adds at least its column's smallest share, so only zeros leave a sum at 0.
    for (int64_t k = 0; k < w->k; k++)
      for (int j = 0; j < PLUMB_PANEL; j++)
        sums[k][j] += fabsf(w->panel[k][j]) * share[j] + (w->panel[k][j] != 0 ? 0x1p-126F : 0);
  }
  float largest = 0;
  for (int64_t k = 0; k < w->k; k++) {
    for (int j = 0; j < PLUMB_PANEL; j++) factors[k] += sums[k][j];
    largest = fmaxf(largest, factors[k]);
  }
  free(sums);
  for (int64_t k = 0; k < w->k && is_finite; k++)
    if (factors[k] != 0)
      factors[k] =
          mixed_sign(k) * nearest_power_of_two(fmaxf(factors[k] / largest, smallest_scale));
  return is_finite;
}

// Whether each of a column's weights is a whole number, or a short binary fraction.
static bool is_on_grid(const panel_row *rows, int64_t length, int column, float largest) {
  float unit = fminf(1, ldexpf(1, ilogbf(largest) - GRID_BITS));
  for (int64_t i = 0; i < length; i++)
    if (fmodf(rows[i][column], unit) != 0) return false;
  return true;
}

// Writes the scales of one block of a panel, and returns whether all of its
// columns suit the algorithm. `rows` has `length` of them, and the rest of the block is padding.
static bool balance_block(const panel_row *rows, int64_t length, int64_t block,
                          const float *reciprocals, float *scales) {
  panel_row x[PLUMB_LONGEST_BALANCED], largest = {0}, top = {0}, unit, squares = {0};
  for (int64_t i = 0; i < length; i++) {
    for (int j = 0; j < PLUMB_PANEL; j++) {
      x[i][j] = rows[i][j] * reciprocals[i];
      largest[j] = largest[j] > fabsf(rows[i][j]) ? largest[j] : fabsf(rows[i][j]);
      top[j] = top[j] > fabsf(x[i][j]) ? top[j] : fabsf(x[i][j]);
    }
  }
  // The squares are of numbers near 1, so that they neither overflow nor underflow.
  for (int j = 0; j < PLUMB_PANEL; j++)
    unit[j] = 1 / nearest_power_of_two(fminf(fmaxf(top[j], smallest_scale), largest_scale));
  for (int64_t i = 0; i < length; i++) {
    for (int j = 0; j < PLUMB_PANEL; j++) {
      x[i][j] *= unit[j];
      squares[j] += x[i][j] * x[i][j];
    }
  }

  panel_row per_small, zeros = {0};
  for (int j = 0; j < PLUMB_PANEL; j++)
    per_small[j] = 1 / (small_ratio * sqrtf(fmaxf(squares[j], smallest_scale) / (float)block));
  for (int64_t i = 0; i < length; i++) {
    if (reciprocals[i] == 0) continue;  // The factor makes A's element 0 too.
    for (int j = 0; j < PLUMB_PANEL; j++) {
      float shortfall = 1 - fabsf(x[i][j]) * per_small[j];
      zeros[j] += shortfall > 0 ? shortfall * shortfall : 0;
    }
  }

  bool all_suit = true;
  for (int j = 0; j < PLUMB_PANEL; j++) {
    if (largest[j] == 0) continue;  // Its scale of 0 gives exact zeros.
    if (top[j] < smallest_scale || top[j] > largest_scale || zeros[j] > max_zeros ||
        is_on_grid(rows, length, j, largest[j])) {
      scales[j] = -1;
      all_suit = false;
      continue;
    }
    scales[j] = nearest_power_of_two(sqrtf(squares[j] / (float)block)) / unit[j];
  }
  return all_suit;
}

// Returns whether at least three quarters of the panels' blocks suit the algorithm.
static bool balance_weights(plumb_arena *arena, const weights *w, balance *out) {
  out->factors = PLUMB_NEW(arena, float, (size_t)w->k);
  if (!find_factors(w, out->factors)) return false;
  out->reciprocals = PLUMB_NEW(arena, float, (size_t)(w->blocks * w->block));
  for (int64_t k = 0; k < w->k; k++) {
    int64_t padded = k / w->run_length * w->blocks_per_run * w->block + k % w->run_length;
    out->reciprocals[padded] = out->factors[k] != 0 ? 1 / out->factors[k] : 0;
  }
  out->columns = PLUMB_NEW(arena, panel_row, (size_t)(w->blocks * w->panels));
  int64_t spare = w->blocks * w->panels / 4;
  for (int64_t p = 0; p < w->panels && spare >= 0; p++) {
    read_panel(w, p);
    for (int64_t i = 0; i < w->blocks; i++) {
      int64_t in_run = i % w->blocks_per_run * w->block, left = w->run_length - in_run;
      spare -= !balance_block(w->panel + i / w->blocks_per_run * w->run_length + in_run,
                              left < w->block ? left : w->block, w->block,
                              out->reciprocals + i * w->block, out->columns[i * w->panels + p]);
    }
  }
  return spare >= 0;
}

// Whether x is the result of a ReLU, perhaps padded or widened. Its zeros make so many rows fail
// their test that the others do not repay the balancing.
static bool is_relu(plumb_builder *b, MlirValue x) {
  x = plumb_strip_views(b, x);
  for (int i = 0; i < MAX_PADS_AND_CASTS; i++) {
    if (plumb_maker_of(b, x) != PLUMB_OP_PAD && !plumb_is_map(b, x, PLUMB_CAST)) break;
    x = plumb_strip_views(b, plumb_operand(plumb_producer(x), 0));
  }
  if (!plumb_is_map(b, x, PLUMB_MAX) || !plumb_is_float(plumb_type_of(b, x))) return false;
  MlirOperation max = plumb_producer(x);
  return plumb_is_splat_of(b, plumb_operand(max, 0), 0) ||
         plumb_is_splat_of(b, plumb_operand(max, 1), 0);
}

static bool is_worthwhile(plumb_builder *b, MlirOperation op) {
  if (!plumb_is_packed_matmul(b, op) || plumb_allows_fast_product(b, op) || plumb_get_batch(op) ||
      !plumb_get_depth(op))
    return false;
  MlirValue lhs = plumb_operand(op, 0), rhs = plumb_operand(op, 1), y = plumb_result(op);
  if (plumb_type_of(b, lhs) != PLUMB_F32 || plumb_panels_of(b, rhs).columns != PLUMB_PANEL ||
      !plumb_is_dense_constant(b, rhs) || is_relu(b, lhs))
    return false;
  const plumb_shape *shape = plumb_shape_of(b, y);
  plumb_dim rows = plumb_shape_product(&b->symbols, shape, plumb_axis_range(0, shape->rank - 1));
  return plumb_dim_estimate_or(rows, plumb_dim_range(rows).high) >= PLUMB_FAST_PRODUCT_MIN_ROWS &&
         plumb_dim_at_least(plumb_size_of(b, y, -1), MIN_COLUMNS) &&
         plumb_dim_at_least(plumb_size_of(b, lhs, -1), MIN_K_RUN) &&
         plumb_dim_estimate(plumb_count_of(b, lhs)) / MAX_EXPANSION <=
             plumb_dim_estimate(plumb_count_of(b, plumb_strip_views(b, lhs)));
}

static MlirValue f32_constant(plumb_builder *b, int rank, const int64_t *sizes, const void *data) {
  plumb_shape shape = plumb_static_shape(b, rank, sizes);
  return plumb_constant(b, PLUMB_F32, &shape, data);
}

typedef struct memo {
  plumb_table balances, halves;  // By the weights, and by their type.
} memo;

static void rewrite(plumb_builder *b, MlirOperation op, void *user) {
  memo *known = user;
  if (!is_worthwhile(b, op)) return;
  MlirValue lhs = plumb_operand(op, 0), rhs = plumb_operand(op, 1);
  int k_rank = (int)plumb_get_depth(op);
  int64_t k_sizes[PLUMB_RANK_LIMIT];
  weights w = {.halves = values_of(&known->halves, plumb_type_of(b, rhs)), .k = 1};
  for (int i = 0; i < k_rank; i++)
    w.k *= k_sizes[i] = plumb_dim_value(plumb_size_of(b, rhs, i + 1));
  w.panels = plumb_dim_value(plumb_size_of(b, rhs, 0));
  w.run_length = k_sizes[k_rank - 1];
  w.block = choose_block(w.run_length);
  w.blocks_per_run = (w.run_length + w.block - 1) / w.block;
  w.blocks = w.k / w.run_length * w.blocks_per_run;

  balance *found = PLUMB_RECORD_FOR(&known->balances, balance, rhs.ptr);
  if (!found->is_known) {
    plumb_require_memory(b, (size_t)w.k, 2 * sizeof *w.panel);
    plumb_elements elements = plumb_read_constant(b, rhs);
    w.data = elements.data;
    w.panel = plumb_need(malloc((size_t)w.k * sizeof *w.panel));
    found->suits = balance_weights(b->arena, &w, found);
    found->is_known = true;
    free(w.panel);
    free(elements.owned);
  }
  if (!found->suits) return;

  MlirValue scaled = plumb_mul(b, lhs, f32_constant(b, k_rank, k_sizes, found->factors));
  plumb_shape shape = plumb_balanced_shape(b, plumb_shape_of(b, lhs), k_rank, w.block);
  MlirOperation balanced =
      plumb_create_value(b, PLUMB_OP_BALANCE_BLOCKS, 1, &scaled, PLUMB_F32, &shape);
  plumb_set_depth(b, balanced, k_rank);
  MlirValue reciprocals = f32_constant(b, 2, (int64_t[]){w.blocks, w.block}, found->reciprocals);
  MlirValue columns =
      f32_constant(b, 3, (int64_t[]){w.blocks, w.panels, PLUMB_PANEL}, found->columns);
  MlirValue operands[] = {lhs, rhs, plumb_result(balanced), reciprocals, columns};
  mlirOperationSetOperands(op, PLUMB_COUNT(operands), operands);
}

void plumb_fast_inner_product(plumb_builder *b, MlirOperation function) {
  memo known = {.balances.arena = b->arena, .halves.arena = b->arena};
  plumb_walk(b, function, rewrite, &known);
}
