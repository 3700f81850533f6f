// stager.h: joins launches into staged kernels. stage_rows.c and stage_padding.c choose chains of
// launches, which write_stages.c joins. stage_loops.c joins the launches of a loop.
// split_k.c writes its new kernels with the same calls.
#ifndef PLUMB_SCHEDULE_STAGER_H
#define PLUMB_SCHEDULE_STAGER_H

#include "ir/dispatch/stages.h"
#include "schedule/dispatches.h"

// The first bounds a kernel's code. The second is what Vulkan devices commonly bind.
enum { PLUMB_MAX_STAGES = 8, PLUMB_MAX_STAGED_POINTERS = 16 };

// A load or a store of one launch.
typedef struct plumb_stage_access {
  MlirOperation op;
  MlirValue buffer;
  plumb_view view;  // Its offset is the launch's.
  int first_axis;   // Of the iteration space. The axes that a gather indexes come before it.
  bool is_store;
} plumb_stage_access;

typedef struct plumb_stage {
  MlirOperation launch, kernel;
  plumb_shape space;
  plumb_axes reduced;  // A quantisation's blocks count as reduced.
  PLUMB_LIST(plumb_stage_access) accesses;
} plumb_stage;

typedef struct plumb_local {
  MlirValue buffer;
  plumb_dim size;
  bool escapes;  // The buffer is a result, or some other launch uses it.
} plumb_local;

// Neighbouring launches, and one way to divide them into rows.
typedef struct plumb_chain {
  const plumb_stage *stages;
  size_t count;
  plumb_shape rows;
  PLUMB_LIST(plumb_local) locals;
} plumb_chain;

typedef struct plumb_stager {
  plumb_builder *b;
  MlirOperation first_program;  // Kernels are put before it.
  plumb_table kernels;          // By label.
  plumb_table labels;           // Of the staged kernels, by their contents.
  size_t kernel_count;
} plumb_stager;

// A load or a store of a new kernel that needs one of its launch's pointers.
typedef struct plumb_stage_binding {
  MlirOperation op;
  MlirValue buffer;
  plumb_dim offset;
} plumb_stage_binding;
typedef PLUMB_LIST(plumb_stage_binding) plumb_stage_binding_list;
typedef struct plumb_stage_bindings {
  plumb_stage_binding_list reads, writes;
} plumb_stage_bindings;

// stager.c
plumb_stager plumb_begin_staging(plumb_builder *b, MlirOperation dispatches);
MlirOperation plumb_kernel_launched_by(plumb_stager *s, MlirOperation launch);
// Leaves the builder inside the new kernel.
MlirOperation plumb_begin_staged_kernel(plumb_stager *s, const char *root);
// Appends a copy of a stage's operation. `values` maps the results of the earlier ones to theirs.
MlirOperation plumb_clone_into_stage(plumb_builder *b, MlirOperation old, plumb_table *values);
// Numbers the kernel's pointers, launches it where the builder is, and returns the launch.
MlirOperation plumb_launch_staged_kernel(plumb_stager *s, MlirOperation kernel,
                                         const plumb_stage_bindings *bindings);
void plumb_end_staging(plumb_builder *b, MlirOperation dispatches);  // Erases the unused kernels.

// Joins the launches that begin at `op`, if they suit, and returns the operation to go on from.
typedef MlirOperation plumb_joiner(plumb_stager *s, MlirOperation op);
void plumb_stage_launches(plumb_builder *b, MlirOperation dispatches, plumb_joiner *join_from);

// stage_rows.c
// False if the operation is no launch of a kernel that can be a stage.
bool plumb_read_stage(plumb_stager *s, MlirOperation launch, plumb_stage *out);
// Whether each row of the access stays within the same row of a buffer whose rows are dense.
bool plumb_stays_in_row(plumb_builder *b, const plumb_stage_access *a, plumb_axes outer,
                        const plumb_shape *rows, plumb_dim size);
// The axis of an operation's result at which the iteration space begins. A gather's table has the
// axes that it indexes before that.
int plumb_first_space_axis(plumb_builder *b, MlirOperation op);
// The first `count` axes of the stage whose size is not 1.
plumb_axes plumb_row_axes_of(const plumb_stage *each, int count);
plumb_view plumb_view_along(const plumb_view *view, plumb_axes axes);  // It keeps only those axes.
// The rows of a buffer in which each is dense and `size` elements long.
plumb_view plumb_dense_rows(plumb_builder *b, const plumb_shape *rows, plumb_dim size);
const plumb_local *plumb_find_local(const plumb_chain *c, MlirValue buffer);  // Or NULL.

// write_stages.c
void plumb_join_chain(plumb_stager *s, const plumb_chain *c);

#endif
