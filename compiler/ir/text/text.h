// text.h: the tensor and dispatch dialects as text that parses back. docs/ir.md has the grammar.
//
// It reads like MLIR's custom assembly, but is printed and parsed here, from the operations'
// schemas. MLIR's own parser would need the type of each operand written out, and gives an
// attribute no way to find the symbols of the function that it is in.
#ifndef PLUMB_IR_TEXT_TEXT_H
#define PLUMB_IR_TEXT_TEXT_H

#include "ir/builder.h"
#include "module/description.h"

typedef PLUMB_LIST(plumb_module_property) plumb_metadata;

// A module of our dialects, with what the source model says of itself.
typedef struct plumb_ir_file {
  MlirModule module;  // It belongs to the builder's arena.
  plumb_metadata metadata;
} plumb_ir_file;

// With `in_full`, the text has every weight and the source nodes of each operation, and is a model.
const char *plumb_print_ir(plumb_builder *b, const plumb_ir_file *file, bool in_full);

// Whether the text begins as ours does.
bool plumb_is_ir_text(plumb_bytes text);
// Refuses text that is malformed, or whose operations break their invariants.
plumb_ir_file plumb_parse_ir(plumb_builder *b, plumb_bytes text);
// Whether a constant was printed without its elements.
bool plumb_has_elided_weights(plumb_builder *b, MlirModule module);

#endif
