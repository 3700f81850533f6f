// runtime_memory.c: each request that the runtime makes of the system, for memory, pages or a
// thread, fails in turn, on the modules in tests/compatibility. The linker sends them here.
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#include "support/checksum.h"
#include "support/draft.h"

enum { MOST_TENSORS = 4 };

static size_t requests, failing_request;
static int64_t bytes_mapped, threads_alive;

static bool fails_now(void) {
  if (++requests != failing_request) return false;
  errno = ENOMEM;
  return true;
}

// NOLINTBEGIN: these names and their linkage are the linker's.
__typeof__(posix_memalign) __real_posix_memalign;
__typeof__(mmap) __real_mmap;
__typeof__(munmap) __real_munmap;
__typeof__(pthread_create) __real_pthread_create;
__typeof__(pthread_join) __real_pthread_join;

int __wrap_posix_memalign(void **out, size_t alignment, size_t size) {
  return fails_now() ? ENOMEM : __real_posix_memalign(out, alignment, size);
}

void *__wrap_mmap(void *at, size_t size, int access, int flags, int file, off_t offset) {
  if (fails_now()) return MAP_FAILED;
  bytes_mapped += (int64_t)size;
  return __real_mmap(at, size, access, flags, file, offset);
}

int __wrap_munmap(void *at, size_t size) {
  bytes_mapped -= (int64_t)size;
  return __real_munmap(at, size);
}

int __wrap_pthread_create(pthread_t *out, const pthread_attr_t *attributes, void *(*start)(void *),
                          void *argument) {
  if (fails_now()) return EAGAIN;
  threads_alive++;
  return __real_pthread_create(out, attributes, start, argument);
}

int __wrap_pthread_join(pthread_t thread, void **result) {
  threads_alive--;
  return __real_pthread_join(thread, result);
}
// NOLINTEND

typedef struct scenario {
  const char *module, *device;
  int64_t extent;  // Of every dynamic dimension.
  bool watched, unaligned, uploaded;
} scenario;

typedef struct attempt {
  scenario s;
  char path[256];
  plumb_model *model;
  plumb_context *context;
  uint64_t digest;  // Of the results.
  plumb_error error;
} attempt;

static void ignore_launch(void *user UNUSED, const plumb_launch_event *event UNUSED) {}

static plumb_status open_model(attempt *a) {
  static _Alignas(64) char memory[1 << 16];
  plumb_options options = {sizeof options, .device = a->s.device, .threads = 3};
  if (!a->s.unaligned) return plumb_model_open(a->path, &options, &a->model, &a->error);
  FILE *file = fopen(a->path, "rb");
  size_t size = file ? fread(memory + 1, 1, sizeof memory - 1, file) : 0;
  if (file) fclose(file);
  return plumb_model_open_memory(memory + 1, size, &options, &a->model, &a->error);
}

// Every i64 is 1, which as a float is next to nothing, and as a bool is true.
static plumb_tensor input_like(const plumb_tensor_info *info, int64_t extent) {
  static int64_t ones[1 << 18];
  plumb_tensor x = {info->source_type, info->rank, .data = ones};
  for (size_t i = 0; i < x.rank; i++) x.shape[i] = info->shape[i] < 0 ? extent : info->shape[i];
  x.size = plumb_tensor_bytes(&x);
  for (size_t i = 0; i <= x.size / sizeof *ones; i++) ones[i] = 1;
  return x;
}

static plumb_status run(attempt *a) {
  const plumb_function_info *f = plumb_context_function(a->context);
  plumb_tensor inputs[MOST_TENSORS];
  plumb_status status = PLUMB_OK;
  for (size_t i = 0; status == PLUMB_OK && i < f->input_count; i++) {
    plumb_tensor host = inputs[i] = input_like(f->inputs[i], a->s.extent);
    if (a->s.uploaded) status = plumb_context_upload(a->context, i, &host, &inputs[i], &a->error);
  }
  if (status == PLUMB_OK) status = plumb_context_run(a->context, inputs, f->input_count, &a->error);
  a->digest = 0;
  for (size_t i = 0; status == PLUMB_OK && i < f->result_count; i++) {
    const plumb_tensor *y = plumb_context_result(a->context, i);
    a->digest = 3 * a->digest + plumb_checksum_of(y->data, y->size);
  }
  return status;
}

// Does whichever of the three steps are not yet done.
static plumb_status proceed(attempt *a) {
  plumb_context_options options = {sizeof options, a->s.watched ? PLUMB_RUN_POISON : 0,
                                   .on_launch = a->s.watched ? ignore_launch : NULL};
  plumb_status status = a->model ? PLUMB_OK : open_model(a);
  if (status == PLUMB_OK && !a->context)
    status = plumb_context_open(a->model, &options, &a->context, &a->error);
  return status == PLUMB_OK ? run(a) : status;
}

// After the failure, the same objects must go on to give the results. Returns their digest.
static uint64_t survive(scenario s, size_t failing, size_t *refusals) {
  attempt a = {s};
  snprintf(a.path, sizeof a.path, "tests/compatibility/format-1/%s.plumb", s.module);
  requests = 0;
  failing_request = failing;
  plumb_status status = proceed(&a);
  if (status != PLUMB_OK) {
    if (status != PLUMB_OUT_OF_MEMORY) fail_msg("%s", a.error.message);
    if (!strstr(a.error.message, "threads")) assert_error_contains(&a.error, "memory");
    ++*refusals;
    assert_int_equal(proceed(&a), PLUMB_OK);
  }
  plumb_context_close(a.context);
  plumb_model_close(a.model);
  assert_true(bytes_mapped == 0 && threads_alive == 0);
  return a.digest;
}

// Only a thread that would have helped to build kernels may be done without.
static void each_request_may_fail(void **state) {
  scenario s = *(const scenario *)*state;
  size_t refusals = 0;
  uint64_t digest = survive(s, 0, &refusals);
  size_t count = requests;
  for (size_t failing = 1; failing <= count; failing++)
    assert_int_equal(survive(s, failing, &refusals), digest);
  assert_in_range(refusals, strcmp(s.device, "cpu") == 0 ? count : 10, count);
}

#define SCENARIO(name, ...)                                                    \
  {                                                                            \
    #name, each_request_may_fail, .initial_state = &(scenario) { __VA_ARGS__ } \
  }

int main(void) {
  const struct CMUnitTest tests[] = {
      SCENARIO(a_loop_on_huge_pages, "control/" PLUMB_ARCHITECTURE, "cpu", 1 << 18),
      SCENARIO(watched_and_copied, "layers/" PLUMB_ARCHITECTURE, "cpu", 0, true, true),
      SCENARIO(narrowed_and_uploaded, "functions/x86_64+cuda+vulkan+metal", "cuda", .uploaded = 1),
      SCENARIO(a_watched_loop_on_a_gpu, "control/cuda", "cuda", 5, true),
      SCENARIO(weights_on_a_gpu, "layers/cuda", "cuda"),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
