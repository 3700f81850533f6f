// named_weights.h: what --parameters and --external-weights do to the weights that have names.
//
//   a weight of the model   --parameters replaces its value, if a file has its name
//   a parameter             --parameters gives it its value, and a file must have it
//   either, with a value    --external-weights makes it a parameter, and keeps the value to write
//
// This happens as each is imported, before anything can be folded with it.
#ifndef PLUMB_IMPORT_NAMED_WEIGHTS_H
#define PLUMB_IMPORT_NAMED_WEIGHTS_H

#include <plumb/compiler.h>

#include "import/literal.h"
#include "module/description.h"

// Makes the builder apply those two options, if either is set. All its imports share their names.
void plumb_begin_named_weights(plumb_builder *b, const plumb_compile_options *options);
// What is to be imported in place of a literal that has a name.
const plumb_literal *plumb_resolve_weight(plumb_builder *b, const plumb_literal *literal);
// The elements that --parameters gives to a literal that has a name and no data, or NULL.
const void *plumb_weight_from_files(plumb_builder *b, const plumb_literal *literal);
// What plumb_resolve_weight does, for each `parameter` op of a module that was parsed.
void plumb_resolve_parameters(plumb_builder *b, MlirModule module);

typedef struct plumb_weight_values {
  const plumb_module_parameter *parameters;
  const plumb_bytes *values;
  size_t count;
} plumb_weight_values;
// The weights that were resolved, in that order. Refuses files that gave none of them a value, and
// --external-weights if there is nothing to write.
plumb_weight_values plumb_end_named_weights(plumb_builder *b);

#endif
