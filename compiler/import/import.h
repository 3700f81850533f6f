// import.h: from a model in any format to the tensor dialect.
#ifndef PLUMB_IMPORT_IMPORT_H
#define PLUMB_IMPORT_IMPORT_H

#include <plumb/compiler.h>

#include "ir/text/text.h"
#include "module/description.h"

typedef struct plumb_import_request {
  plumb_bytes model;        // It outlives the builder, so weights may point into it.
  const char *base_folder;  // Of external weights, or NULL if there can be none.
  const char *model_path;   // Set if the weights lie beside this file, which may be a link.
  const plumb_compile_options *options;  // For flags, sizes and notes. Not NULL.
  // Set for a named model, which may be one of several. The caller then applies --typical-dim, and
  // refuses the sizes that no model took.
  struct plumb_model_set *set;
} plumb_import_request;

typedef struct plumb_weight_file {
  const char *location;  // As the model names it, from its own folder.
  plumb_bytes bytes;
} plumb_weight_file;
typedef PLUMB_LIST(plumb_weight_file) plumb_files;

typedef struct plumb_imported {
  MlirModule module;  // It belongs to the builder's arena.
  plumb_metadata metadata;
  plumb_files weight_files;  // Those of external weights, in the order of their first use.
} plumb_imported;

// Refuses through the builder. The driver puts the file's name before the message.
plumb_imported plumb_import(plumb_builder *b, const plumb_import_request *request);

#endif
