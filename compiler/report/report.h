// report.h: the text of --report.
#ifndef PLUMB_REPORT_REPORT_H
#define PLUMB_REPORT_REPORT_H

#include "codegen/variant.h"

// A summary of each function, with its slow paths, and then a listing of each one's dispatches and
// memory plan. `calls` are those of the best variant, or NULL if no code was generated.
const char *plumb_report_dispatches(plumb_builder *b, MlirModule dispatches, const char *target,
                                    const plumb_kernel_call *calls);

#endif
