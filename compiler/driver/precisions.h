// precisions.h: gives each layer of a simplified module its precision, by --max-error or by a plan.
#ifndef PLUMB_DRIVER_PRECISIONS_H
#define PLUMB_DRIVER_PRECISIONS_H

#include "driver/options.h"

typedef struct plumb_precisions {
  const char *plan;     // See quantize/plan.h. NULL if every layer is as the model has it.
  const char *summary;  // For the user, if they were chosen now. Else NULL.
  double max_error;     // Or 0.
} plumb_precisions;

// Refuses options about precisions that contradict one another.
void plumb_check_precision_options(plumb_builder *b, const plumb_settings *settings);
plumb_precisions plumb_settle_precisions(plumb_builder *b, const plumb_settings *settings,
                                         MlirModule tensors);

#endif
