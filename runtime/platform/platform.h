// platform.h: all that the runtime asks of the operating system. posix/ and windows/ each have all
// of it, and web/ has what the CPU device needs on one thread. Paths are UTF-8.
#ifndef PLUMB_PLATFORM_PLATFORM_H
#define PLUMB_PLATFORM_PLATFORM_H

#include <plumb/runtime.h>

#ifdef _WIN32
typedef void *plumb_os_thread, *plumb_os_mutex, *plumb_os_condition, *plumb_os_descriptor;
#elif defined(__wasm__)
typedef int plumb_os_thread, plumb_os_mutex, plumb_os_condition, plumb_os_descriptor;
#else
#include <pthread.h>
typedef pthread_t plumb_os_thread;
typedef pthread_mutex_t plumb_os_mutex;
typedef pthread_cond_t plumb_os_condition;
typedef int plumb_os_descriptor;
#endif

// Large blocks are put on huge pages, where the system allows. `alignment` is at most a page.
void *plumb_os_allocate(size_t size, size_t alignment);
void plumb_os_release(void *memory, size_t size);

size_t plumb_os_page_bytes(void);
// A hint that all of this memory is about to be written, which spares it a fault for each page.
void plumb_os_prefault(void *memory, size_t size);

// Read-only pages. It starts zeroed, and an empty file maps to zeros too.
typedef struct plumb_mapping {
  void *data;
  size_t size;
} plumb_mapping;

// A regular file that is open for reading.
typedef struct plumb_file {
  plumb_os_descriptor descriptor;
  const char *path;  // Borrowed, for error messages.
  uint64_t size;     // When it was opened.
} plumb_file;

// A file that fails to open needs no close.
plumb_status plumb_os_open_file(const char *path, plumb_file *out, plumb_error *error);
void plumb_os_close_file(const plumb_file *file);
// Reads exactly `size` bytes, which must be fewer than 2 GB. Several threads may read at once.
plumb_status plumb_os_read_file(const plumb_file *file, uint64_t offset, void *to, size_t size,
                                plumb_error *error);
#define PLUMB_FILE_SHRANK "it was shortened while it was being read"
// The mapping outlasts the close.
plumb_status plumb_os_map_file(const plumb_file *file, plumb_mapping *out, plumb_error *error);
// Others see the old file or the whole of the new one. A failure leaves the old.
void plumb_os_replace_file(const char *path, const void *data, size_t size);
// Copies `code` to pages that can be executed and no longer written.
plumb_status plumb_os_map_code(const void *code, size_t size, plumb_mapping *out,
                               plumb_error *error);
#define PLUMB_NO_EXECUTABLE_MEMORY \
  "this process may not make memory executable; link the kernels from plumb-compile --emit=object"
void plumb_os_unmap(plumb_mapping *mapping);

// The file name that a shared library has on this system.
#if defined(_WIN32)
#define PLUMB_OS_LIBRARY(elf, dll, dylib) dll
#elif defined(__APPLE__)
#define PLUMB_OS_LIBRARY(elf, dll, dylib) dylib
#else
#define PLUMB_OS_LIBRARY(elf, dll, dylib) elf
#endif

// The first two return NULL for what is not there, and the last accepts NULL.
void *plumb_os_open_library(const char *name);
void *plumb_os_find_symbol(void *library, const char *name);
void plumb_os_close_library(void *library);

typedef struct plumb_thread {
  plumb_os_thread handle;
  void (*main)(void *);
  void *argument;
} plumb_thread;

// The thread blocks signals, which are the application's. `thread` must not move until joined.
bool plumb_os_start_thread(plumb_thread *thread, void (*main)(void *), void *argument);
void plumb_os_join_thread(plumb_thread *thread);
void plumb_os_yield(void);

typedef struct plumb_lock {
  plumb_os_mutex mutex;
} plumb_lock;

void plumb_lock_init(plumb_lock *lock);
void plumb_lock_destroy(plumb_lock *lock);
void plumb_lock_acquire(plumb_lock *lock);
void plumb_lock_release(plumb_lock *lock);

// An auto-reset event for one waiting thread. A signal that comes before the wait is remembered.
typedef struct plumb_event {
  plumb_os_mutex mutex;
  plumb_os_condition condition;
  bool is_set;
} plumb_event;

void plumb_event_init(plumb_event *event);
void plumb_event_destroy(plumb_event *event);
void plumb_event_wait(plumb_event *event);
void plumb_event_signal(plumb_event *event);

// Differs in the child of a fork.
int64_t plumb_os_process(void);
// Unpredictable bits. False if the system has none to give.
bool plumb_os_entropy(uint64_t *out);
// A monotonic clock.
uint64_t plumb_os_nanoseconds(void);
// The physical cores within the process's affinity mask and CPU quota: at least 1.
size_t plumb_os_cores(void);

// The whole cores, rounded up, that the tightest quota over a cgroup allows, or SIZE_MAX. `list` is
// a file like /proc/self/cgroup, and `root` a folder like /sys/fs/cgroup. Not on Windows.
size_t plumb_os_quota(const char *list, const char *root);
// How many performance cores the logical processors in a cpu_set_t lie on. Where it has none of
// those, the efficiency cores count. `devices` is a folder like /sys/devices. Only on Linux.
size_t plumb_os_performance_cores(const char *devices, const void *processors);

#endif
