// report.h: the text of --report.
#ifndef PLUMB_DRIVER_REPORT_H
#define PLUMB_DRIVER_REPORT_H

#include "codegen/variant.h"

// The dispatches with their source nodes and costs, and the memory plan. `calls` are those of the
// best variant, or NULL if no code was generated.
const char *plumb_report_dispatches(plumb_builder *b, MlirModule dispatches,
                                    const plumb_kernel_call *calls);

#endif
