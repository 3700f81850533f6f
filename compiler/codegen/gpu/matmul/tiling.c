// tiling.c: a table of tiles, and a model of their time that picks one from the product's sizes.
#include "codegen/gpu/matmul/tiling.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct outline {
  int rows, columns, own_rows, own_columns;
} outline;

// What one engine offers, and what it takes in cycles: for a word of each result, for a word of
// each line, for each group's share of a result, for each result, for each workgroup, and for each
// round. A workgroup of 128 threads multiplies `lonely` times slower still. The constants are
// fitted to an H200's times for 31 shapes of the benchmark models.
typedef struct engine {
  outline outlines[16];
  double product, fetch, share, result, workgroup, round, lonely;
} engine;

static const engine threads = {{{1, 16, 1, 4},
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
                               .product = 0.008,
                               .fetch = 0.098,
                               .share = 0.058,
                               .result = 0.057,
                               .workgroup = 280,
                               .round = 125,
                               .lonely = 0.26};
static const engine tensor_cores = {{{16, 16, 16, 16},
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
                                    .product = 0.000625,
                                    .fetch = 0.127,
                                    .share = 0.015,
                                    .result = 0.156,
                                    .workgroup = 190,
                                    .round = 8,
                                    .lonely = 4};

enum { FEWEST_THREADS = 64, MOST_THREADS = 256, MOST_GROUPS = 32, MOST_SUM_WORDS = 64 };
enum { SLOTS = 4, SLOT_WORDS = 5000, SHALLOWEST = 16, DEEPEST = 256 };

static int64_t ceil_div(int64_t x, int64_t y) { return x / y + (x % y > 0); }

int plumb_lines_in_tile(const plumb_gpu_tile *t, int side) {
  return side == PLUMB_LEFT ? t->rows : t->columns;
}

int plumb_owners_along(const plumb_gpu_tile *t, int side) {
  return plumb_lines_in_tile(t, side) / (side == PLUMB_LEFT ? t->own_rows : t->own_columns);
}

int plumb_tile_threads(const plumb_gpu_tile *t) {
  int owners = plumb_owners_along(t, PLUMB_LEFT) * plumb_owners_along(t, PLUMB_RIGHT) * t->groups;
  return t->on_tensor_cores ? owners * PLUMB_WARP : owners;
}

// Padding keeps short lines in different banks. Longer ones are permuted instead.
int plumb_operand_pitch(const plumb_gpu_tile *t) {
  return t->depth + (t->depth % 8 || t->depth >= PLUMB_BANKS ? 0 : 4);
}

int plumb_sum_pitch(const plumb_gpu_tile *t) { return t->columns + (t->columns % 16 ? 0 : 8); }

int plumb_slot_words(const plumb_gpu_tile *t) {
  return (t->rows + t->columns) * plumb_operand_pitch(t);
}

int plumb_tile_words(const plumb_gpu_tile *t, int planes) {
  int ring = t->slots * plumb_slot_words(t),
      sums = planes * t->groups * t->rows * plumb_sum_pitch(t);
  return ring > sums ? ring : sums;
}

static int step_of(const plumb_gpu_tile *t) {
  return t->on_tensor_cores ? PLUMB_WARP_STEP : PLUMB_THREAD_STEP;
}

bool plumb_fit_tile(plumb_gpu_tile *t, const plumb_gpu_product_size *size,
                    const plumb_gpu_facts *facts, int words) {
  int shallowest = t->groups * step_of(t);
  // What passes through registers is only ever one slot ahead.
  if (!facts->is_nvidia) t->slots = 2;
  while (t->depth > shallowest && t->depth / 2 >= size->depth) t->depth /= 2;
  for (;;) {
    int64_t needed = ceil_div(size->depth, t->depth);
    plumb_gpu_tile fitted = *t;
    if (needed < t->slots) fitted.slots = needed > 1 ? (int)needed : 1;
    if (plumb_tile_words(&fitted, size->planes) <= words) {
      *t = fitted;
      return plumb_tile_threads(t) <= facts->most_threads;
    }
    if (t->depth > shallowest) t->depth /= 2;
    else if (t->slots > 2) t->slots--;
    else return false;
  }
}

static double time_of(const engine *e, const plumb_gpu_tile *t, const plumb_gpu_product_size *size,
                      const plumb_gpu_facts *facts) {
  double workgroups = (double)size->batch * (double)ceil_div(size->rows, t->rows) *
                      (double)ceil_div(size->columns, t->columns);
  double rounds = (double)ceil_div(size->depth, t->depth), depth = rounds * t->depth;
  double area = t->rows * t->columns, multiplying = depth * area * e->product;
  double fetching = depth * (fmin(t->rows, (double)size->rows) + t->columns) * e->fetch;
  double each = multiplying + fetching + area * (t->groups * e->share + e->result) + e->workgroup;
  return ceil(workgroups / facts->cores) * each + rounds * e->round +
         multiplying * e->lonely * 128 / plumb_tile_threads(t);
}

static plumb_gpu_tile tile_of(const outline *o, int groups, bool on_tensor_cores) {
  plumb_gpu_tile t = {o->rows,        o->columns, SHALLOWEST, o->own_rows,
                      o->own_columns, groups,     SLOTS,      on_tensor_cores};
  while (t.depth < groups * step_of(&t) ||
         (t.depth < DEEPEST && 2 * t.depth * (t.rows + t.columns) <= SLOT_WORDS))
    t.depth *= 2;
  return t;
}

// For tests and for tuning: the seven numbers of a tile, in their order.
static bool read_forced_tile(plumb_gpu_tile *t) {
  char *text = getenv("PLUMB_GPU_TILE");
  int *fields[] = {&t->rows,        &t->columns, &t->depth, &t->own_rows,
                   &t->own_columns, &t->groups,  &t->slots};
  for (size_t i = 0; i < PLUMB_COUNT(fields); i++) {
    long value = text ? strtol(text + (*text == ','), &text, 10) : 0;
    if (value < 1 || value > DEEPEST) return false;
    *fields[i] = (int)value;
  }
  t->on_tensor_cores = t->own_rows >= 16;
  return true;
}

static plumb_gpu_tile fastest_tile(const plumb_gpu_product_size *size,
                                   const plumb_gpu_facts *facts) {
  plumb_gpu_tile best = {0};
  if (read_forced_tile(&best) && best.on_tensor_cores == size->on_tensor_cores &&
      plumb_fit_tile(&best, size, facts, facts->shared_words))
    return best;
  const engine *e = size->on_tensor_cores ? &tensor_cores : &threads;
  double least = INFINITY;
  for (const outline *o = e->outlines; o->rows; o++)
    for (int groups = 1; groups <= MOST_GROUPS; groups *= 2) {
      plumb_gpu_tile t = tile_of(o, groups, size->on_tensor_cores);
      int owned =
          o->own_rows * o->own_columns * size->planes / (t.on_tensor_cores ? PLUMB_WARP : 1);
      if (owned > MOST_SUM_WORDS || plumb_tile_threads(&t) < FEWEST_THREADS ||
          plumb_tile_threads(&t) > MOST_THREADS ||
          !plumb_fit_tile(&t, size, facts, facts->shared_words) ||
          time_of(e, &t, size, facts) >= least)
        continue;
      least = time_of(e, &t, size, facts);
      best = t;
    }
  return best;
}

int plumb_choose_tiles(plumb_gpu_product_size size, plumb_range rows, const plumb_gpu_facts *facts,
                       plumb_tile_choice *choices) {
  // Each is a row count that a tile is chosen for, and the most that it then serves.
  static const int64_t samples[PLUMB_MOST_TILE_CHOICES][2] = {
      {1, 2}, {16, 32}, {128, 192}, {512, 1024}, {4096, INT64_MAX}};
  int count = 0;
  for (int64_t i = 0, first = rows.low; i < PLUMB_MOST_TILE_CHOICES; i++) {
    int64_t last = samples[i][1] < rows.high ? samples[i][1] : rows.high;
    if (last < first) continue;
    size.rows = samples[i][0] < first ? first : samples[i][0] > last ? last : samples[i][0];
    plumb_gpu_tile tile = fastest_tile(&size, facts);
    bool is_new = !count || memcmp(&tile, &choices[count - 1].tile,
                                   offsetof(plumb_gpu_tile, on_tensor_cores)) != 0;
    if (is_new) choices[count++] = (plumb_tile_choice){tile, {first}};
    choices[count - 1].rows.high = last;
    if (last == rows.high) break;
    first = last + 1;
  }
  return count;
}
