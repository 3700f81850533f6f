// namesakes.h: *namesakes* are axes of the inputs that were declared with the same name.
//
// ONNX says that they are equal, but exporters reuse names for sizes that differ. So namesakes are
// *bound* to be equal only once an operator relates them: when two sizes that must be equal or must
// broadcast, directly or by way of others, differ in nothing but namesakes. If that operator is in
// a branch, they are bound in that branch alone.
#ifndef PLUMB_IR_SHAPE_NAMESAKES_H
#define PLUMB_IR_SHAPE_NAMESAKES_H

#include "ir/builder.h"

typedef struct plumb_namesakes {
  plumb_table in_branches;  // The axis that each is bound to, by branch and axis.
  plumb_table classes;      // In this attempt: the sizes that have been related, by branch.
  bool has_new_binding;     // This attempt has bound something, so it will be discarded.
} plumb_namesakes;

// Notes that x and y must be equal or must broadcast. True if that binds all that they differ in,
// in which case this attempt will be discarded, and may go on as if they were equal.
bool plumb_relate_sizes(plumb_builder *b, plumb_dim x, plumb_dim y);
// Starts import again if y would divide x, were the namesakes in them bound.
void plumb_relate_factors(plumb_builder *b, plumb_dim x, plumb_dim y);
// Binds every axis to its namesakes. False if they all were.
bool plumb_bind_all_namesakes(plumb_builder *b);
// x with one symbol for all the namesakes that are bound in the branches around `block`.
plumb_dim plumb_size_within(plumb_builder *b, MlirBlock block, plumb_dim x);

#endif
