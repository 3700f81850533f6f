// table.h: every pass, by name. The pipelines of plumb-compile, plumb-opt, and the flags
// --print-after, --disable-pass and --time-passes all read this one table.
#ifndef PLUMB_PASSES_TABLE_H
#define PLUMB_PASSES_TABLE_H

#include "ir/builder.h"
#include "support/for_tools.h"

// What a pass takes. The pipelines go down this list.
typedef enum plumb_stage {
  PLUMB_STAGE_MODULE,    // The whole module of functions.
  PLUMB_STAGE_TENSOR,    // Each function, before any matmul is packed.
  PLUMB_STAGE_PACKED,    // Each function, whether or not some are.
  PLUMB_STAGE_DISPATCH,  // The whole module, from which it makes one of dispatches.
  PLUMB_STAGE_KERNELS,   // The whole module of dispatches.
  PLUMB_STAGE_PROGRAM,   // Each program.
} plumb_stage;

typedef struct plumb_pass_info {
  const char *name;
  plumb_stage stage;
  // It is NULL for form-dispatches and split-k, to which the manager gives facts about the target.
  void (*run)(plumb_builder *b, MlirOperation op);
  const char *summary;
  bool is_required;  // No code can be generated without it, so it cannot be disabled.
} plumb_pass_info;

PLUMB_FOR_TOOLS extern const plumb_pass_info plumb_passes[];  // Up to one with no name.

// Takes the first name off a list that commas separate, and refuses one that is unknown. NULL if
// the list is NULL or empty.
const plumb_pass_info *plumb_next_pass(plumb_builder *b, const char **names);

#endif
