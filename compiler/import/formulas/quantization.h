// quantization.h: between real numbers and their integer codes. Parameters broadcast against x.
#ifndef PLUMB_IMPORT_FORMULAS_QUANTIZATION_H
#define PLUMB_IMPORT_FORMULAS_QUANTIZATION_H

#include "ir/tensor/views.h"

// x - zero_point in `type`. The zero point may be null.
MlirValue plumb_less_zero_point(plumb_builder *b, MlirValue x, MlirValue zero_point,
                                plumb_type type);
// round(steps) + zero_point, ties to even, still as a float. A cast to an integer then saturates.
MlirValue plumb_round_to_code(plumb_builder *b, MlirValue steps, MlirValue zero_point);
// steps * scale. Even small weights are not folded yet, so that a product can take their codes.
MlirValue plumb_scale_steps(plumb_builder *b, MlirValue steps, MlirValue scale);

// The i32 steps + zero_point, saturated to `type`. The zero point may be null.
MlirValue plumb_to_code(plumb_builder *b, MlirValue steps, MlirValue zero_point, plumb_type type);

#endif
