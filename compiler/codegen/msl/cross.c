// cross.c: the call of SPIRV-Cross, which a build may lack.
#include "codegen/msl/msl.h"

#ifdef PLUMB_WITH_SPIRV_CROSS
#include <spirv_cross/spirv_cross_c.h>
#include <string.h>

#include "support/fatal.h"

const bool plumb_has_spirv_cross = true;

// A multiply and an add must not be contracted. SPIRV-Cross would ensure that with a call of an
// unoptimised function for each operation. Here the pragma does, and for a compiler too old to know
// it, each operation is a statement of its own.
static const char heading[] = "#pragma METAL fp contract(off)";

static const struct {
  spvc_compiler_option option;
  unsigned value;
} settings[] = {
    {SPVC_COMPILER_OPTION_MSL_VERSION, SPVC_MAKE_MSL_VERSION(2, 3, 0)},
    {SPVC_COMPILER_OPTION_MSL_ENABLE_DECORATION_BINDING, true},  // Binding n is buffer n.
    {SPVC_COMPILER_OPTION_MSL_FORCE_NATIVE_ARRAYS, true},
    {SPVC_COMPILER_OPTION_FORCE_TEMPORARY, true},
};

static bool configure(spvc_compiler compiler) {
  spvc_compiler_options options;
  if (spvc_compiler_create_compiler_options(compiler, &options)) return false;
  for (size_t i = 0; i < PLUMB_COUNT(settings); i++)
    if (spvc_compiler_options_set_uint(options, settings[i].option, settings[i].value))
      return false;
  spvc_msl_resource_binding arguments = {SpvExecutionModelGLCompute,
                                         SPVC_MSL_PUSH_CONSTANT_DESC_SET,
                                         SPVC_MSL_PUSH_CONSTANT_BINDING, .msl_buffer = 0};
  return !spvc_compiler_install_compiler_options(compiler, options) &&
         !spvc_compiler_msl_add_resource_binding(compiler, &arguments) &&
         !spvc_compiler_add_header_line(compiler, heading);
}

plumb_bytes plumb_msl_from_spirv(plumb_bytes spirv) {
  spvc_context context;
  spvc_parsed_ir parsed;
  spvc_compiler compiler;
  const char *source;
  if (spvc_context_create(&context)) return (plumb_bytes){0};
  bool done = !spvc_context_parse_spirv(context, spirv.data, spirv.size / sizeof(SpvId), &parsed) &&
              !spvc_context_create_compiler(context, SPVC_BACKEND_MSL, parsed,
                                            SPVC_CAPTURE_MODE_TAKE_OWNERSHIP, &compiler) &&
              configure(compiler) && !spvc_compiler_compile(compiler, &source);
  plumb_bytes copy = {0};
  if (done) copy = (plumb_bytes){plumb_need(strdup(source)), strlen(source)};
  spvc_context_destroy(context);
  return copy;
}

#else
const bool plumb_has_spirv_cross = false;

plumb_bytes plumb_msl_from_spirv(plumb_bytes spirv) {
  (void)spirv;
  return (plumb_bytes){0};
}
#endif
