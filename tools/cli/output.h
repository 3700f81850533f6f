// Output files, which appear whole or not at all.
#ifndef PLUMB_TOOLS_CLI_OUTPUT_H
#define PLUMB_TOOLS_CLI_OUTPUT_H

#include <stdbool.h>
#include <stdio.h>

#include "system/system.h"

// A stream whose contents replace `path`, or follow what it holds, when the tool finishes. "-" is
// standard output; a device or a pipe is written directly. The stream is then closed and its errors
// are reported, so callers need not check their writes.
FILE *tool_output_replace(const char *path);
FILE *tool_output_append(const char *path);

// For files that are too many to keep open. `*file` is NULL at first; opening it again empties it.
typedef struct tool_output tool_output;
FILE *tool_output_open(tool_output **file, const char *path);
void tool_output_close(tool_output *file);

// For a write that may be long: its failure ends the tool at once.
void tool_write(FILE *stream, const void *data, size_t length);

// Fails now if `path` could not be written later, before long work is spent on it.
void tool_output_check(const char *path);

bool tool_is_standard_output(const char *path);
bool tool_is_written_in_place(const char *path);  // It is a device or a pipe.

// Creates a folder and its parents, as far as they are missing. A failure removes them again.
void tool_make_folder(const char *path);

// The two steps of finishing, so that no file is replaced unless all were written without error.
void tool_outputs_close(void);
void tool_outputs_commit(void);

// Removes the temporary files and new folders. It is safe in a signal handler that goes on to exit.
void tool_outputs_discard(void);

#endif
