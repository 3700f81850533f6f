// generic.h: reading the operations, attributes and types of a parsed foreign module.
#ifndef PLUMB_IMPORT_SYNTAX_GENERIC_H
#define PLUMB_IMPORT_SYNTAX_GENERIC_H

#include "ir/builder.h"

const char *plumb_op_name(MlirOperation op);  // It lives as long as the module.
bool plumb_op_is(MlirOperation op, const char *name);
MlirAttribute plumb_attribute_of(MlirOperation op, const char *name);  // Or null.

// These take a null attribute too.
MlirAttribute plumb_entry_of(MlirAttribute dictionary, const char *name);
// The string, or the name that a symbol reference gives, or else "". It lives as long as the
// module.
const char *plumb_string_of(MlirAttribute a);
bool plumb_is_integer(MlirAttribute a);  // Of at most 64 bits. A boolean is one.

int64_t plumb_integer_of(MlirAttribute a);
const char *plumb_attribute_text(plumb_builder *b, MlirAttribute a);
const char *plumb_type_text(plumb_builder *b, MlirType type);

#endif
