// pack.h: the `pack` operation, which brings a matmul's right operand [batch..., K..., N] into the
// layout that its result type names (ir/encoding/panels.h).
//
// It is an operation of its own so that passes can tell packing from other data movement, and do it
// as seldom as possible: at compile time for a constant, and before a loop that does not change its
// operand. What is left is decomposed into a pad and a view, through which the operand's producer
// can store, so that an activation is seldom copied.
#ifndef PLUMB_IR_TENSOR_PACK_H
#define PLUMB_IR_TENSOR_PACK_H

#include "ir/encoding/panels.h"

MlirValue plumb_pack(plumb_builder *b, MlirValue x, int batch, plumb_panels panels);
plumb_shape plumb_packed_shape(plumb_builder *b, const plumb_shape *shape, int batch,
                               plumb_panels panels);

// The decomposition: the same elements by pads and views, as a plain array.
MlirValue plumb_in_panels(plumb_builder *b, MlirValue x, int batch, plumb_panels panels);
// Gives the layout's type to such an array. If the layout has no columns, this returns x.
MlirValue plumb_as_panels(plumb_builder *b, MlirValue x, plumb_panels panels);
// What replaces the `pack` op.
MlirValue plumb_decomposed_pack(plumb_builder *b, MlirOperation op);
// Replaces each `pack` within `parent` by that.
void plumb_decompose_pack(plumb_builder *b, MlirOperation parent);

// Pads the end of one axis with zeros, in the order of memory, so that x's producer need not
// scatter.
MlirValue plumb_padded_to(plumb_builder *b, MlirValue x, int axis, plumb_dim size);

// The type of a matmul's left operand as it is multiplied, which is not how it is stored if its top
// bits are flipped.
plumb_type plumb_multiplied_left_type(plumb_builder *b, MlirOperation contract);

#endif
