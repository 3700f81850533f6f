// dialects.h: the C side of the dialects that TableGen defines.
#ifndef PLUMB_BRIDGE_DIALECTS_H
#define PLUMB_BRIDGE_DIALECTS_H

#include <mlir-c/IR.h>

#ifdef __cplusplus
extern "C" {
#endif

// `owner` is handed back to the three functions at the end.
void plumb_load_dialects(MlirContext context, void *owner);

MlirAttribute plumb_wrap_dims(MlirContext context, const void *handle);
MlirAttribute plumb_wrap_data(MlirContext context, const void *handle);
// NULL for an attribute of another kind, or a null one.
const void *plumb_unwrap_dims(MlirAttribute attribute);
const void *plumb_unwrap_data(MlirAttribute attribute);

MlirType plumb_wrap_fragment(MlirContext context, int use, int element);
bool plumb_unwrap_fragment(MlirType type, int *use, int *element);  // False for any other type.

// The bridge calls these, which ir/ defines. The first returns NULL, or what is wrong.
const char *plumb_verify_op(void *owner, MlirOperation op);
const char *plumb_dims_text(void *owner, const void *handle);
const char *plumb_data_text(void *owner, const void *handle);

#ifdef __cplusplus
}
#endif
#endif
