// assertions.h: conditions on data, such as an index being in range, that fail the run when broken.
// checks.h has the conditions on sizes.
//
// A lowering ties a condition to the value that would be wrong if it were broken. The condition
// then counts only if a result needs that value. One that can be proved costs nothing, and any
// other costs a reduction over its subject.
#ifndef PLUMB_IR_TENSOR_ASSERTIONS_H
#define PLUMB_IR_TENSOR_ASSERTIONS_H

#include "ir/tensor/tensor.h"

// `value`, on condition that the integers in `subject`, which broadcasts to its shape, are from
// `low` to `high`. That range must not be empty unless the value is. `what` names one of them: "an
// index".
MlirValue plumb_assert_range(plumb_builder *b, MlirValue value, MlirValue subject, plumb_dim low,
                             plumb_dim high, const char *what);
// The same for a value that is its own subject.
MlirValue plumb_in_range(plumb_builder *b, MlirValue x, plumb_dim low, plumb_dim high,
                         const char *what);
// A quotient or a remainder, on condition that its divisor is not an integer zero.
MlirValue plumb_assert_divisor(plumb_builder *b, MlirValue value, MlirValue divisor);

// Ends the import of a function: each condition that a result needs becomes an `assert`.
void plumb_resolve_assertions(plumb_builder *b, MlirOperation function);

#endif
