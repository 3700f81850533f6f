// state.h: --state and --state-type, which make variables of a model's inputs and results.
#ifndef PLUMB_IMPORT_STATE_H
#define PLUMB_IMPORT_STATE_H

#include <plumb/compiler.h>

#include "ir/tensor/state.h"

// The values of --state-type. NULL is past the last.
const char *plumb_state_type_name(size_t index);

// `module` has the functions of all the models, since one may write what another reads.
void plumb_apply_state_options(plumb_builder *b, const plumb_compile_options *options,
                               MlirModule module);

// Has one version of a function keep a float variable in that float type, or if it is
// PLUMB_NO_TYPE in the one that the function declares.
void plumb_store_variable_as(plumb_builder *b, const plumb_state_access *access, plumb_type type);

#endif
