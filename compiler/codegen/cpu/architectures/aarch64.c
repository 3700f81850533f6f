// aarch64.c: 64-bit Arm.
#include "codegen/cpu/architectures/architecture.h"

enum { R_AARCH64_LD_PREL_LO19 = 273, R_AARCH64_ADR_PREL_LO21 = 274 };

static bool relocate(const plumb_relocation *r, uint32_t *word) {
  uint32_t low = plumb_bit_field(r->distance, 1, 0);
  *word |= plumb_bit_field(r->distance, 20, 2) << 5 | low << 29;
  return plumb_fits_signed(r->distance, 21) &&
         (r->type == R_AARCH64_ADR_PREL_LO21 || (r->type == R_AARCH64_LD_PREL_LO19 && !low));
}

const plumb_architecture plumb_aarch64 = {
    .name = "aarch64",
    .aliases = {"arm64"},
    .triple = "aarch64-unknown-none-elf",
    .baseline = "generic",
    // A kernel's constants lie right behind it, and this reaches them without page arithmetic.
    .model = LLVMCodeModelTiny,
    .pointer_bytes = 8,
    .probes_stack = true,
    .portable = {{"generic", "+dotprod,+i8mm,+bf16", "+bf16"},
                 {"generic", "+dotprod,+i8mm", "+i8mm"},
                 {"generic", "+dotprod", "+dotprod"},
                 {"generic", "", ""}},
    .required = "neon",
    .tuning_features = "",
    // Apple's systems and Windows keep x18 for themselves.
    .abi_features = "+reserve-x18",
    .usable = {"neon"},
    .tiles = {{NULL, PLUMB_TILES_NEON}},
    .int8_a_type = PLUMB_I8,
    .vector_constraints = "=w,0",
    .fma = "neon",
    .rounding = "neon",
    .f16_conversion = "neon",
    .nan_min_max = "neon",
    .read_counter = "llvm.readcyclecounter",
    .has_apple_and_windows = true,
    .relocate = relocate,
};
