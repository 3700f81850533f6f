// weights.h: the three kinds of value that lie in memory before any run begins.
//
//   constant    its elements are known when compiling
//   parameter   only its name, type and shape are; a file gives its elements when the module opens
//   prepared    an *initialiser* computes it from parameters when the module opens
//
// A pass that only needs to know what is a weight asks here. One that reads elements asks
// plumb_is_constant, which no parameter satisfies. To transform a parameter, a pass writes ordinary
// operations on it, and hoist-parameters later moves those into initialisers.
#ifndef PLUMB_IR_TENSOR_WEIGHTS_H
#define PLUMB_IR_TENSOR_WEIGHTS_H

#include "ir/tensor/tensor.h"

// `scope` is "" if the parameter has none. The shape must be static.
MlirValue plumb_parameter(plumb_builder *b, const char *scope, const char *name, plumb_type type,
                          const plumb_shape *shape);
// Of a `parameter`, or of the input or the buffer that stands for one.
const char *plumb_scope_of(MlirOperation op);

// Whether x is itself of one of the three kinds.
bool plumb_is_stored(plumb_builder *b, MlirValue x);
// Whether x is a weight under any views. That includes a short formula of parameters, which is what
// a pass meets where constants would have been folded.
bool plumb_is_weight(plumb_builder *b, MlirValue x);
// Whether x is a short formula of weights: maps, views, concats, gathers and quantisation.
bool plumb_depends_only_on_weights(plumb_builder *b, MlirValue x);
// Whether it is such a formula, and one of the weights is a parameter.
bool plumb_is_from_parameters(plumb_builder *b, MlirValue x);

#endif
