// thumbv7em.c: Cortex-M microcontrollers, from the M3 on. The default is an M4 with its FPU, whose
// code also runs on an M7, and on an M33 that has the DSP instructions and an FPU.
//
// It names no FMA. That is slower here than a multiplication and an addition, and without it floats
// are rounded as on the oldest x86-64.
#include "codegen/cpu/architectures/architecture.h"

const plumb_architecture plumb_thumbv7em = {
    .name = "thumbv7em",
    .aliases = {"thumbv7m", "thumbv8m.main"},
    .alias_changes = ",-dsp",
    // No float is ever an argument, so the same kernels serve both of the float ABIs.
    .triple = "thumbv7m-unknown-none-eabi",
    .baseline = "cortex-m3",
    .model = LLVMCodeModelSmall,
    .pointer_bytes = 4,
    .portable = {{"cortex-m4", "", ""}},
    .required = "thumb2",
    .family = "mclass",
    // A chained multiply-add takes three cycles, and the two instructions take one each.
    .tuning_features = "+slowfpvmlx",
    .abi_features = "",
    .usable = {"dsp", "vfp4d16sp", "fp-armv8d16sp", "fp64"},
    .tiles = {{NULL, PLUMB_TILES_MICRO}},
    .int8_a_type = PLUMB_I8,
    .rounding = "fp-armv8d16sp",
    .f16_conversion = "vfp4d16sp",
    .saturating_conversion = "vfp4d16sp",
    .f32_unit = "vfp4d16sp",
    .f64_unit = "fp64",
    .soft_float_changes = ",-fpregs",
    .is_bare_metal = true,
    .relocate = plumb_relocate_arm,
};
