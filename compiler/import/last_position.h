// last_position.h: --last-position, which cuts a result to the last position of its sequence. The
// pass skip-unread-rows then drops the work that only the other positions needed.
#ifndef PLUMB_IMPORT_LAST_POSITION_H
#define PLUMB_IMPORT_LAST_POSITION_H

#include <plumb/compiler.h>

#include "ir/builder.h"

// The result `name`, cut if the options ask for that. The axis stays, with a size of 1.
MlirValue plumb_keep_last_position(plumb_builder *b, const plumb_compile_options *options,
                                   const char *name, MlirValue x);
// Refuses a setting that names no result of the imported module, or one that is state.
void plumb_check_last_positions(plumb_builder *b, const plumb_compile_options *options,
                                MlirModule module);

#endif
