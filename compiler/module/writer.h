// writer.h: serialises a module. docs/module-format.md describes the bytes.
#ifndef PLUMB_MODULE_WRITER_H
#define PLUMB_MODULE_WRITER_H

#include <plumb/compiler.h>

#include "module/description.h"

// Equal descriptions give equal bytes. Code and weights go to the sink from where they lie, and
// nothing is verified. False if the sink refuses.
bool plumb_write_module(const plumb_module_description *description, plumb_sink sink);

#endif
