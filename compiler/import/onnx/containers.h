// containers.h: sequences and optionals, which exist only while a graph is lowered. An optional
// that has a value is just that value.
#ifndef PLUMB_IMPORT_ONNX_CONTAINERS_H
#define PLUMB_IMPORT_ONNX_CONTAINERS_H

#include "import/onnx/node.h"

// A sequence is a *list* of tensors if its length is known at compile time, and otherwise a
// *stack*: one tensor with the items along axis 0. On a *ragged* axis the items may differ in size,
// and the stack is padded to hold the largest.
struct onnx_container {
  bool absent;  // It is an empty optional.
  PLUMB_LIST(MlirValue) items;
  MlirValue stack;    // Null for a list.
  plumb_axes ragged;  // Counted as axes of an item.
  MlirValue shapes;   // Of each item, as [length, rank] of i64. Null unless an axis is ragged.
};

bool plumb_is_sequence(onnx_value value);
bool plumb_is_empty_list(const onnx_container *sequence);
// The length of a list, which is refused if it is empty.
size_t plumb_nonzero_length(plumb_builder *b, const onnx_container *list);
// The rank that all the items have, or -1 if they differ or the sequence is an empty list.
int plumb_item_rank(plumb_builder *b, const onnx_container *sequence);

// The sequence as a stack in which at least the axes `ragged` are ragged. It is no empty list.
onnx_container plumb_as_stack(plumb_builder *b, const onnx_container *sequence, plumb_axes ragged);
// A stack of no items of this shape, in which a NULL size makes its axis ragged.
onnx_container plumb_empty_stack(plumb_builder *b, plumb_type type, const plumb_shape *item);
// The shape of the items of a stack, with NULL for a ragged axis, and for a size that depends on
// any but the first `symbols` symbols.
plumb_shape plumb_item_shape(plumb_builder *b, const onnx_container *stack, int symbols);
// The stack whose item i is x from starts[i] along the axis, for lengths[i], at most `width`.
onnx_container plumb_stack_of_parts(plumb_builder *b, MlirValue x, int axis, MlirValue starts,
                                    MlirValue lengths, plumb_dim width);
// The items of x and then those of y, which is no empty list, as a stack.
onnx_container plumb_concat_sequences(plumb_builder *b, const onnx_container *x,
                                      const onnx_container *y);
// The items of a stack at `positions`, which are i64 and in range.
onnx_container plumb_take_items(plumb_builder *b, const onnx_container *stack, MlirValue positions);

// The item at a position that comes from data.
MlirValue plumb_item_at(plumb_builder *b, const onnx_container *sequence, MlirValue position);
// The items, which must have one shape, along a new first axis.
MlirValue plumb_stack_sequence(plumb_builder *b, const onnx_container *sequence);
// The items of a stack, concatenated along one of their axes.
MlirValue plumb_concat_items(plumb_builder *b, const onnx_container *stack, int axis);

// A branch or a loop passes a value as the tensors that it is made of. Two values have the same
// *layout* if those agree in number, meaning, type and rank.
typedef PLUMB_LIST(MlirValue) onnx_tensors;
bool plumb_have_same_layout(plumb_builder *b, onnx_value x, onnx_value y);
void plumb_add_tensors_of(plumb_builder *b, onnx_tensors *tensors, onnx_value value);
// A value with the layout of `like`, made of the tensors at *next, which is moved past them.
onnx_value plumb_value_from(plumb_builder *b, onnx_value like, const MlirValue **next);
onnx_value plumb_container_value(plumb_builder *b, onnx_container container);

#endif
