// A tool's memory. Running out of it ends the tool, so no allocation returns NULL.
#ifndef PLUMB_TOOLS_CLI_MEMORY_H
#define PLUMB_TOOLS_CLI_MEMORY_H

#include <stddef.h>

// Zeroed, and aligned for any tensor. It lasts until exit unless tool_free returns it earlier.
void *tool_allocate(size_t count, size_t size) __attribute__((returns_nonnull));
void tool_free(void *memory);

#endif
