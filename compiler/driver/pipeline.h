// pipeline.h: one compilation, from the model's bytes to the output's.
#ifndef PLUMB_DRIVER_PIPELINE_H
#define PLUMB_DRIVER_PIPELINE_H

#include "driver/precisions.h"
#include "module/description.h"
#include "passes/manager.h"

// Either a module or a text. If there is an object too, they are its companion.
typedef struct plumb_artifact {
  plumb_module_description module;
  const char *text;
  plumb_bytes object;
  plumb_precisions precisions;
} plumb_artifact;

// `*subject` is kept at the file or files that a refusal would be about.
plumb_artifact plumb_run_pipeline(plumb_builder *b, const plumb_settings *settings,
                                  const plumb_source *source, const char **subject);
// The passes that all targets share. It consumes `imported`.
MlirModule plumb_simplify(plumb_pass_manager *passes, MlirModule imported);
// For passes that run outside a pipeline. It is that of CUDA with no flags.
plumb_split_k_policy plumb_default_split_k_policy(plumb_builder *b);
// The stages after simplification, for settings that ask for a module. It consumes `tensors`.
plumb_module_description plumb_compile_tensors(plumb_builder *b, const plumb_settings *settings,
                                               MlirModule tensors);

#endif
