// equivalence.h: checks a pass by running the reference interpreter before and after it.
#ifndef PLUMB_OPT_EQUIVALENCE_H
#define PLUMB_OPT_EQUIVALENCE_H

#include "ir/builder.h"

// Runs each function of both modules on the same random inputs, and stops with PLUMB_CHECK_FAILED
// if a result differs by more than rounding. Both must have been admitted.
void plumb_require_equivalent(plumb_builder *b, MlirModule before, MlirModule after);

#endif
