// text_limits.h: MLIR's parser and printer have no limits, so a short text can overflow their
// stack, or cost them gigabytes or minutes. This refuses such a text before they see it.
#ifndef PLUMB_IMPORT_SYNTAX_TEXT_LIMITS_H
#define PLUMB_IMPORT_SYNTAX_TEXT_LIMITS_H

#include "import/syntax/tokens.h"
#include "ir/builder.h"

// A zero byte follows the text.
void plumb_check_text_limits(plumb_builder *b, plumb_scanner text);

#endif
