// einsum.h: Einstein summation, as a chain of matmuls.
#ifndef PLUMB_IMPORT_FORMULAS_EINSUM_H
#define PLUMB_IMPORT_FORMULAS_EINSUM_H

#include "ir/tensor/views.h"

// As numpy.einsum, for one operand or more.
MlirValue plumb_einsum(plumb_builder *b, const char *equation, size_t count,
                       const MlirValue *operands);

#endif
