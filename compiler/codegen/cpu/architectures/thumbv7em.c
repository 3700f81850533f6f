// thumbv7em.c: Cortex-M microcontrollers with the DSP instructions.
#include "codegen/cpu/architectures/architecture.h"

const plumb_architecture plumb_thumbv7em = {
    .name = "thumbv7em",
    .triple = "thumbv7em-unknown-none-eabihf",
    .baseline = "cortex-m4",
    .model = LLVMCodeModelSmall,
    .pointer_bytes = 4,
    .portable = {{"cortex-m4", "", ""}},
    .required = "dsp",
    .tuning_features = "",
    .abi_features = "",
    .usable = {"dsp"},
    .tiles = {{NULL, PLUMB_TILES_SSE}},
    .int8_a_type = PLUMB_I8,
    .relocate = plumb_relocate_arm,
};
