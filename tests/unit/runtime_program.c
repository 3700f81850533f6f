// runtime_program.c: the instructions of the program machine, and watching them run.
#include "support/draft.h"

static const char *const value_text = "value {} of {}";

static void check(draft *d, uint32_t condition, const uint32_t *values) {
  static plumb_module_message message;
  message = (plumb_module_message){value_text, values, 2};
  d->program.messages = &message;
  d->program.message_count = 1;
  emit(d, PLUMB_DO_CHECK, condition, 0, 0);
}

static void arithmetic_follows_its_definition(void **state) {
  static const struct {
    plumb_opcode opcode;
    int64_t x, y;
    const char *words;
  } cases[] = {
      {PLUMB_DO_ADD, -5000000000, 1, "value -4999999999 of 0"},
      {PLUMB_DO_ADD, INT64_MAX, 1, "too large"},
      {PLUMB_DO_MULTIPLY, -3, 4, "value -12 "},
      {PLUMB_DO_MULTIPLY, 1LL << 32, 1LL << 31, "too large"},
      {PLUMB_DO_DIVIDE, 7, 2, "value 3 "},
      {PLUMB_DO_DIVIDE, -7, 2, "value -4 "},
      {PLUMB_DO_DIVIDE, 7, -2, "value -4 "},
      {PLUMB_DO_DIVIDE, -7, -2, "value 3 "},
      {PLUMB_DO_DIVIDE, -8, 2, "value -4 "},
      {PLUMB_DO_DIVIDE, 7, 0, "value 0 "},
      {PLUMB_DO_DIVIDE, INT64_MIN, -1, "too large"},
      {PLUMB_DO_MIN, -1, 2, "value -1 "},
      {PLUMB_DO_MAX, -1, 2, "value 2 "},
      {PLUMB_DO_BROADCAST, 1, 0, "value 0 "},
      {PLUMB_DO_BROADCAST, 5, 1, "value 5 "},
      {PLUMB_DO_MOVE, 6, 1, "value 6 "},
  };
  draft *d = *state;
  for (size_t i = 0; i < COUNT(cases); i++) {
    d->program.instruction_count = 0;
    uint32_t x = constant(d, cases[i].x), y = constant(d, cases[i].y);
    uint32_t values[] = {compute(d, cases[i].opcode, x, y), LENGTH};
    check(d, constant(d, -1), values);
    plumb_model *model = open_draft(d, 1);
    plumb_error error;
    assert_int_equal(run_floats(model, NULL, NULL, 0, &error), PLUMB_CHECK_FAILED);
    assert_error_contains(&error, cases[i].words);
    plumb_model_close(model);
  }
}

static void failed_check_writes_nothing(void **state) {
  draft *d = *state;
  affine_twice(d);
  uint32_t negated = compute(d, PLUMB_DO_MULTIPLY, LENGTH, constant(d, -1));
  uint32_t values[] = {LENGTH, constant(d, 2)};
  check(d, compute(d, PLUMB_DO_ADD, negated, values[1]), values);
  plumb_model *model = open_draft(d, 1);
  float x[3] = {0}, y[3] = {0};
  for (int run = 0; run < 2; run++)
    assert_int_equal(run_floats(model, x, y, 3, NULL), PLUMB_CHECK_FAILED);
  assert_true(y[0] == 0);
  assert_true(run_floats(model, x, y, 2, NULL) == PLUMB_OK && y[0] == 4);
  plumb_model_close(model);
}

static void range_outside_its_buffer_is_refused(void **state) {
  draft *d = *state;
  affine_twice(d);
  d->bindings[1][1].end = constant(d, 12);
  d->instructions[d->program.instruction_count++] = (plumb_instruction){PLUMB_DO_LAUNCH, 1};
  plumb_model *model = open_draft(d, 1);
  float x[3] = {0}, y[3];
  plumb_error error;
  assert_int_equal(run_floats(model, x, y, 3, &error), PLUMB_OK);
  assert_int_equal(run_floats(model, x, y, 2, &error), PLUMB_INVALID_MODEL);
  assert_error_contains(&error, "bytes 0 to 12 of buffer 3, which has 8");
  plumb_model_close(model);
}

static void add_counter(KERNEL_PARAMETERS) {
  for (int64_t i = begin; i < end; i++) ((float *)pointers[0])[i] += (float)(integers[0] % 4);
}

static size_t largest_allocation;

static void *measured_allocate(void *user UNUSED, size_t size, size_t alignment) {
  if (size > largest_allocation) largest_allocation = size;
  return aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
}

static void measured_release(void *user UNUSED, void *memory, size_t size UNUSED) { free(memory); }

static void long_loop_runs_in_bounded_memory(void **state) {
  draft *d = *state;
  emit(d, PLUMB_DO_COPY, Y, X, d->bytes);
  uint32_t counter = constant(d, 0), one = constant(d, 1), limit = constant(d, 200000);
  size_t top = emit(d, PLUMB_DO_JUMP_UNLESS_LESS, 0, counter, limit);
  barrier(d);
  launch(d, add_counter, LENGTH, Y, X, counter);
  emit(d, PLUMB_DO_ADD, counter, counter, one);
  d->instructions[top].a = (uint32_t)emit(d, PLUMB_DO_JUMP, (uint32_t)top, 0, 0) + 1;
  write_draft(d);
  plumb_options options = {sizeof options, .threads = 1,
                           .allocator = {measured_allocate, measured_release}};
  plumb_model *model = NULL;
  assert_int_equal(plumb_model_open_memory(d->file, d->file_size, &options, &model, NULL),
                   PLUMB_OK);
  for (int run = 0; run < 2; run++) {
    float x[] = {5, 7}, y[2];
    assert_int_equal(run_floats(model, x, y, 2, NULL), PLUMB_OK);
    assert_memory_equal(y, ((float[]){300005, 300007}), sizeof y);
  }
  assert_true(largest_allocation <= 2 << 20);
  plumb_model_close(model);
}

static void endless_loop_can_be_cancelled(void **state) {
  draft *d = *state;
  emit(d, PLUMB_DO_JUMP, (uint32_t)d->program.instruction_count, 0, 0);
  plumb_model *model = open_draft(d, 1);
  plumb_context *context = open_context(model, 0);
  plumb_context_cancel(context);
  plumb_tensor input = floats(NULL, 0);
  assert_int_equal(plumb_context_run(context, &input, 1, NULL), PLUMB_CANCELLED);
  plumb_context_close(context);
  plumb_model_close(model);
}

static void first_as_count(KERNEL_PARAMETERS) {
  *(int64_t *)pointers[0] = (int64_t)*(const float *)pointers[1];
}

static void size_may_come_from_data(void **state) {
  draft *d = *state;  // y = the first x[0] elements of x.
  d->results[0].dimensions = &(plumb_module_dimension){-1, -1, "count"};
  d->instructions[2] = (plumb_instruction){PLUMB_DO_BARRIER};
  launch(d, first_as_count, constant(d, 1), ARENA, X, ZERO);
  d->lists[0] = compute(d, PLUMB_DO_READ, ARENA, ZERO);
  emit(d, PLUMB_DO_RESULT, Y, 0, 0);
  emit(d, PLUMB_DO_COPY, Y, X, compute(d, PLUMB_DO_MULTIPLY, d->lists[0], constant(d, 4)));
  plumb_model *model = open_draft(d, 2);
  plumb_context *context = open_context(model, 0);
  float x[] = {0, 6, 7, 8};
  plumb_tensor input = floats(x, 4), shape;
  assert_int_equal(plumb_context_result_shapes(context, &input, 1, &shape, 1, NULL), PLUMB_OK);
  assert_true(shape.shape[0] == -1 && shape.size == 0);
  for (size_t count = 0; count <= 4; count++) {
    x[0] = (float)count;
    assert_int_equal(plumb_context_run(context, &input, 1, NULL), PLUMB_OK);
    assert_int_equal(plumb_context_result(context, 0)->shape[0], count);
    assert_memory_equal(plumb_context_result(context, 0)->data, x, count * sizeof *x);
  }
  plumb_context_close(context);
  plumb_model_close(model);
}

static void result_shapes_need_no_data(void **state) {
  draft *d = *state;
  d->results[0].dimensions = &(plumb_module_dimension){-1, -1, "4 * length"};
  d->lists[0] = d->bytes;
  affine_twice(d);
  plumb_model *model = open_draft(d, 1);
  plumb_context *context = open_context(model, 0);
  plumb_tensor input = {PLUMB_F32, 1, {1 << 30}}, shape;
  assert_int_equal(plumb_context_result_shapes(context, &input, 1, &shape, 1, NULL), PLUMB_OK);
  assert_true(shape.type == PLUMB_F32 && shape.shape[0] == 1LL << 32 && shape.size == 1ULL << 34);
  assert_int_equal(plumb_context_arena_bytes(context), 0);
  plumb_context_close(context);
  plumb_model_close(model);
}

static void large_copies_may_overlap(void **state) {
  enum { ELEMENTS = 300001 };
  static float x[ELEMENTS], y[ELEMENTS];
  draft *d = *state;
  uint32_t shift = constant(d, 4), rest = compute(d, PLUMB_DO_ADD, d->bytes, constant(d, -4));
  emit(d, PLUMB_DO_COPY, ARENA, X, d->bytes);
  barrier(d);
  d->instructions[emit(d, PLUMB_DO_COPY, ARENA, ARENA, rest)].d = shift;
  barrier(d);
  emit(d, PLUMB_DO_COPY, Y, ARENA, d->bytes);
  plumb_model *model = open_draft(d, 3);
  for (int i = 0; i < ELEMENTS; i++) x[i] = (float)i;
  assert_int_equal(run_floats(model, x, y, ELEMENTS, NULL), PLUMB_OK);
  assert_memory_equal(y + 1, x, sizeof x - sizeof *x);
  plumb_model_close(model);
}

static void poison_shows_what_nothing_wrote(void **state) {
  draft *d = *state;
  launch(d, affine, constant(d, 1), ARENA, X, ZERO);
  emit(d, PLUMB_DO_COPY, Y, ARENA, constant(d, 8));  // Only serialising orders these two.
  plumb_model *model = open_draft(d, 2);
  plumb_context *context = open_context(model, PLUMB_RUN_POISON | PLUMB_RUN_SERIALIZE);
  for (int run = 0; run < 2; run++) {
    float x[3] = {0}, y[3] = {0};
    plumb_tensor input = floats(x, 3), result = floats(y, 3);
    assert_int_equal(plumb_context_run_into(context, &input, 1, &result, 1, NULL), PLUMB_OK);
    assert_memory_equal(y, ((uint32_t[]){0x3f800000, UINT32_MAX, UINT32_MAX}), sizeof y);
  }
  plumb_context_close(context);
  plumb_model_close(model);
}

static void log_launch(void *log, const plumb_launch_event *event) {
  const plumb_launch_value *out = event->values[0];
  assert_true(event->value_count == 3 && out->written && event->values[2]->constant);
  snprintf(strchr(log, 0), 100, "[%zu %s %s %s %dx%s=%g %d]", event->index, event->kernel,
           event->node_count ? event->nodes[0] : "-", out->name, (int)out->tensor.shape[0],
           plumb_type_name(out->tensor.type), ((const float *)out->tensor.data)[1],
           (int)event->bytes);
}

static void assert_log(draft *d, const char *expected) {
  plumb_model *model = open_draft(d, 2);
  char log[256];
  plumb_context_options options = {.size = sizeof options, .on_launch = log_launch, .user = log};
  plumb_context *context = NULL;
  assert_int_equal(plumb_context_open(model, &options, &context, NULL), PLUMB_OK);
  plumb_tensor input = floats((float[]){1, 2}, 2);
  for (int run = 0; run < 2; run++) {
    log[0] = 0;
    assert_int_equal(plumb_context_run(context, &input, 1, NULL), PLUMB_OK);
    assert_string_equal(log, expected);
  }
  plumb_context_close(context);
  plumb_model_close(model);
}

static void callback_reads_each_launch(void **state) {
  draft *d = *state;
  affine_twice(d);
  assert_log(d, "[0 step -  0xnone=7 0][1 step -  0xnone=22 0]");
  const plumb_module_value hidden[3] = {{"hidden", "", PLUMB_F32, d->lists, 1}};
  const plumb_module_value too_wide[3] = {{"y", "", PLUMB_F64, d->lists, 1}};
  d->program.provenance =
      (plumb_module_provenance[]){{(const char *[]){"first"}, 1, hidden, ZERO, d->bytes},
                                  {(const char *[]){"second"}, 1, too_wide, ZERO, LENGTH}};
  assert_log(d, "[0 step first hidden 2xf32=7 8][1 step second y 0xnone=22 2]");
}

static void log_winograd(void *flags, const plumb_launch_event *event) {
  ((bool *)flags)[event->index] = event->winograd;
}

static void assert_winograd(draft *d, bool first, bool second) {
  plumb_model *model = open_draft(d, 1);
  bool flags[2] = {!first, !second};
  plumb_context_options options = {
      .size = sizeof options, .on_launch = log_winograd, .user = flags};
  plumb_context *context = NULL;
  assert_int_equal(plumb_context_open(model, &options, &context, NULL), PLUMB_OK);
  plumb_tensor input = floats((float[]){1, 2}, 2);
  assert_int_equal(plumb_context_run(context, &input, 1, NULL), PLUMB_OK);
  assert_true(flags[0] == first && flags[1] == second);
  plumb_context_close(context);
  plumb_model_close(model);
}

// The second launch leaves its algorithm unstated, as older modules do.
static void kernel_name_matters_only_if_the_algorithm_is_unstated(void **state) {
  draft *d = *state;
  affine_twice(d);
  d->launches[0].algorithm = PLUMB_ALGORITHM_WINOGRAD;
  assert_winograd(d, true, false);
  d->launches[0].algorithm = PLUMB_ALGORITHM_DIRECT;
  for (size_t i = 0; i < 2; i++) d->kernels[d->launches[i].kernel].name = "winograd_0";
  assert_winograd(d, false, true);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DRAFT_TEST(arithmetic_follows_its_definition),
      DRAFT_TEST(failed_check_writes_nothing),
      DRAFT_TEST(range_outside_its_buffer_is_refused),
      DRAFT_TEST(long_loop_runs_in_bounded_memory),
      DRAFT_TEST(endless_loop_can_be_cancelled),
      DRAFT_TEST(size_may_come_from_data),
      DRAFT_TEST(result_shapes_need_no_data),
      DRAFT_TEST(large_copies_may_overlap),
      DRAFT_TEST(poison_shows_what_nothing_wrote),
      DRAFT_TEST(callback_reads_each_launch),
      DRAFT_TEST(kernel_name_matters_only_if_the_algorithm_is_unstated),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
