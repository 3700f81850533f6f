// metal.c: Metal's devices, and their memory, all of which the host shares.
#include "devices/metal/metal.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#ifdef __APPLE__
#include <TargetConditionals.h>
#endif

#include "support/fail.h"

// The program has its own barriers, and each command buffer ends before its stream's next begins.
static const objc_word buffer_options =
    MTL_RESOURCE_STORAGE_MODE_SHARED | MTL_RESOURCE_HAZARD_TRACKING_MODE_UNTRACKED;

void plumb_metal_release_object(const plumb_metal *m, objc_word object) {
  if (!object) return;
  void *pool = m->objc.push_pool();
  plumb_objc_send(&m->objc, object, SEL_RELEASE);
  m->objc.pop_pool(pool);
}

// Unlike MTLCreateSystemDefaultDevice, this works in a program that does not link CoreGraphics.
static bool connect(plumb_gpu *gpu, plumb_error *why) {
  plumb_metal *m = (plumb_metal *)gpu;
  if (!plumb_objc_open(&m->objc)) {
    plumb_error_append(why, "needs Metal, the GPU driver of macOS, which this machine lacks");
    return false;
  }
  void *pool = m->objc.push_pool();
  m->devices = m->objc.copy_all_devices();
  gpu->device_count = (long)plumb_objc_send(&m->objc, m->devices, SEL_COUNT);
  m->objc.pop_pool(pool);
  return true;
}

static objc_word device_at(const plumb_metal *m, long ordinal) {
  return plumb_objc_send(&m->objc, m->devices, SEL_OBJECT_AT_INDEX, (objc_word)ordinal);
}

static void describe(plumb_gpu *gpu, long ordinal, plumb_gpu_info *info) {
  const plumb_metal *m = (plumb_metal *)gpu;
  void *pool = m->objc.push_pool();
  snprintf(info->description, sizeof info->description, "%s",
           plumb_objc_get_text(&m->objc, device_at(m, ordinal), SEL_NAME));
  info->kind = PLUMB_GPU_INTEGRATED;
  m->objc.pop_pool(pool);
}

// Apple7, the family of the M1 and the A14, has unified memory, SIMD-groups of 32 and 32 KiB of
// threadgroup memory. No Mac has an older Apple GPU, but in a virtual machine one reports Apple5.
#if defined(__APPLE__) && TARGET_OS_IPHONE
enum { OLDEST_FAMILY = MTL_GPU_FAMILY_APPLE_7 };
#else
enum { OLDEST_FAMILY = MTL_GPU_FAMILY_APPLE_5 };
#endif

static bool supports(plumb_gpu *gpu, long ordinal, plumb_error *why) {
  const plumb_metal *m = (plumb_metal *)gpu;
  const plumb_module_variant *variant = gpu->variant;
  size_t lacking = 0;
  void *pool = m->objc.push_pool();
  if (!(uint8_t)plumb_objc_send(&m->objc, device_at(m, ordinal), SEL_SUPPORTS_FAMILY,
                                OLDEST_FAMILY))
    plumb_error_need(why, &lacking, "the GPU family of Apple's M1 or a later one");
  m->objc.pop_pool(pool);
  if (strcmp(variant->architecture, "msl2.3") != 0)
    plumb_error_need(why, &lacking, variant->architecture);
  for (size_t i = 0; i < variant->feature_count; i++)
    if (!plumb_is_program_feature(variant->features[i]))
      plumb_error_need(why, &lacking, variant->features[i]);
  return !lacking;
}

static plumb_status open_device(plumb_gpu *gpu, const plumb_options *options, plumb_error *error) {
  (void)options;  // macOS keeps a cache of pipelines by itself.
  plumb_metal *m = (plumb_metal *)gpu;
  void *pool = m->objc.push_pool();
  m->device = device_at(m, gpu->ordinal);
  gpu->can_update = true;
  gpu->max_buffer_bytes = plumb_objc_send(&m->objc, m->device, SEL_MAX_BUFFER_LENGTH);
  if (gpu->max_buffer_bytes > UINT32_MAX)
    gpu->max_buffer_bytes = UINT32_MAX;  // Kernels count bytes in a word.
  m->objc.pop_pool(pool);
  return plumb_metal_build_copy_pipeline(m, error);
}

static void close_device(plumb_gpu *gpu) {
  plumb_metal *m = (plumb_metal *)gpu;
  plumb_metal_release_object(m, m->copy_pipeline);
  plumb_metal_release_object(m, m->devices);
  plumb_os_close_library(m->objc.library);
}

plumb_status plumb_metal_allocate(plumb_gpu *gpu, uint64_t size, bool staging,
                                  plumb_gpu_memory *memory, plumb_error *error) {
  const plumb_metal *m = (plumb_metal *)gpu;
  void *pool = m->objc.push_pool();
  // Metal's validation ends a process that asks for more.
  if (size <= plumb_objc_send(&m->objc, m->device, SEL_MAX_BUFFER_LENGTH))
    memory->handle = plumb_objc_send(&m->objc, m->device, SEL_NEW_BUFFER, size, buffer_options);
  if (staging) memory->host = (char *)plumb_objc_send(&m->objc, memory->handle, SEL_CONTENTS);
  m->objc.pop_pool(pool);
  if (memory->handle) return PLUMB_OK;
  return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "Metal could not allocate %" PRIu64 " bytes", size);
}

static bool borrow(plumb_gpu *gpu, plumb_bytes pages, plumb_gpu_memory *memory) {
  const plumb_metal *m = (plumb_metal *)gpu;
  void *pool = m->objc.push_pool();
  memory->handle = plumb_objc_send(&m->objc, m->device, SEL_NEW_BUFFER_NO_COPY,
                                   (objc_word)pages.data, pages.size, buffer_options, 0);
  m->objc.pop_pool(pool);
  return memory->handle;
}

void plumb_metal_release(plumb_gpu *gpu, const plumb_gpu_memory *memory) {
  plumb_metal_release_object((plumb_metal *)gpu, memory->handle);
}

const plumb_gpu_driver plumb_metal_driver = {
    .device = PLUMB_GPU_DEVICE("metal", false),
    .gpu_size = sizeof(plumb_metal),
    .stream_size = sizeof(plumb_metal_stream),
    .connect = connect,
    .describe = describe,
    .supports = supports,
    .open = open_device,
    .close = close_device,
    .allocate = plumb_metal_allocate,
    .borrow = borrow,
    .release = plumb_metal_release,
    .build = plumb_metal_build,
    .destroy = plumb_metal_destroy,
    .open_stream = plumb_metal_open_stream,
    .close_stream = plumb_metal_close_stream,
    .record = plumb_metal_record,
    .update = plumb_metal_update,
    .replay = plumb_metal_replay,
    .perform = plumb_metal_perform,
};
