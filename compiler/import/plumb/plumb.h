// plumb.h: Plumb's own IR as a model. Text may have been edited, so nothing that the other front
// ends establish by construction is taken on trust.
#ifndef PLUMB_IMPORT_PLUMB_PLUMB_H
#define PLUMB_IMPORT_PLUMB_PLUMB_H

#include "import/import.h"

plumb_imported plumb_import_ir(plumb_builder *b, const plumb_import_request *request);

// Makes parsed functions fit to run: it refuses those that cannot, and adds the checks that keep
// every access within its tensor.
void plumb_admit_ir(plumb_builder *b, MlirModule module);

// signatures.c: refuses inputs, results or versions that make no signature, and supplies the labels
// and axis symbols that were left out.
void plumb_admit_signatures(plumb_builder *b, MlirModule module);

#endif
