// gpu.c: finds a device for a variant, and loads the variant on it.
#include "devices/gpu/gpu.h"

#include <stdio.h>

#include "support/fail.h"

static plumb_gpu *new_gpu(const plumb_device *device, const plumb_allocator *allocator) {
  const plumb_gpu_driver *driver = (const plumb_gpu_driver *)device;
  plumb_heap_arena arena = {.allocator = *allocator};
  plumb_gpu *gpu = plumb_heap_allocate(&arena, 1, driver->gpu_size);
  if (!gpu) return NULL;
  *gpu = (plumb_gpu){{1, gpu->info.id, gpu->info.description}, arena, driver};
  gpu->process = plumb_os_process();
  plumb_lock_init(&gpu->build_lock);
  return gpu;
}

plumb_status plumb_gpu_check_process(const plumb_gpu *gpu, plumb_error *error) {
  if (gpu->process == plumb_os_process()) return PLUMB_OK;
  return plumb_fail(error, PLUMB_DEVICE_ERROR, "a model on %s cannot be used after a fork",
                    gpu->info.id);
}

static plumb_gpu_info info_of(plumb_gpu *gpu, long ordinal) {
  plumb_gpu_info info = {0};
  snprintf(info.id, sizeof info.id, "%s://%ld", gpu->driver->device.name, ordinal);
  gpu->driver->describe(gpu, ordinal, &info);
  return info;
}

void plumb_gpu_list_devices(const plumb_device *device, plumb_device_callback callback,
                            void *user) {
  plumb_gpu *gpu = new_gpu(device, &(plumb_allocator){0});
  if (!gpu) return;
  bool connected = gpu->driver->connect(gpu, NULL);
  for (long i = 0; connected && i < gpu->device_count; i++) {
    plumb_gpu_info info = info_of(gpu, i);
    callback(user,
             &(plumb_device_info){info.id, info.description, info.kind == PLUMB_GPU_SOFTWARE});
  }
  plumb_gpu_unload(&gpu->base);
}

// The first of the best kind that suits the variant. Failing that, the one to explain, or -1.
static long best_device(plumb_gpu *gpu, const plumb_choice *choice) {
  long unsuited = -1;
  for (int kind = PLUMB_GPU_DISCRETE; kind >= PLUMB_GPU_SOFTWARE + choice->hardware_only; kind--) {
    for (long i = 0; i < gpu->device_count; i++) {
      if ((int)info_of(gpu, i).kind != kind) continue;
      if (gpu->driver->supports(gpu, i, NULL)) return i;
      if (unsuited < 0) unsuited = i;
    }
    if (unsuited >= 0 && choice->best_kind_only) break;
  }
  return unsuited;
}

static plumb_status no_memory(const char *name, plumb_error *error) {
  return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to look for a %s device", name);
}

plumb_status plumb_gpu_find(plumb_choice *choice, plumb_error *why) {
  const char *name = choice->device->name;
  plumb_gpu *gpu = new_gpu(choice->device, &choice->options->allocator);
  if (!gpu) return no_memory(name, why);
  choice->executable = &gpu->base;
  gpu->variant = choice->variant;
  gpu->is_variant_named = choice->options->variant && *choice->options->variant;
  if (!gpu->driver->connect(gpu, why)) return PLUMB_UNSUPPORTED;
  bool any = choice->ordinal == PLUMB_ANY_ORDINAL;
  gpu->ordinal = any ? best_device(gpu, choice) : choice->ordinal;
  if (gpu->ordinal < 0 || gpu->ordinal >= gpu->device_count) {
    plumb_error_append(why, "needs the device %s, and this machine has %ld of that kind",
                       any ? name : choice->options->device, gpu->device_count);
    return PLUMB_UNSUPPORTED;
  }
  gpu->info = info_of(gpu, gpu->ordinal);
  gpu->remedy = NULL;
  bool supports = gpu->driver->supports(gpu, gpu->ordinal, why);
  if (gpu->arena.failed) return no_memory(name, why);
  if (supports) return PLUMB_OK;
  plumb_error_append(why, ", which %s (%s) lacks", gpu->info.id, gpu->info.description);
  if (gpu->remedy) plumb_error_append(why, "; compile the model with %s", gpu->remedy);
  return PLUMB_UNSUPPORTED;
}

static plumb_status check_launch(const plumb_module_variant *variant,
                                 const plumb_module_launch *launch, plumb_error *error) {
  const plumb_module_kernel *kernel = &variant->kernels[launch->kernel];
  if (launch->binding_count + launch->integer_count > PLUMB_GPU_MAX_ARGUMENTS)
    return plumb_fail(error, PLUMB_UNSUPPORTED, "the kernel %s has more than %d arguments",
                      kernel->name, PLUMB_GPU_MAX_ARGUMENTS);
  bool is_valid = kernel->size && kernel->entry % 4 == 0 && kernel->threads &&
                  kernel->window_count <= PLUMB_MAX_WINDOWS &&
                  (launch->integer_count || !kernel->takes_first_workgroup) &&
                  (!kernel->descriptor_count || kernel->descriptor_count == launch->binding_count);
  for (size_t i = 0; i < kernel->descriptor_count; i++)
    is_valid &= kernel->descriptors[i] < PLUMB_GPU_MAX_ARGUMENTS;
  if (is_valid) return PLUMB_OK;
  return plumb_fail(error, PLUMB_INVALID_MODEL, "the kernel %s is malformed", kernel->name);
}

static plumb_status take_kernels(plumb_gpu *gpu, plumb_error *error) {
  const plumb_module_variant *variant = gpu->variant;
  gpu->wanted = (plumb_device_kernel **)plumb_heap_allocate(&gpu->arena, variant->kernel_count,
                                                            sizeof(void *));
  gpu->kernels = plumb_heap_allocate(&gpu->arena, variant->kernel_count, sizeof *gpu->kernels);
  if (!gpu->kernels) return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to load the kernels");
  for (size_t i = 0; i < variant->kernel_count; i++)
    gpu->kernels[i] =
        (plumb_device_kernel){&variant->kernels[i],
                              {(const char *)variant->image.data + variant->kernels[i].entry,
                               (size_t)variant->kernels[i].size}};
  plumb_status status = PLUMB_OK;
  for (size_t i = 0; i < variant->program_count; i++)
    for (size_t j = 0; status == PLUMB_OK && j < variant->programs[i].launch_count; j++)
      status = check_launch(variant, &variant->programs[i].launches[j], error);
  return status;
}

plumb_status plumb_gpu_load(plumb_choice *choice, plumb_heap_arena *arena, plumb_error *error) {
  (void)arena;
  plumb_gpu *gpu = (plumb_gpu *)choice->executable;
  plumb_status status = take_kernels(gpu, error);
  if (status == PLUMB_OK) status = gpu->driver->open(gpu, choice->options, error);
  gpu->opened = status == PLUMB_OK;
  return gpu->opened ? plumb_gpu_load_weights(gpu, choice, error) : status;
}

static void release_device_objects(plumb_gpu *gpu) {
  if (gpu->opened) {
    plumb_gpu_enter(gpu);
    for (size_t i = 0; i < gpu->variant->kernel_count; i++)
      if (gpu->kernels[i].state == PLUMB_GPU_BUILT) gpu->driver->destroy(gpu, &gpu->kernels[i]);
    for (plumb_gpu_weight_buffer *buffer = gpu->weight_buffers; buffer; buffer = buffer->next)
      gpu->driver->release(gpu, &buffer->memory);
    plumb_gpu_leave(gpu);
  }
  gpu->driver->close(gpu);
  plumb_lock_destroy(&gpu->build_lock);
}

void plumb_gpu_unload(plumb_executable *executable) {
  plumb_gpu *gpu = (plumb_gpu *)executable;
  if (plumb_gpu_check_process(gpu, NULL) == PLUMB_OK) release_device_objects(gpu);
  plumb_heap_arena_release(&gpu->arena);
}
