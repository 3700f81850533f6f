// The samples of --max-error.
#ifndef PLUMB_TOOLS_COMPILATION_SAMPLES_H
#define PLUMB_TOOLS_COMPILATION_SAMPLES_H

#include <plumb/compiler.h>

// Gives the options each .npz in the folder, in the order of their names.
void tool_read_samples(const char *folder, plumb_compile_options *options);

#endif
