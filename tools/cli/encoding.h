// Text files as editors and shells save them: UTF-8, or UTF-16 with a byte-order mark.
#ifndef PLUMB_TOOLS_CLI_ENCODING_H
#define PLUMB_TOOLS_CLI_ENCODING_H

// The file as a UTF-8 string, without its byte-order mark. Any other encoding ends the tool, with a
// message that calls the file `noun`.
const char *tool_read_text(const char *noun, const char *path);

#endif
