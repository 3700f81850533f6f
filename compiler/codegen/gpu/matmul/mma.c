// mma.c: the two MMA atoms, which multiply what a stage holds.
//
// With the SIMT atom, each thread accumulates its fragment as outer products, by FMAs. With tensor
// cores, a warp shares a fragment, and covers it with `mma` instructions of 16 x 8 results.
#include <mlir-c/BuiltinTypes.h>

#include "codegen/element/apply.h"
#include "codegen/gpu/matmul/matmul.h"

enum { MAX_FRAGMENT_LOADS = 16 };  // Of one operand in one step.
enum { MMA_M = 16, MMA_N = 8 };

// Returns index % size, and leaves index / size.
static MlirValue split(const plumb_gpu_matmul *m, MlirValue *index, int size) {
  return plumb_split_index(&m->kernel->e, index, plumb_dim_of(m->kernel->b, size));
}

static void set_first_reads(const plumb_gpu_matmul *m, plumb_gpu_mma *mma, const MlirValue *rows,
                            MlirValue word) {
  for (int side = PLUMB_A; side <= PLUMB_B; side++) {
    mma->row_offsets[side] = plumb_gpu_row_in_stage(m, side, rows[side]);
    mma->first_words[side] = plumb_gpu_swizzle(m, side, rows[side], word);
  }
}

// In shared memory the accumulators are [split-K slice][row][column].
static MlirValue result_offset(const plumb_gpu_matmul *m, MlirValue slice, MlirValue row,
                               MlirValue column) {
  plumb_code *c = m->c;
  row = plumb_code_add(c, plumb_code_times(c, slice, m->tile.m), row);
  return plumb_code_add(c, plumb_code_times(c, row, plumb_accumulator_pitch(&m->tile)), column);
}

// Unpacks element `index` from a vector of words, and widens it to the accumulators' type.
static MlirValue unpack_element(const plumb_gpu_matmul *m, plumb_type type, MlirValue words,
                                int index) {
  plumb_code *c = m->c;
  int bits = 8 * (int)plumb_type_size(type), first = index * bits / 32, shift = index * bits % 32;
  MlirValue parts[2] = {plumb_code_extract(c, words, first)};
  if (bits > 32) parts[1] = plumb_code_extract(c, words, first + 1);
  if (bits < 32) {
    const char *extend = plumb_type_kind(type) == PLUMB_SIGNED ? "arith.shrsi" : "arith.shrui";
    parts[0] = plumb_code_binary(c, "arith.shli", parts[0], plumb_code_index(c, 32 - bits - shift));
    parts[0] = plumb_code_binary(c, extend, parts[0], plumb_code_index(c, 32 - bits));
    if (!plumb_is_float(type)) return parts[0];
  }
  return plumb_to_working(c, type,
                          plumb_gpu_from_words(m->kernel, plumb_stored_type(c, type), parts));
}

static int simt_elements_per_step(const plumb_gpu_matmul *m) {
  return PLUMB_SIMT_K * PLUMB_WORD_BYTES / (int)plumb_type_size(m->operands[PLUMB_A].type);
}

// A thread's rows interleave with those of its neighbours, so that they read different banks.
static void simt_step(const plumb_gpu_matmul *m, const plumb_gpu_mma *mma, const MlirValue *offsets,
                      MlirValue *accumulators) {
  const plumb_gpu_tile *t = &m->tile;
  const int rows[] = {t->fragment_m, t->fragment_n};
  MlirValue words[2][MAX_FRAGMENT_LOADS] = {{{0}}}, x[2][MAX_FRAGMENT_LOADS] = {{{0}}};
  for (int side = PLUMB_A; side <= PLUMB_B; side++) {
    int stride = plumb_fragments_along(t, side) * plumb_operand_pitch(t);
    for (int i = 0; i < rows[side]; i++)
      words[side][i] = plumb_gpu_load_shared_words(
          m->kernel, plumb_code_plus(m->c, offsets[side], i * stride), PLUMB_SIMT_K);
  }
  for (int k = 0; k < simt_elements_per_step(m); k++) {
    for (int side = PLUMB_A; side <= PLUMB_B; side++)
      for (int i = 0; i < rows[side]; i++)
        x[side][i] = unpack_element(m, m->operands[side].type, words[side][i], k);
    for (int i = 0; i < mma->accumulator_count; i++)
      accumulators[i] = plumb_code_fma(m->c, x[PLUMB_A][i / t->fragment_n],
                                       x[PLUMB_B][i % t->fragment_n], accumulators[i]);
  }
}

static int simt_accumulator_offset(const plumb_gpu_tile *t, int accumulator, int lane) {
  (void)lane;
  int row = accumulator / t->fragment_n * plumb_fragments_along(t, PLUMB_A);
  int column = accumulator % t->fragment_n * plumb_fragments_along(t, PLUMB_B);
  return row * plumb_accumulator_pitch(t) + column;
}

// The threads are numbered as [split-K slice][fragment along M][fragment along N].
static plumb_gpu_mma partition_simt(const plumb_gpu_matmul *m) {
  const plumb_gpu_tile *t = &m->tile;
  int count = t->fragment_m * t->fragment_n;
  plumb_gpu_mma mma = {.accumulator_count = count,
                       .k_words = PLUMB_SIMT_K,
                       .cost = count * simt_elements_per_step(m),
                       .step = simt_step,
                       .accumulator_offset = simt_accumulator_offset};
  MlirValue slice = m->kernel->thread, first[2];
  first[PLUMB_B] = split(m, &slice, plumb_fragments_along(t, PLUMB_B));
  first[PLUMB_A] = split(m, &slice, plumb_fragments_along(t, PLUMB_A));
  set_first_reads(m, &mma, first, plumb_code_times(m->c, slice, mma.k_words));
  mma.result_offset = result_offset(m, slice, first[PLUMB_A], first[PLUMB_B]);
  return mma;
}

// Loads one step of 16 rows as four registers: rows 0-7 and rows 8-15 for the first half of the
// step, and the same for the second half.
static MlirValue load_matrices(const plumb_gpu_matmul *m, int side, MlirValue offset) {
  plumb_gpu_kernel *k = m->kernel;
  MlirValue words = plumb_gpu_op(k, "ldmatrix", plumb_gpu_words_type(k, 4), 1, &offset, NULL, 0);
  if (m->operands[side].type != PLUMB_F32) return words;
  MlirValue rounded[4];
  for (int i = 0; i < 4; i++) {
    MlirValue word = plumb_code_extract(m->c, words, i);
    rounded[i] = plumb_gpu_op(k, "round_to_tf32", mlirValueGetType(word), 1, &word, NULL, 0);
  }
  return plumb_code_from_elements(m->c, 4, rounded);
}

static void tensor_core_step(const plumb_gpu_matmul *m, const plumb_gpu_mma *mma,
                             const MlirValue *offsets, MlirValue *accumulators) {
  const plumb_gpu_tile *t = &m->tile;
  const int rows[] = {t->fragment_m, t->fragment_n};
  MlirValue matrices[2][MAX_FRAGMENT_LOADS] = {{{0}}};
  for (int side = PLUMB_A; side <= PLUMB_B; side++)
    for (int row = 0; row < rows[side]; row += MMA_M)
      matrices[side][row / MMA_M] = load_matrices(
          m, side, plumb_code_plus(m->c, offsets[side], row * plumb_operand_pitch(t)));
  for (int i = 0, atoms_along_n = t->fragment_n / MMA_N; i < mma->accumulator_count; i++) {
    // One load of B serves two atoms, which take its even and its odd registers.
    MlirValue pair = matrices[PLUMB_B][i % atoms_along_n / 2];
    MlirValue b = plumb_code_shuffle(m->c, pair, pair, 2, (int64_t[]){i % 2, i % 2 + 2});
    MlirValue operands[] = {matrices[PLUMB_A][i / atoms_along_n], b, accumulators[i]};
    accumulators[i] =
        plumb_gpu_op(m->kernel, "mma", mlirValueGetType(accumulators[i]), 3, operands, NULL, 0);
    MlirOperation op = plumb_producer(accumulators[i]);
    plumb_set_string(op, "left_type", plumb_type_name(m->operands[PLUMB_A].type));
    plumb_set_string(op, "right_type", plumb_type_name(m->operands[PLUMB_B].type));
  }
}

// As PTX lays out an `mma` result, a thread has two adjacent columns in each of two rows, 8 apart.
static int tensor_core_accumulator_offset(const plumb_gpu_tile *t, int accumulator, int lane) {
  int atoms_along_n = t->fragment_n / MMA_N;
  int row = accumulator / atoms_along_n * MMA_M + lane / 2 * (MMA_M / 2);
  int column = accumulator % atoms_along_n * MMA_N + lane % 2;
  return row * plumb_accumulator_pitch(t) + column;
}

// The threads are numbered as [split-K slice][fragment along M][fragment along N][warp lane].
static plumb_gpu_mma partition_tensor_cores(const plumb_gpu_matmul *m) {
  plumb_code *c = m->c;
  const plumb_gpu_tile *t = &m->tile;
  int atoms = t->fragment_m / MMA_M * (t->fragment_n / MMA_N);
  plumb_gpu_mma mma = {.accumulator_count = atoms,
                       .accumulator_lanes = 4,
                       .k_words = PLUMB_TENSOR_CORE_K,
                       .cost = 4 * atoms,
                       .step = tensor_core_step,
                       .accumulator_offset = tensor_core_accumulator_offset};
  MlirValue slice = m->kernel->thread, lane = split(m, &slice, PLUMB_WARP_SIZE), origin[2];
  origin[PLUMB_B] =
      plumb_code_times(c, split(m, &slice, plumb_fragments_along(t, PLUMB_B)), t->fragment_n);
  origin[PLUMB_A] =
      plumb_code_times(c, split(m, &slice, plumb_fragments_along(t, PLUMB_A)), t->fragment_m);

  // For `ldmatrix`, lanes 0-15 address the first half of a step in 16 rows, and 16-31 the second.
  MlirValue half = lane, read_row = split(m, &half, MMA_M), first[2];
  for (int side = PLUMB_A; side <= PLUMB_B; side++)
    first[side] = plumb_code_add(c, origin[side], read_row);
  MlirValue word = plumb_code_times(c, half, mma.k_words / 2);
  set_first_reads(m, &mma, first, plumb_code_add(c, plumb_code_times(c, slice, mma.k_words), word));

  // Four consecutive lanes hold one row of an atom's results.
  MlirValue row = lane, column = plumb_code_times(c, split(m, &row, 4), 2);
  row = plumb_code_add(c, origin[PLUMB_A], row);
  mma.result_offset = result_offset(m, slice, row, plumb_code_add(c, origin[PLUMB_B], column));
  return mma;
}

plumb_gpu_mma plumb_gpu_partition_mma(const plumb_gpu_matmul *m) {
  return m->tile.on_tensor_cores ? partition_tensor_cores(m) : partition_simt(m);
}
