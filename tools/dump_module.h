// The two forms in which plumb-dump-module prints a module, and the helpers that they share.
#ifndef PLUMB_TOOLS_DUMP_MODULE_H
#define PLUMB_TOOLS_DUMP_MODULE_H

#include "cli/text.h"
#include "module/module.h"

void dump_text(const plumb_loaded_module *module, bool with_programs);
void dump_json(const plumb_loaded_module *module, bool with_programs);

// These return tool_allocate's memory, or the module's.
const char *dump_dimension(const plumb_module_function *function, plumb_module_dimension dimension);
// One line for each instruction. A register that always holds one constant shows as that constant.
tool_list dump_listing(const plumb_module_description *contents,
                       const plumb_module_variant *variant, const plumb_module_function *function,
                       const plumb_module_program *program);
// Whether a runtime on this machine would accept the variant.
bool dump_runs_here(const plumb_loaded_module *module, const plumb_module_variant *variant);

#endif
