// engines.c: the two ways to multiply what lies in a slot: each thread by itself, or each warp on
// NVIDIA's tensor cores.
#include <mlir-c/BuiltinTypes.h>

#include "codegen/element/apply.h"
#include "codegen/gpu/matmul/matmul.h"

enum { MOST_OWN_LINES = 16, MOST_IN_STEP = PLUMB_THREAD_STEP * PLUMB_WORD_BYTES };
enum { MATRIX_ROWS = 16, MATRIX_COLUMNS = 8 };

// `first` is the first line that this thread reads of each operand, and `word` its first word.
static void aim(const plumb_gpu_product *p, plumb_gpu_engine *engine, const MlirValue *first,
                MlirValue word) {
  for (int side = PLUMB_LEFT; side <= PLUMB_RIGHT; side++) {
    engine->lines[side] = plumb_gpu_line_in_slot(p, side, first[side]);
    engine->words[side] = plumb_gpu_word_in_line(p, side, first[side], word);
  }
}

static MlirValue sum_at(const plumb_gpu_product *p, MlirValue group, MlirValue row,
                        MlirValue column) {
  row = plumb_code_add(p->c, plumb_code_times(p->c, group, p->tile.rows), row);
  return plumb_code_add(p->c, plumb_code_times(p->c, row, plumb_sum_pitch(&p->tile)), column);
}

static MlirValue take(const plumb_gpu_product *p, MlirValue *flat, int size) {
  return plumb_split_index(&p->k->e, flat, plumb_dim_of(p->k->b, size));
}

// Element `index` of four words, in the type of the sums.
static MlirValue element_of(const plumb_gpu_product *p, plumb_type type, MlirValue words,
                            int index) {
  plumb_code *c = p->c;
  int bits = 8 * (int)plumb_type_size(type), first = index * bits / 32, shift = index * bits % 32;
  MlirValue planes[2] = {plumb_code_extract(c, words, first)};
  if (bits > 32) planes[1] = plumb_code_extract(c, words, first + 1);
  if (bits < 32) {
    const char *down = plumb_type_kind(type) == PLUMB_SIGNED ? "arith.shrsi" : "arith.shrui";
    planes[0] =
        plumb_code_binary(c, "arith.shli", planes[0], plumb_code_index(c, 32 - bits - shift));
    planes[0] = plumb_code_binary(c, down, planes[0], plumb_code_index(c, 32 - bits));
    if (!plumb_is_float(type)) return planes[0];
  }
  return plumb_to_working(c, type, plumb_gpu_from_planes(p->k, plumb_stored_type(c, type), planes));
}

static int elements_in_step(const plumb_gpu_product *p) {
  return MOST_IN_STEP / (int)plumb_type_size(p->operands[PLUMB_LEFT].type);
}

// A thread's lines interleave with its neighbours', which then read different banks.
static void multiply_in_threads(const plumb_gpu_product *p, const plumb_gpu_engine *engine,
                                const MlirValue *places, MlirValue *sums) {
  const plumb_gpu_tile *t = &p->tile;
  const int own[] = {t->own_rows, t->own_columns};
  MlirValue words[2][MOST_OWN_LINES] = {{{0}}}, x[2][MOST_OWN_LINES] = {{{0}}};
  for (int side = PLUMB_LEFT; side <= PLUMB_RIGHT; side++) {
    int spacing = plumb_owners_along(t, side) * plumb_operand_pitch(t);
    for (int i = 0; i < own[side]; i++)
      words[side][i] = plumb_gpu_read_words(p->k, plumb_code_plus(p->c, places[side], i * spacing),
                                            PLUMB_THREAD_STEP);
  }
  for (int index = 0; index < elements_in_step(p); index++) {
    for (int side = PLUMB_LEFT; side <= PLUMB_RIGHT; side++)
      for (int i = 0; i < own[side]; i++)
        x[side][i] = element_of(p, p->operands[side].type, words[side][i], index);
    for (int n = 0; n < engine->count; n++)
      sums[n] = plumb_code_fma(p->c, x[PLUMB_LEFT][n / t->own_columns],
                               x[PLUMB_RIGHT][n % t->own_columns], sums[n]);
  }
}

static int place_in_thread(const plumb_gpu_tile *t, int sum, int lane) {
  (void)lane;
  return sum / t->own_columns * plumb_owners_along(t, PLUMB_LEFT) * plumb_sum_pitch(t) +
         sum % t->own_columns * plumb_owners_along(t, PLUMB_RIGHT);
}

static plumb_gpu_engine start_threads(const plumb_gpu_product *p) {
  const plumb_gpu_tile *t = &p->tile;
  plumb_gpu_engine engine = {t->own_rows * t->own_columns, .multiply = multiply_in_threads,
                             place_in_thread, PLUMB_THREAD_STEP};
  engine.cost = engine.count * elements_in_step(p);
  MlirValue group = p->k->thread, first[2];
  first[PLUMB_RIGHT] = take(p, &group, plumb_owners_along(t, PLUMB_RIGHT));
  first[PLUMB_LEFT] = take(p, &group, plumb_owners_along(t, PLUMB_LEFT));
  aim(p, &engine, first, plumb_code_times(p->c, group, engine.step));
  engine.corner = sum_at(p, group, first[PLUMB_LEFT], first[PLUMB_RIGHT]);
  return engine;
}

// Sixteen lines, as four matrices: the first eight and the second of each half of the step.
static MlirValue read_matrices(const plumb_gpu_product *p, int side, MlirValue offset) {
  plumb_gpu_kernel *k = p->k;
  MlirValue words =
      plumb_gpu_op(k, "read_matrices", plumb_gpu_words_type(k, 4), 1, &offset, NULL, 0);
  if (p->operands[side].type != PLUMB_F32) return words;
  MlirValue rounded[4];
  for (int i = 0; i < 4; i++) {
    MlirValue word = plumb_code_extract(p->c, words, i);
    rounded[i] = plumb_gpu_op(k, "round_to_tf32", mlirValueGetType(word), 1, &word, NULL, 0);
  }
  return plumb_code_from_elements(p->c, 4, rounded);
}

static void multiply_in_warps(const plumb_gpu_product *p, const plumb_gpu_engine *engine,
                              const MlirValue *places, MlirValue *sums) {
  const plumb_gpu_tile *t = &p->tile;
  const int own[] = {t->own_rows, t->own_columns};
  MlirValue matrices[2][MOST_OWN_LINES] = {{{0}}};
  for (int side = PLUMB_LEFT; side <= PLUMB_RIGHT; side++) {
    for (int line = 0; line < own[side]; line += MATRIX_ROWS)
      matrices[side][line / MATRIX_ROWS] = read_matrices(
          p, side, plumb_code_plus(p->c, places[side], line * plumb_operand_pitch(t)));
  }
  for (int n = 0, across = t->own_columns / MATRIX_COLUMNS; n < engine->count; n++) {
    MlirValue pair = matrices[PLUMB_RIGHT][n % across / 2];
    MlirValue operands[] = {matrices[PLUMB_LEFT][n / across],
                            plumb_code_shuffle(p->c, pair, pair, 2, (int64_t[]){n % 2, n % 2 + 2}),
                            sums[n]};
    sums[n] =
        plumb_gpu_op(p->k, "multiply_matrices", mlirValueGetType(sums[n]), 3, operands, NULL, 0);
    plumb_set_string(plumb_producer(sums[n]), "left_type",
                     plumb_type_name(p->operands[PLUMB_LEFT].type));
    plumb_set_string(plumb_producer(sums[n]), "right_type",
                     plumb_type_name(p->operands[PLUMB_RIGHT].type));
  }
}

static int place_in_warp(const plumb_gpu_tile *t, int sum, int lane) {
  int across = t->own_columns / MATRIX_COLUMNS;
  int row = sum / across * MATRIX_ROWS + lane / 2 * (MATRIX_ROWS / 2);
  return row * plumb_sum_pitch(t) + sum % across * MATRIX_COLUMNS + lane % 2;
}

static plumb_gpu_engine start_warps(const plumb_gpu_product *p) {
  plumb_code *c = p->c;
  const plumb_gpu_tile *t = &p->tile;
  plumb_gpu_engine engine = {t->own_rows / MATRIX_ROWS * (t->own_columns / MATRIX_COLUMNS), 4,
                             .multiply = multiply_in_warps, place_in_warp, PLUMB_WARP_STEP};
  engine.cost = 4 * engine.count;
  MlirValue group = p->k->thread, lane = take(p, &group, PLUMB_WARP), corner[2], first[2];
  corner[PLUMB_RIGHT] =
      plumb_code_times(c, take(p, &group, plumb_owners_along(t, PLUMB_RIGHT)), t->own_columns);
  corner[PLUMB_LEFT] =
      plumb_code_times(c, take(p, &group, plumb_owners_along(t, PLUMB_LEFT)), t->own_rows);
  MlirValue half = lane, line = take(p, &half, MATRIX_ROWS);
  for (int side = PLUMB_LEFT; side <= PLUMB_RIGHT; side++)
    first[side] = plumb_code_add(c, corner[side], line);
  MlirValue word = plumb_code_times(c, half, engine.step / 2);
  aim(p, &engine, first, plumb_code_add(c, plumb_code_times(c, group, engine.step), word));
  MlirValue row = lane, column = plumb_code_times(c, take(p, &row, 4), 2);
  row = plumb_code_add(c, corner[PLUMB_LEFT], row);
  engine.corner = sum_at(p, group, row, plumb_code_add(c, corner[PLUMB_RIGHT], column));
  return engine;
}

plumb_gpu_engine plumb_gpu_start_engine(const plumb_gpu_product *p) {
  return p->tile.on_tensor_cores ? start_warps(p) : start_threads(p);
}
