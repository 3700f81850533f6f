// layer_precision.h: the attribute `precision` of a `contract`, a `conv` or an `attention`.
//
// It allows a target to round the operands of that one layer, whose result keeps its type. It is a
// permission: a target that lacks the precision, or a pass that finds a better form for the layer,
// may ignore it. On the second matmul of an attention that is yet to be raised, it stands for both.
#ifndef PLUMB_IR_TENSOR_LAYER_PRECISION_H
#define PLUMB_IR_TENSOR_LAYER_PRECISION_H

#include "ir/ops.h"

// From the most accurate to the least. The integers are those of ir/encoding/scaled_blocks.h.
typedef enum plumb_layer_precision {
  PLUMB_LAYER_F32,         // That of a layer with no attribute.
  PLUMB_LAYER_FINE_INT16,  // In blocks of at most PLUMB_FINE_SCALED_BLOCK.
  PLUMB_LAYER_INT16,
  PLUMB_LAYER_F16,
  PLUMB_LAYER_BF16,
  PLUMB_LAYER_INT8,
  PLUMB_LAYER_PRECISION_COUNT
} plumb_layer_precision;

extern const char *const plumb_layer_precision_names[PLUMB_LAYER_PRECISION_COUNT];

// Both give PLUMB_LAYER_PRECISION_COUNT for a name that is not known.
plumb_layer_precision plumb_layer_precision_named(const char *name, size_t length);
plumb_layer_precision plumb_layer_precision_of(MlirOperation op);
// PLUMB_LAYER_F32 takes the attribute away.
void plumb_set_layer_precision(MlirOperation op, plumb_layer_precision precision);
// Gives the matmul or convolution that made x the precision of `layer`, for which it stands.
void plumb_inherit_precision(plumb_builder *b, MlirValue x, MlirOperation layer);
// The float type that it rounds to, which is f32 if it is no narrow float.
plumb_type plumb_float_type_of(plumb_layer_precision precision);
plumb_layer_precision plumb_precision_of_float(plumb_type type);  // The inverse.

#endif
