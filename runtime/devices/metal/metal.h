// metal.h: the parts of the Metal device.
//   objc.c       messages to Objective-C objects
//   metal.c      the devices and their memory
//   pipelines.c  a kernel's source as a pipeline
//   stream.c     records commands, and encodes them for each run
#ifndef PLUMB_DEVICES_METAL_METAL_H
#define PLUMB_DEVICES_METAL_METAL_H

#include "devices/gpu/driver.h"
#include "devices/metal/objc.h"

enum { PLUMB_METAL_COPY_THREADS = 256, PLUMB_METAL_COPY_BYTES = 16 };  // For each thread.

typedef struct plumb_metal {
  plumb_gpu base;
  plumb_objc objc;
  objc_word devices, device;  // The array owns the device.
  objc_word copy_pipeline;    // The pipeline that copies and fills.
} plumb_metal;

typedef struct plumb_metal_recording {
  plumb_gpu_memory memory;
  size_t length;
} plumb_metal_recording;

typedef struct plumb_metal_stream {
  objc_word queue;
  plumb_metal_recording recordings[PLUMB_GPU_RECORDINGS + 1];  // The last is for one use.
} plumb_metal_stream;

// metal.c
plumb_status plumb_metal_allocate(plumb_gpu *gpu, uint64_t size, bool staging,
                                  plumb_gpu_memory *memory, plumb_error *error);
void plumb_metal_release(plumb_gpu *gpu, const plumb_gpu_memory *memory);
void plumb_metal_release_object(const plumb_metal *m, objc_word object);  // It needs no pool.

// pipelines.c
plumb_status plumb_metal_build_copy_pipeline(plumb_metal *m, plumb_error *error);
plumb_status plumb_metal_build(plumb_gpu *gpu, plumb_device_kernel *kernel, plumb_error *error);
void plumb_metal_destroy(plumb_gpu *gpu, const plumb_device_kernel *kernel);

// stream.c
plumb_status plumb_metal_open_stream(plumb_gpu *gpu, void *stream, plumb_error *error);
void plumb_metal_close_stream(plumb_gpu *gpu, void *stream);
plumb_status plumb_metal_record(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                                plumb_error *error);
plumb_status plumb_metal_update(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                                plumb_error *error);
plumb_status plumb_metal_replay(plumb_gpu *gpu, void *stream, size_t slot, plumb_error *error);
plumb_status plumb_metal_perform(plumb_gpu *gpu, void *stream, plumb_gpu_list list,
                                 uint64_t *nanoseconds, plumb_error *error);

#endif
