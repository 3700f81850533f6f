// apply.h: the functions of ir/tensor/functions.h as code, on scalars or vectors, with no library
// call.
//
// An element has two forms. In memory it has its *stored* type: i8 for booleans, i16 for f16 and
// bf16. In registers it has its *working* type: i1, and f32 for the narrow floats, which are
// rounded only by a cast or a store. Both forms of any other type are the same, and signless.
#ifndef PLUMB_CODEGEN_ELEMENT_APPLY_H
#define PLUMB_CODEGEN_ELEMENT_APPLY_H

#include "codegen/code.h"
#include "ir/tensor/functions.h"

MlirType plumb_stored_type(plumb_code *c, plumb_type type);
MlirType plumb_working_type(plumb_code *c, plumb_type type);
MlirValue plumb_to_working(plumb_code *c, plumb_type type, MlirValue stored);
MlirValue plumb_to_stored(plumb_code *c, plumb_type type, MlirValue working);
MlirValue plumb_working_constant(plumb_code *c, plumb_type type, plumb_number number);

// fn of `operands` in their working form, as plumb_evaluate defines it. Scalars and vectors may
// mix.
MlirValue plumb_apply(plumb_code *c, plumb_fn fn, plumb_type result, plumb_type type,
                      const MlirValue *operands);
// exp for an x that is at most 0 or a NaN, as in softmax, in a quarter fewer instructions.
MlirValue plumb_apply_exp_of_nonpositive(plumb_code *c, MlirValue x);
// The same within a relative error of 4e-6, in two thirds of those. It is 0 below about -87.
MlirValue plumb_apply_rough_exp(plumb_code *c, MlirValue x);

#endif
