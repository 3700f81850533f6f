// unknown_ops.h: names the unsupported operations of a text that cannot be parsed.
//
// An operation's custom syntax is its own, so one that Plumb does not know looks like a syntax
// error, often some lines later. Its name tells the user more than that error does.
#ifndef PLUMB_IMPORT_SYNTAX_UNKNOWN_OPS_H
#define PLUMB_IMPORT_SYNTAX_UNKNOWN_OPS_H

#include "import/syntax/rewriter.h"

// Returns unless such an operation can be the cause of an error on this line: it begins on that one
// or before.
void plumb_refuse_unknown_ops(plumb_builder *b, plumb_bytes text, const plumb_syntax *syntax,
                              int error_line);

#endif
