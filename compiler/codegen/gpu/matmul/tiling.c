// tiling.c: the candidate tiles of a GPU matmul, and the cost model that picks one.
#include "codegen/gpu/matmul/tiling.h"

#include <limits.h>
#include <math.h>

typedef struct tile_shape {
  int m, n, fragment_m, fragment_n;
} tile_shape;

// The tiles for one kind of MMA atom, and its costs in cycles. The costs are fitted to an H200's
// times for 31 matmuls of the benchmark models.
typedef struct cost_model {
  tile_shape shapes[16];  // Ends with zeros.
  double multiply;        // For each result and word of K.
  double copy;            // For each word of A and B.
  double reduce;          // For each result and split-K slice.
  double epilogue;        // For each result.
  double workgroup, k_block;
  // Few threads hide little latency. A workgroup of 128 spends this multiple of its multiplication
  // time in stalls, and one of 256 half as much.
  double stall;
} cost_model;

static const cost_model simt = {.shapes = {{1, 16, 1, 4},
                                           {1, 32, 1, 4},
                                           {16, 8, 4, 4},
                                           {16, 16, 4, 4},
                                           {16, 24, 4, 6},
                                           {16, 32, 4, 4},
                                           {16, 64, 8, 4},
                                           {32, 24, 8, 6},
                                           {32, 32, 8, 4},
                                           {32, 48, 8, 6},
                                           {64, 32, 8, 4},
                                           {64, 48, 8, 6},
                                           {64, 64, 8, 8}},
                                .multiply = 0.008,
                                .copy = 0.098,
                                .reduce = 0.058,
                                .epilogue = 0.057,
                                .workgroup = 280,
                                .k_block = 125,
                                .stall = 0.26};
static const cost_model tensor_cores = {.shapes = {{16, 16, 16, 16},
                                                   {16, 32, 16, 32},
                                                   {16, 64, 16, 32},
                                                   {16, 128, 16, 32},
                                                   {32, 32, 32, 32},
                                                   {32, 48, 32, 48},
                                                   {64, 32, 32, 32},
                                                   {64, 48, 32, 48},
                                                   {64, 64, 32, 32},
                                                   {128, 64, 64, 32},
                                                   {128, 128, 64, 32}},
                                        .multiply = 0.000625,
                                        .copy = 0.127,
                                        .reduce = 0.015,
                                        .epilogue = 0.156,
                                        .workgroup = 190,
                                        .k_block = 8,
                                        .stall = 4};

// The bounds of the search, within which the costs were fitted.
enum { MIN_THREADS = 64, MAX_THREADS = 256, MAX_SPLIT_K = 32, MAX_ACCUMULATOR_WORDS = 64 };
enum { MAX_STAGES = 4, MAX_STAGE_WORDS = 5000, MIN_K_BLOCK = 16, MAX_K_BLOCK = 256 };

static int64_t ceil_div(int64_t x, int64_t y) { return x / y + (x % y > 0); }

bool plumb_multiplies_words(const plumb_gpu_capabilities *gpu, plumb_type a, plumb_type b) {
  return gpu->has_dot_product && a == PLUMB_I8 && b == PLUMB_I8;
}

int plumb_tile_extent(const plumb_gpu_tile *t, int side) { return side == PLUMB_A ? t->m : t->n; }

int plumb_fragments_along(const plumb_gpu_tile *t, int side) {
  return side == PLUMB_A ? t->m / t->fragment_m : t->n / t->fragment_n;
}

static int threads_per_fragment(const plumb_gpu_tile *t) {
  return t->on_tensor_cores ? PLUMB_WARP_SIZE : 1;
}

int plumb_tile_threads(const plumb_gpu_tile *t) {
  return plumb_fragments_along(t, PLUMB_A) * plumb_fragments_along(t, PLUMB_B) * t->split_k *
         threads_per_fragment(t);
}

// Short rows are padded to avoid bank conflicts. Rows that span all the banks are swizzled instead.
int plumb_operand_pitch(const plumb_gpu_tile *t) {
  bool is_padded = t->k % 8 == 0 && (t->k < PLUMB_SHARED_BANKS || t->has_plain_rows);
  return t->k + (is_padded ? 4 : 0);
}

int plumb_accumulator_pitch(const plumb_gpu_tile *t) { return t->n + (t->n % 16 ? 0 : 8); }

int plumb_stage_words(const plumb_gpu_tile *t) { return (t->m + t->n) * plumb_operand_pitch(t); }

int plumb_tile_shared_words(const plumb_gpu_tile *t, int accumulator_words) {
  int pipeline = t->stages * plumb_stage_words(t);
  int accumulators = accumulator_words * t->split_k * t->m * plumb_accumulator_pitch(t);
  return pipeline > accumulators ? pipeline : accumulators;
}

static int words_per_step(const plumb_gpu_tile *t) {
  return t->on_tensor_cores ? PLUMB_TENSOR_CORE_K : PLUMB_SIMT_K;
}

// Each split-K slice needs at least one step of its atom in a K block.
static int min_k_block(const plumb_gpu_tile *t) { return t->split_k * words_per_step(t); }

// A thread's registers are estimated for the main loop, where it has the most live values. The
// constants are fitted to the counts of AMD's compiler in Mesa, for the benchmark models' matmuls.
enum { FIXED_REGISTERS = 18, ADDRESSES_PER_COPY = 2 };
enum { WORD_BYTES = 4 };

static int accumulator_registers(const plumb_gpu_tile *t, const plumb_gpu_matmul_size *size) {
  return t->fragment_m * t->fragment_n * size->accumulator_words / threads_per_fragment(t);
}

// The accumulators, and the operands of one step. FMAs also need a word's elements unpacked.
static int fragment_registers(const plumb_gpu_tile *t, const plumb_gpu_matmul_size *size,
                              const plumb_gpu_capabilities *gpu) {
  int per_row = words_per_step(t);
  int element_bytes = (int)plumb_type_size(size->types[PLUMB_A]);
  if (!t->on_tensor_cores && element_bytes < WORD_BYTES &&
      !plumb_multiplies_words(gpu, size->types[PLUMB_A], size->types[PLUMB_B]))
    per_row += WORD_BYTES / element_bytes;
  return accumulator_registers(t, size) +
         (t->fragment_m + t->fragment_n) * per_row / threads_per_fragment(t);
}

static int registers_for_copies(const plumb_gpu_matmul_size *size, int side, int64_t count) {
  return (int)count * (size->copies[side].registers + ADDRESSES_PER_COPY);
}

// The next K block is on its way to shared memory meanwhile.
int plumb_spare_registers(const plumb_gpu_tile *t, const plumb_gpu_matmul_size *size,
                          const plumb_gpu_capabilities *gpu) {
  int registers = FIXED_REGISTERS + fragment_registers(t, size, gpu);
  for (int side = PLUMB_A; side <= PLUMB_B; side++) {
    int copies = plumb_tile_extent(t, side) * t->k / size->copies[side].words;
    registers += registers_for_copies(size, side, ceil_div(copies, plumb_tile_threads(t)));
  }
  return gpu->registers - registers;
}

// Halves the longer side of a thread's fragment until that leaves registers for a copy of each
// operand. The tile keeps its size, and so gets more threads.
static void fit_fragment(plumb_gpu_tile *t, const plumb_gpu_matmul_size *size,
                         const plumb_gpu_capabilities *gpu) {
  int left = gpu->registers - FIXED_REGISTERS - registers_for_copies(size, PLUMB_A, 1) -
             registers_for_copies(size, PLUMB_B, 1);
  while (!t->on_tensor_cores && fragment_registers(t, size, gpu) > left) {
    int *longer = t->fragment_m >= t->fragment_n ? &t->fragment_m : &t->fragment_n;
    if (*longer % 2) return;
    *longer /= 2;
  }
}

bool plumb_fit_tile(plumb_gpu_tile *t, const plumb_gpu_matmul_size *size,
                    const plumb_gpu_capabilities *gpu, int shared_words) {
  // Copies through registers run only one block ahead, so double buffering is all that they use.
  if (!gpu->has_async_copy) t->stages = 2;
  t->has_plain_rows = t->on_tensor_cores && gpu->has_cooperative_matrices;
  while (t->k > min_k_block(t) && t->k / 2 >= size->k_words) t->k /= 2;
  // A block stays long enough to read 64 bytes from each row, which is a cache line of Intel's.
  while (t->k > min_k_block(t) && t->k > MIN_K_BLOCK && plumb_spare_registers(t, size, gpu) < 0)
    t->k /= 2;
  for (;;) {
    int64_t blocks = ceil_div(size->k_words, t->k);
    plumb_gpu_tile fitted = *t;
    if (blocks < t->stages) fitted.stages = blocks > 1 ? (int)blocks : 1;
    if (plumb_tile_shared_words(&fitted, size->accumulator_words) <= shared_words) {
      *t = fitted;
      return plumb_tile_threads(t) <= gpu->max_threads;
    }
    if (t->k > min_k_block(t)) t->k /= 2;
    else if (t->stages > 2) t->stages--;
    else return false;
  }
}

static double estimate_cycles(const cost_model *cost, const plumb_gpu_tile *t,
                              const plumb_gpu_matmul_size *size,
                              const plumb_gpu_capabilities *gpu) {
  double workgroups =
      (double)size->batch * (double)ceil_div(size->m, t->m) * (double)ceil_div(size->n, t->n);
  double waves = ceil(workgroups / gpu->cores);
  double blocks = (double)ceil_div(size->k_words, t->k), padded_k = blocks * t->k;
  double results = t->m * t->n, multiplying = padded_k * results * cost->multiply;
  double copying = padded_k * (fmin(t->m, (double)size->m) + t->n) * cost->copy;
  double per_wave = multiplying + copying + results * (t->split_k * cost->reduce + cost->epilogue) +
                    cost->workgroup;
  return waves * per_wave + blocks * cost->k_block +
         multiplying * cost->stall * 128 / plumb_tile_threads(t);
}

double plumb_matmul_cycles(const plumb_gpu_tile *t, const plumb_gpu_matmul_size *size,
                           const plumb_gpu_capabilities *gpu) {
  return estimate_cycles(size->on_tensor_cores ? &tensor_cores : &simt, t, size, gpu);
}

// Tries every shape with every split of K, each with the longest K block that a stage allows. A
// spill in the main loop costs more than any tile gains, so the cycles only decide among the tiles
// that exceed the registers least.
static plumb_gpu_tile fastest_tile(const plumb_gpu_matmul_size *size,
                                   const plumb_gpu_capabilities *gpu) {
  const cost_model *cost = size->on_tensor_cores ? &tensor_cores : &simt;
  plumb_gpu_tile best = {0};
  double best_cycles = INFINITY;
  int best_excess = INT_MAX;
  for (const tile_shape *shape = cost->shapes; shape->m; shape++)
    for (int split_k = 1; split_k <= MAX_SPLIT_K; split_k *= 2) {
      plumb_gpu_tile t = {.m = shape->m,
                          .n = shape->n,
                          .k = MIN_K_BLOCK,
                          .fragment_m = shape->fragment_m,
                          .fragment_n = shape->fragment_n,
                          .split_k = split_k,
                          .stages = MAX_STAGES,
                          .on_tensor_cores = size->on_tensor_cores};
      while (t.k < min_k_block(&t) ||
             (t.k < MAX_K_BLOCK && 2 * t.k * (t.m + t.n) <= MAX_STAGE_WORDS))
        t.k *= 2;
      fit_fragment(&t, size, gpu);
      int threads = plumb_tile_threads(&t);
      if (accumulator_registers(&t, size) > MAX_ACCUMULATOR_WORDS || threads < MIN_THREADS ||
          threads > MAX_THREADS || !plumb_fit_tile(&t, size, gpu, gpu->max_shared_words))
        continue;
      double cycles = estimate_cycles(cost, &t, size, gpu);
      int spare = plumb_spare_registers(&t, size, gpu), excess = spare < 0 ? -spare : 0;
      if (excess < best_excess || (excess == best_excess && cycles < best_cycles)) {
        best_excess = excess;
        best_cycles = cycles;
        best = t;
      }
    }
  return best;
}

static bool same_tile(const plumb_gpu_tile *x, const plumb_gpu_tile *y) {
  return x->m == y->m && x->n == y->n && x->k == y->k && x->fragment_m == y->fragment_m &&
         x->fragment_n == y->fragment_n && x->split_k == y->split_k && x->stages == y->stages;
}

int plumb_choose_tiles(plumb_gpu_matmul_size size, plumb_range m, const plumb_gpu_capabilities *gpu,
                       plumb_tile_choice *choices) {
  // Each bucket is tuned for one typical M. Neighbours that get the same tile are merged.
  static const struct {
    int64_t typical, max;
  } buckets[PLUMB_MAX_TILE_CHOICES] = {
      {1, 2}, {16, 32}, {128, 192}, {512, 1024}, {4096, INT64_MAX}};
  int64_t expected = size.has_typical_m ? size.m : -1;
  int count = 0;
  for (int64_t i = 0, low = m.low; i < PLUMB_MAX_TILE_CHOICES; i++) {
    int64_t high = buckets[i].max < m.high ? buckets[i].max : m.high, typical = buckets[i].typical;
    if (high < low) continue;
    if (expected >= low && expected <= high) typical = expected;
    size.m = typical < low ? low : typical > high ? high : typical;
    plumb_gpu_tile tile = fastest_tile(&size, gpu);
    if (!count || !same_tile(&tile, &choices[count - 1].tile))
      choices[count++] = (plumb_tile_choice){.tile = tile, .m.low = low};
    choices[count - 1].m.high = high;
    if (high == m.high) break;
    low = high + 1;
  }
  return count;
}
