// What every GPU device promises. Each test runs on CUDA, Vulkan and Metal in turn.
#include <math.h>
#include <pthread.h>
#include <sys/wait.h>

#include "support/gpu_draft.h"

static bool is_cuda(void) { return strcmp(gpu_target, "cuda") == 0; }

// More shapes than a context keeps recordings of, and more workgroups than Vulkan puts in a row.
static void one_context_runs_many_shapes(void **state) {
  affine_twice(*state);
  plumb_model *model = gpu_model(*state);
  plumb_context *context = open_context(model, 0);
  for (int round = 0; round < 3; round++)
    for (int length = 0; length < 12; length++) {
      assert_true(gives_line(model, context, 7 * length, 9, 4));
      assert_true(gives_line(model, context, 5, 9, 4));
    }
  assert_true(gives_line(model, context, 33000, 9, 4));
  assert_true(gives_line(model, context, 5, 9, 4));
  assert_true(gives_line(model, NULL, 5, 9, 4));
  assert_in_range(plumb_context_arena_bytes(context), 4 * 33000, 5 * 33000);
  plumb_context_close(context);
  plumb_model_close(model);
}

static void arguments_beyond_push_constants_arrive(void **state) {
  launch(*state, affine, LENGTH, ARENA, X, LENGTH);
  barrier(*state);
  launch(*state, affine, LENGTH, Y, ARENA, constant(*state, 100));
  for (size_t extra = 13; extra <= 14; extra++) {  // 32 words, and 34.
    write_for_gpu(*state, (gpu_form){extra});
    plumb_model *model = NULL;
    assert_int_equal(open_on_gpu(*state, NULL, &model, NULL), PLUMB_OK);
    assert_true(gives_line(model, NULL, 6, 9, 4 + 3 * 6 + 100));
    plumb_model_close(model);
  }
}

// Each of many launches between two barriers does 16 elements, and so does each of many after.
static void a_barrier_joins_every_branch(void **state) {
  draft *d = *state;
  for (uint32_t to = ARENA, from = X; to != WEIGHT; from = to, to = to == ARENA ? Y : WEIGHT) {
    for (int i = 0; i < 10; i++) {
      int part = to == ARENA ? i : 9 - i;
      uint32_t begin = constant(d, 64 * part), end = constant(d, 64 * part + 64);
      plumb_module_binding *bindings =
          (plumb_module_binding *)launch(d, affine, constant(d, 16), to, from, ZERO)->bindings;
      bindings[0] = (plumb_module_binding){to, begin, begin, end, true};
      bindings[1] = (plumb_module_binding){from, begin, begin, end, false};
    }
    barrier(d);
  }
  plumb_model *model = gpu_model(d);
  const uint64_t flags[] = {0, PLUMB_RUN_SERIALIZE, PLUMB_RUN_POISON};
  for (size_t i = 0; i < COUNT(flags); i++) {
    plumb_context *context = open_context(model, flags[i]);
    assert_true(gives_line(model, context, 160, 9, 4));
    plumb_context_close(context);
  }
  plumb_model_close(model);
}

static void copy(draft *d, uint32_t to, int64_t to_offset, uint32_t from, uint32_t length) {
  uint32_t offset = constant(d, to_offset);
  d->instructions[emit(d, PLUMB_DO_COPY, to, from, length)].d = offset;
  barrier(d);
}

static void copies_may_overlap_and_poison_shows(void **state) {
  draft *d = *state;
  copy(d, Y, 0, X, constant(d, 12));
  copy(d, Y, 4, Y, constant(d, 12));
  copy(d, Y, 16, WEIGHT, constant(d, 8));
  plumb_model *model = gpu_model(d);
  plumb_context *context = open_context(model, PLUMB_RUN_POISON);
  float x[7] = {10, 20, 30, 40};
  plumb_tensor input = floats(x, 7);
  assert_int_equal(plumb_context_run(context, &input, 1, NULL), PLUMB_OK);
  const float *y = plumb_context_result(context, 0)->data;
  assert_memory_equal(y, ((float[]){10, 10, 20, 30, 3, 1}), 6 * sizeof *y);
  assert_true(isnan(y[6]));
  plumb_context_close(context);
  plumb_model_close(model);
}

// The second weight is only read by the program, and no kernel takes it.
static void the_host_keeps_no_copy_of_the_weights(void **state) {
  static const int64_t large[1 << 17] = {[1000] = 50};
  draft *d = *state;
  static plumb_module_buffer buffers[ARENA + 2];
  memcpy(buffers, d->program.buffers, (ARENA + 1) * sizeof *buffers);
  buffers[d->program.buffer_count++] = (plumb_module_buffer){PLUMB_BUFFER_WEIGHT, 1};
  d->program.buffers = buffers;
  d->weights[d->description.weight_count++] = (plumb_bytes){large, sizeof large};
  launch(d, affine, LENGTH, Y, X, compute(d, PLUMB_DO_READ, ARENA + 1, constant(d, 8000)));
  write_for_gpu(d, (gpu_form){0});
  allocation_counts counts = {0};
  plumb_allocator allocator = counted_allocator(&counts);
  plumb_model *model = NULL;
  assert_int_equal(open_on_gpu(d, &allocator, &model, NULL), PLUMB_OK);
  assert_true(counts.held < sizeof large / 2);
  memset(d->file, 0, d->file_size);
  assert_true(gives_line(model, NULL, 5, 3, 1 + 50));
  plumb_model_close(model);
}

// The first result is whole before the size of the second is read from the device.
static void a_loop_and_a_size_may_come_from_data(void **state) {
  static const plumb_module_dimension unknown = {-1, -1, "count"};
  draft *d = *state;
  d->results[1] = (plumb_module_tensor){"z", PLUMB_F32, PLUMB_F32, &unknown, 1};
  d->function.result_count = 2;
  uint32_t z = (uint32_t)d->program.buffer_count++, one = constant(d, 1), four = constant(d, 4);
  launch(d, affine, LENGTH, Y, X, ZERO);
  copy(d, ARENA, 0, X, d->bytes);
  uint32_t count = d->lists[1] = compute(d, PLUMB_DO_READ, ARENA, ZERO), i = constant(d, 0);
  emit(d, PLUMB_DO_RESULT, z, 1, 0);
  size_t test = emit(d, PLUMB_DO_JUMP_UNLESS_LESS, 0, i, count);
  uint32_t at = compute(d, PLUMB_DO_MULTIPLY, i, four), end = compute(d, PLUMB_DO_ADD, at, four);
  *(plumb_module_binding *)launch(d, affine, one, z, X, i)->bindings =
      (plumb_module_binding){z, at, at, end, true};
  barrier(d);
  emit(d, PLUMB_DO_ADD, i, i, one);
  d->instructions[test].a = (uint32_t)emit(d, PLUMB_DO_JUMP, (uint32_t)test, 0, 0) + 1;
  plumb_model *model = gpu_model(d);
  plumb_context *context = open_context(model, 0);
  for (int64_t trips = 0; trips <= 200; trips += 100) {
    float x[3] = {0, 0, 5};
    memcpy(x, &trips, sizeof trips);  // As floats these are too small to matter.
    plumb_tensor input = floats(x, 3);
    assert_int_equal(plumb_context_run(context, &input, 1, NULL), PLUMB_OK);
    assert_memory_equal(plumb_context_result(context, 0)->data, ((float[]){1, 1, 16}), sizeof x);
    const plumb_tensor *counted = plumb_context_result(context, 1);
    assert_int_equal(counted->shape[0], trips);
    for (int k = 0; k < trips; k++) assert_true(((float *)counted->data)[k] == (float)k + 1);
  }
  plumb_context_close(context);
  plumb_model_close(model);
}

typedef struct sighting {
  size_t launches, with_data;
  float values[2][3];  // The second element of each.
} sighting;

static void watch(void *user, const plumb_launch_event *event) {
  sighting *seen = user;
  assert_true(event->duration_ns > 0);
  for (size_t i = 0; i < event->value_count; i++) {
    const float *data = event->values[i]->tensor.data;
    seen->with_data += data != NULL;
    if (data) seen->values[seen->launches][i] = data[1];
  }
  seen->launches++;
}

static sighting watch_a_run(plumb_model *model, uint64_t flags) {
  sighting seen = {0};
  plumb_context_options options = {sizeof options, flags, .on_launch = watch, .user = &seen};
  plumb_context *context = NULL;
  assert_int_equal(plumb_context_open(model, &options, &context, NULL), PLUMB_OK);
  assert_true(gives_line(model, context, 4, 9, 4));
  assert_int_equal(seen.launches, 2);
  plumb_context_close(context);
  return seen;
}

static void the_callback_sees_values_unless_it_wants_only_times(void **state) {
  affine_twice(*state);
  plumb_model *model = gpu_model(*state);
  sighting seen = watch_a_run(model, 0);
  assert_memory_equal(seen.values, ((float[]){4, 1, 1, 13, 4, 1}), sizeof seen.values);
  assert_int_equal(watch_a_run(model, PLUMB_RUN_TIMES_ONLY).with_data, 0);
  plumb_model_close(model);
}

static void a_cancelled_context_runs_again(void **state) {
  affine_twice(*state);
  plumb_model *model = gpu_model(*state);
  plumb_context *context = open_context(model, 0);
  plumb_tensor input = floats((float[]){1}, 1);
  plumb_context_cancel(context);
  assert_int_equal(plumb_context_run(context, &input, 1, NULL), PLUMB_CANCELLED);
  assert_true(gives_line(model, context, 1, 9, 4));
  plumb_context_close(context);
  plumb_model_close(model);
}

static void *run_shapes(void *model) {
  bool right = true;
  for (int i = 0; i < 20; i++) right &= gives_line(model, NULL, 1 + i % 5 * 30, 9, 4);
  return right ? model : NULL;
}

static void threads_share_a_model(void **state) {
  affine_twice(*state);
  plumb_model *model = gpu_model(*state);
  pthread_t threads[8];
  for (size_t i = 0; i < COUNT(threads); i++) pthread_create(&threads[i], NULL, run_shapes, model);
  for (size_t i = 0; i < COUNT(threads); i++) {
    void *answer = NULL;
    pthread_join(threads[i], &answer);
    assert_non_null(answer);
  }
  plumb_model_close(model);
}

static void a_forked_child_is_refused_and_can_close(void **state) {
  affine_twice(*state);
  plumb_model *model = gpu_model(*state);
  assert_true(gives_line(model, NULL, 1, 9, 4));
  pid_t child = fork();
  if (!child) {
    float x = 1, y = 0;
    plumb_status status = run_floats(model, &x, &y, 1, NULL);
    plumb_model_close(model);
    _exit(status != PLUMB_DEVICE_ERROR);
  }
  int status = -1;
  assert_true(waitpid(child, &status, 0) == child && status == 0);
  assert_true(gives_line(model, NULL, 1, 9, 4));
  plumb_model_close(model);
}

static void a_kernel_without_work_is_never_built(void **state) {
  draft *d = *state;
  launch(d, affine, LENGTH, Y, X, ZERO);
  launch(d, affine, ZERO, Y, X, ZERO);
  write_for_gpu(d, (gpu_form){0});
  d->kernels[1].size = 4;  // No driver would take that.
  write_draft(d);
  plumb_model *model = NULL;
  assert_int_equal(open_on_gpu(d, NULL, &model, NULL), PLUMB_OK);
  assert_true(gives_line(model, NULL, 3, 3, 1));
  plumb_model_close(model);
}

static void what_the_device_lacks_is_named(void **state) {
  static const char *const features[] = {"maxComputeSharedMemorySize=1073741824", "levitation"};
  draft *d = *state;
  d->variants[0].features = features;
  d->variants[0].feature_count = COUNT(features);
  d->variants[0].architecture = "sm_900";
  write_for_gpu(d, (gpu_form){0});
  plumb_model *model = NULL;
  plumb_error error;
  assert_int_equal(open_on_gpu(d, NULL, &model, &error), PLUMB_UNSUPPORTED);
  assert_error_contains(&error,
                        "needs sm_900, maxComputeSharedMemorySize=1073741824, levitation, which");
}

// The model's results feed another context, and then a caller's buffer, without leaving the device.
static void tensors_may_stay_on_a_cuda_device(void **state) {
  affine_twice(*state);
  plumb_model *model = gpu_model(*state);
  plumb_context *context = open_context(model, 0);
  plumb_tensor host = floats((float[]){0, 1}, 2), first, second;
  plumb_status status = plumb_context_upload(context, 0, &host, &first, NULL);
  assert_int_equal(status, is_cuda() ? PLUMB_OK : PLUMB_UNSUPPORTED);
  if (is_cuda()) {
    plumb_context *staying = open_context(model, PLUMB_RUN_DEVICE_RESULTS);
    assert_int_equal(plumb_context_run(staying, &first, 1, NULL), PLUMB_OK);
    second = *plumb_context_result(staying, 0);
    assert_int_equal(second.memory, PLUMB_DEVICE_MEMORY);
    assert_int_equal(plumb_context_run(staying, &second, 1, NULL), PLUMB_INVALID_ARGUMENT);
    assert_int_equal(plumb_context_run_into(context, &second, 1, &first, 1, NULL), PLUMB_OK);
    assert_int_equal(plumb_context_run(context, &first, 1, NULL), PLUMB_OK);
    assert_memory_equal(plumb_context_result(context, 0)->data, ((float[]){364, 1093}), host.size);
    first.data = (char *)first.data + 4;
    assert_int_equal(plumb_context_run(context, &first, 1, NULL), PLUMB_INVALID_ARGUMENT);
    plumb_context_close(staying);
  }
  plumb_context_close(context);
  plumb_model_close(model);
}

static void repeated_runs_allocate_nothing(void **state) {
  affine_twice(*state);
  write_for_gpu(*state, (gpu_form){0});
  allocation_counts counts = {0};
  plumb_allocator allocator = counted_allocator(&counts);
  plumb_model *model = NULL;
  assert_int_equal(open_on_gpu(*state, &allocator, &model, NULL), PLUMB_OK);
  assert_true(gives_line(model, NULL, 20, 9, 4));
  size_t calls = counts.calls;
  for (int length = 0; length <= 20; length++) assert_true(gives_line(model, NULL, length, 9, 4));
  assert_int_equal(counts.calls, calls);
  plumb_model_close(model);
}

static void each_allocation_may_fail(void **state) {
  affine_twice(*state);
  write_for_gpu(*state, (gpu_form){0});
  allocation_counts counts = {0};
  plumb_allocator allocator = counted_allocator(&counts);
  do {
    counts = (allocation_counts){.failing_call = counts.failing_call + 1};
    plumb_model *model = NULL;
    float x[2] = {1, 2}, y[2];
    plumb_status status = open_on_gpu(*state, &allocator, &model, NULL);
    if (model) status = run_floats(model, x, y, 2, NULL);
    assert_int_equal(status, counts.calls < counts.failing_call ? PLUMB_OK : PLUMB_OUT_OF_MEMORY);
    if (model && status != PLUMB_OK) assert_true(gives_line(model, NULL, 2, 9, 4));
    plumb_model_close(model);
    assert_int_equal(counts.held, 0);
  } while (counts.calls >= counts.failing_call);
  assert_true(counts.calls > 10);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DRAFT_TEST(one_context_runs_many_shapes),
      DRAFT_TEST(arguments_beyond_push_constants_arrive),
      DRAFT_TEST(a_barrier_joins_every_branch),
      DRAFT_TEST(copies_may_overlap_and_poison_shows),
      DRAFT_TEST(the_host_keeps_no_copy_of_the_weights),
      DRAFT_TEST(a_loop_and_a_size_may_come_from_data),
      DRAFT_TEST(the_callback_sees_values_unless_it_wants_only_times),
      DRAFT_TEST(a_cancelled_context_runs_again),
      DRAFT_TEST(threads_share_a_model),
      DRAFT_TEST(a_forked_child_is_refused_and_can_close),
      DRAFT_TEST(a_kernel_without_work_is_never_built),
      DRAFT_TEST(what_the_device_lacks_is_named),
      DRAFT_TEST(tensors_may_stay_on_a_cuda_device),
      DRAFT_TEST(repeated_runs_allocate_nothing),
      DRAFT_TEST(each_allocation_may_fail),
  };
  const char *const targets[] = {"cuda", "vulkan", "metal"};
  int failures = 0;
  for (size_t i = 0; i < COUNT(targets); i++) {
    gpu_target = targets[i];
    failures += cmocka_run_group_tests_name(gpu_target, tests, NULL, NULL);
  }
  return failures;
}
