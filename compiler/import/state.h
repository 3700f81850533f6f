// state.h: --state and --state-type, which make variables of a model's inputs and results.
#ifndef PLUMB_IMPORT_STATE_H
#define PLUMB_IMPORT_STATE_H

#include <plumb/compiler.h>

#include "ir/builder.h"

// `module` has the functions of all the models, since one may write what another reads.
void plumb_apply_state_options(plumb_builder *b, const plumb_compile_options *options,
                               MlirModule module);

#endif
