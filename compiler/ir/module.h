// module.h: a whole MLIR module of our dialects.
#ifndef PLUMB_IR_MODULE_H
#define PLUMB_IR_MODULE_H

#include "ir/builder.h"

// An empty module, which belongs to the builder's arena.
MlirModule plumb_create_module(plumb_builder *b);
MlirModule plumb_copy_module(plumb_builder *b, MlirModule module);  // It shares the weights.
// Stops with an internal error if an invariant is broken.
void plumb_verify_module(plumb_builder *b, MlirModule module);
// Refuses the model instead, for IR that was parsed.
void plumb_verify_parsed_module(plumb_builder *b, MlirModule module);

#endif
