// panels.h: the packed layout of a matmul's right operand, as an encoding in its tensor type.
//
// [batch..., K..., N] is cut into panels of `columns` columns, and the last is padded with zeros:
//
//   tensor<2x8x16xf32, panels<columns 16>>               [batch..., panels, K..., columns]
//   tensor<2x16x16x4xi8, panels<columns 16, group 4>>    [batch..., panels, K..., columns, group]
//
// With a `group`, that many neighbours along the last K axis are adjacent, and fill the 32-bit SIMD
// lane of a dot-product instruction. A batch axis of size 1 repeats. A CPU reads panels of 16,
// which must be dense. A GPU reads panels of one column, which may be any view.
//
// Quantised weights have an encoding of their own, in encoding.h, which is cut into panels too.
#ifndef PLUMB_IR_ENCODING_PANELS_H
#define PLUMB_IR_ENCODING_PANELS_H

#include "ir/tensor/tensor.h"

typedef struct plumb_panels {
  int columns;  // 0 for a tensor that is not packed so.
  int group;    // 0 if K is not grouped.
} plumb_panels;

plumb_panels plumb_panels_of(plumb_builder *b, MlirValue x);
// How many columns a panel of x has, in either encoding, or 0 if x is a plain array.
int plumb_panel_of(plumb_builder *b, MlirValue x);
bool plumb_is_packed_matmul(plumb_builder *b, MlirOperation op);

// `shape` is the packed one. Refuses a layout that is not valid or that does not fit it. With no
// columns, the type is plain.
MlirType plumb_panels_type(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                           plumb_panels panels);
// NULL, or why a tensor of this type and shape cannot have the layout.
const char *plumb_check_panels(plumb_panels panels, plumb_type type, const plumb_shape *shape);
// As it is printed in a type.
const char *plumb_panels_text(plumb_arena *arena, plumb_panels panels);

#endif
