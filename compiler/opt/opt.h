// opt.h: what plumb-opt does. It is no part of the public interface, since the IR may change.
#ifndef PLUMB_OPT_OPT_H
#define PLUMB_OPT_OPT_H

#include <plumb/compiler.h>

#include "support/for_tools.h"

typedef struct plumb_opt_request {
  plumb_source source;            // IR of any stage, or a model, which is imported first.
  plumb_compile_options options;  // For importing, and for printing and timing the passes.
  const char *passes;             // Names, separated by commas, or NULL.
  bool verifies_each;
  bool checks;  // Compare the reference interpreter's results before and after the passes.
} plumb_opt_request;

// Writes the IR as the passes leave it. If the results differ, the status is PLUMB_CHECK_FAILED.
PLUMB_FOR_TOOLS plumb_status plumb_opt(const plumb_opt_request *request, plumb_sink output,
                                       plumb_error *error);

#endif
