// plumb/compiler.h, as a program that embeds the compiler uses it.
#include <fcntl.h>
#include <malloc.h>
#include <plumb/compiler.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "support/text.h"

static const char text[] =
    "!t = !torch.vtensor<[?],f32>\n"
    "func.func @main(%x: !t) -> !t attributes {torch.onnx_meta.opset_version = 21 : si64} {\n"
    "  %y = torch.operator \"onnx.Neg\"(%x) : (!t) -> !t\n"
    "  return %y : !t\n"
    "}\n";

// ONNX for y = x + w, where x is float[2] and w lies in the file "w".
static const char external[] =
    "\x08\x0a\x42\x02\x10\x15\x3a\x4e"  // IR 10, opset 21, and the graph:
    "\x0a\x0e\x0a\x01x\x0a\x01w\x12\x01y\x22\x03"
    "Add"                                                                // its node,
    "\x2a\x18\x08\x02\x10\x01\x42\x01w\x70\x01"                          // its weight,
    "\x6a\x0d\x0a\x08location\x12\x01w"                                  // which is external,
    "\x5a\x0f\x0a\x01x\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x02"  // its input
    "\x62\x0f\x0a\x01y\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x02"  // and its output.
    "\x12\x00";

static const plumb_source negation = {sizeof negation, .data = text, .length = sizeof text - 1};
static const plumb_compile_options for_host = {sizeof for_host, .cpu = "host"};

typedef struct output {
  plumb_arena arena;
  plumb_text bytes;
  plumb_status status;
  plumb_error error;
} output;

static bool collect(void *bytes, const void *data, size_t length) {
  plumb_append(bytes, data, length);
  return true;
}

static bool refuse(void *user, const void *data, size_t length) {
  (void)user, (void)data, (void)length;
  return false;
}

static plumb_status compile(output *o, const plumb_source *source,
                            const plumb_compile_options *options) {
  o->bytes = (plumb_text){.arena = &o->arena};
  return o->status = plumb_compile(source, options, (plumb_sink){collect, &o->bytes}, &o->error);
}

static void assert_refused(const output *o, plumb_status status, const char *words) {
  assert_int_equal(o->status, status);
  assert_int_equal(o->bytes.length, 0);
  if (!strstr(o->error.message, words)) fail_msg("'%s' lacks '%s'", o->error.message, words);
}

// The model must turn [1, 2] into [first, second]. This closes it.
static void assert_gives(plumb_model *model, float first, float second) {
  float x[] = {1, 2}, y[2] = {0};
  plumb_tensor input = {PLUMB_F32, 1, {2}, x, sizeof x}, result = {.data = y, .size = sizeof y};
  assert_int_equal(plumb_model_run(model, &input, 1, &result, 1, NULL), PLUMB_OK);
  assert_true(y[0] == first && y[1] == second);
  plumb_model_close(model);
}

static plumb_model *open_output(const output *o) {
  plumb_model *model;
  assert_int_equal(o->status, PLUMB_OK);
  assert_int_equal(plumb_model_open_memory(o->bytes.data, o->bytes.length, NULL, &model, NULL),
                   PLUMB_OK);
  return model;
}

static void assert_same_bytes(const output *x, const output *y) {
  assert_int_equal(x->bytes.length, y->bytes.length);
  assert_memory_equal(x->bytes.data, y->bytes.data, x->bytes.length);
}

static void bytes_compile_with_no_options(void **state) {
  compile(*state, &negation, NULL);
  assert_gives(open_output(*state), -1, -2);
}

static const char *write_file(output *o, const char *folder, const char *name, const void *data,
                              size_t size) {
  const char *path = plumb_format(&o->arena, "%s/%s", folder, name);
  FILE *file = fopen(path, "wb");
  assert_true(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
  return path;
}

static void external_weights_lie_beside_a_file_or_in_the_base_folder(void **state) {
  output *o = *state;
  char folder[] = "/tmp/plumb-test-XXXXXX";
  assert_non_null(mkdtemp(folder));
  const char *weights = write_file(o, folder, "w", (float[]){10, 20}, 2 * sizeof(float));
  const char *path = write_file(o, folder, "model.onnx", external, sizeof external - 1);
  compile(o, &(plumb_source){sizeof(plumb_source), path}, &for_host);
  assert_gives(open_output(o), 11, 22);

  plumb_source bytes = {sizeof bytes, path, external, sizeof external - 1};
  assert_int_not_equal(compile(o, &bytes, &for_host), PLUMB_OK);  // The path is only a name.
  bytes.base_folder = folder;
  compile(o, &bytes, &for_host);
  assert_gives(open_output(o), 11, 22);
  assert_true(!unlink(weights) && !unlink(path) && !rmdir(folder));
}

static void a_failure_leaves_the_previous_file(void **state) {
  output *o = *state;
  char folder[] = "/tmp/plumb-test-XXXXXX";
  assert_non_null(mkdtemp(folder));
  const char *path = plumb_format(&o->arena, "%s/model.plumb", folder);
  plumb_source cut = negation;
  cut.length /= 2;
  assert_int_equal(plumb_compile_to_file(&negation, &for_host, path, NULL), PLUMB_OK);
  assert_int_equal(plumb_compile_to_file(&cut, &for_host, path, NULL), PLUMB_INVALID_MODEL);
  plumb_model *model;
  assert_int_equal(plumb_model_open(path, NULL, &model, NULL), PLUMB_OK);
  assert_gives(model, -1, -2);
  assert_true(!unlink(path) && !rmdir(folder));
  assert_int_equal(plumb_compile_to_file(&negation, &for_host, path, NULL), PLUMB_IO_ERROR);
}

static void a_full_disk_leaves_the_previous_file_and_its_mode(void **state) {
  output *o = *state;
  char folder[] = "/tmp/plumb-test-XXXXXX";
  assert_non_null(mkdtemp(folder));
  const char *path = plumb_format(&o->arena, "%s/%0255d", folder, 0);  // The longest name.
  assert_int_equal(close(creat(path, 0600)), 0);
  struct rlimit usual;
  getrlimit(RLIMIT_FSIZE, &usual);
  (void)signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, usual.rlim_max});
  plumb_status status = plumb_compile_to_file(&negation, &for_host, path, &o->error);
  setrlimit(RLIMIT_FSIZE, &usual);
  assert_int_equal(status, PLUMB_IO_ERROR);
  assert_non_null(strstr(o->error.message, "too large"));
  struct stat file;
  assert_true(!stat(path, &file) && file.st_size == 0);
  assert_int_equal(plumb_compile_to_file(&negation, &for_host, path, NULL), PLUMB_OK);
  assert_true(!stat(path, &file) && file.st_size > 0 && (file.st_mode & 0777) == 0600);
  assert_true(!unlink(path) && !rmdir(folder));
}

static void missing_arguments_are_refused(void **state) {
  output *o = *state;
  compile(o, NULL, NULL);
  assert_refused(o, PLUMB_INVALID_ARGUMENT, "needs a source");
  compile(o, &(plumb_source){sizeof(plumb_source)}, NULL);
  assert_refused(o, PLUMB_INVALID_ARGUMENT, "no path and no data");
  compile(o, &(plumb_source){sizeof(plumb_source), "no/such.onnx"}, NULL);
  assert_refused(o, PLUMB_IO_ERROR, "no/such.onnx");
  compile(o, &negation, &(plumb_compile_options){sizeof for_host, .dim_count = 1});
  assert_refused(o, PLUMB_INVALID_ARGUMENT, "dims");
  compile(o, &negation,
          &(plumb_compile_options){sizeof for_host, .input_shapes = (const char *[]){NULL},
                                   .input_shape_count = 1});
  assert_refused(o, PLUMB_INVALID_ARGUMENT, "input_shapes");
  compile(o, &negation, &(plumb_compile_options){sizeof for_host, .typical_dim_count = 1});
  assert_refused(o, PLUMB_INVALID_ARGUMENT, "typical_dims");
  assert_int_equal(plumb_compile(&negation, NULL, (plumb_sink){0}, NULL), PLUMB_INVALID_ARGUMENT);
  assert_int_equal(plumb_compile_to_file(&negation, NULL, NULL, NULL), PLUMB_INVALID_ARGUMENT);
}

static void options_from_older_and_newer_headers_work(void **state) {
  output *o = *state;
  struct {
    plumb_compile_options known;
    uint64_t later;
  } given = {{offsetof(plumb_compile_options, emit), .cpu = "host", .emit = "beyond its size"}};
  assert_int_equal(compile(o, &negation, &given.known), PLUMB_OK);
  given.known = (plumb_compile_options){sizeof given, .cpu = "host"};
  assert_int_equal(compile(o, &negation, &given.known), PLUMB_OK);
  given.later = 1;
  compile(o, &negation, &given.known);
  assert_refused(o, PLUMB_UNSUPPORTED, "does not have");
  compile(o, &negation, &(plumb_compile_options){0});
  assert_refused(o, PLUMB_INVALID_ARGUMENT, "size");
  compile(o, &negation, &(plumb_compile_options){sizeof for_host, .flags = (uint64_t)1 << 63});
  assert_refused(o, PLUMB_UNSUPPORTED, "flag");
}

static void a_sink_that_fails_fails_the_compilation(void **state) {
  output *o = *state;
  plumb_compile_options options = for_host;
  assert_int_equal(plumb_compile(&negation, &options, (plumb_sink){refuse}, NULL), PLUMB_IO_ERROR);
  options.emit = "tensor";
  assert_int_equal(plumb_compile(&negation, &options, (plumb_sink){refuse}, NULL), PLUMB_IO_ERROR);
  options = (plumb_compile_options){sizeof options, .cpu = "host", .report = {refuse}};
  compile(o, &negation, &options);
  assert_refused(o, PLUMB_IO_ERROR, "report");
}

static void *compile_digits(void *o) {
  compile(o, &(plumb_source){sizeof(plumb_source), "examples/digits/model.onnx"}, &for_host);
  return NULL;
}

static void compilations_at_once_or_in_turn_give_the_same_bytes(void **state) {
  output outputs[3] = {0};
  pthread_t threads[PLUMB_COUNT(outputs)];
  for (size_t i = 0; i < PLUMB_COUNT(outputs); i++)
    assert_int_equal(pthread_create(&threads[i], NULL, compile_digits, &outputs[i]), 0);
  for (size_t i = 0; i < PLUMB_COUNT(outputs); i++)
    assert_int_equal(pthread_join(threads[i], NULL), 0);
  compile_digits(*state);
  for (size_t i = 0; i < PLUMB_COUNT(outputs); i++) {
    assert_int_equal(outputs[i].status, PLUMB_OK);
    assert_same_bytes(&outputs[i], *state);
    plumb_arena_free(&outputs[i].arena);
  }
}

static void an_object_needs_a_sink_for_its_companion(void **state) {
  output *o = *state;
  plumb_compile_options options = {sizeof options, .cpu = "host", .emit = "object"};
  compile(o, &negation, &options);
  assert_refused(o, PLUMB_INVALID_ARGUMENT, "companion");
  options.companion = (plumb_sink){refuse};
  compile(o, &negation, &options);
  assert_refused(o, PLUMB_IO_ERROR, "companion");
  plumb_text module = {.arena = &o->arena};
  options.companion = (plumb_sink){collect, &module};
  assert_int_equal(compile(o, &negation, &options), PLUMB_OK);
  assert_memory_equal(module.data + 4, "PLMB", 4);
}

static bool discard(void *user, const void *data, size_t length) {
  return !refuse(user, data, length);
}

static size_t heap_after_compiling(int rounds) {
  static const char *const emits[] = {"module", "object", "standalone", "standalone"};
  static const char *const fixed[] = {"x=2"};
  for (size_t i = 0; i < rounds * PLUMB_COUNT(emits); i++) {
    bool is_refused = i % PLUMB_COUNT(emits) == 3;  // For its dynamic input.
    plumb_compile_options options = {sizeof options,
                                     .cpu = "host",
                                     .emit = emits[i % PLUMB_COUNT(emits)],
                                     .input_shapes = fixed,
                                     .input_shape_count = !is_refused,
                                     .companion = {discard}};
    assert_int_equal(plumb_compile(&negation, &options, (plumb_sink){discard}, NULL),
                     is_refused ? PLUMB_UNSUPPORTED : PLUMB_OK);
  }
  return mallinfo2().uordblks;
}

// LeakSanitizer would miss what a global of LLVM's still points to. The allocator's own caches
// count as in use, and fill slowly.
static void a_list_of_sources_gives_a_function_each(void **state) {
  output *o = *state;
  plumb_source first = negation, second = negation;
  first.function = "first";
  first.next = &second;
  compile(o, &first, &for_host);
  assert_refused(o, PLUMB_INVALID_ARGUMENT, "model 2 has no function name");
  second.function = "second";
  second.next = &first;
  compile(o, &first, &for_host);
  assert_refused(o, PLUMB_INVALID_ARGUMENT, "two models are called 'first'");
  second.next = NULL;
  assert_int_equal(compile(o, &first, &for_host), PLUMB_OK);
  plumb_model *model;
  assert_int_equal(plumb_model_open_memory(o->bytes.data, o->bytes.length, NULL, &model, NULL),
                   PLUMB_OK);
  assert_int_equal(plumb_model_describe(model)->function_count, 2);
  assert_string_equal(plumb_model_describe(model)->functions[1]->name, "second");
  plumb_model_close(model);
}

static void repeated_compilations_do_not_grow_the_heap(void **state) {
  (void)state;
  size_t settled = heap_after_compiling(5);
  assert_in_range(heap_after_compiling(10), 0, settled + 65536);
}

int main(void) {
  static output shared;
  const struct CMUnitTest tests[] = {
      // First, so that LLVM is initialised under contention.
      cmocka_unit_test_prestate(compilations_at_once_or_in_turn_give_the_same_bytes, &shared),
      cmocka_unit_test_prestate(bytes_compile_with_no_options, &shared),
      cmocka_unit_test_prestate(external_weights_lie_beside_a_file_or_in_the_base_folder, &shared),
      cmocka_unit_test_prestate(a_failure_leaves_the_previous_file, &shared),
      cmocka_unit_test_prestate(a_full_disk_leaves_the_previous_file_and_its_mode, &shared),
      cmocka_unit_test_prestate(missing_arguments_are_refused, &shared),
      cmocka_unit_test_prestate(options_from_older_and_newer_headers_work, &shared),
      cmocka_unit_test_prestate(a_sink_that_fails_fails_the_compilation, &shared),
      cmocka_unit_test_prestate(an_object_needs_a_sink_for_its_companion, &shared),
      cmocka_unit_test_prestate(a_list_of_sources_gives_a_function_each, &shared),
      cmocka_unit_test(repeated_compilations_do_not_grow_the_heap),
  };
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  plumb_arena_free(&shared.arena);
  return failures;
}
