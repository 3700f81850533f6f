// driver.h: what the layer that all GPUs share needs of each one's interface. That layer decides
// where everything lies, and reduces a batch to a list of commands. A driver only carries them out.
#ifndef PLUMB_DEVICES_GPU_DRIVER_H
#define PLUMB_DEVICES_GPU_DRIVER_H

#include "devices/device.h"
#include "platform/platform.h"

enum {
  PLUMB_GPU_RECORDINGS = 8,       // A queue keeps this many, for its latest shapes.
  PLUMB_GPU_MAX_ARGUMENTS = 512,  // The pointers and integers of a launch.
  // Buffers are aligned to this, and every allocation ends with this many bytes of padding.
  PLUMB_GPU_ALIGNMENT = 256,
  PLUMB_GPU_VECTOR_BYTES = 16,  // A kernel may round any read out to a whole vector.
};

typedef struct plumb_gpu_memory {
  uint64_t handle;   // For the driver's use. On an addressable device, the address.
  uint64_t backing;  // The driver's.
  char *host;        // Only for staging memory, which both sides can reach.
  uint64_t size;
} plumb_gpu_memory;

// A pointer into some memory, and the bytes that are touched by way of it.
typedef struct plumb_gpu_span {
  const plumb_gpu_memory *memory;
  int64_t offset, begin, end;
} plumb_gpu_span;

typedef struct plumb_device_kernel {
  const plumb_module_kernel *source;
  plumb_bytes code;
  uint64_t handles[3];  // The driver's.
  enum { PLUMB_GPU_UNBUILT, PLUMB_GPU_WANTED, PLUMB_GPU_BUILT } state;
} plumb_device_kernel;

typedef enum plumb_gpu_action {
  PLUMB_GPU_LAUNCH,
  PLUMB_GPU_COPY,    // To the first span from the second, which it does not overlap.
  PLUMB_GPU_POISON,  // Fills the first span with 0xff.
} plumb_gpu_action;

typedef struct plumb_gpu_command {
  plumb_gpu_action action;
  bool after_barrier;
  const plumb_gpu_span *spans;
  int64_t cost;
  // The rest are for launches.
  size_t span_count;
  plumb_device_kernel *kernel;
  int64_t work;
  const int64_t *integers;
  size_t integer_count;
  bool grows;  // In a recording, `update` will be asked to change it.
} plumb_gpu_command;

// At least one command. They start when all of the queue's earlier ones have ended.
typedef struct plumb_gpu_list {
  const plumb_gpu_command *commands;
  size_t count;
} plumb_gpu_list;

// The kinds of device, least preferred first.
typedef enum plumb_gpu_kind {
  PLUMB_GPU_SOFTWARE,
  PLUMB_GPU_INTEGRATED,
  PLUMB_GPU_DISCRETE
} plumb_gpu_kind;

typedef struct plumb_gpu_info {
  char id[32], description[256];  // The driver gives the description and the kind.
  plumb_gpu_kind kind;
} plumb_gpu_info;

typedef struct plumb_gpu_driver plumb_gpu_driver;

// One model's state on a GPU. Each driver's own state begins with this.
typedef struct plumb_gpu {
  plumb_executable base;
  plumb_heap_arena arena;  // Holds the GPU itself.
  const plumb_gpu_driver *driver;
  const plumb_module_variant *variant;
  bool is_variant_named;  // The caller asked for it, and the runtime did not choose it.
  long device_count, ordinal;
  plumb_gpu_info info;
  const char *remedy;  // Flags that would avoid what `supports` last found lacking, or NULL.
  bool opened;
  bool can_update;  // The driver can update the recordings of this variant.
  int64_t process;  // The one that found the device. A driver does not survive a fork.
  uint64_t
      max_buffer_bytes;  // The most bytes that one descriptor can span, and one allocation hold.
  struct plumb_gpu_weight_buffer *weight_buffers;  // The weights.
  plumb_lock build_lock;                           // Guards the rest.
  plumb_device_kernel *kernels, **wanted;
} plumb_gpu;

// Each function that releases something accepts it half built, or zeroed.
struct plumb_gpu_driver {
  plumb_device device;
  size_t gpu_size, stream_size;  // Of its state for a model, and for a queue.

  // Finds the library and sets `device_count`. Like `supports`, it appends a refusal to `why`.
  bool (*connect)(plumb_gpu *gpu, plumb_error *why);
  void (*describe)(plumb_gpu *gpu, long ordinal, plumb_gpu_info *info);
  bool (*supports)(plumb_gpu *gpu, long ordinal, plumb_error *why);
  // Opens the device `ordinal`, and sets `max_buffer_bytes` and `can_update`.
  plumb_status (*open)(plumb_gpu *gpu, const plumb_options *options, plumb_error *error);
  void (*close)(plumb_gpu *gpu);  // Undoes `open` and `connect`.

  // If not NULL, these two surround each thread's use of the functions below.
  void (*enter)(const plumb_gpu *gpu);
  void (*leave)(const plumb_gpu *gpu);

  plumb_status (*allocate)(plumb_gpu *gpu, uint64_t size, bool staging, plumb_gpu_memory *memory,
                           plumb_error *error);
  // If not NULL, tries to make memory of whole, read-only pages of a mapped file, with no copy.
  bool (*borrow)(plumb_gpu *gpu, plumb_bytes pages, plumb_gpu_memory *memory);
  void (*release)(plumb_gpu *gpu, const plumb_gpu_memory *memory);
  // Several threads may build at once.
  plumb_status (*build)(plumb_gpu *gpu, plumb_device_kernel *kernel, plumb_error *error);
  void (*destroy)(plumb_gpu *gpu, const plumb_device_kernel *kernel);

  plumb_status (*open_stream)(plumb_gpu *gpu, void *stream, plumb_error *error);
  void (*close_stream)(plumb_gpu *gpu, void *stream);
  // Replaces one of the stream's recordings.
  plumb_status (*record)(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                         plumb_error *error);
  // Gives the recording's growing launches, which are all that `list` has, other work, integers and
  // offsets. Their kernels and the ranges of their spans stay the same.
  plumb_status (*update)(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                         plumb_error *error);
  // These two return when the device has finished. `nanoseconds` may be NULL.
  plumb_status (*replay)(plumb_gpu *gpu, void *stream, size_t slot, plumb_error *error);
  plumb_status (*perform)(plumb_gpu *gpu, void *stream, plumb_gpu_list list, uint64_t *nanoseconds,
                          plumb_error *error);
};

extern const plumb_gpu_driver plumb_cuda_driver, plumb_vulkan_driver, plumb_metal_driver;

// The shared layer as a device, which each driver begins with.
#define PLUMB_GPU_DEVICE(name, addressable)                                   \
  {name,          plumb_gpu_find,         plumb_gpu_load,   plumb_gpu_unload, \
   plumb_gpu_run, plumb_gpu_list_devices, &plumb_gpu_queue, addressable}
plumb_status plumb_gpu_find(plumb_choice *choice, plumb_error *why);
plumb_status plumb_gpu_load(plumb_choice *choice, plumb_heap_arena *arena, plumb_error *error);
void plumb_gpu_unload(plumb_executable *executable);
plumb_status plumb_gpu_run(const plumb_executable *executable, const plumb_batch *batch,
                           plumb_error *error);
void plumb_gpu_list_devices(const plumb_device *device, plumb_device_callback callback, void *user);
extern const plumb_queue_functions plumb_gpu_queue;

// The descriptor through which a kernel reaches a pointer. Where there are none, each has its own.
static inline uint32_t plumb_gpu_descriptor(const plumb_module_kernel *kernel, size_t pointer) {
  return pointer < kernel->descriptor_count ? kernel->descriptors[pointer] : (uint32_t)pointer;
}

// descriptors.c, for drivers whose kernels take descriptors and words.
typedef struct plumb_gpu_grid {
  uint32_t columns, rows;
} plumb_gpu_grid;

plumb_gpu_grid plumb_gpu_grid_for(int64_t work);
uint32_t plumb_gpu_descriptor_count(const plumb_module_kernel *kernel);
static inline size_t plumb_gpu_word_count(const plumb_gpu_command *launch) {
  return 1 + launch->span_count + 2 * launch->integer_count;
}
// Writes all the words but the pointers' offsets.
plumb_status plumb_gpu_fill_words(const plumb_gpu_command *launch, uint32_t *words,
                                  plumb_error *error);
// Gives the bytes that a descriptor must span, and writes the offsets of its pointers.
plumb_status plumb_gpu_descriptor_range(const plumb_gpu_command *launch, uint32_t descriptor,
                                        uint64_t alignment, uint32_t *words, plumb_gpu_span *out,
                                        plumb_error *error);

#endif
