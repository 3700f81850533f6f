// typical_dims.h: applies --typical-dim to a model that has been imported.
#ifndef PLUMB_IMPORT_TYPICAL_DIMS_H
#define PLUMB_IMPORT_TYPICAL_DIMS_H

#include <plumb/compiler.h>

#include "ir/builder.h"

// Gives typical sizes to the symbols of every version of the function. Import has by then settled
// the signature and its checks, so the option cannot change which inputs are accepted.
void plumb_apply_typical_dims(plumb_builder *b, const plumb_compile_options *options,
                              MlirModule module);

#endif
