// plan.h: the *precision plan*, which is the text that says what precision each layer has.
//
//   max-error 0.001           the budget that it was chosen for, if any
//   int16 node_linear_4       a precision, and the name of a layer. Any other layer is f32
//
// A line that begins with # is a comment.
#ifndef PLUMB_QUANTIZE_PLAN_H
#define PLUMB_QUANTIZE_PLAN_H

#include "quantize/layers.h"

typedef struct plumb_planned_layer {
  const char *name;
  plumb_layer_precision precision;
  size_t line;  // From 1.
} plumb_planned_layer;

typedef struct plumb_precision_plan {
  double max_error;  // 0 if it states none.
  PLUMB_LIST(plumb_planned_layer) layers;
} plumb_precision_plan;

// Refuses a line that it cannot read.
plumb_precision_plan plumb_parse_plan(plumb_builder *b, const char *text);
// Marks the layers, and refuses a plan that names one which the module lacks, or one twice.
void plumb_apply_plan(plumb_builder *b, const plumb_precision_plan *plan, MlirModule module);
// The plan that the module's marks amount to. It is NULL if there is no mark and no budget.
const char *plumb_print_plan(plumb_builder *b, MlirModule module, double max_error);

#endif
