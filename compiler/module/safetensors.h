// safetensors.h: writes the file of --external-weights.
#ifndef PLUMB_MODULE_SAFETENSORS_H
#define PLUMB_MODULE_SAFETENSORS_H

#include <plumb/compiler.h>

#include "ir/builder.h"
#include "module/description.h"

// Refuses names that the format cannot hold before it writes anything. False if the sink fails.
bool plumb_write_safetensors(plumb_builder *b, size_t count, const plumb_module_parameter *tensors,
                             const plumb_bytes *values, plumb_sink sink);

#endif
