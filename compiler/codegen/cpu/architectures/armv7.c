// armv7.c: 32-bit Arm with NEON.
#include "codegen/cpu/architectures/architecture.h"

const plumb_architecture plumb_armv7 = {
    .name = "armv7",
    .aliases = {"arm", "armv7a", "armv7l", "armv8l"},
    .triple = "armv7-unknown-none-eabihf",
    .baseline = "generic",
    .model = LLVMCodeModelSmall,
    .pointer_bytes = 4,
    .portable = {{"generic", "+neon", ""}},
    .required = "neon",
    .tuning_features = "",
    .abi_features = "",
    .usable = {"neon"},
    .tiles = {{NULL, PLUMB_TILES_SSE}},
    .int8_a_type = PLUMB_I8,
};
