// device.h: what the program interpreter needs of a device.
#ifndef PLUMB_DEVICES_DEVICE_H
#define PLUMB_DEVICES_DEVICE_H

#include <stdatomic.h>

#include "module/description.h"
#include "support/heap.h"

// Every device has two kernels of its own, numbered before the variant's. Their integers are a
// length in bytes, and how many of those make one work item.
enum {
  PLUMB_KERNEL_COPY,    // To the first pointer from the second. They may overlap within one item.
  PLUMB_KERNEL_POISON,  // Fills the first pointer with 0xff.
  PLUMB_BUILT_IN_KERNELS
};

// The memory behind a buffer of the program.
typedef struct plumb_buffer_storage {
  char *data;
  uint64_t size;                  // What the program may address now.
  uint64_t needed;                // The most that it has asked for in this run.
  uint64_t expected;              // What it is likely to ask for when the caches have grown, or 0.
  bool declared;                  // The program has given its size in this run.
  bool on_device;                 // `data` is an address in the device's own memory.
  size_t capacity;                // For a result in the caller's buffer, that buffer's length.
  plumb_heap_buffer own;          // Host memory that the context has allocated for it.
  plumb_heap_buffer device_copy;  // Device memory that the queue has allocated for it.
  const void *resident;           // The queue's record of `device_copy`, which any queue can use.
  int64_t identity;               // For a variable: no other allocation has had this number.
} plumb_buffer_storage;

// The memory to set aside for it.
static inline uint64_t plumb_bytes_to_reserve(const plumb_buffer_storage *storage) {
  uint64_t now = storage->needed > storage->size ? storage->needed : storage->size;
  return storage->expected > now ? storage->expected : now;
}

// A step's pointer as an offset, which stays valid if the storage is reallocated, and the range of
// bytes that it touches.
typedef struct plumb_address {
  const plumb_buffer_storage *storage;
  int64_t offset, begin, end;
} plumb_address;

// A *cost* estimates how long something takes a GPU, in operations of arithmetic. A GPU does 20 to
// 60 of those in the time that it moves a byte. The limit lets costs be summed.
enum { PLUMB_COST_OF_BYTE = 32 };
#define PLUMB_MAX_COST ((int64_t)1 << 48)

static inline int64_t plumb_cost(int64_t operations, int64_t bytes) {
  double cost = (double)operations + (double)bytes * PLUMB_COST_OF_BYTE;
  if (cost < 0) return 0;
  return cost < (double)PLUMB_MAX_COST ? (int64_t)cost : PLUMB_MAX_COST;
}

// A launch whose work and arguments have been evaluated for the current shapes.
typedef struct plumb_batch_step {
  int64_t work;  // At least 1.
  uint32_t kernel;
  uint32_t first_pointer, first_integer;  // Where its arguments start in the batch's lists.
  uint32_t pointer_count, integer_count;
  bool after_barrier;
  bool grows;    // Its work and arguments change as the caches grow.
  int64_t cost;  // 0 if the module gives no estimates.
} plumb_batch_step;

// One context's stream and buffers on a device that has its own memory.
typedef struct plumb_queue plumb_queue;

typedef struct plumb_batch {
  const plumb_batch_step *steps;
  size_t step_count;
  void *const *pointers;
  const int64_t *integers;
  char *scratch;  // `scratch_size` bytes for each of the executable's threads.
  size_t scratch_size;
  const atomic_bool *cancelled;  // Once this is set, the device may leave steps undone.

  // The rest are for a device that has its own memory.
  plumb_queue *queue;
  const plumb_address *addresses;  // In place of `pointers`.
  // A run's first batch takes its inputs from the host, and the last gives back its results. A
  // batch that is both has the same steps whenever the symbols are the same.
  bool first, last;
  // If not NULL, it says which symbols grow with the caches. Whole runs with the same `structure`
  // that differ only in those symbols then differ only in the steps that grow.
  const bool *is_growing;
  int64_t structure;
  bool lend_results;      // The queue points the results at its own copies on the host.
  uint64_t *nanoseconds;  // If not NULL, gains the time that the steps took on the device.
} plumb_batch;

static inline bool plumb_is_cancelled(const plumb_batch *batch) {
  return atomic_load_explicit(batch->cancelled, memory_order_relaxed);
}

// A variant, ready to run. Each device's own state begins with this.
typedef struct plumb_executable {
  size_t threads;
  const char *id, *description;  // As in plumb_device_info, or NULL if the name says it all.
} plumb_executable;

// What a queue sees of its context, for as long as it is open.
typedef struct plumb_queue_bindings {
  // Consecutive parts of one array. The variables lie in memory that another queue has reserved.
  plumb_buffer_storage *variables, *inputs, *results, *segments, *weights;
  const int64_t *symbols;
  size_t symbol_count;
} plumb_queue_bindings;

typedef struct plumb_queue_functions {
  // Takes its memory from `arena`. Whatever it puts in `out` is closed, even after a failure.
  plumb_status (*open)(plumb_executable *executable, plumb_queue_bindings bindings,
                       plumb_heap_arena *arena, plumb_queue **out, plumb_error *error);
  void (*close)(plumb_queue *queue);
  // Makes `storage->device_copy` at least `size` bytes. Uploads `contents` unless it is NULL.
  plumb_status (*reserve)(plumb_queue *queue, plumb_buffer_storage *storage, uint64_t size,
                          const void *contents, plumb_error *error);
  // Copies the bytes that an address touches, as the run's batches so far have left them.
  plumb_status (*fetch)(plumb_queue *queue, plumb_address from, void *to, plumb_error *error);
} plumb_queue_functions;

typedef struct plumb_device plumb_device;
enum { PLUMB_ANY_ORDINAL = -1 };

// A variant, and the device that is to run it.
typedef struct plumb_choice {
  const plumb_module_description *contents;
  const plumb_options *options;
  bool is_mapped;  // The weights lie in a file that the runtime has mapped.
  const plumb_module_variant *variant;
  const plumb_device *device;
  long ordinal;                  // Which of the driver's devices.
  bool hardware_only;            // Not one that the CPU only imitates.
  bool best_kind_only;           // Not an integrated GPU beside a discrete one, and so on.
  plumb_executable *executable;  // Whatever `find` or `load` leaves here is unloaded in the end.
} plumb_choice;

struct plumb_device {
  const char *name;
  // If this machine cannot run the variant, appends the reason to `why`: PLUMB_UNSUPPORTED.
  plumb_status (*find)(plumb_choice *choice, plumb_error *why);
  // May take memory from `arena`. The variant has its programs by now, and the options a pool.
  plumb_status (*load)(plumb_choice *choice, plumb_heap_arena *arena, plumb_error *error);
  void (*unload)(plumb_executable *executable);
  // Returns when every step has ended. Several threads may call it at once.
  plumb_status (*run)(const plumb_executable *executable, const plumb_batch *batch,
                      plumb_error *error);

  // The rest are NULL for a device that works in the host's memory.
  void (*list)(const plumb_device *device, plumb_device_callback callback, void *user);
  const plumb_queue_functions *queue;
  bool addressable;  // A caller's tensors may lie in its memory.
};

extern const plumb_device plumb_cpu_device;

// Given `contents` and `options`, finds the variant that they ask for and this machine can run.
plumb_status plumb_choose_variant(plumb_choice *choice, const char *module_name,
                                  plumb_error *error);
// Accepts a choice that failed.
void plumb_choice_release(plumb_choice *choice);

#endif
