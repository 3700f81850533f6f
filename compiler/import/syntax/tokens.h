// tokens.h: MLIR text, cut just finely enough to find operations and to match brackets.
#ifndef PLUMB_IMPORT_SYNTAX_TOKENS_H
#define PLUMB_IMPORT_SYNTAX_TOKENS_H

#include <stdbool.h>

#include "module/description.h"

// A word with its sigil ("%0#1", "!torch.none", "2x3xf32"), a string with its quotes, "->", or one
// other character. It is empty at the end of the text.
typedef struct plumb_token {
  const char *start;
  size_t length;
} plumb_token;

typedef struct plumb_scanner {
  const char *at, *end;
} plumb_scanner;

plumb_scanner plumb_scan_text(plumb_bytes text);
plumb_scanner plumb_scan_string(const char *string);
// Skips white space and comments.
plumb_token plumb_next_token(plumb_scanner *scanner);
plumb_token plumb_peek_token(plumb_scanner scanner);
// Whether `%name =` or `%name:2 =` is next, which it then passes. Otherwise it passes one token.
bool plumb_pass_definition(plumb_scanner *s);

bool plumb_token_is(plumb_token token, const char *text);
bool plumb_token_begins(plumb_token token, const char *prefix);
// 1 for an opening bracket of any kind, -1 for a closing one, and else 0.
int plumb_token_nesting(plumb_token token);

#endif
