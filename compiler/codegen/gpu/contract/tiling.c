// tiling.c: a table of tiles, and a model of their time that picks one from the product's sizes.
#include "codegen/gpu/contract/tiling.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const plumb_gpu_tile tiles[] = {
    // Rows, columns, depth, own rows, own columns, groups, slots.
    {1, 16, 128, 1, 4, 32, 4},         {1, 32, 64, 1, 4, 16, 4},
    {16, 8, 128, 4, 4, 16, 4},         {16, 16, 64, 4, 4, 8, 4},
    {16, 16, 128, 4, 4, 16, 3},        {16, 32, 64, 4, 4, 4, 4},
    {16, 32, 128, 8, 4, 16, 3},        {16, 64, 32, 4, 4, 2, 4},
    {32, 32, 64, 8, 4, 4, 3},          {32, 32, 32, 4, 4, 2, 3},
    {32, 96, 32, 8, 12, 4, 3},         {64, 32, 32, 8, 4, 2, 3},
    {64, 64, 32, 8, 8, 2, 3},          {128, 64, 16, 8, 8, 1, 3},
    {16, 16, 128, 16, 16, 4, 4, true}, {16, 32, 128, 16, 32, 4, 3, true},
    {16, 128, 32, 16, 32, 1, 3, true}, {32, 32, 64, 32, 32, 4, 4, true},
    {32, 64, 32, 32, 32, 2, 4, true},  {64, 48, 64, 32, 48, 4, 3, true},
    {64, 64, 32, 32, 32, 1, 4, true},  {128, 128, 32, 64, 64, 1, 2, true},
};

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

// In cycles of an H100, on which the constants were measured.
static double time_of(const plumb_gpu_tile *t, const plumb_gpu_product_size *size,
                      const plumb_gpu_facts *facts) {
  double groups = (double)size->batch * (double)ceil_div(size->rows, t->rows) *
                  (double)ceil_div(size->columns, t->columns);
  double rounds = (double)ceil_div(size->depth, t->depth), depth = rounds * t->depth;
  double area = t->rows * t->columns, edge = 1.0 / t->own_rows + 1.0 / t->own_columns;
  double multiplying =
      depth * area * (t->on_tensor_cores ? fmax(1 / 300.0, edge / 32) : fmax(1, 3 * edge) / 128);
  double fetching = depth * (t->rows + t->columns) / 16;
  double summing = area * t->groups / 12 + 150;
  return ceil(groups / facts->cores) * (multiplying + fetching + summing) + rounds * 200 / t->slots;
}

// For tests and for tuning: the seven numbers of a row of the table.
static bool read_forced_tile(plumb_gpu_tile *t) {
  const char *text = getenv("PLUMB_GPU_TILE");
  int *fields[] = {&t->rows,        &t->columns, &t->depth, &t->own_rows,
                   &t->own_columns, &t->groups,  &t->slots};
  for (size_t i = 0; text && i < PLUMB_COUNT(fields); i++)
    *fields[i] = (int)strtol(text + (i > 0), (char **)&text, 10);
  t->on_tensor_cores = t->own_rows >= 16;
  return text;
}

static plumb_gpu_tile fastest_tile(const plumb_gpu_product_size *size,
                                   const plumb_gpu_facts *facts) {
  plumb_gpu_tile best = {0};
  if (read_forced_tile(&best) && best.on_tensor_cores == size->on_tensor_cores &&
      plumb_fit_tile(&best, size, facts, facts->shared_words))
    return best;
  double least = INFINITY;
  for (size_t i = 0; i < PLUMB_COUNT(tiles); i++) {
    plumb_gpu_tile t = tiles[i];
    bool is_too_large = !t.on_tensor_cores && t.own_rows * t.own_columns * size->planes > 96;
    if (t.on_tensor_cores != size->on_tensor_cores || is_too_large ||
        !plumb_fit_tile(&t, size, facts, facts->shared_words) || time_of(&t, size, facts) >= least)
      continue;
    least = time_of(&t, size, facts);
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
