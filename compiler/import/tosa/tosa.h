// tosa.h: TOSA 0.x and 1.x, as text or bytecode.
#ifndef PLUMB_IMPORT_TOSA_TOSA_H
#define PLUMB_IMPORT_TOSA_TOSA_H

#include "import/import.h"

plumb_imported plumb_import_tosa(plumb_builder *b, const plumb_import_request *request);

#endif
