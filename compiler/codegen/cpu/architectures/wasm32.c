// wasm32.c: WebAssembly with SIMD.
#include "codegen/cpu/architectures/architecture.h"

const plumb_architecture plumb_wasm32 = {
    .name = "wasm32",
    .triple = "wasm32-unknown-unknown",
    .baseline = "mvp",
    .model = LLVMCodeModelSmall,
    .pointer_bytes = 4,
    .portable = {{"mvp", "+simd128", ""}},
    .required = "simd128",
    .tuning_features = "",
    // Every engine that has SIMD has these too.
    .abi_features = "+sign-ext,+nontrapping-fptoint,+mutable-globals",
    .usable = {"simd128"},
    // Most engines run on x86-64, with its 16 registers.
    .tiles = {{NULL, PLUMB_TILES_SSE}},
    .int8_a_type = PLUMB_U8,
    .rounding = "simd128",
    .nan_min_max = "simd128",
};
