// From flags to the runtime's open, run and close.
#include "run/session.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/input.h"
#include "run/state.h"

#define FIELD(name) offsetof(tool_run_flags, name)
const tool_flag tool_run_flag_table[] = {
    {"module", TOOL_LIST, FIELD(modules), "FILE", "the module; - is standard input"},
    {"module_mode", TOOL_TEXT, FIELD(module_mode), "MODE",
     "read the module into memory, or map its file (preload)", .choices = "preload mmap"},
    {"parameters", TOOL_LIST, FIELD(parameters), "[SCOPE=]FILE",
     "its weights, in a .safetensors, .gguf or .irpa file"},
    {"device", TOOL_TEXT, FIELD(device), "NAME",
     "(cpu), vulkan, cuda, metal, one such as cuda://1, or auto for GPUs first"},
    {"variant", TOOL_TEXT, FIELD(variant), "NAME", "such as x86-64-v3 (the best that can run)"},
    {"function", TOOL_TEXT, FIELD(function), "NAME", "the function to call (the only one)"},
    {"threads", TOOL_INTEGER, FIELD(threads), "N", "CPU threads (the performance cores)"},
    {"pipeline_cache", TOOL_TEXT, FIELD(pipeline_cache), "FILE",
     "keep Vulkan's compiled kernels there for the next run"},
    {"input", TOOL_LIST, FIELD(inputs), "TENSOR",
     "2x2xf32=1,2,3,4 or 2x2xf32=@raw.bin or @x.npy or NAME=@x.npy"},
    {"seed", TOOL_TEXT, FIELD(seed), "N", "make random operators repeatable"},
    {"serialize_dispatches", TOOL_SWITCH, FIELD(serialize), NULL,
     "put a barrier after each dispatch"},
    {"print_statistics", TOOL_SWITCH, FIELD(print_statistics), NULL,
     "say how much memory was used"},
    {"list_devices", TOOL_SWITCH, FIELD(list_devices), NULL, "print the devices, and run nothing"},
    {0},
};

// IREE's drivers for the CPU.
static bool is_synchronous(const char *driver) {
  return tool_list_has(tool_split("local-sync dylib-sync", " "), driver);
}

static bool is_threaded(const char *driver) {
  return tool_list_has(tool_split("local-task dylib", " "), driver);
}

// A device is a driver, optionally followed by "://" and which one.
static const char *driver_of(const char *device) {
  return tool_copy_text(device, strcspn(device, ":"));
}

const char *tool_target_of_device(const char *device) {
  if (!device || !*device || strcmp(device, "auto") == 0) return NULL;
  const char *driver = driver_of(device);
  return is_synchronous(driver) || is_threaded(driver) ? "cpu" : driver;
}

static void choose_device(const char *device, plumb_options *options) {
  const char *target = tool_target_of_device(device);
  options->device = target ? tool_format("%s%s", target, device + strcspn(device, ":")) : device;
  if (target && is_synchronous(driver_of(device)) && !options->threads) options->threads = 1;
}

// Some of the runtime's messages name the module, and some do not.
static _Noreturn void fail_in(const char *path, const plumb_error *error) {
  const char *name = strcmp(path, "-") == 0 ? "<stdin>" : path;
  const char *mention = strstr(error->message, name);
  bool is_named = mention && (mention == error->message || mention[-1] == ' ') &&
                  strchr(" :", mention[strlen(name)]);
  if (is_named) tool_fail("%s", error->message);
  tool_fail("%s: %s", name, error->message);
}

static plumb_model *open_model(const char *path, tool_bytes bytes, const plumb_options *options) {
  plumb_model *model;
  plumb_error error;
  if (!bytes.data && !tool_is_stream(path)) {
    if (plumb_model_open(path, options, &model, &error) != PLUMB_OK) fail_in(path, &error);
    return model;
  }
  if (!bytes.data) bytes = tool_read_file(path);
  if (plumb_model_open_memory(bytes.data, bytes.length, options, &model, &error) != PLUMB_OK)
    fail_in(path, &error);
  return model;
}

void tool_session_watch(tool_session *session, plumb_launch_callback on_launch, void *user) {
  plumb_context_close(session->context);
  uint64_t serialize = session->flags->serialize ? PLUMB_RUN_SERIALIZE : 0;
  uint64_t seeded = session->flags->seed ? PLUMB_RUN_SEEDED : 0;
  plumb_context_options options = {.size = sizeof options,
                                   .flags = session->run_flags | serialize | seeded,
                                   .function = session->flags->function,
                                   .on_launch = on_launch,
                                   .user = user,
                                   .seed = session->seed};
  plumb_error error;
  if (plumb_context_open(session->model, &options, &session->context, &error) != PLUMB_OK)
    fail_in(session->module, &error);
  session->function = plumb_context_function(session->context);
  session->with_state = tool_with_state(session->function);
  plumb_context_set_state(session->context, session->state);
}

static void print_device(void *cpu_threads, const plumb_device_info *device) {
  if (strcmp(device->id, "cpu") == 0) printf("cpu: %zu threads\n", *(size_t *)cpu_threads);
  else printf("%s: %s%s\n", device->id, device->description, device->software ? ", software" : "");
}

static _Noreturn void list_devices(void) {
  plumb_pool *pool;
  plumb_error error;
  if (plumb_pool_open(NULL, &pool, &error) != PLUMB_OK) tool_fail("%s", error.message);
  size_t threads = plumb_pool_threads(pool);
  plumb_pool_close(pool);
  plumb_list_devices(print_device, &threads);
  exit(tool_finish(TOOL_EXIT_SUCCESS));
}

char *tool_describe_device(const plumb_model_info *info) {
  return tool_format("%s (%s)%s%s", info->device_id, info->variant,
                     *info->device_description ? ": " : "", info->device_description);
}

static uint64_t mode_flags(const tool_run_flags *flags) {
  bool is_mapped = flags->module_mode && strcmp(flags->module_mode, "mmap") == 0;
  // A module that the tool holds in its own memory needs no second copy.
  return is_mapped || flags->compiled.data ? PLUMB_OPEN_MAP : 0;
}

static uint64_t seed_of(const char *text) {
  char *end;
  errno = 0;
  uint64_t seed = strtoull(text, &end, 10);
  if (!isdigit((unsigned char)*text) || *end || errno)
    tool_fail("--seed takes a whole number from 0 to 2^64 - 1, not '%s'", text);
  return seed;
}

tool_session tool_session_open(const tool_run_flags *flags, uint64_t open_flags) {
  if (flags->list_devices) list_devices();
  if (!flags->modules.count) tool_fail("no --module is given; see --help");
  if (flags->modules.count > 1)
    tool_fail("--module is given twice, but Plumb runs one module at a time");
  tool_session session = {.flags = flags, .module = flags->modules.items[0]};
  if (flags->seed) session.seed = seed_of(flags->seed);
  plumb_options options = {.size = sizeof options,
                           .flags = open_flags | mode_flags(flags),
                           .variant = flags->variant,
                           .threads = (size_t)flags->threads,
                           .pipeline_cache = flags->pipeline_cache,
                           .parameters = flags->parameters.items,
                           .parameter_count = flags->parameters.count};
  choose_device(flags->device, &options);
  double start_ms = tool_now_ms();
  session.model = open_model(session.module, flags->compiled, &options);
  tool_session_watch(&session, NULL, NULL);
  session.load_ms = tool_now_ms() - start_ms;
  const plumb_model_info *info = plumb_model_describe(session.model);
  if (!flags->function && info->function_count > 1)
    tool_fail("%s has %zu functions; choose one with --function", session.module,
              info->function_count);
  if (options.device && strcmp(options.device, "auto") == 0)
    tool_note(tool_format("--device=auto chose %s", tool_describe_device(info)));
  return session;
}

void tool_require_every_input(const tool_session *session, tool_binding inputs) {
  for (size_t i = 0; i < session->function->input_count; i++)
    if (!inputs.tensors[i].type)
      tool_fail("%s takes %zu inputs, and no --input gives number %zu (%s)", session->module,
                session->function->input_count, i,
                tool_describe_slot(session->function->inputs[i]));
}

void tool_session_rewind(tool_session *session, const plumb_tensor *inputs) {
  if (!session->function->uses_state) return;
  plumb_error error;
  if (tool_rewind_state(session->model, session->function, inputs, &session->state, &error) !=
      PLUMB_OK)
    fail_in(session->module, &error);
  plumb_context_set_state(session->context, session->state);
}

void tool_session_run(tool_session *session, const plumb_tensor *inputs) {
  plumb_error error;
  if (plumb_context_run(session->context, inputs, session->function->input_count, &error) !=
      PLUMB_OK)
    fail_in(session->module, &error);
}

plumb_tensor *tool_session_upload(tool_session *session, const plumb_tensor *inputs) {
  plumb_tensor *uploaded = tool_allocate(session->with_state->input_count, sizeof *uploaded);
  memcpy(uploaded, inputs, session->with_state->input_count * sizeof *uploaded);
  plumb_error error;
  for (size_t i = 0; i < session->function->input_count; i++)
    if (plumb_context_upload(session->context, i, &inputs[i], &uploaded[i], &error) != PLUMB_OK)
      fail_in(session->module, &error);
  return uploaded;
}

void tool_session_close(tool_session *session) {
  if (session->flags->print_statistics)
    tool_note(tool_format("weights %" PRIu64 " bytes, arena %zu bytes, peak resident %" PRId64
                          " bytes",
                          plumb_model_describe(session->model)->weight_bytes,
                          plumb_context_arena_bytes(session->context), tool_peak_rss_bytes()));
  plumb_context_close(session->context);
  plumb_state_destroy(session->state);
  plumb_model_close(session->model);
}
