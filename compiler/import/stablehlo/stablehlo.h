// stablehlo.h: StableHLO, MHLO and CHLO text, through one lowering.
#ifndef PLUMB_IMPORT_STABLEHLO_STABLEHLO_H
#define PLUMB_IMPORT_STABLEHLO_STABLEHLO_H

#include "import/import.h"

plumb_imported plumb_import_stablehlo(plumb_builder *b, const plumb_import_request *request);

#endif
