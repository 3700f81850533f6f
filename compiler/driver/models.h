// models.h: the models of one compilation, imported as the functions of one module.
#ifndef PLUMB_DRIVER_MODELS_H
#define PLUMB_DRIVER_MODELS_H

#include "import/import.h"

typedef struct plumb_models {
  MlirModule module;  // It belongs to the builder's arena.
  plumb_metadata metadata;
  // As in a module's description. Each has an entry for each model, and ", " between them.
  const char *file_names, *source_hashes, *graph_hashes;
} plumb_models;

// Imports `first` and the sources that follow it. Hashing reads every weight, so it is done only if
// `with_hashes`. `*subject` is kept at the file or files that a refusal would be about.
plumb_models plumb_import_models(plumb_builder *b, const plumb_source *first,
                                 const plumb_compile_options *options, bool with_hashes,
                                 const char **subject);

#endif
