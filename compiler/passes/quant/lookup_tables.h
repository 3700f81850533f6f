// lookup_tables.h: gathers from one vector, which are elementwise functions of their index.
#ifndef PLUMB_PASSES_QUANT_LOOKUP_TABLES_H
#define PLUMB_PASSES_QUANT_LOOKUP_TABLES_H

#include "ir/tensor/tensor.h"

// The vector, as a new view, or a null value if `op` is no such gather. The index is operand 1.
MlirValue plumb_table_of(plumb_builder *b, MlirOperation op);
// The index has any integer type, and is clamped.
MlirValue plumb_look_up(plumb_builder *b, MlirValue table, MlirValue index);

#endif
