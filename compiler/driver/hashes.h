// hashes.h: what a module records of its model, so that a diagnosis can tell whether it is stale.
// Each hash is "blake3:" and hexadecimal digits.
#ifndef PLUMB_DRIVER_HASHES_H
#define PLUMB_DRIVER_HASHES_H

#include "import/import.h"

// Of the model's file, followed by its files of external weights.
const char *plumb_hash_source(plumb_builder *b, plumb_bytes model, plumb_files weight_files);
// Of the imported IR and its constants. It is the same for a model that was only saved again, with
// other metadata or with its weights elsewhere.
const char *plumb_hash_graph(plumb_builder *b, MlirModule imported);

#endif
