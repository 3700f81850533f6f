// What only the CUDA device has, on the simulator of the driver. That reads its settings from the
// environment and counts calls from the start, so each trial is a process of its own.
#include <dlfcn.h>
#include <sys/wait.h>

#include "support/gpu_draft.h"

static void ignore_launch(void *user UNUSED, const plumb_launch_event *event UNUSED) {}

// A recorded run, and a watched one. Their status, or 100 for a wrong result.
static int use_device(const draft *d) {
  plumb_model *model = NULL;
  plumb_context *context = NULL;
  plumb_context_options watching = {sizeof watching, PLUMB_RUN_POISON, .on_launch = ignore_launch};
  float x = 1, y = 0, z = 0;
  plumb_tensor input = floats(&x, 1), result = floats(&z, 1);
  plumb_error error = {0};
  plumb_status status = open_on_gpu(d, NULL, &model, &error);
  if (status == PLUMB_OK) status = run_floats(model, &x, &y, 1, &error);
  if (status == PLUMB_OK) status = plumb_context_open(model, &watching, &context, &error);
  if (status == PLUMB_OK) status = plumb_context_run_into(context, &input, 1, &result, 1, &error);
  plumb_context_close(context);
  plumb_model_close(model);
  fputs(error.message, stderr);
  return status != PLUMB_OK || (y == 13 && z == 13) ? (int)status : 100;
}

typedef struct outcome {
  int status;
  plumb_error said;  // By the simulator, and then by the runtime.
} outcome;

static outcome try_with(const draft *d, const char *setting, int value) {
  int ends[2];
  assert_int_equal(pipe(ends), 0);
  pid_t child = fork();
  if (!child) {
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    setenv(setting, text, 1);
    setenv("PLUMB_SIM_LEAKS", "1", 1);
    dup2(ends[1], STDERR_FILENO);
    _exit(use_device(d));
  }
  close(ends[1]);
  outcome o = {0};
  assert_true(waitpid(child, &o.status, 0) == child && WIFEXITED(o.status));
  o.status = WEXITSTATUS(o.status);
  assert_true(read(ends[0], o.said.message, sizeof o.said.message - 1) >= 0);
  close(ends[0]);
  return o;
}

static bool says(const outcome *o, const char *words) { return strstr(o->said.message, words); }

static bool failed_to_let_go(const outcome *o) {
  return says(o, "Free") || says(o, "Destroy") || says(o, "Unload") || says(o, "Current");
}

static void any_call_of_the_driver_may_fail(void **state) {
  affine_twice(*state);
  write_for_gpu(*state, (gpu_form){0});
  int errors = 0, refused_edges = 0;
  for (int call = 1;; call++) {
    outcome o = try_with(*state, "PLUMB_SIM_FAIL_CALL", call);
    if (!says(&o, "fails, as asked")) break;
    if (o.status == PLUMB_DEVICE_ERROR) assert_error_contains(&o.said, "CUDA could not");
    else if (o.status != PLUMB_UNSUPPORTED) assert_int_equal(o.status, PLUMB_OK);
    if (says(&o, "leaked") && !failed_to_let_go(&o)) fail_msg("%s", o.said.message);
    errors += o.status == PLUMB_DEVICE_ERROR;
    refused_edges += says(&o, "cuGraphAddDependencies") && o.status == PLUMB_OK;
  }
  assert_true(errors > 50);
  assert_int_equal(refused_edges, 1);  // Plain edges took the place of those that overlap.
}

static void exhausted_memory_leaks_nothing(void **state) {
  affine_twice(*state);
  write_for_gpu(*state, (gpu_form){0});
  int allocation = 1;
  for (outcome o; (o = try_with(*state, "PLUMB_SIM_FAIL_ALLOCATION", allocation)).status;) {
    assert_int_equal(o.status, PLUMB_OUT_OF_MEMORY);
    assert_error_contains(&o.said, "CUDA could not allocate");
    assert_false(says(&o, "leaked"));
    allocation++;
  }
  assert_true(allocation > 5);
}

static void a_machine_that_cannot_run_it_says_why(void **state) {
  affine_twice(*state);
  write_for_gpu(*state, (gpu_form){0});
  outcome o = try_with(*state, "PLUMB_SIM_ARCHITECTURE", 86);
  assert_error_contains(&o.said, "needs sm_90, overlap, which cuda://0");
  o = try_with(*state, "PLUMB_SIM_NO_DEVICE", 1);
  assert_error_contains(&o.said, "needs an NVIDIA GPU");
}

static void a_kernel_that_faults_is_an_error(void **state) {
  launch(*state, affine, constant(*state, 1 << 12), Y, X, ZERO);
  write_for_gpu(*state, (gpu_form){0});
  outcome o = try_with(*state, "PLUMB_SIM_FAIL_CALL", 0);
  assert_int_equal(o.status, PLUMB_DEVICE_ERROR);
  assert_error_contains(&o.said, "CUDA could not finish the run");
}

// This starts the driver in the test's own process, so it comes last.
static void the_callers_context_is_restored(void **state) {
  affine_twice(*state);
  plumb_model *model = gpu_model(*state);
  assert_true(gives_line(model, NULL, 3, 9, 4));
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *current = &current;
  assert_int_equal(((int (*)(void **))dlsym(driver, "cuCtxGetCurrent"))(&current), 0);
  assert_null(current);
  plumb_model_close(model);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DRAFT_TEST(any_call_of_the_driver_may_fail),
      DRAFT_TEST(exhausted_memory_leaks_nothing),
      DRAFT_TEST(a_machine_that_cannot_run_it_says_why),
      DRAFT_TEST(a_kernel_that_faults_is_an_error),
      DRAFT_TEST(the_callers_context_is_restored),
  };
  gpu_target = "cuda";
  return cmocka_run_group_tests(tests, NULL, NULL);
}
