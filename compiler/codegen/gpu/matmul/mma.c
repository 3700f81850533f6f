// mma.c: the MMA atoms, which multiply what a stage holds.
//
// With the SIMT atom, each thread accumulates its results as outer products, by FMAs or by dot
// products of four bytes. With tensor cores, a warp shares its results, and covers them with the
// fragments of ir/kernel/fragment.h.
#include <mlir-c/BuiltinTypes.h>

#include "codegen/element/apply.h"
#include "codegen/gpu/fragments.h"
#include "codegen/gpu/matmul/matmul.h"

enum { MAX_FRAGMENT_LOADS = 16 };  // Of one operand in one step.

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

// Where the result lies that is so many rows and columns from the thread's first.
static MlirValue result_at(const plumb_gpu_matmul *m, const plumb_gpu_mma *mma, int row,
                           int column) {
  return plumb_code_plus(m->c, mma->result_offset,
                         m->shared_offset + row * plumb_accumulator_pitch(&m->tile) + column);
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

static bool multiplies_words(const plumb_gpu_matmul *m) {
  return plumb_multiplies_words(&m->kernel->gpu, m->operands[PLUMB_A].type,
                                m->operands[PLUMB_B].type);
}

// The instructions for each accumulator in one step.
static int simt_terms_per_step(const plumb_gpu_matmul *m) {
  if (multiplies_words(m)) return PLUMB_SIMT_K;
  return PLUMB_SIMT_K * PLUMB_WORD_BYTES / (int)plumb_type_size(m->operands[PLUMB_A].type);
}

static MlirValue simt_term(const plumb_gpu_matmul *m, int side, MlirValue words, int index) {
  if (multiplies_words(m)) return plumb_code_extract(m->c, words, index);
  return unpack_element(m, m->operands[side].type, words, index);
}

static MlirValue multiply_add(const plumb_gpu_matmul *m, MlirValue a, MlirValue b, MlirValue sum) {
  if (!multiplies_words(m)) return plumb_code_fma(m->c, a, b, sum);
  return plumb_gpu_op(m->kernel, "dot", mlirValueGetType(sum), 3, (MlirValue[]){a, b, sum}, NULL,
                      0);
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
  for (int k = 0; k < simt_terms_per_step(m); k++) {
    for (int side = PLUMB_A; side <= PLUMB_B; side++)
      for (int i = 0; i < rows[side]; i++) x[side][i] = simt_term(m, side, words[side][i], k);
    for (int i = 0; i < mma->accumulator_count; i++)
      accumulators[i] = multiply_add(m, x[PLUMB_A][i / t->fragment_n],
                                     x[PLUMB_B][i % t->fragment_n], accumulators[i]);
  }
}

static void simt_store(const plumb_gpu_matmul *m, const plumb_gpu_mma *mma,
                       const MlirValue *accumulators) {
  const plumb_gpu_tile *t = &m->tile;
  int all_slices = t->split_k * t->m * plumb_accumulator_pitch(t);
  for (int i = 0; i < mma->accumulator_count; i++) {
    int row = i / t->fragment_n * plumb_fragments_along(t, PLUMB_A);
    int column = i % t->fragment_n * plumb_fragments_along(t, PLUMB_B);
    plumb_gpu_store_shared(m->kernel, result_at(m, mma, row, column), all_slices, accumulators[i]);
  }
}

// The threads are numbered as [split-K slice][fragment along M][fragment along N].
static plumb_gpu_mma partition_simt(const plumb_gpu_matmul *m) {
  const plumb_gpu_tile *t = &m->tile;
  int count = t->fragment_m * t->fragment_n;
  plumb_gpu_mma mma = {.accumulator_count = count,
                       .k_words = PLUMB_SIMT_K,
                       .cost = count * simt_terms_per_step(m),
                       .step = simt_step,
                       .store = simt_store};
  mma.zero = plumb_code_integer(m->c, plumb_working_type(m->c, m->accumulator_type), 0);
  MlirValue slice = m->kernel->thread, first[2];
  first[PLUMB_B] = split(m, &slice, plumb_fragments_along(t, PLUMB_B));
  first[PLUMB_A] = split(m, &slice, plumb_fragments_along(t, PLUMB_A));
  set_first_reads(m, &mma, first, plumb_code_times(m->c, slice, mma.k_words));
  mma.result_offset = result_offset(m, slice, first[PLUMB_A], first[PLUMB_B]);
  return mma;
}

static bool is_cooperative(const plumb_gpu_matmul *m) {
  return m->kernel->gpu.has_cooperative_matrices;
}

static void tensor_core_step(const plumb_gpu_matmul *m, const plumb_gpu_mma *mma,
                             const MlirValue *offsets, MlirValue *accumulators) {
  const plumb_gpu_tile *t = &m->tile;
  const int counts[] = {t->fragment_m / PLUMB_FRAGMENT_ROWS, t->fragment_n / PLUMB_FRAGMENT_ROWS};
  MlirValue x[2][MAX_FRAGMENT_LOADS] = {{{0}}};
  for (plumb_fragment_use side = PLUMB_A; side <= PLUMB_B; side++)
    for (int i = 0; i < counts[side]; i++) {
      int pitch = plumb_operand_pitch(t);
      MlirValue offset = plumb_code_plus(m->c, offsets[side], i * PLUMB_FRAGMENT_ROWS * pitch);
      plumb_fragment f = {.use = side, .element = m->operands[side].type};
      x[side][i] = is_cooperative(m) ? plumb_gpu_load_matrix(m->kernel, f, offset, pitch)
                                     : plumb_gpu_load_fragment(m->kernel, f, offset);
    }
  for (int i = 0; i < mma->accumulator_count; i++)
    accumulators[i] =
        plumb_gpu_multiply_fragments(m->kernel, x[PLUMB_A][i / counts[PLUMB_B]],
                                     x[PLUMB_B][i % counts[PLUMB_B]], accumulators[i]);
}

// A device's matrices may be shallower than a step. The driver knows the trip count of this loop,
// which on most GPUs is 1.
static void cooperative_step(const plumb_gpu_matmul *m, const plumb_gpu_mma *mma,
                             const MlirValue *offsets, MlirValue *accumulators) {
  plumb_code *c = m->c;
  MlirValue zero = plumb_code_index(c, 0), end = plumb_code_index(c, mma->k_words), advanced[2];
  MlirValue step = plumb_gpu_matrix_k_words(m->kernel, m->operands[PLUMB_A].type);
  plumb_scope loop = plumb_code_for(c, zero, end, step, mma->accumulator_count, accumulators);
  for (int side = PLUMB_A; side <= PLUMB_B; side++)
    advanced[side] = plumb_code_add(c, offsets[side], loop.index);
  tensor_core_step(m, mma, advanced, accumulators);
  plumb_code_end(c, &loop);
}

static void tensor_core_store(const plumb_gpu_matmul *m, const plumb_gpu_mma *mma,
                              const MlirValue *accumulators) {
  for (int i = 0, along_n = m->tile.fragment_n / PLUMB_FRAGMENT_ROWS; i < mma->accumulator_count;
       i++) {
    int row = i / along_n * PLUMB_FRAGMENT_ROWS, column = i % along_n * PLUMB_FRAGMENT_ROWS;
    if (is_cooperative(m)) {
      plumb_gpu_store_matrix(m->kernel, accumulators[i], result_at(m, mma, row, column),
                             plumb_accumulator_pitch(&m->tile));
      continue;
    }
    // A thread's registers are adjacent in C only in pairs, so they are stored in pairs.
    for (int r = 0; r < PLUMB_ACCUMULATOR_REGISTERS; r += 2) {
      MlirValue offset =
          result_at(m, mma, row + plumb_register_row(r), column + plumb_register_column(r));
      MlirValue pair[2];
      for (int j = 0; j < 2; j++)
        pair[j] = plumb_gpu_fragment_register(m->kernel, accumulators[i], r + j);
      plumb_gpu_store_shared(m->kernel, offset, 0, plumb_code_from_elements(m->c, 2, pair));
    }
  }
}

// The threads are numbered as [split-K slice][fragment along M][fragment along N][warp lane].
static plumb_gpu_mma partition_tensor_cores(const plumb_gpu_matmul *m) {
  plumb_code *c = m->c;
  const plumb_gpu_tile *t = &m->tile;
  int atoms = t->fragment_m / PLUMB_FRAGMENT_ROWS * (t->fragment_n / PLUMB_FRAGMENT_ROWS);
  plumb_gpu_mma mma = {.accumulator_count = atoms,
                       .zero = plumb_gpu_zero_accumulator(m->kernel, m->accumulator_type),
                       .k_words = PLUMB_FRAGMENT_K,
                       .cost = 8 * atoms,
                       .step = is_cooperative(m) ? cooperative_step : tensor_core_step,
                       .store = tensor_core_store};
  MlirValue slice = m->kernel->thread, lane = split(m, &slice, PLUMB_WARP_SIZE), origin[2];
  origin[PLUMB_B] =
      plumb_code_times(c, split(m, &slice, plumb_fragments_along(t, PLUMB_B)), t->fragment_n);
  origin[PLUMB_A] =
      plumb_code_times(c, split(m, &slice, plumb_fragments_along(t, PLUMB_A)), t->fragment_m);

  plumb_fragment_position result;
  MlirValue first[2], word = plumb_code_times(c, slice, mma.k_words);
  if (is_cooperative(m)) {
    result = plumb_gpu_subgroup_position(m->kernel, lane);
    first[PLUMB_A] = result.row;
    first[PLUMB_B] = result.column;
  } else {
    plumb_fragment_position read = plumb_gpu_load_position(m->kernel, lane);
    result = plumb_gpu_accumulator_position(m->kernel, lane);
    first[PLUMB_A] = first[PLUMB_B] = read.row;
    word = plumb_code_add(c, word, read.column);
  }
  for (int side = PLUMB_A; side <= PLUMB_B; side++)
    first[side] = plumb_code_add(c, origin[side], first[side]);
  set_first_reads(m, &mma, first, word);
  MlirValue row = plumb_code_add(c, origin[PLUMB_A], result.row);
  mma.result_offset =
      result_offset(m, slice, row, plumb_code_add(c, origin[PLUMB_B], result.column));
  return mma;
}

plumb_gpu_mma plumb_gpu_partition_mma(const plumb_gpu_matmul *m) {
  return m->tile.on_tensor_cores ? partition_tensor_cores(m) : partition_simt(m);
}
