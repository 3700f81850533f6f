// versions.h: an entry point as one or more versions, each for some shapes of its inputs.
//
// Most entry points have one. If that has guards (see guards.h), the model is imported again for
// the inputs that fail them: once for each guard of rank, once for each on a range if those are
// few, and once with exact forms for all the rest. A version that is refused, or whose results have
// other ranks, is left out, and its inputs fail a check in the first.
//
// Each version is a `function`. All but the first have a `guard`, and a run takes the last whose
// guard holds, or else the first.
#ifndef PLUMB_IR_SHAPE_VERSIONS_H
#define PLUMB_IR_SHAPE_VERSIONS_H

#include "ir/ops.h"

// Appends the versions of an entry point to the module. `lower` writes a function as
// ir/tensor/entry.h says. It is called many times, each on fresh symbols, so it must keep no values
// or dimensions.
void plumb_build_function(plumb_builder *b, MlirModule module, const char *name,
                          void (*lower)(plumb_builder *b, void *user), void *user);
// The message with which this version was refused in a branch of the `if` at b->loc, or NULL. Such
// a branch cannot be taken, but the other can.
const char *plumb_refusal_of_branch(plumb_builder *b, int region);
// Says that the `if` at b->loc is the compiler's own, and that either branch may be refused.
void plumb_make_branches_optional(plumb_builder *b);
// Brackets checks of a node's form, such as its types and attributes. No input avoids a fault
// there, so a refusal in between falls on the model, and not on the branch that holds the node.
void plumb_set_checking_form(plumb_builder *b, bool is_checking);

typedef PLUMB_LIST(MlirOperation) plumb_versions;
// Those of the entry point whose first version is `function`.
plumb_versions plumb_versions_of(plumb_builder *b, MlirOperation function);
bool plumb_is_first_version(MlirOperation function);
// Whether x, a size in that version, depends on no more than the shapes of the inputs.
bool plumb_is_known_at_entry(MlirOperation function, plumb_dim x);

// A dynamic axis of an input, in one version.
typedef struct plumb_axis_size {
  plumb_dim symbol;  // The axis's own, as in guards. Its number is its index in the list.
  plumb_dim size;    // A symbol of the version, or a constant.
  size_t input;
  int axis;
} plumb_axis_size;
typedef PLUMB_LIST(plumb_axis_size) plumb_axis_sizes;
plumb_axis_sizes plumb_axis_sizes_in(plumb_builder *b, MlirOperation function);

// The version that a run on these inputs takes.
MlirOperation plumb_version_for(plumb_builder *b, MlirOperation first, const plumb_tensor *inputs);

#endif
