// viewed.h: looks at a tensor through a view without adding that view to the IR.
//
// The passes on attention see each op in one iteration space, [..., queries, keys], however the
// model reshaped, transposed and broadcast it. A map commutes with any view, so a view of a map's
// result is the same view of each operand.
#ifndef PLUMB_PASSES_ATTENTION_VIEWED_H
#define PLUMB_PASSES_ATTENTION_VIEWED_H

#include "ir/tensor/attention.h"
#include "ir/tensor/views.h"

typedef struct plumb_viewed {
  MlirValue source;
  plumb_view view;  // Of the source's row-major elements.
} plumb_viewed;

// Composes x's view with those that made its source. The source is still a view afterwards only if
// that one does not compose.
plumb_viewed plumb_compose_viewed(plumb_builder *b, plumb_viewed x);
plumb_viewed plumb_viewed_whole(plumb_builder *b, MlirValue x);
// An operand of the map that made x's source, under x's view.
plumb_viewed plumb_viewed_operand(plumb_builder *b, plumb_viewed x, size_t index);
// Adds the view to the IR. The second leaves each broadcast axis with size 1, so that what is
// computed from the result is computed once and not for each copy.
MlirValue plumb_emit_viewed(plumb_builder *b, plumb_viewed x);
MlirValue plumb_emit_compactly(plumb_builder *b, plumb_viewed x);
// Whether x may differ from one position on the axis to the next. -1 is the last axis.
bool plumb_varies_along(plumb_viewed x, int axis);
// Replaces each of these [..., queries, keys] tensors by a clone of the maps that compute it. The
// views sink to the operands that vary along only one of the two axes, so the clone fuses with its
// user and nothing quadratic is stored.
void plumb_clone_masks(plumb_builder *b, size_t count, MlirValue *masks);

#endif
