// kernels.c: a driver takes tens of milliseconds to compile a kernel, and a given shape uses only
// some of a variant's. So each is built when a list first launches it, on all cores.
#include <string.h>

#include "devices/gpu/gpu.h"
#include "support/atomics.h"

enum { MAX_HELPERS = 31 };

typedef struct build_queue {
  plumb_gpu *gpu;
  size_t count;  // Of `gpu->wanted`.
  atomic_size_t next;
  plumb_atomic_flag failed;
  plumb_status status;  // These two are written by the first to fail.
  plumb_error *error;
} build_queue;

static void build_one(build_queue *w, plumb_device_kernel *kernel) {
  plumb_error error;
  plumb_status status = w->gpu->driver->build(w->gpu, kernel, &error);
  if (status == PLUMB_OK) {
    kernel->state = PLUMB_GPU_BUILT;
    return;
  }
  w->gpu->driver->destroy(w->gpu, kernel);
  memset(kernel->handles, 0, sizeof kernel->handles);
  if (atomic_exchange(&w->failed, true)) return;
  w->status = status;
  if (w->error) memcpy(w->error->message, error.message, strlen(error.message) + 1);
}

static void work(void *argument) {
  build_queue *w = argument;
  plumb_gpu_enter(w->gpu);
  for (size_t i; (i = atomic_fetch_add(&w->next, 1)) < w->count;) {
    w->gpu->wanted[i]->state = PLUMB_GPU_UNBUILT;
    if (!atomic_load(&w->failed)) build_one(w, w->gpu->wanted[i]);
  }
  plumb_gpu_leave(w->gpu);
}

static void build_wanted(build_queue *w) {
  plumb_thread helpers[MAX_HELPERS];
  size_t started = 0, cores = w->count > 1 ? plumb_os_cores() : 1;
  while (started < MAX_HELPERS && started + 1 < cores && started + 1 < w->count &&
         plumb_os_start_thread(&helpers[started], work, w))
    started++;
  work(w);
  while (started) plumb_os_join_thread(&helpers[--started]);
}

plumb_status plumb_gpu_build(plumb_gpu *gpu, plumb_gpu_list list, plumb_error *error) {
  build_queue w = {gpu, .error = error};
  plumb_lock_acquire(&gpu->build_lock);
  for (size_t i = 0; i < list.count; i++) {
    plumb_device_kernel *kernel = list.commands[i].kernel;
    if (!kernel || kernel->state != PLUMB_GPU_UNBUILT) continue;
    kernel->state = PLUMB_GPU_WANTED;
    gpu->wanted[w.count++] = kernel;
  }
  if (w.count) build_wanted(&w);
  plumb_lock_release(&gpu->build_lock);
  return w.status;
}
