// manager.h: runs passes by name, and does what the flags about passes ask for around each.
#ifndef PLUMB_PASSES_MANAGER_H
#define PLUMB_PASSES_MANAGER_H

#include <plumb/compiler.h>

#include "passes/table.h"
#include "schedule/dispatches.h"
#include "schedule/split_k.h"

typedef struct plumb_timing {
  const char *name;
  double seconds;
} plumb_timing;

typedef struct plumb_pass_manager {
  plumb_builder *b;
  const plumb_compile_options *options;  // For print_after, disable_passes, log and their flags.
  bool verifies_each;                    // Otherwise the IR is verified after each list of passes.
  plumb_query_tile_limits attention_limits;  // For form-dispatches.
  plumb_split_k_policy split_k;              // For split-k.
  PLUMB_LIST(plumb_timing) timings;
  double clock;  // When the last of those ended.
} plumb_pass_manager;

// Refuses options that name no pass, or that disable one which is required.
plumb_pass_manager plumb_begin_passes(plumb_builder *b, const plumb_compile_options *options);
// Each returns the module, or the one that replaces it. `names` are separated by commas.
MlirModule plumb_run_pass(plumb_pass_manager *manager, MlirModule module,
                          const plumb_pass_info *pass);
MlirModule plumb_run_passes(plumb_pass_manager *manager, MlirModule module, const char *names);
// Counts the time since the last pass or call towards `name`, for work that is no pass.
void plumb_count_time(plumb_pass_manager *manager, const char *name);
// Logs the table of --time-passes, if that was asked for.
void plumb_end_passes(plumb_pass_manager *manager);

#endif
