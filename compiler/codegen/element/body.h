// body.h: a fused kernel as emitters see it. It has one iteration space, strided *accesses* to
// memory over that space, and a graph of *steps*, each of which is one operation on elements. The
// *root* is the step that decides the loops, such as a matmul or a reduction.
#ifndef PLUMB_CODEGEN_ELEMENT_BODY_H
#define PLUMB_CODEGEN_ELEMENT_BODY_H

#include "ir/ops.h"

// Marks the access of an `index`, which reads no memory: its offset is its value.
enum { PLUMB_NO_POINTER = -1 };
// To an emitter, local i of a staged kernel is the pointer PLUMB_FIRST_LOCAL - i.
enum { PLUMB_FIRST_LOCAL = -2 };
int plumb_pointer_of(MlirOperation access);

typedef struct plumb_access {
  int pointer;
  plumb_type type;
  plumb_view view;         // Over the iteration space.
  MlirValue start;         // If set, it is added to the offset.
  const plumb_view *rows;  // If set, how it moves from one row of a staged kernel to the next.
} plumb_access;

typedef struct plumb_step {
  // A constant, load, index, map or gather, which the element emitter evaluates; or a root, whose
  // emitter supplies its value.
  plumb_op_kind kind;
  MlirOperation op;
  plumb_type type;
  plumb_fn fn;
  plumb_number number;  // Of a constant.
  int access;           // Of a load, an index or a gather.
  int operand_count;
  int *operands;  // Earlier steps. A gather's are its indices; a matmul has none.
  // The exponential or the division of a softmax, whose ranges allow a cheaper formula.
  bool in_softmax;
  plumb_axes varies;  // The axes along which its value may change.
} plumb_step;

typedef struct plumb_fused {
  plumb_builder *b;
  plumb_shape space;
  plumb_axes reduced;
  PLUMB_LIST(plumb_access) accesses;
  PLUMB_LIST(plumb_step) steps;
  int root;    // The last root step, or -1.
  int result;  // The step that is stored,
  int store;   // through this access,
  MlirOperation store_op;
} plumb_fused;

// The stage of a kernel that ends in `store`.
plumb_fused plumb_read_body(plumb_builder *b, MlirOperation store);
plumb_fused plumb_read_last_body(plumb_builder *b, MlirOperation kernel);
// A body with no store, which computes some values of one shape. It gives the step of each.
plumb_fused plumb_read_values(plumb_builder *b, int count, const MlirValue *values, int *steps);
// Folds each axis into the next of its kind, reduced or not, wherever every access allows. The
// folded axis is left with size 1.
void plumb_coalesce_axes(plumb_fused *body);
plumb_axes plumb_live_axes(const plumb_fused *body);  // Those whose size is not 1.
// The product of the sizes of those axes.
plumb_dim plumb_count_along(const plumb_fused *body, plumb_axes axes);
const plumb_step *plumb_root_of(const plumb_fused *body);
// Whether the result of a reducing kernel spans the reduced axes too, as that of softmax does.
bool plumb_stores_whole_rows(const plumb_fused *body);
int plumb_last_padded_axis(const plumb_fused *halo);

// Estimates the vector instructions that evaluating `step` takes, once the roots have their values.
int plumb_step_cost(const plumb_fused *body, int step);

#endif
