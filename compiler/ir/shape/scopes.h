// scopes.h: the dominance of symbols, which MLIR cannot see, since a symbol in a type is not a use.
#ifndef PLUMB_IR_SHAPE_SCOPES_H
#define PLUMB_IR_SHAPE_SCOPES_H

#include "ir/builder.h"

// Refuses a function that uses a symbol where it has no value, or that gives its symbols their
// values in another order than they were declared in. The operations must have been verified.
void plumb_verify_scopes(plumb_builder *b, MlirModule module);

#endif
