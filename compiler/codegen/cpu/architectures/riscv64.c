// riscv64.c: 64-bit RISC-V, from RV64GC on.
#include "codegen/cpu/architectures/architecture.h"

enum { R_RISCV_PCREL_HI20 = 23, R_RISCV_PCREL_LO12_I = 24 };

// An `auipc` adds the upper bits of a distance, and a later instruction the lower twelve, which are
// signed. The second relocation's target is the `auipc`. Without the feature `relax`, LLVM resolves
// branches itself.
static bool relocate(const plumb_relocation *r, uint32_t *word) {
  int64_t rounded = r->distance + (1 << 11);
  switch (r->type) {
    case R_RISCV_PCREL_HI20:
      *word |= plumb_bit_field(rounded, 31, 12) << 12;
      return plumb_fits_signed(rounded, 32);
    case R_RISCV_PCREL_LO12_I:
      if (r->at_target) *word |= plumb_bit_field(r->at_target->distance, 11, 0) << 20;
      return r->at_target != NULL;
    default: return false;
  }
}

// Vectors have a fixed length, so the code for one VLEN is right on any that is larger.
const plumb_architecture plumb_riscv64 = {
    .name = "riscv64",
    .aliases = {"riscv64gc"},
    .triple = "riscv64-unknown-none-elf",
    .baseline = "generic-rv64",
    .model = LLVMCodeModelMedium,
    .pointer_bytes = 8,
    .portable = {{"generic", "+v,+zvl256b", "+v+zvl256b"},
                 {"generic", "+v", "+v"},
                 {"generic", "", ""}},
    .required = "d",
    .tuning_features = "",
    // RV64GC, which also makes LLVM choose Linux's calling convention, LP64D.
    .abi_features = "+m,+a,+f,+d,+c",
    .usable = {"v", "zvl256b"},
    .tiles = {{"zvl256b", PLUMB_TILES_RVV256}, {"v", PLUMB_TILES_NEON}, {NULL, PLUMB_TILES_RV64}},
    .int8_a_type = PLUMB_I8,
    .fma = "d",
    .read_counter = "llvm.readsteadycounter",
    .relocate = relocate,
};
