// Output files, which appear whole or not at all.
#ifndef PLUMB_TOOLS_CLI_OUTPUT_H
#define PLUMB_TOOLS_CLI_OUTPUT_H

#include <stdbool.h>
#include <stdio.h>

#include "system/system.h"

// A stream whose contents replace `path`, or follow what it holds, at the next commit. "-" is
// standard output; a device or a pipe is written directly. The commit closes the stream and
// reports its errors, so callers need not check their writes.
FILE *tool_output_replace(const char *path);
FILE *tool_output_append(const char *path);

// Fails now if `path` could not be written later, before long work is spent on it.
void tool_output_check(const char *path);

bool tool_is_standard_output(const char *path);
bool tool_is_written_in_place(const char *path);  // It is a device or a pipe.

// Creates a folder and its parents, as far as they are missing.
void tool_make_folder(const char *path);

// Puts every open output in its place. None is touched unless all were written without error.
void tool_outputs_commit(void);

// Removes the temporary files. It is safe in a signal handler that goes on to exit.
void tool_outputs_discard(void);

#endif
