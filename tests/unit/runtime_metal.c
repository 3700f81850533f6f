// What only the Metal device has, on the stand-in for Apple's frameworks. That ends the process at
// any misuse, and shows its counts to whoever opens it.
#include <dlfcn.h>
#include <stdatomic.h>

#include "support/gpu_draft.h"

static atomic_long *live_objects, *failing_call, *borrowed_bytes;

static const plumb_options mapped = {sizeof mapped, PLUMB_OPEN_MAP};

static void ignore_launch(void *user UNUSED, const plumb_launch_event *event UNUSED) {}

// A recorded run, and a watched one.
static plumb_status use_device(const char *path, plumb_error *error) {
  plumb_model *model = NULL;
  plumb_context *context = NULL;
  plumb_context_options watching = {sizeof watching, PLUMB_RUN_POISON, .on_launch = ignore_launch};
  float x = 1, y = 0, z = 0;
  plumb_tensor input = floats(&x, 1), result = floats(&z, 1);
  plumb_status status = plumb_model_open(path, &mapped, &model, error);
  if (status == PLUMB_OK) status = run_floats(model, &x, &y, 1, error);
  if (status == PLUMB_OK) status = plumb_context_open(model, &watching, &context, error);
  if (status == PLUMB_OK) status = plumb_context_run_into(context, &input, 1, &result, 1, error);
  plumb_context_close(context);
  plumb_model_close(model);
  assert_true(status != PLUMB_OK || (y == 13 && z == 13));
  assert_int_equal(*live_objects, 0);
  return status;
}

static void any_call_may_fail_and_nothing_leaks(void **state) {
  char path[] = "/tmp/plumb-metal-XXXXXX";
  affine_twice(*state);
  write_for_gpu(*state, (gpu_form){0});
  save_draft(*state, path);
  int errors = 0, exhaustions = 0, recoveries = 0;
  for (long call = 1; *failing_call <= 0; call++) {
    plumb_error error;
    *failing_call = call;
    plumb_status status = use_device(path, &error);
    if (status != PLUMB_OK) assert_error_contains(&error, "Metal could not");
    errors += status == PLUMB_DEVICE_ERROR;
    exhaustions += status == PLUMB_OUT_OF_MEMORY;
    recoveries += status == PLUMB_OK && *failing_call <= 0;
  }
  *failing_call = 0;
  assert_true(errors > 20 && exhaustions > 10);
  assert_int_equal(recoveries, 1);  // The weights were copied instead.
  assert_int_equal(remove(path), 0);
}

// A caller's memory need not be whole pages of one mapping.
static void only_a_mapped_files_weights_are_used_in_place(void **state) {
  char path[] = "/tmp/plumb-metal-XXXXXX";
  affine_twice(*state);
  plumb_model *model = gpu_model(*state);
  assert_int_equal(*borrowed_bytes, 0);
  plumb_model_close(model);
  save_draft(*state, path);
  assert_int_equal(plumb_model_open(path, &mapped, &model, NULL), PLUMB_OK);
  assert_int_equal(*borrowed_bytes, sysconf(_SC_PAGESIZE));
  assert_true(gives_line(model, NULL, 5, 9, 4));
  plumb_model_close(model);
  assert_int_equal(*borrowed_bytes, 0);
  assert_int_equal(remove(path), 0);
}

// The first of opening the draft and running it on 1,000 elements to fail.
static plumb_status failure_of(const draft *d, plumb_error *error) {
  static float x[1000], y[1000];
  plumb_model *model = NULL;
  plumb_status status = open_on_gpu(d, NULL, &model, error);
  if (status == PLUMB_OK) status = run_floats(model, x, y, COUNT(x), error);
  plumb_model_close(model);
  assert_int_equal(*live_objects, 0);
  return status;
}

static void a_machine_that_cannot_run_it_says_why(void **state) {
  static const struct {
    const char *setting, *value, *words;
    plumb_status status;
  } machines[] = {
      {"PLUMB_SIM_NO_DEVICE", "1", "has 0 of that kind", PLUMB_UNSUPPORTED},
      {"PLUMB_SIM_APPLE_FAMILY", "0", "Apple's M1 or a later one, which", PLUMB_UNSUPPORTED},
      {"PLUMB_SIM_MEMORY", "2048", "Metal could not allocate", PLUMB_OUT_OF_MEMORY},
  };
  affine_twice(*state);
  write_for_gpu(*state, (gpu_form){0});
  for (size_t i = 0; i < COUNT(machines); i++) {
    plumb_error error;
    setenv(machines[i].setting, machines[i].value, 1);
    assert_int_equal(failure_of(*state, &error), machines[i].status);
    unsetenv(machines[i].setting);
    assert_error_contains(&error, machines[i].words);
  }
}

static void the_gpu_of_a_virtual_mac_is_taken(void **state) {
  affine_twice(*state);
  setenv("PLUMB_SIM_APPLE_FAMILY", "5", 1);
  plumb_model *model = gpu_model(*state);
  unsetenv("PLUMB_SIM_APPLE_FAMILY");
  assert_true(gives_line(model, NULL, 3, 9, 4));
  plumb_model_close(model);
}

static void a_kernel_that_metal_cannot_take_is_named(void **state) {
  draft *d = *state;
  plumb_error error;
  launch(d, affine, LENGTH, Y, X, ZERO);
  write_for_gpu(d, (gpu_form){0});
  d->kernels[0].threads = 1024;
  write_draft(d);
  assert_int_equal(failure_of(d, &error), PLUMB_UNSUPPORTED);
  assert_error_contains(&error, "the kernel step needs 1024 threads");
  d->kernels[0].threads = 1;
  d->kernels[0].descriptors = (const uint32_t[]){0, 1, 30};
  write_draft(d);
  assert_int_equal(failure_of(d, &error), PLUMB_INVALID_MODEL);
  assert_error_contains(&error, "the kernel step has 31 buffers");
  memcpy(strstr(d->variants[0].image.data, "float(words"), "double(1)+(", strlen("float(words"));
  write_draft(d);
  assert_int_equal(failure_of(d, &error), PLUMB_DEVICE_ERROR);
  assert_error_contains(&error, "Metal could not compile the kernel step: error: ");
  assert_null(strchr(error.message, '\n'));
}

static void a_kernel_that_faults_is_an_error(void **state) {
  plumb_error error;
  launch(*state, affine, constant(*state, 1500), Y, X, ZERO);
  write_for_gpu(*state, (gpu_form){0});
  assert_int_equal(failure_of(*state, &error), PLUMB_DEVICE_ERROR);
  assert_error_contains(&error, "Metal could not finish the run: Caused GPU Address Fault");
}

// So the tests that pass on the stand-in have all the barriers that they need.
static void launches_with_no_barrier_between_are_reordered(void **state) {
  launch(*state, affine, LENGTH, ARENA, X, ZERO);
  launch(*state, affine, LENGTH, Y, ARENA, ZERO);
  plumb_model *model = gpu_model(*state);
  assert_false(gives_line(model, NULL, 3, 9, 4));
  plumb_model_close(model);
}

// A blit would refuse all but multiples of 4.
static void a_copy_takes_any_offsets_and_length(void **state) {
  enum { BYTES = 9000, TO = 7, FROM = 18, LENGTH_COPIED = 4201 };
  draft *d = *state;
  emit(d, PLUMB_DO_COPY, Y, X, d->bytes);
  barrier(d);
  uint32_t to = constant(d, TO), from = constant(d, FROM), length = constant(d, LENGTH_COPIED);
  plumb_instruction *copy = &d->instructions[emit(d, PLUMB_DO_COPY, Y, X, length)];
  copy->d = to;
  copy->e = from;
  static _Alignas(float) unsigned char x[BYTES], y[BYTES], expected[BYTES];
  for (size_t i = 0; i < BYTES; i++) x[i] = expected[i] = (unsigned char)(i % 251);
  memcpy(expected + TO, x + FROM, LENGTH_COPIED);
  plumb_model *model = gpu_model(d);
  assert_int_equal(run_floats(model, (float *)x, (float *)y, BYTES / 4, NULL), PLUMB_OK);
  assert_memory_equal(y, expected, BYTES);
  plumb_model_close(model);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DRAFT_TEST(any_call_may_fail_and_nothing_leaks),
      DRAFT_TEST(only_a_mapped_files_weights_are_used_in_place),
      DRAFT_TEST(a_machine_that_cannot_run_it_says_why),
      DRAFT_TEST(the_gpu_of_a_virtual_mac_is_taken),
      DRAFT_TEST(a_kernel_that_metal_cannot_take_is_named),
      DRAFT_TEST(a_kernel_that_faults_is_an_error),
      DRAFT_TEST(launches_with_no_barrier_between_are_reordered),
      DRAFT_TEST(a_copy_takes_any_offsets_and_length),
  };
  void *simulator = dlopen("libMetal.so", RTLD_NOW);
  if (!simulator) return 77;
  live_objects = dlsym(simulator, "plumb_simulator_objects");
  failing_call = dlsym(simulator, "plumb_simulator_failing_call");
  borrowed_bytes = dlsym(simulator, "plumb_simulator_borrowed_bytes");
  gpu_target = "metal";
  return cmocka_run_group_tests(tests, NULL, NULL);
}
