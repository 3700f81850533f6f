// A long run on a GPU is many submissions, and can be cancelled between them. Each test watches the
// real driver of CUDA, Vulkan and Metal in turn, through a table that forwards to it.
#include "devices/gpu/gpu.h"
#include "program/context.h"
#include "support/gpu_draft.h"

enum { MOST_SUBMISSIONS = 64, LAUNCHES = 12, MILLISECONDS = 1000 * 1000 };

static const plumb_gpu_driver *real;
static struct {
  plumb_context *context;
  size_t submissions, replays, cancel_after;
  int64_t workgroups[MOST_SUBMISSIONS];
} seen;

static plumb_status perform(plumb_gpu *gpu, void *stream, plumb_gpu_list list,
                            uint64_t *nanoseconds, plumb_error *error) {
  int64_t workgroups = 0;
  for (size_t i = 0; i < list.count; i++) workgroups += list.commands[i].work;
  if (workgroups) {
    assert_true(seen.submissions < MOST_SUBMISSIONS);
    seen.workgroups[seen.submissions++] = workgroups;
    if (seen.submissions == seen.cancel_after) plumb_context_cancel(seen.context);
  }
  return real->perform(gpu, stream, list, nanoseconds, error);
}

static plumb_status replay(plumb_gpu *gpu, void *stream, size_t slot, plumb_error *error) {
  seen.replays++;
  return real->replay(gpu, stream, slot, error);
}

static plumb_context *watched_context(plumb_model *model) {
  static plumb_gpu_driver watching;
  plumb_gpu *gpu = (plumb_gpu *)model->executable;
  real = gpu->driver;
  watching = *real;
  watching.perform = perform;
  watching.replay = replay;
  gpu->driver = &watching;
  memset(&seen, 0, sizeof seen);
  return seen.context = open_context(model, 0);
}

// y = 3 * x + 1, again and again, by launches that each claim so many operations.
static plumb_model *chain_of_launches(draft *d, int64_t operations) {
  static uint32_t estimates[PLUMB_ESTIMATES];
  estimates[PLUMB_ESTIMATE_OPERATIONS] = constant(d, operations);
  estimates[PLUMB_ESTIMATE_BYTES] = ZERO;
  for (int i = 0; i < LAUNCHES; i++) {
    plumb_module_launch *next =
        launch(d, affine, LENGTH, i % 2 ? Y : ARENA, i ? (i % 2 ? ARENA : Y) : X, ZERO);
    next->estimates = estimates;
    next->estimate_count = PLUMB_ESTIMATES;
    barrier(d);
  }
  return gpu_model(d);
}

static bool gives_chain(plumb_model *model, plumb_context *context) {
  const float power = 531441;  // 3 to the power of LAUNCHES.
  return gives_line(model, context, 1, power, (power - 1) / 2);
}

static void a_short_run_is_one_submission(void **state) {
  plumb_model *model = chain_of_launches(*state, PLUMB_GPU_MIN_BUDGET / (LAUNCHES + 1));
  plumb_context *context = watched_context(model);
  assert_true(gives_chain(model, context));
  assert_int_equal(seen.replays, 1);
  assert_int_equal(seen.submissions, 0);
  plumb_context_close(context);
  plumb_model_close(model);
}

// However fast the device proves, a submission is at most twice the longest before it.
static void a_long_run_is_many_submissions(void **state) {
  plumb_model *model = chain_of_launches(*state, PLUMB_GPU_MIN_BUDGET / 5 * 2);
  plumb_context *context = watched_context(model);
  assert_true(gives_chain(model, context));
  assert_int_equal(seen.replays, 0);
  assert_int_equal(seen.workgroups[0], 2);
  int64_t longest = 0, total = 0;
  for (size_t i = 0; i < seen.submissions; i++) {
    assert_true(!i || seen.workgroups[i] <= 2 * longest);
    if (seen.workgroups[i] > longest) longest = seen.workgroups[i];
    total += seen.workgroups[i];
  }
  assert_int_equal(total, LAUNCHES);

  context->queue->budget = LAUNCHES * PLUMB_GPU_MIN_BUDGET;
  assert_true(gives_chain(model, context));
  assert_int_equal(seen.replays, 1);
  plumb_context_close(context);
  plumb_model_close(model);
}

static void a_run_is_cancelled_between_submissions(void **state) {
  plumb_model *model = chain_of_launches(*state, PLUMB_GPU_MIN_BUDGET);
  plumb_context *context = watched_context(model);
  seen.cancel_after = 2;
  plumb_tensor input = floats((float[]){1}, 1);
  assert_int_equal(plumb_context_run(context, &input, 1, NULL), PLUMB_CANCELLED);
  assert_int_equal(seen.submissions, 2);
  assert_true(gives_chain(model, context));
  plumb_context_close(context);
  plumb_model_close(model);
}

static void without_estimates_the_bindings_count(void **state UNUSED) {
  plumb_address addresses[] = {{.begin = 100, .end = 400}, {.begin = 9, .end = 2}, {.end = 50}};
  plumb_batch batch = {.addresses = addresses};
  plumb_batch_step step = {.pointer_count = COUNT(addresses)};
  assert_int_equal(plumb_gpu_step_cost(&batch, &step), 350 * PLUMB_COST_OF_BYTE);
}

static void the_budget_follows_the_speed_of_the_device(void **state UNUSED) {
  const int64_t least = PLUMB_GPU_MIN_BUDGET, budget = 16 * least;
  const uint64_t fast = MILLISECONDS, fair = 50UL * MILLISECONDS, slow = 500UL * MILLISECONDS;
  assert_int_equal(plumb_gpu_next_budget(budget, budget, fast), 2 * budget);
  assert_int_equal(plumb_gpu_next_budget(budget, budget, fair), budget);
  assert_int_equal(plumb_gpu_next_budget(budget, budget, slow), budget / 2);
  assert_int_equal(plumb_gpu_next_budget(budget, least, fast), budget);
  assert_int_equal(plumb_gpu_next_budget(budget, least, slow), least);
  assert_int_equal(plumb_gpu_next_budget(budget, 100 * budget, slow), budget);
  assert_int_equal(plumb_gpu_next_budget(PLUMB_MAX_COST, PLUMB_MAX_COST, fast), PLUMB_MAX_COST);
}

// The compiler's own kernel, in a stripped module, with a budget that its one launch exceeds.
static void a_long_launch_is_divided_among_submissions(void **state UNUSED) {
  enum { ELEMENTS = 1200 * 1024 + 3 };
  static float x[ELEMENTS], y[ELEMENTS];
  for (int i = 0; i < ELEMENTS; i++) x[i] = (float)i;
  plumb_model *model = compiled_for_gpu(
      "func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {\n"
      "  %y = stablehlo.negate %x : tensor<?xf32>\n"
      "  return %y : tensor<?xf32>\n"
      "}");
  plumb_context *context = watched_context(model);
  plumb_tensor input = floats(x, ELEMENTS), result = floats(y, ELEMENTS);
  assert_int_equal(plumb_context_run_into(context, &input, 1, &result, 1, NULL), PLUMB_OK);
  plumb_batch_step *step = context->plan.steps.data;
  assert_int_equal(step->cost, plumb_cost(ELEMENTS, sizeof x + sizeof y));

  step->cost = 100 * PLUMB_GPU_MIN_BUDGET;  // The next run replays this plan.
  for (int i = 0; i < ELEMENTS; i++) x[i] = (float)(i + 1);
  assert_int_equal(plumb_context_run_into(context, &input, 1, &result, 1, NULL), PLUMB_OK);
  assert_true(seen.submissions >= 2);
  for (int i = 0; i < ELEMENTS; i++) assert_true(y[i] == -x[i]);

  context->queue->budget = PLUMB_GPU_MIN_BUDGET;
  seen.cancel_after = seen.submissions + 1;
  assert_int_equal(plumb_context_run_into(context, &input, 1, &result, 1, NULL), PLUMB_CANCELLED);
  assert_int_equal(seen.submissions, seen.cancel_after);
  plumb_context_close(context);
  plumb_model_close(model);
}

int main(void) {
  const struct CMUnitTest arithmetic[] = {
      cmocka_unit_test(without_estimates_the_bindings_count),
      cmocka_unit_test(the_budget_follows_the_speed_of_the_device),
  };
  const struct CMUnitTest tests[] = {
      DRAFT_TEST(a_short_run_is_one_submission),
      DRAFT_TEST(a_long_run_is_many_submissions),
      DRAFT_TEST(a_run_is_cancelled_between_submissions),
      cmocka_unit_test(a_long_launch_is_divided_among_submissions),
  };
  const char *const targets[] = {"cuda", "vulkan", "metal"};
  int failures = cmocka_run_group_tests(arithmetic, NULL, NULL);
  for (size_t i = 0; i < COUNT(targets); i++) {
    gpu_target = targets[i];
    failures += cmocka_run_group_tests_name(gpu_target, tests, NULL, NULL);
  }
  return failures;
}
