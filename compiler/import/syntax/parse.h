// parse.h: foreign MLIR text as generic operations, and the reading of their names and constants.
#ifndef PLUMB_IMPORT_SYNTAX_PARSE_H
#define PLUMB_IMPORT_SYNTAX_PARSE_H

#include "import/literal.h"
#include "import/syntax/rewriter.h"

// The module has a context of its own, and both belong to the builder's arena. Operations, types
// and attributes outside the dialects that were asked for are opaque.
typedef struct plumb_parsed_text {
  MlirModule module;
  PLUMB_LIST(plumb_scanner) lines;
  plumb_weights weights;
} plumb_parsed_text;

plumb_parsed_text plumb_parse_text(plumb_builder *b, plumb_bytes text, const plumb_syntax *syntax);
// Bytecode has no lines, and the rules do not apply to it.
bool plumb_is_bytecode(plumb_bytes model);
plumb_parsed_text plumb_parse_bytecode(plumb_builder *b, plumb_bytes bytecode,
                                       const plumb_syntax *syntax);

// Where an operation or an argument stands. Fields that are not known are 0.
typedef struct plumb_text_position {
  unsigned line, column;
  const char *name;  // What its `loc` calls it, or else the text: "%4".
} plumb_text_position;
plumb_text_position plumb_position_of(plumb_builder *b, const plumb_parsed_text *text,
                                      MlirLocation loc);
// The name at its position, without the '%', or else "arg" and its number.
const char *plumb_argument_name(plumb_builder *b, const plumb_parsed_text *text,
                                MlirValue argument);

// From MLIR's spelling of an element type; PLUMB_NO_TYPE if Plumb has no such type.
plumb_type plumb_type_named(plumb_token name);
bool plumb_is_named_parameter(MlirAttribute a);  // It takes a null attribute too.
// Of a `dense` or `dense_resource` attribute, or of a named parameter that is a tensor.
plumb_literal plumb_read_literal(plumb_builder *b, const plumb_parsed_text *text,
                                 MlirAttribute elements);
// The same for elements that MLIR keeps in `bytes` each, and that are to be read as `element`.
plumb_literal plumb_read_elements(plumb_builder *b, const plumb_parsed_text *text,
                                  MlirAttribute elements, plumb_type element, size_t bytes);

#endif
