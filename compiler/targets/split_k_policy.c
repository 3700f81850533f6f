// split_k_policy.c: asks the cost model that chooses tiles about a matmul, whole and in each number
// of pieces. Pieces allow larger tiles, which copy less, without leaving cores idle. But they cost
// a second launch, which reads all their sums.
#include "targets/split_k_policy.h"

#include <math.h>

#include "codegen/gpu/matmul/tiling.h"

// In a sweep of tiles on an H200, each of the five fastest that were split had a K of at least
// 2,304, and pieces of at least 192 words. None with a K of 768 was split. The limits are in words.
enum { MIN_K = 1024, MIN_PIECE = 192 };
// A matmul has too few tiles if half of the cores would get none of 64 x 64, which is the largest
// that those five had.
enum { MAX_RESULTS_PER_CORE = 64 * 64 / 2 };
enum { MAX_PIECES = 128 };  // It only bounds the search.
enum { USUAL_M = 128 };     // For a dynamic M that has no typical size. Tiles are tuned for it too.
enum { WORD_BYTES = 4, CACHE_LINE_BYTES = 128 };
// In that sweep the best split saved up to a quarter of the time, and a fitted model erred by 4% on
// average. So a smaller saving than this is not trusted.
static const double least_saving = 0.1;
// These are an H200's: its clock, and its 4.8 TB/s of memory shared among 132 cores. The cost model
// knows no such limit, so it would promise a gain to a GEMV that waits only for its weights.
static const double cycles_per_microsecond = 1980, words_per_cycle = 4.6;

typedef struct device {
  plumb_gpu_capabilities gpu;
  double launch_cycles;
} device;

// A matmul in some number of pieces, with the tiles that its kernel would have.
typedef struct candidate {
  int pieces;
  plumb_gpu_matmul_size size;
  plumb_tile_choice tiles[PLUMB_MAX_TILE_CHOICES];
} candidate;

static candidate in_pieces(const device *d, plumb_gpu_matmul_size size, plumb_range m, int pieces) {
  size.batch *= pieces;
  size.k_words /= pieces;
  candidate c = {.pieces = pieces, .size = size};
  (void)plumb_choose_tiles(size, m, &d->gpu, c.tiles);
  return c;
}

static double cycles_at(const device *d, const candidate *c, int64_t m) {
  plumb_gpu_matmul_size size = c->size;
  size.m = m;
  const plumb_tile_choice *choice = c->tiles;
  while (choice->m.high < m) choice++;
  double per_word = 1 / (words_per_cycle * d->gpu.cores);
  double columns = (double)size.batch * (double)size.n;
  double cycles = fmax(plumb_matmul_cycles(&choice->tile, &size, &d->gpu),
                       columns * (double)size.k_words * per_word);
  if (c->pieces == 1) return cycles;
  return cycles + d->launch_cycles + columns * (double)m * size.accumulator_words * per_word;
}

// The cycles that the split saves, or 0 if they are too few to trust.
static double saving_at(const device *d, const candidate *whole, const candidate *split,
                        int64_t m) {
  double before = cycles_at(d, whole, m), saving = before - cycles_at(d, split, m);
  return saving >= least_saving * before ? saving : 0;
}

// The outermost axis of K that can be cut into so many pieces, or -1. Pieces of the innermost must
// be whole cache lines, so that their copies stay wide.
static int axis_to_cut(const plumb_deep_matmul *matmul, int pieces) {
  for (int axis = 0; axis < matmul->k.rank; axis++) {
    int64_t size = plumb_dim_value(matmul->k.dims[axis]);
    int64_t bytes = size / pieces * (int64_t)plumb_type_size(matmul->types[PLUMB_A]);
    if (size % pieces == 0 && (axis + 1 < matmul->k.rank || bytes % CACHE_LINE_BYTES == 0))
      return axis;
  }
  return -1;
}

// Takes the split that saves the most at the expected M. It then serves the neighbouring values of
// M for as long as they gain too.
static plumb_k_split choose(const void *user, const plumb_deep_matmul *matmul) {
  const device *d = user;
  int64_t k_bytes = plumb_dim_value(plumb_shape_count(matmul->m->symbols, &matmul->k)) *
                    (int64_t)plumb_type_size(matmul->types[PLUMB_A]);
  // The operands are not laid out yet, and a deep matmul's nearly always allow the widest copies.
  plumb_copy_size copy = {.words = PLUMB_MAX_COPY_WORDS,
                          .registers = d->gpu.has_async_copy ? 0 : PLUMB_MAX_COPY_WORDS};
  plumb_gpu_matmul_size size = {
      .batch = matmul->batch,
      .m = plumb_dim_estimate(matmul->m),
      .n = matmul->n,
      .k_words = k_bytes / WORD_BYTES,
      .accumulator_words = plumb_type_size(matmul->accumulator_type) > WORD_BYTES ? 2 : 1,
      .types = {matmul->types[PLUMB_A], matmul->types[PLUMB_B]},
      .copies = {copy, copy},
      .on_tensor_cores = plumb_gpu_has_mma(&d->gpu, matmul->types[PLUMB_A], matmul->types[PLUMB_B]),
      .has_typical_m = plumb_dim_has_typical_size(matmul->m)};
  if (size.k_words < MIN_K || !size.batch || !size.n) return (plumb_k_split){0};
  plumb_range all = plumb_dim_range(matmul->m);
  int64_t max_m = (int64_t)d->gpu.cores * MAX_RESULTS_PER_CORE / size.batch / size.n;
  all = (plumb_range){all.low > 1 ? all.low : 1, all.high < max_m ? all.high : max_m};
  if (!size.has_typical_m) size.m = USUAL_M < all.high ? USUAL_M : all.high;
  if (size.m < all.low || size.m > all.high) return (plumb_k_split){0};

  candidate whole = in_pieces(d, size, all, 1), best = {0};
  double best_saving = 0;
  for (int pieces = 2; pieces <= MAX_PIECES && size.k_words / pieces >= MIN_PIECE; pieces++) {
    if (axis_to_cut(matmul, pieces) < 0) continue;
    candidate split = in_pieces(d, size, all, pieces);
    double saving = saving_at(d, &whole, &split, size.m);
    if (saving <= best_saving) continue;
    best = split;
    best_saving = saving;
  }
  if (!best.pieces) return (plumb_k_split){0};
  plumb_range m = {size.m, size.m};
  while (m.low > all.low && saving_at(d, &whole, &best, m.low - 1) > 0) m.low--;
  while (m.high < all.high && saving_at(d, &whole, &best, m.high + 1) > 0) m.high++;
  return (plumb_k_split){.pieces = best.pieces, .axis = axis_to_cut(matmul, best.pieces), .m = m};
}

plumb_split_k_policy plumb_split_k_policy_for(plumb_builder *b, const plumb_target *target,
                                              const plumb_target_options *options) {
  device d = {.gpu = target->gpu_capabilities(options),
              .launch_cycles = target->launch_microseconds * cycles_per_microsecond};
  return (plumb_split_k_policy){.choose = choose,
                                .device = plumb_arena_copy(b->arena, &d, sizeof d)};
}
