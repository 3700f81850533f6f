// dispatches.h: from the tensor dialect to kernels and the program that launches them.
#ifndef PLUMB_SCHEDULE_DISPATCHES_H
#define PLUMB_SCHEDULE_DISPATCHES_H

#include "ir/ops.h"

// Three stages share a kernel only if the tile that they pass on is sure to be within these limits.
typedef struct plumb_query_tile_limits {
  int64_t row_length;
  size_t element_bytes;
} plumb_query_tile_limits;
#define PLUMB_ANY_QUERY_TILE ((plumb_query_tile_limits){INT64_MAX, SIZE_MAX})

// A module that holds each distinct kernel once, and then one program for each function of
// `tensors`. It borrows that module's weights.
MlirModule plumb_form_dispatches(plumb_builder *b, MlirModule tensors,
                                 plumb_query_tile_limits limits);

// Joins neighbouring launches that work on the same rows. It must run before memory is planned.
void plumb_stage_rows(plumb_builder *b, MlirOperation dispatches);
// Joins a padded copy and the reduction of its windows, for a CPU.
void plumb_stage_padding(plumb_builder *b, MlirOperation dispatches);
// Moves loops of small launches into kernels, for a CPU. It runs before plumb_stage_rows.
void plumb_stage_loops(plumb_builder *b, MlirOperation dispatches);

// What a kernel does in one launch, for reports and profiles.
typedef struct plumb_kernel_cost {
  plumb_dim operations, bytes;
} plumb_kernel_cost;
plumb_kernel_cost plumb_cost_of(plumb_builder *b, MlirOperation kernel);

#endif
