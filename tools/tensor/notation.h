// IREE's notation for a tensor: 2x2xf32=[1 2][3 4].
#ifndef PLUMB_TOOLS_TENSOR_NOTATION_H
#define PLUMB_TOOLS_TENSOR_NOTATION_H

#include <plumb/runtime.h>
#include <stdio.h>

#define TOOL_VALUE_SEPARATORS " \t\r\n,[]"

// Reads "2x2xf32" into a tensor with no data. False if `text` does not have that form.
bool tool_parse_shaped_type(const char *text, plumb_tensor *tensor, const char *what);

// Whether such a text has the type iN, which as in MLIR is only a width: `i8` takes -1 and 255.
bool tool_is_signless(const char *shaped_type);

// Gives the tensor the values in `text`: none for zeros, one for every element, or one each. A
// comma stands between two values or lists, and brackets enclose all the values or follow the
// shape.
void tool_parse_elements(const char *text, plumb_tensor *tensor, bool is_signless,
                         const char *what);

// Prints one line. Past `limit` elements, each remaining row ends in "...".
void tool_print_tensor(FILE *stream, const plumb_tensor *tensor, size_t limit);

#endif
