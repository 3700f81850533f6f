// pack.h: packing a contraction for a CPU or a GPU.
#ifndef PLUMB_PASSES_LAYOUT_PACK_H
#define PLUMB_PASSES_LAYOUT_PACK_H

#include "ir/ops.h"

plumb_type plumb_accumulator_for(plumb_type type);
// Casts beneath x's view if that has fewer elements, as it does under windows.
MlirValue plumb_cast_beneath(plumb_builder *b, MlirValue x, plumb_type type);
// [batch..., depth..., columns] as [batch..., panels, depth..., PLUMB_PANEL]. A batch axis that
// only repeats is left with size 1.
MlirValue plumb_in_panels(plumb_builder *b, MlirValue rhs, int batch);
bool plumb_is_unpacked_product(plumb_builder *b, MlirOperation op);
// A packed contraction like `op`, which has a depth, of operands that have the shapes of its own
// but are bytes, i16 or bf16.
MlirOperation plumb_multiply_lanes(plumb_builder *b, MlirOperation op, MlirValue lhs,
                                   MlirValue rhs);
// The same for a GPU, of operands of any type.
MlirOperation plumb_multiply_lines(plumb_builder *b, MlirOperation op, MlirValue lhs,
                                   MlirValue rhs);

#endif
