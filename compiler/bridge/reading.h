// reading.h: what the C APIs lack for reading a model that is MLIR.
#ifndef PLUMB_BRIDGE_READING_H
#define PLUMB_BRIDGE_READING_H

#include <mlir-c/IR.h>

#ifdef __cplusplus
extern "C" {
#endif

// Of a dense_resource attribute, to whose context both belong. The blob's data is NULL if the text
// did not supply it.
MlirStringRef plumb_resource_name(MlirAttribute resource);
MlirStringRef plumb_resource_blob(MlirAttribute resource);
// Of a `dense` attribute. The data is NULL if its elements are strings.
MlirStringRef plumb_dense_bytes(MlirAttribute dense);

// Null for an empty block. Unlike mlirBlockGetTerminator, it finds an unregistered operation too.
MlirOperation plumb_last_operation(MlirBlock block);

#ifdef __cplusplus
}
#endif
#endif
