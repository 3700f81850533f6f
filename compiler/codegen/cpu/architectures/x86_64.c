// x86_64.c: Intel's and AMD's processors.
#include "codegen/cpu/architectures/architecture.h"

enum { R_X86_64_PC32 = 2 };

static bool relocate(const plumb_relocation *r, uint32_t *word) {
  *word = (uint32_t)r->distance;
  return r->type == R_X86_64_PC32 && plumb_fits_signed(r->distance, 32);
}

const plumb_architecture plumb_x86_64 = {
    .name = "x86_64",
    .aliases = {"amd64"},
    .triple = "x86_64-unknown-none-elf",
    .baseline = "x86-64",
    .model = LLVMCodeModelSmall,
    .pointer_bytes = 8,
    .probes_stack = true,
    .portable = {{"x86-64-v4", "+avx512vnni,+avx512bf16", "+bf16"},
                 {"x86-64-v4", "+avx512vnni", ""},
                 {"x86-64-v3", "+avxvnni", "+vnni"},
                 {"x86-64-v3", "", ""},
                 {"x86-64-v2", "", ""}},
    .required = "sse2",
    // Without fast-gather, a masked gather becomes a branch for each lane.
    .tuning_features =
        "+fast-gather,+vzeroupper,-prefer-256-bit,-slow-unaligned-mem-32,+fast-dpwssd",
    .abi_features = "",
    .usable = {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx2", "fma", "f16c", "bmi", "bmi2",
               "avx", "sse4.2", "sse4.1", "ssse3", "sse3"},
    .tiles = {{"avx512f", PLUMB_TILES_AVX512}, {"avx", PLUMB_TILES_AVX}, {NULL, PLUMB_TILES_SSE}},
    .int8_a_type = PLUMB_U8,
    .vector_constraints = "=v,0",
    .fma = "fma",
    .rounding = "sse4.1",
    .f16_conversion = "f16c",
    .even_lane_multiply = "sse2",
    .permute = "avx2",
    .two_vector_permute = "avx512bw",
    .read_counter = "llvm.readcyclecounter",
    .has_apple_and_windows = true,
    .relocate = relocate,
};
