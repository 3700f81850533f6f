// outliner.h: the state that the files which form dispatches share.
#ifndef PLUMB_SCHEDULE_OUTLINER_H
#define PLUMB_SCHEDULE_OUTLINER_H

#include "schedule/fusion.h"

// Where a value's elements lie: a buffer, and a view of it that has the value's shape.
typedef struct plumb_buffer_view {
  MlirValue buffer;
  plumb_view view;
} plumb_buffer_view;

typedef struct plumb_outliner {
  plumb_builder *b;
  MlirModule module;
  MlirOperation program;  // Kernels are put before it.
  MlirBlock block;        // Launches are appended to it.
  plumb_dims symbols;     // Of the inputs of its function.
  plumb_fusion fusion;
  plumb_table kernels;    // Their names, by their contents.
  plumb_text key;         // Where such contents are written.
  plumb_table locations;  // The buffer view of each value: its destination, until it is computed.
  plumb_table copies;     // Dense copies, by value and block.
  plumb_table views;      // Where views were found, likewise.
  size_t kernel_count, weight_count;
} plumb_outliner;

// buffer_views.c
// Declares a buffer for a value like x in the current block.
const plumb_buffer_view *plumb_new_buffer(plumb_outliner *o, plumb_buffer_kind kind, size_t number,
                                          MlirValue x);
const plumb_buffer_view *plumb_new_unnamed_buffer(plumb_outliner *o, plumb_buffer_kind kind,
                                                  size_t number, MlirType type);
const plumb_buffer_view *plumb_new_temporary(plumb_outliner *o, MlirValue x);
const plumb_buffer_view **plumb_location_of(plumb_outliner *o, MlirValue x);
// The subviews of `whole` that the operands of a concat or a pad fill.
const plumb_buffer_view *plumb_subviews_of_parts(plumb_builder *b, MlirOperation op,
                                                 const plumb_buffer_view *whole);
// Decides where the block's values are computed, so that concats, pads, views that do not compose
// and the block's results need no copy. `results` are the destinations of the yielded values, each
// of which may be NULL. Symbols above `horizon` are not yet known when the block begins.
void plumb_choose_destinations(plumb_outliner *o, MlirBlock block,
                               const plumb_buffer_view *const *results, int horizon);
// Records that a buffer holds a `parameter`, or an input of an initialiser, which stands for one.
void plumb_name_parameter(const plumb_buffer_view *location, MlirOperation parameter);
// Whether an operand of a contraction is packed in panels of several columns, which must be dense.
bool plumb_reads_panels(plumb_builder *b, MlirOperation contract, size_t index);
// Where x can be read. Each may launch a copy first.
const plumb_buffer_view *plumb_locate(plumb_outliner *o, MlirValue x);
const plumb_buffer_view *plumb_locate_dense(plumb_outliner *o, MlirValue x);
const plumb_buffer_view *plumb_locate_panels(plumb_outliner *o, MlirValue x);

// parameters.c
// Symbols of a kernel, and what each stands for in one launch.
typedef struct plumb_kernel_arguments {
  PLUMB_LIST(plumb_dim) parameters, arguments;
} plumb_kernel_arguments;
// Rewrites a new kernel so that it equals any other that differs from it only in namesakes.
plumb_kernel_arguments plumb_generalize_kernel(plumb_outliner *o, MlirOperation kernel);

// outline.c: each appends its launches, after any copies that its operands need.
void plumb_launch_group(plumb_outliner *o, const plumb_group *group, const plumb_buffer_view *to);
void plumb_launch_copy(plumb_outliner *o, MlirValue x, const plumb_buffer_view *to);
void plumb_launch_move(plumb_outliner *o, const plumb_buffer_view *from,
                       const plumb_buffer_view *to);
void plumb_launch_halo_fill(plumb_outliner *o, MlirOperation pad, const plumb_buffer_view *to);

#endif
