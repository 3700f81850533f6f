#include "codegen/gpu/fragments.h"

#include <assert.h>

#include "codegen/element/apply.h"
#include "module/matrices.h"

bool plumb_gpu_has_mma(const plumb_gpu_capabilities *gpu, plumb_type a, plumb_type b) {
  for (size_t i = 0; i < gpu->mma_count; i++)
    if (gpu->mma[i].a == a && gpu->mma[i].b == b) return true;
  return false;
}

static MlirValue fragment_op(plumb_gpu_kernel *k, const char *name, plumb_fragment f, int count,
                             const MlirValue *operands) {
  return plumb_gpu_op(k, name, plumb_fragment_type(k->c->context, f), count, operands, NULL, 0);
}

// As `ldmatrix` has it, lanes 0-15 address the first half of K in 16 rows, and 16-31 the second.
plumb_fragment_position plumb_gpu_load_position(plumb_gpu_kernel *k, MlirValue lane) {
  MlirValue row = plumb_split_index(&k->e, &lane, plumb_dim_of(k->b, PLUMB_FRAGMENT_ROWS));
  return (plumb_fragment_position){row, plumb_code_times(k->c, lane, PLUMB_FRAGMENT_K / 2)};
}

MlirValue plumb_gpu_load_fragment(plumb_gpu_kernel *k, plumb_fragment f, MlirValue offset) {
  assert(!k->gpu.has_cooperative_matrices);
  return fragment_op(k, "load_fragment", f, 1, &offset);
}

// Each eight lanes address the rows of one register's 8 x 8 elements, which `ldmatrix.trans`
// transposes. The registers are as ever: the first two have the first half of K.
plumb_fragment_position plumb_gpu_transposed_load_position(plumb_gpu_kernel *k, MlirValue lane) {
  enum { HALF = PLUMB_FRAGMENT_ROWS / 2 };
  MlirValue row = plumb_split_index(&k->e, &lane, plumb_dim_of(k->b, HALF));
  MlirValue half = plumb_split_index(&k->e, &lane, plumb_dim_of(k->b, 2));
  row = plumb_code_add(k->c, row, plumb_code_times(k->c, lane, HALF));
  return (plumb_fragment_position){row, plumb_code_times(k->c, half, PLUMB_FRAGMENT_K / 2)};
}

MlirValue plumb_gpu_load_transposed_fragment(plumb_gpu_kernel *k, plumb_fragment f,
                                             MlirValue offset) {
  return fragment_op(k, "load_transposed_fragment", f, 1, &offset);
}

MlirValue plumb_gpu_zero_accumulator(plumb_gpu_kernel *k, plumb_type element) {
  MlirValue zero = plumb_code_integer(k->c, plumb_working_type(k->c, element), 0);
  return fragment_op(k, "make_fragment", (plumb_fragment){PLUMB_ACCUMULATOR, element}, 1, &zero);
}

MlirValue plumb_gpu_multiply_fragments(plumb_gpu_kernel *k, MlirValue a, MlirValue b,
                                       MlirValue accumulator) {
  return fragment_op(k, "mma", plumb_fragment_of(accumulator), 3, (MlirValue[]){a, b, accumulator});
}

MlirValue plumb_gpu_fragment_register(plumb_gpu_kernel *k, MlirValue fragment, int r) {
  plumb_fragment f = plumb_fragment_of(fragment);
  MlirType type = plumb_working_type(k->c, f.use == PLUMB_ACCUMULATOR ? f.element : PLUMB_I32);
  return plumb_gpu_op(k, "fragment_register", type, 1, &fragment, "index", r);
}

MlirValue plumb_gpu_make_fragment(plumb_gpu_kernel *k, plumb_fragment f,
                                  const MlirValue *registers) {
  int count = f.use == PLUMB_ACCUMULATOR ? PLUMB_ACCUMULATOR_REGISTERS : PLUMB_OPERAND_REGISTERS;
  return fragment_op(k, "make_fragment", f, count, registers);
}

plumb_fragment_position plumb_gpu_accumulator_position(plumb_gpu_kernel *k, MlirValue lane) {
  MlirValue pair = plumb_split_index(&k->e, &lane, plumb_dim_of(k->b, 4));
  return (plumb_fragment_position){lane, plumb_code_times(k->c, pair, 2)};
}

static MlirValue matrix_size(plumb_gpu_kernel *k, plumb_matrix_size size) {
  k->unit.has_cooperative_matrices = true;
  return plumb_gpu_op(k, "matrix_size", plumb_code_index_type(k->c), 0, NULL, "index", size);
}

// The parts are in row-major order, and a subgroup has as many threads as its part needs.
plumb_fragment_position plumb_gpu_subgroup_position(plumb_gpu_kernel *k, MlirValue lane) {
  plumb_code *c = k->c;
  MlirValue m = matrix_size(k, PLUMB_MATRIX_M), n = matrix_size(k, PLUMB_MATRIX_N);
  MlirValue elements = plumb_code_mul(c, m, n);
  MlirValue part =
      plumb_code_quotient(c, plumb_code_times(c, lane, PLUMB_ACCUMULATOR_REGISTERS), elements);
  MlirValue columns = plumb_code_mul(c, part, n), width = plumb_code_index(c, PLUMB_FRAGMENT_ROWS);
  MlirValue row = plumb_code_mul(c, plumb_code_quotient(c, columns, width), m);
  return (plumb_fragment_position){row, plumb_code_remainder(c, columns, width)};
}

MlirValue plumb_gpu_matrix_k_words(plumb_gpu_kernel *k, plumb_type element) {
  MlirValue size = matrix_size(k, element == PLUMB_F16 ? PLUMB_MATRIX_F16_K : PLUMB_MATRIX_I8_K);
  int per_word = PLUMB_WORD_BYTES / (int)plumb_type_size(element);
  return plumb_code_quotient(k->c, size, plumb_code_index(k->c, per_word));
}

MlirValue plumb_gpu_load_matrix(plumb_gpu_kernel *k, plumb_fragment f, MlirValue offset,
                                int pitch) {
  return plumb_gpu_op(k, "load_matrix", plumb_fragment_type(k->c->context, f), 1, &offset, "pitch",
                      pitch);
}

void plumb_gpu_store_matrix(plumb_gpu_kernel *k, MlirValue accumulator, MlirValue offset,
                            int pitch) {
  (void)plumb_gpu_op(k, "store_matrix", (MlirType){0}, 2, (MlirValue[]){accumulator, offset},
                     "pitch", pitch);
}
