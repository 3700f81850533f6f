// scheduler.h: the state of the walk that writes a function's program.
#ifndef PLUMB_SCHEDULE_SCHEDULER_H
#define PLUMB_SCHEDULE_SCHEDULER_H

#include "ir/tensor/state.h"
#include "schedule/outliner.h"

typedef struct plumb_scheduler {
  plumb_outliner o;
  plumb_table results;         // Lists of the function's, by the segment that sizes them.
  int input_symbols, horizon;  // The horizon is the last symbol that has its value.
  size_t input_count;
  plumb_variables variables;
  plumb_query_tile_limits limits;
  PLUMB_LIST(MlirOperation) assertions;  // Those of the current block that are not yet scheduled.
} plumb_scheduler;

// schedule.c
// Each appends a statement: on a buffer, if one is given, or with the attributes of `op`.
MlirOperation plumb_schedule(plumb_scheduler *s, plumb_op_kind kind,
                             const plumb_buffer_view *buffer);
MlirOperation plumb_schedule_like(plumb_scheduler *s, plumb_op_kind kind, MlirOperation op);
// Gives memory to everything whose size waited for this symbol.
void plumb_provide_memory(plumb_scheduler *s, plumb_dim symbol);
// `results` are where the yielded values are wanted. `counter` is that of a loop's body, or NULL.
void plumb_schedule_block(plumb_scheduler *s, MlirBlock block,
                          const plumb_buffer_view *const *results, plumb_dim counter);

// variables.c
// Locates the variables that the function reads, and sets the entries of `results` that it writes.
void plumb_place_variables(plumb_scheduler *s, MlirOperation function,
                           const plumb_buffer_view **results);

// control_flow.c
void plumb_schedule_if(plumb_scheduler *s, MlirOperation op);
void plumb_schedule_loop(plumb_scheduler *s, MlirOperation op);

#endif
