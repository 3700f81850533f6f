#include "ir/remarks.h"

void plumb_remark_slow_path(plumb_builder *b, MlirOperation op, const char *sentence) {
  PLUMB_PUSH(b->arena, b->remarks, (plumb_remark){mlirOperationGetLocation(op), sentence});
}
