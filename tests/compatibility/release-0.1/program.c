// A program written against Plumb 0.1, which calls every function. It is never edited.
#include <plumb/compiler.h>
#include <plumb/diagnose.h>
#include <plumb/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define SAME(x, y) CHECK(strcmp(x, y) == 0)

static plumb_error error;

static void check(bool holds, const char *condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s (%s)\n", line, condition, error.message);
  _Exit(1);
}

static const char text[] =
    "func.func @square(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {\n"
    "  %y = stablehlo.multiply %x, %x : tensor<?x2xf32>\n"
    "  return %y : tensor<?x2xf32>\n"
    "}\n";
static const plumb_source source = {sizeof source, "square.mlir", text, sizeof text - 1};
static float x[6] = {-2, -1, 0, 1, 2, 3}, squares[6] = {4, 1, 0, 1, 4, 9};
static const plumb_tensor input = {PLUMB_F32, 2, {3, 2}, x, sizeof x, PLUMB_HOST_MEMORY};

typedef struct bytes {
  char data[1 << 18];
  size_t length;
} bytes;
static bytes module, report, companion;

static bool append(void *user, const void *data, size_t length) {
  bytes *to = user;
  CHECK(length < sizeof to->data - to->length);
  memcpy(to->data + to->length, data, length);
  to->length += length;
  return true;
}

static void count_stage(void *count, const char *stage, size_t done, size_t total) {
  CHECK(*stage && (!total || done <= total));
  ++*(int *)count;
}

static void compile(void) {
  int stages = 0;
  plumb_compile_options options = {.size = sizeof options,
                                   .target = "cpu",
                                   .cpu = "host",
                                   .precision = "strict",
                                   .emit = "module",
                                   .report = {append, &report},
                                   .progress = count_stage,
                                   .progress_user = &stages};
  CHECK(plumb_compile(&source, &options, (plumb_sink){append, &module}, &error) == PLUMB_OK);
  CHECK(memcmp(module.data + 4, "PLMB", 4) == 0 && report.length && stages);

  static bytes object;
  plumb_compile_options standalone = {.size = sizeof standalone,
                                      .emit = "standalone",
                                      .input_shapes = (const char *[]){"x=3x2"},
                                      .input_shape_count = 1,
                                      .name = "fixed",
                                      .companion = {append, &companion}};
  CHECK(plumb_compile(&source, &standalone, (plumb_sink){append, &object}, &error) == PLUMB_OK);
  CHECK(object.length && strstr(companion.data, "fixed_run"));

  plumb_compile_options stripped = {sizeof stripped, PLUMB_COMPILE_STRIP, .cpu = "host"};
  CHECK(plumb_compile_to_file(&source, &stripped, "square.plumb", &error) == PLUMB_OK);
  plumb_source broken = {sizeof broken, .data = text, .length = 40};
  CHECK(plumb_compile_to_file(&broken, NULL, "broken.plumb", &error) == PLUMB_INVALID_MODEL);
  plumb_compile_abandon();
}

static void *allocate(void *held, size_t size, size_t alignment) {
  *(size_t *)held += size;
  return aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
}

static void release(void *held, void *memory, size_t size) {
  *(size_t *)held -= size;
  free(memory);
}

static void find_cpu(void *found, const plumb_device_info *device) {
  if (strcmp(device->id, "cpu") == 0) *(bool *)found = !device->software && device->description;
}

static void ask_about_types_and_devices(void) {
  CHECK(*plumb_version() && plumb_type_size(PLUMB_BF16) == 2 && plumb_tensor_bytes(&input) == 24);
  CHECK(plumb_part_type(PLUMB_CF64) == PLUMB_F64);
  SAME(plumb_type_name(PLUMB_U16), "ui16");
  bool found = false;
  plumb_list_devices(find_cpu, &found);
  CHECK(found);
}

static void describe(const plumb_model *model) {
  const plumb_model_info *info = plumb_model_describe(model);
  CHECK(info->function_count == 1 && info->metadata_count == 0 && info->format_version >= 1);
  CHECK(info->threads == 2 && info->module_bytes == module.length && info->weight_bytes == 0);
  SAME(info->compiler_version, plumb_version());
  SAME(info->precision, "strict");
  SAME(info->source_name, "square.mlir");
  SAME(info->device, "cpu");
  SAME(info->device_id, "cpu");
  const plumb_function_info *function = info->functions[0];
  SAME(function->name, "square");
  CHECK(function->input_count == 1 && function->result_count == 1 && function->symbol_count == 1);
  const plumb_tensor_info *taken = function->inputs[0];
  CHECK(taken->type == PLUMB_F32 && taken->source_type == PLUMB_F32 && taken->rank == 2);
  CHECK(taken->shape[0] == -1 && taken->shape[1] == 2);
  SAME(taken->dimensions[0], function->symbols[0]);
}

static void run(plumb_model *model) {
  float y[6];
  plumb_tensor result = {.data = y, .size = sizeof y}, wrong = input;
  CHECK(plumb_model_run(model, &input, 1, &result, 1, &error) == PLUMB_OK);
  CHECK(result.type == PLUMB_F32 && result.rank == 2 && result.shape[0] == 3);
  CHECK(memcmp(y, squares, sizeof y) == 0);
  wrong.type = PLUMB_I32;
  CHECK(plumb_model_run(model, &wrong, 1, &result, 1, &error) == PLUMB_TYPE_MISMATCH);
  wrong = (plumb_tensor){PLUMB_F32, 1, {6}, x, sizeof x};
  CHECK(plumb_model_run(model, &wrong, 1, &result, 1, &error) == PLUMB_SHAPE_MISMATCH);
  result.size = 4;
  CHECK(plumb_model_run(model, &input, 1, &result, 1, &error) == PLUMB_SIZE_MISMATCH);
}

static void watch(void *seen, const plumb_launch_event *event) {
  CHECK(*event->kernel && event->work_items && event->bytes);
  for (size_t i = 0; i < event->value_count; i++) {
    const plumb_launch_value *value = event->values[i];
    if (!value->written || value->constant || value->scratch) continue;
    *(bool *)seen = value->tensor.size == sizeof squares &&
                    memcmp(value->tensor.data, squares, sizeof squares) == 0 &&
                    value->source_rank == 2 && value->source_strides[0] == 2;
  }
}

static void use_context(plumb_model *model) {
  bool seen = false;
  plumb_context_options options = {sizeof options, PLUMB_RUN_SERIALIZE | PLUMB_RUN_POISON, "square",
                                   watch, &seen};
  plumb_context *context;
  CHECK(plumb_context_open(model, &options, &context, &error) == PLUMB_OK);
  SAME(plumb_context_function(context)->name, "square");
  float y[6];
  plumb_tensor result;
  CHECK(plumb_context_result_shapes(context, &input, 1, &result, 1, &error) == PLUMB_OK);
  CHECK(result.size == sizeof y);
  result.data = y;
  CHECK(plumb_context_run_into(context, &input, 1, &result, 1, &error) == PLUMB_OK);
  CHECK(seen && memcmp(y, squares, sizeof y) == 0);
  plumb_context_cancel(context);
  CHECK(plumb_context_run(context, &input, 1, &error) == PLUMB_CANCELLED);
  CHECK(plumb_context_run(context, &input, 1, &error) == PLUMB_OK);
  CHECK(memcmp(plumb_context_result(context, 0)->data, squares, sizeof y) == 0);
  CHECK(plumb_context_arena_bytes(context) < 1 << 20);
  CHECK(plumb_context_upload(context, 1, &input, &result, &error) != PLUMB_OK);
  plumb_context_close(context);
  options.function = "cube";
  CHECK(plumb_context_open(model, &options, &context, &error) == PLUMB_NOT_FOUND);
}

static void diagnose(plumb_model *model) {
  plumb_tensor expected = input;
  expected.data = squares;
  plumb_diagnose_request request = {.size = sizeof request,
                                    .source = &source,
                                    .model = model,
                                    .inputs = &input,
                                    .input_count = 1,
                                    .expected = &expected,
                                    .expected_count = 1};
  plumb_diagnosis *diagnosis;
  CHECK(plumb_diagnose(&request, &diagnosis, &error) == PLUMB_OK);
  CHECK(diagnosis->verdict == PLUMB_VERDICT_MATCH && diagnosis->benign && *diagnosis->explanation);
  SAME(diagnosis->verdict_name, "match");
  CHECK(diagnosis->result_count == 1 && !diagnosis->reproducer);
  CHECK(memcmp(diagnosis->reference[0]->data, squares, sizeof squares) == 0);
  plumb_diagnosis_close(diagnosis);
}

int main(void) {
  ask_about_types_and_devices();
  compile();
  size_t held = 0;
  plumb_pool *pool;
  plumb_pool_options two = {sizeof two, 2};
  CHECK(plumb_pool_open(&two, &pool, &error) == PLUMB_OK && plumb_pool_threads(pool) == 2);
  plumb_options options = {sizeof options, PLUMB_OPEN_VERIFY_WEIGHTS, "cpu", .pool = pool,
                           .allocator = {allocate, release, &held}};
  plumb_model *model;
  CHECK(plumb_model_open_memory(module.data, module.length, &options, &model, &error) == PLUMB_OK);
  CHECK(held);
  describe(model);
  run(model);
  use_context(model);
  diagnose(model);
  plumb_model_close(model);
  plumb_pool_close(pool);
  CHECK(!held);

  CHECK(plumb_model_open("square.plumb", NULL, &model, &error) == PLUMB_OK);
  run(model);
  plumb_model_close(model);
  CHECK(plumb_model_open_at("square.plumb", 64, NULL, &model, &error) == PLUMB_INVALID_MODEL);
  CHECK(plumb_model_open("absent.plumb", NULL, &model, &error) == PLUMB_IO_ERROR && !model);
  return 0;
}
