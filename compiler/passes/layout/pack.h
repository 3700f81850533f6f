// pack.h: packs a matmul for a CPU or a GPU.
#ifndef PLUMB_PASSES_LAYOUT_PACK_H
#define PLUMB_PASSES_LAYOUT_PACK_H

#include "ir/ops.h"

plumb_type plumb_accumulator_for(plumb_type type);
// Casts beneath x's view if that has fewer elements, as it does under windows.
MlirValue plumb_cast_beneath(plumb_builder *b, MlirValue x, plumb_type type);
bool plumb_needs_packing(plumb_builder *b, MlirOperation op);
// A packed matmul like `op`, of operands that have the shapes of op's but are 8-bit, i16 or bf16.
// The CPU multiplies these a k-group at a time: as many neighbours along K as fill 32 bits.
MlirOperation plumb_k_grouped_matmul(plumb_builder *b, MlirOperation op, MlirValue lhs,
                                     MlirValue rhs);
// The same for a GPU, of operands of any type.
MlirOperation plumb_gpu_matmul(plumb_builder *b, MlirOperation op, MlirValue lhs, MlirValue rhs);
// Packs the matmuls whose weights are dequantised in blocks, with panels of so many columns. Those
// of f32 are multiplied in `type_for_f32`.
void plumb_pack_in_blocks(plumb_builder *b, MlirOperation function, int panel,
                          plumb_type type_for_f32);

#endif
