// pipelines.c: a kernel's source becomes a library, its one function, and a pipeline.
#include <string.h>

#include "devices/metal/metal.h"
#include "support/fail.h"

enum { SIMD_WIDTH = 32 };

// On macOS a blit moves only whole words, and needs an encoder of its own. So a kernel copies and
// fills. Its words are the two offsets, whether to fill, and the halves of the length.
static const char copy_pipeline[] =
    "#include <metal_stdlib>\n"
    "using namespace metal;\n"
    "kernel void main0(constant uint* words [[buffer(0)]], device uchar* to [[buffer(1)]], "
    "const device uchar* from [[buffer(2)]], uint3 group [[threadgroup_position_in_grid]], "
    "uint3 place [[thread_position_in_threadgroup]]) {\n"
    "  ulong at = ((ulong(group.y) * 32768 + group.x) * 256 + place.x) * 16;\n"
    "  ulong length = words[3] | ulong(words[4]) << 32;\n"
    "  if (at + 16 <= length && (words[0] | words[1] | words[2]) == 0)\n"
    "    *(device uint4*)(to + at) = *(const device uint4*)(from + at);\n"
    "  else for (ulong i = at; i < at + 16 && i < length; i++)\n"
    "    to[words[0] + i] = words[2] ? uchar(255) : from[words[1] + i];\n"
    "}\n";

// A compiler may warn and succeed, so only the result says whether there is a `fault`.
static objc_word new_library(const plumb_metal *m, plumb_bytes code, objc_word *fault) {
  const plumb_objc *objc = &m->objc;
  objc_word source = plumb_objc_new_string(objc, code.data, code.size), library = 0;
  objc_word options = plumb_objc_send(objc, plumb_objc_alloc(objc, "MTLCompileOptions"), SEL_INIT);
  plumb_objc_send(objc, options, SEL_SET_FAST_MATH_ENABLED, false);
  plumb_objc_send(objc, options, SEL_SET_LANGUAGE_VERSION, MTL_LANGUAGE_VERSION_2_3);
  if (source && options)
    library = plumb_objc_send(objc, m->device, SEL_NEW_LIBRARY, source, options, (objc_word)fault);
  plumb_objc_send(objc, options, SEL_RELEASE);
  plumb_objc_send(objc, source, SEL_RELEASE);
  return library;
}

static objc_word new_pipeline(const plumb_metal *m, plumb_bytes code, objc_word *fault) {
  const plumb_objc *objc = &m->objc;
  objc_word library = new_library(m, code, fault), pipeline = 0;
  objc_word name = plumb_objc_new_string(objc, "main0", strlen("main0"));
  objc_word function = name ? plumb_objc_send(objc, library, SEL_NEW_FUNCTION, name) : 0;
  if (library) *fault = 0;
  if (function)
    pipeline = plumb_objc_send(objc, m->device, SEL_NEW_PIPELINE, function, (objc_word)fault);
  plumb_objc_send(objc, function, SEL_RELEASE);
  plumb_objc_send(objc, name, SEL_RELEASE);
  plumb_objc_send(objc, library, SEL_RELEASE);
  return pipeline;
}

// A compiler's log has many lines, and an error message has one.
static plumb_status not_compiled(const char *name, const char *log, plumb_error *error) {
  const char *first = strstr(log, "error: ");
  if (!first) first = log;
  return plumb_fail(error, PLUMB_DEVICE_ERROR, "Metal could not compile the kernel %s: %.*s", name,
                    (int)strcspn(first, "\n"), first);
}

// The threads that a pipeline allows fall as its registers rise.
static plumb_status check_threads(const plumb_metal *m, const plumb_module_kernel *kernel,
                                  objc_word pipeline, plumb_error *error) {
  size_t max = plumb_objc_send(&m->objc, pipeline, SEL_MAX_TOTAL_THREADS);
  size_t width = plumb_objc_send(&m->objc, pipeline, SEL_THREAD_EXECUTION_WIDTH);
  if (kernel->threads <= max && width == SIMD_WIDTH) return PLUMB_OK;
  return plumb_fail(error, PLUMB_UNSUPPORTED,
                    "the kernel %s needs %u threads in groups of %d, and %s gives it %zu in groups "
                    "of %zu",
                    kernel->name, kernel->threads, SIMD_WIDTH, m->base.info.id, max, width);
}

plumb_status plumb_metal_build(plumb_gpu *gpu, plumb_device_kernel *kernel, plumb_error *error) {
  const plumb_metal *m = (plumb_metal *)gpu;
  void *pool = m->objc.push_pool();
  objc_word fault = 0;
  kernel->handles[0] = new_pipeline(m, kernel->code, &fault);
  plumb_status status =
      kernel->handles[0]
          ? check_threads(m, kernel->source, kernel->handles[0], error)
          : not_compiled(kernel->source->name,
                         plumb_objc_get_text(&m->objc, fault, SEL_LOCALIZED_DESCRIPTION), error);
  m->objc.pop_pool(pool);
  return status;
}

void plumb_metal_destroy(plumb_gpu *gpu, const plumb_device_kernel *kernel) {
  plumb_metal_release_object((plumb_metal *)gpu, kernel->handles[0]);
}

plumb_status plumb_metal_build_copy_pipeline(plumb_metal *m, plumb_error *error) {
  plumb_module_kernel source = {"that copies", .threads = PLUMB_METAL_COPY_THREADS};
  plumb_device_kernel kernel = {&source, {copy_pipeline, sizeof copy_pipeline - 1}};
  plumb_status status = plumb_metal_build(&m->base, &kernel, error);
  m->copy_pipeline = kernel.handles[0];
  return status;
}
