// riscv64.c: 64-bit RISC-V, from RV64GC on.
#include "codegen/cpu/architectures/architecture.h"

const plumb_architecture plumb_riscv64 = {
    .name = "riscv64",
    .triple = "riscv64-unknown-none-elf",
    .baseline = "generic-rv64",
    .model = LLVMCodeModelMedium,
    .pointer_bytes = 8,
    .portable = {{"generic-rv64", "+m,+f,+d,+c", ""}},
    .required = "d",
    .tuning_features = "",
    .abi_features = "",
    .usable = {"m", "f", "d", "c"},
    .tiles = {{NULL, PLUMB_TILES_NEON}},
    .int8_a_type = PLUMB_I8,
    .fma = "d",
};
