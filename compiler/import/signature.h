// signature.h: a model's inputs and results, after the flags that fix shapes and demote types.
#ifndef PLUMB_IMPORT_SIGNATURE_H
#define PLUMB_IMPORT_SIGNATURE_H

#include <plumb/compiler.h>

#include "import/import.h"
#include "ir/tensor/control.h"

enum { PLUMB_UNKNOWN = -1 };  // A rank or a size.

typedef struct plumb_declared_dim {
  int64_t size;
  const char *name;  // Or NULL. ir/shape/namesakes.h says when dimensions of one name are equal.
} plumb_declared_dim;

// An input or a result as the model declares it.
typedef struct plumb_port {
  const char *name;
  int rank;
  plumb_declared_dim *dims;
} plumb_port;

// The named models of a compilation. A size that --dim or --input-shape gives goes to each model
// that has such a dimension or input, or with the prefix "NAME:" to that model alone.
typedef struct plumb_model_set {
  const char *name;                 // Of the model that is being imported.
  PLUMB_LIST(plumb_port *) inputs;  // Of all the models so far.
  plumb_table matched;              // The settings that some model has taken, by address.
} plumb_model_set;

// Names the unnamed dimensions of all the model's inputs, and applies --input-shape and --dim.
void plumb_fix_inputs(plumb_builder *b, const plumb_import_request *request, size_t count,
                      plumb_port *const *inputs);
// Refuses a size that none of the models has taken.
void plumb_refuse_unmatched_sizes(plumb_builder *b, const plumb_compile_options *options,
                                  plumb_model_set *set);

// The type that the model's `type` is computed in.
plumb_type plumb_computed_type(const plumb_compile_options *options, plumb_type type);
MlirValue plumb_declare_input(plumb_builder *b, const plumb_compile_options *options,
                              const plumb_port *input, plumb_type type);
MlirValue plumb_declare_result(plumb_builder *b, const plumb_compile_options *options,
                               const char *name, MlirValue x);

#endif
