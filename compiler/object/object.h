// object.h: a module's contents as an object file, for an application's own linker.
#ifndef PLUMB_OBJECT_OBJECT_H
#define PLUMB_OBJECT_OBJECT_H

#include "ir/builder.h"
#include "module/description.h"

typedef struct plumb_object_request {
  const char *name;          // A C identifier, with which every symbol begins.
  const char *architecture;  // "x86_64" or "aarch64".
  const char *abi_features;  // LLVM's features for any code on that architecture.
  const char *triple;        // Its system decides the format. NULL for this machine's.
  size_t state_capacity;     // Of a standalone object's caches, or 0 for the default.
} plumb_object_request;

// Moves the code of the CPU's variants out of the module, into an object that defines NAME_kernels.
plumb_bytes plumb_extract_kernels(plumb_builder *b, const plumb_object_request *request,
                                  plumb_module_description *module);

// An object that runs the module's first variant with no runtime, and the header that declares it.
// Refuses a module in which the size of a buffer is not a constant.
plumb_bytes plumb_make_standalone(plumb_builder *b, const plumb_object_request *request,
                                  const plumb_module_description *module, const char **header);

#endif
