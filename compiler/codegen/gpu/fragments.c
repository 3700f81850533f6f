#include "codegen/gpu/fragments.h"

#include "codegen/element/apply.h"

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
  return fragment_op(k, "load_fragment", f, 1, &offset);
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
