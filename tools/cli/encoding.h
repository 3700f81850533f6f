// Text files as editors and shells save them. Windows PowerShell writes UTF-16.
#ifndef PLUMB_TOOLS_CLI_ENCODING_H
#define PLUMB_TOOLS_CLI_ENCODING_H

#include "cli/input.h"

// The text as a UTF-8 string, without its byte-order mark. NULL if it holds a zero, or is malformed
// UTF-16.
const char *tool_decode_text(tool_bytes bytes);

#endif
