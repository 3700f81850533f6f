// link.h: places the ELF objects of kernels in an image.
#ifndef PLUMB_CODEGEN_CPU_LINK_H
#define PLUMB_CODEGEN_CPU_LINK_H

#include <stdint.h>

#include "codegen/cpu/machine.h"
#include "support/table.h"
#include "support/text.h"

typedef struct plumb_linker {
  plumb_text *image;
  const plumb_machine *machine;
  plumb_table libcalls;  // The offsets of those that the image holds so far, by name.
} plumb_linker;

plumb_linker plumb_linker_for(plumb_text *image, const plumb_machine *machine);

// Appends the object's code and constants to the image, and then each routine of libcalls.h that it
// is the first to call. Sets `entry` to the offset at which to call the function `name`, which is
// odd for Thumb code. Returns NULL, or a sentence if the object needs anything else.
// The object is LLVM's own output, and is trusted to be well formed.
const char *plumb_link(plumb_linker *linker, const char *object, const char *name, uint64_t *entry);

#endif
