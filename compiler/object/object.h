// object.h: a module's contents as an object file, for an application's own linker.
#ifndef PLUMB_OBJECT_OBJECT_H
#define PLUMB_OBJECT_OBJECT_H

#include "codegen/cpu/machine.h"
#include "ir/builder.h"
#include "module/description.h"

typedef struct plumb_object_request {
  const char *name;  // A C identifier, with which every symbol begins.
  const plumb_machine *machine;
  const char *triple;     // Its system decides the format. NULL for this machine's.
  size_t state_capacity;  // Of a standalone object's caches, or 0 for the default.
} plumb_object_request;

// Moves the code of the CPU's variants out of the module, into an object that defines NAME_kernels.
plumb_bytes plumb_extract_kernels(plumb_builder *b, const plumb_object_request *request,
                                  plumb_module_description *module);

// An object that runs the module's first variant with no runtime, and the header that declares it.
// `tensors` has the functions that it was made from. Refuses a module in which the size of a buffer
// is not a constant.
plumb_bytes plumb_make_standalone(plumb_builder *b, const plumb_object_request *request,
                                  const plumb_module_description *module, MlirModule tensors,
                                  const char **header);

#endif
