// initialize.h: gives a model the weights that its module leaves to parameter files.
#ifndef PLUMB_PARAMETERS_INITIALIZE_H
#define PLUMB_PARAMETERS_INITIALIZE_H

#include "module/module.h"

// Reads the files that the options name and runs the variant's initialisers, which must have been
// loaded. The weights that they make belong to the module from then on, like those that it stores.
plumb_status plumb_initialize_weights(plumb_loaded_module *module,
                                      const plumb_module_variant *variant,
                                      const plumb_options *options, plumb_error *error);

#endif
