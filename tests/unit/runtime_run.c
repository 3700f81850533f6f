// runtime_run.c: what a caller sees of inputs, results, contexts and memory.
#include "support/draft.h"

static void replay_follows_new_buffers_and_shapes(void **state) {
  affine_twice(*state);
  plumb_model *model = open_draft(*state, 1);
  float x[8] = {0, 1, 2, 3, 4, 5, 6, 7};
  static const int starts[] = {0, 0, 2, 2, 1, 0, 3}, lengths[] = {4, 4, 4, 2, 7, 0, 4};
  for (size_t run = 0; run < COUNT(starts); run++) {
    float y[16] = {0};
    assert_int_equal(run_floats(model, x + starts[run], y + run, lengths[run], NULL), PLUMB_OK);
    for (int i = 0; i < 16; i++) {
      int at = i - (int)run;
      assert_true(y[i] == (at >= 0 && at < lengths[run] ? 9 * x[starts[run] + at] + 4 : 0));
    }
  }
  assert_int_equal(run_floats(model, NULL, NULL, 0, NULL), PLUMB_OK);
  plumb_model_close(model);
}

static void bad_inputs_are_refused_with_both_sides(void **state) {
  affine_twice(*state);
  plumb_model *model = open_draft(*state, 1);
  float x[5] = {0}, y[4] = {0};
  const struct {
    plumb_tensor input;
    plumb_status status;
    const char *words;
  } cases[] = {
      {{PLUMB_I32, 1, {4}, x, 16},
       PLUMB_TYPE_MISMATCH,
       "'x' is 4xi32, but the model takes {length}xf32"},
      {{PLUMB_F32, 2, {2, 2}, x, 16}, PLUMB_SHAPE_MISMATCH, "is 2x2xf32, but the model takes"},
      {{PLUMB_F32, 99, {4}, x, 16}, PLUMB_SHAPE_MISMATCH, "the shape differs"},
      {{PLUMB_F32, 1, {-1}, x, 16}, PLUMB_SHAPE_MISMATCH, "from 0 to 2^40"},
      {{PLUMB_F32, 1, {PLUMB_MAX_DIMENSION + 1}, x, 16}, PLUMB_SHAPE_MISMATCH, "from 0 to 2^40"},
      {{PLUMB_F32, 1, {4}, x, 12}, PLUMB_SIZE_MISMATCH, "16 bytes, but it has 12"},
      {{PLUMB_F32, 1, {4}, NULL, 16}, PLUMB_INVALID_ARGUMENT, "has no data"},
      {{PLUMB_F32, 1, {4}, (char *)x + 1, 16}, PLUMB_INVALID_ARGUMENT, "not aligned"},
      {{PLUMB_F32, 1, {4}, x, 16, PLUMB_DEVICE_MEMORY}, PLUMB_INVALID_ARGUMENT, "host memory"},
      {{PLUMB_F32, 1, {4}, x, 16, .reserved[6] = 1}, PLUMB_INVALID_ARGUMENT, "reserved words"},
      {{PLUMB_F32, 1, {2}, y + 1, 8}, PLUMB_INVALID_ARGUMENT, "'y' overlaps input 'x'"},
      {{PLUMB_F32, 1, {5}, x, 20},
       PLUMB_SIZE_MISMATCH,
       "5xf32, which is 20 bytes, but its buffer has 16"},
  };
  plumb_tensor result = {.data = y, .size = sizeof y};
  plumb_error error;
  for (size_t i = 0; i < COUNT(cases); i++) {
    assert_int_equal(plumb_model_run(model, &cases[i].input, 1, &result, 1, &error),
                     cases[i].status);
    assert_error_contains(&error, cases[i].words);
    assert_int_equal(plumb_model_run(model, &cases[i].input, 1, &result, 1, NULL), cases[i].status);
  }
  assert_int_equal(result.shape[0], 5);  // The short buffer still learnt the shape.
  assert_true(y[0] == 0);
  assert_int_equal(plumb_model_run(model, NULL, 0, &result, 1, &error), PLUMB_INVALID_ARGUMENT);
  assert_error_contains(&error, "'main' has 1 input, but was given 0");
  plumb_tensor input = floats(x, 4);
  result.reserved[0] = 1;
  assert_int_equal(plumb_model_run(model, &input, 1, &result, 1, &error), PLUMB_INVALID_ARGUMENT);
  assert_error_contains(&error, "result 'y' has reserved words");
  assert_int_equal(run_floats(model, x, y, 4, NULL), PLUMB_OK);
  assert_true(y[0] == 4);
  plumb_model_close(model);
}

static void inputs_must_agree_on_symbols_and_constants(void **state) {
  draft *d = *state;
  static const plumb_module_dimension shape[] = {{-1, 0, "length"}, {1, -1, NULL}};
  d->inputs[d->function.input_count++] =
      (plumb_module_tensor){"mask", PLUMB_I32, PLUMB_I32, shape, 2};
  plumb_model *model = open_draft(d, 1);
  float x[4] = {0}, y[2];
  plumb_tensor inputs[] = {floats(x, 2), {PLUMB_U32, 2, {2, 1}, x, 8}}, result = floats(y, 2);
  plumb_error error;
  assert_int_equal(plumb_model_run(model, inputs, 2, &result, 1, &error), PLUMB_OK);
  inputs[1] = (plumb_tensor){PLUMB_I32, 2, {3, 1}, x, 12};
  assert_int_equal(plumb_model_run(model, inputs, 2, &result, 1, &error), PLUMB_SHAPE_MISMATCH);
  assert_error_contains(&error, "so length is 3, but input 'x' has made it 2");
  inputs[1] = (plumb_tensor){PLUMB_I32, 2, {2, 2}, x, 16};
  assert_int_equal(plumb_model_run(model, inputs, 2, &result, 1, &error), PLUMB_SHAPE_MISMATCH);
  assert_error_contains(&error, "2x2xi32, but the model takes {length}x1xi32");
  plumb_model_close(model);
}

static void demoted_input_takes_wide_values_that_fit(void **state) {
  draft *d = *state;
  d->inputs[0].type = d->results[0].type = PLUMB_I32;
  d->inputs[0].source_type = PLUMB_I64;
  emit(d, PLUMB_DO_COPY, Y, X, d->bytes);
  plumb_model *model = open_draft(d, 1);
  int64_t x[] = {INT32_MIN, 7, INT32_MAX};
  int32_t y[3], expected[] = {INT32_MIN, 7, INT32_MAX};
  plumb_tensor input = {PLUMB_I64, 1, {3}, x, sizeof x}, result = {.data = y, .size = sizeof y};
  plumb_error error;
  assert_int_equal(plumb_model_run(model, &input, 1, &result, 1, &error), PLUMB_OK);
  assert_memory_equal(y, expected, sizeof y);
  x[2]++;
  assert_int_equal(plumb_model_run(model, &input, 1, &result, 1, &error), PLUMB_TYPE_MISMATCH);
  assert_error_contains(&error, "element 2 of input 'x' is 2147483648");
  plumb_model_close(model);
}

static void results_may_not_overlap(void **state) {
  draft *d = *state;
  d->results[d->function.result_count++] = d->results[0];
  d->results[1].name = "z";
  emit(d, PLUMB_DO_RESULT, (uint32_t)d->program.buffer_count++, 0, 0);
  plumb_model *model = open_draft(d, 1);
  float x[2] = {0}, y[4];
  plumb_tensor input = floats(x, 2), results[] = {floats(y, 2), floats(y + 2, 2)};
  plumb_error error;
  assert_int_equal(plumb_model_run(model, &input, 1, results, 2, &error), PLUMB_OK);
  results[1].data = y + 1;
  assert_int_equal(plumb_model_run(model, &input, 1, results, 2, &error), PLUMB_INVALID_ARGUMENT);
  assert_error_contains(&error, "'z' overlaps result 'y'");
  plumb_model_close(model);
}

enum { MANY = 200, MANY_LENGTH = 4 };

// Adds inputs and results like x and y, until there are MANY of each.
static void add_many_tensors(draft *d) {
  static plumb_module_tensor inputs[MANY], results[MANY];
  static plumb_module_buffer buffers[ARENA + MANY];
  static char names[MANY][8];
  memcpy(buffers, d->program.buffers, (ARENA + 1) * sizeof *buffers);
  for (uint32_t i = 0; i < MANY; i++) {
    snprintf(names[i], sizeof names[i], "%u", i);
    inputs[i] = d->inputs[0];
    results[i] = d->results[0];
    inputs[i].name = results[i].name = names[i];
    if (i == 0) continue;
    buffers[ARENA + i] = (plumb_module_buffer){PLUMB_BUFFER_RESULT, i};
    emit(d, PLUMB_DO_RESULT, ARENA + i, 0, 0);
  }
  d->function.inputs = inputs;
  d->function.results = results;
  d->function.input_count = d->function.result_count = MANY;
  d->program.buffers = buffers;
  d->program.buffer_count = ARENA + MANY;
}

static size_t random_below(uint32_t *seed, size_t end) {
  *seed = *seed * 1664525 + 1013904223;
  return (*seed >> 8) % end;
}

// The tensors get disjoint slots in a random order, and then one moves anywhere. The expected
// answer comes from comparing every pair.
static void overlap_is_found_among_many_tensors(void **state) {
  add_many_tensors(*state);
  plumb_model *model = open_draft(*state, 1);
  static float memory[3 * MANY * MANY_LENGTH];
  static plumb_tensor tensors[2 * MANY];  // The inputs, and then the results.
  size_t slots[3 * MANY], refused = 0, trials = 300;
  uint32_t seed = 1;
  for (size_t trial = 0; trial < trials; trial++) {
    for (size_t i = 0; i < COUNT(slots); i++) {
      size_t j = random_below(&seed, i + 1);
      slots[i] = i == j ? i : slots[j];
      slots[j] = i;
    }
    for (size_t i = 0; i < COUNT(tensors); i++)
      tensors[i] = floats(memory + slots[i] * MANY_LENGTH, MANY_LENGTH);
    size_t moved = random_below(&seed, COUNT(tensors));
    tensors[moved].data = memory + random_below(&seed, COUNT(memory) - MANY_LENGTH);

    plumb_error error;
    plumb_status status = plumb_model_run(model, tensors, MANY, tensors + MANY, MANY, &error);
    bool overlaps = false, names_a_pair = false;
    for (size_t result = MANY; result < COUNT(tensors); result++)
      for (size_t other = 0; other < result; other++) {
        if (labs((float *)tensors[result].data - (float *)tensors[other].data) >= MANY_LENGTH)
          continue;
        char pair[64];
        snprintf(pair, sizeof pair, "result '%zu' overlaps %s '%zu'", result - MANY,
                 other < MANY ? "input" : "result", other % MANY);
        overlaps = true;
        names_a_pair |= status != PLUMB_OK && strstr(error.message, pair);
      }
    assert_int_equal(status, overlaps ? PLUMB_INVALID_ARGUMENT : PLUMB_OK);
    assert_int_equal(names_a_pair, overlaps);
    refused += overlaps;
  }
  assert_in_range(refused, trials / 4, trials - trials / 8);
  plumb_model_close(model);
}

static void context_keeps_results_until_its_next_run(void **state) {
  affine_twice(*state);
  plumb_model *model = open_draft(*state, 1);
  plumb_context *context = open_context(model, 0);
  assert_null(plumb_context_result(context, 0));
  plumb_tensor input = floats((float[]){1, 2}, 2);
  assert_int_equal(plumb_context_run(context, &input, 1, NULL), PLUMB_OK);
  plumb_tensor result = *plumb_context_result(context, 0);
  assert_int_equal(result.shape[0], 2);
  assert_int_equal(result.size, 8);
  assert_memory_equal(result.data, ((float[]){13, 22}), 8);
  assert_null(plumb_context_result(context, 1));
  assert_int_equal(plumb_context_arena_bytes(context), 8);
  assert_int_equal(plumb_context_run(context, &result, 1, NULL), PLUMB_INVALID_ARGUMENT);
  assert_null(plumb_context_result(context, 0));
  plumb_context_close(context);
  plumb_model_close(model);
}

static void model_describes_itself(void **state) {
  draft *d = *state;
  d->description.metadata = &(plumb_module_property){"author", "Ada"};
  d->description.metadata_count = 1;
  d->description.source_name = "net.onnx";
  d->function.conditions = (const char *[]){"length <= 512"};
  d->function.condition_count = 1;
  plumb_model *model = open_draft(d, 3);
  const plumb_model_info *info = plumb_model_describe(model);
  assert_string_equal(info->metadata_keys[0], "author");
  assert_string_equal(info->metadata_values[0], "Ada");
  assert_string_equal(info->source_name, "net.onnx");
  assert_string_equal(info->precision, "");
  assert_string_equal(info->device, "cpu");
  assert_int_equal(info->threads, 3);
  assert_int_equal(info->module_bytes, d->file_size);
  assert_string_equal(info->functions[0]->conditions[0], "length <= 512");
  assert_string_equal(info->functions[0]->inputs[0]->dimensions[0], "length");
  assert_true(info->functions[0]->results[0]->shape[0] == -1);
  plumb_context *context = NULL;
  plumb_error error;
  plumb_context_options options = {.size = sizeof options, .function = "other"};
  assert_int_equal(plumb_context_open(model, &options, &context, &error), PLUMB_NOT_FOUND);
  assert_error_contains(&error, "no function 'other'; it has 'main'");
  plumb_model_close(model);
}

static void options_of_any_age_are_read(void **state) {
  (void)state;
  struct {
    plumb_pool_options known;
    uint64_t future;
  } options = {{.size = sizeof options, .threads = 2}};
  plumb_pool *pool = NULL;
  assert_int_equal(plumb_pool_open(&options.known, &pool, NULL), PLUMB_OK);
  plumb_pool_close(pool);
  options.future = 1;
  assert_int_equal(plumb_pool_open(&options.known, &pool, NULL), PLUMB_UNSUPPORTED);
  options.known.size = 0;
  assert_int_equal(plumb_pool_open(&options.known, &pool, NULL), PLUMB_INVALID_ARGUMENT);
  options.known.size = offsetof(plumb_pool_options, allocator);
  memset(&options.known.allocator, 1, sizeof options.known.allocator);
  assert_int_equal(plumb_pool_open(&options.known, &pool, NULL), PLUMB_OK);
  assert_int_equal(plumb_pool_threads(pool), 2);
  plumb_pool_close(pool);
}

static plumb_status open_counted(draft *d, allocation_counts *counts, plumb_model **model) {
  plumb_options options = {sizeof options, .threads = 2, .allocator = counted_allocator(counts)};
  return plumb_model_open_memory(d->file, d->file_size, &options, model, NULL);
}

static void repeated_runs_allocate_nothing(void **state) {
  affine_twice(*state);
  write_draft(*state);
  allocation_counts counts = {0};
  plumb_model *model = NULL;
  float x[8] = {0}, y[8];
  assert_int_equal(open_counted(*state, &counts, &model), PLUMB_OK);
  assert_int_equal(run_floats(model, x, y, 8, NULL), PLUMB_OK);
  size_t calls = counts.calls;
  for (int length = 0; length <= 8; length++)
    assert_int_equal(run_floats(model, x, y, length, NULL), PLUMB_OK);
  assert_int_equal(counts.calls, calls);
  plumb_model_close(model);
}

static void each_allocation_may_fail(void **state) {
  for (int i = 0; i < 40; i++) {  // Enough that decoding needs several allocations.
    affine_twice(*state);
    barrier(*state);
  }
  write_draft(*state);
  allocation_counts counts = {0};
  do {
    counts = (allocation_counts){.failing_call = counts.failing_call + 1};
    plumb_model *model = NULL;
    float x[2] = {1, 2}, y[2] = {0};
    plumb_status status = open_counted(*state, &counts, &model);
    if (model) status = run_floats(model, x, y, 2, NULL);
    assert_int_equal(status, counts.calls < counts.failing_call ? PLUMB_OK : PLUMB_OUT_OF_MEMORY);
    if (model) assert_true(run_floats(model, x, y, 2, NULL) == PLUMB_OK && y[1] == 22);
    plumb_model_close(model);
    assert_int_equal(counts.held, 0);
  } while (counts.calls >= counts.failing_call);
  assert_true(counts.calls > 10);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DRAFT_TEST(replay_follows_new_buffers_and_shapes),
      DRAFT_TEST(bad_inputs_are_refused_with_both_sides),
      DRAFT_TEST(inputs_must_agree_on_symbols_and_constants),
      DRAFT_TEST(demoted_input_takes_wide_values_that_fit),
      DRAFT_TEST(results_may_not_overlap),
      DRAFT_TEST(overlap_is_found_among_many_tensors),
      DRAFT_TEST(context_keeps_results_until_its_next_run),
      DRAFT_TEST(model_describes_itself),
      cmocka_unit_test(options_of_any_age_are_read),
      DRAFT_TEST(repeated_runs_allocate_nothing),
      DRAFT_TEST(each_allocation_may_fail),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
