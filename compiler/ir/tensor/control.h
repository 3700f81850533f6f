// control.h: branches, loops, and sizes that come from data.
// Regions are begin/end pairs, and may use any value defined before them.
#ifndef PLUMB_IR_TENSOR_CONTROL_H
#define PLUMB_IR_TENSOR_CONTROL_H

#include "ir/tensor/tensor.h"

// The value of x, an integer or boolean tensor with one element, as a dimension. Unless it is known
// now, it is read back at run time into a new symbol, and checked against `range`.
plumb_dim plumb_bind(plumb_builder *b, MlirValue x, const char *name, plumb_range range);

typedef struct plumb_region {
  MlirOperation op;
  MlirOperation before;  // The insertion point to return to.
  plumb_dim counter;     // Of a loop: 0, 1, 2, ...
  size_t count;          // Of carried values, or of a branch's results.
  MlirValue *values;     // The carried values in this iteration; after the end, the results.
} plumb_region;

// if (condition != 0) ... else ... Results must agree in type and rank. Dimensions may differ, and
// may use symbols that were bound in the branch.
plumb_region plumb_if_begin(plumb_builder *b, plumb_dim condition);
// Goes to the end of branch 0 or 1, so that both can be written in turns before either yields.
void plumb_if_enter(plumb_builder *b, const plumb_region *branch, int side);
void plumb_if_else(plumb_builder *b, plumb_region *branch, size_t count, const MlirValue *results);
void plumb_if_end(plumb_builder *b, plumb_region *branch, const MlirValue *results);

// x, which is from outside the current region, with the symbols that the region uses for its sizes.
// They differ where a branch binds namesakes: see ir/shape/namesakes.h.
MlirValue plumb_capture(plumb_builder *b, MlirValue x);

// Runs at most `trips` times. If `conditional`, carried value 0 is a boolean of rank 0, and the
// loop also ends before an iteration in which it is false. Carried values keep their ranks.
plumb_region plumb_loop_begin(plumb_builder *b, plumb_dim trips, bool conditional, size_t count,
                              const MlirValue *initial);
// Ends the loop here unless `condition` is positive. Its results are then the values that were
// carried into this iteration.
void plumb_loop_while(plumb_builder *b, plumb_dim condition);
// `values` holds the next carried values and then `stacked` more, whose shapes are the same in each
// iteration. The results are the final carried values, and those others stacked as [trips, ...];
// entries of iterations that did not run are undefined.
void plumb_loop_end(plumb_builder *b, plumb_region *loop, size_t stacked, const MlirValue *values);

#endif
