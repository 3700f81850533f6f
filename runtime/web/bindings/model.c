// model.c: opens the instance's model, and runs it. A call that fails returns its status, and
// leaves its sentence in `error`.
#include <string.h>

#include "devices/cpu/processor.h"
#include "devices/device.h"
#include "module/module.h"
#include "support/checksum.h"
#include "support/fail.h"
#include "web/bindings/bindings.h"

static plumb_model *model;
static plumb_error error;
static uint64_t runs;  // The functions share one sequence of draws.

// A call that creates an object leaves it here.
static union {
  plumb_context *context;
  plumb_state *state;
  void *address;
} created;

PLUMB_EXPORT("message") const char *plumb_web_message(void) { return error.message; }
PLUMB_EXPORT("created") void *plumb_web_created(void) { return created.address; }

PLUMB_EXPORT("allocate") void *plumb_web_allocate(double size) {
  return size <= PTRDIFF_MAX ? plumb_os_allocate((size_t)size, PLUMB_HEAP_ALIGNMENT) : NULL;
}

PLUMB_EXPORT("release") void plumb_web_release(void *memory) {
  if (memory) plumb_os_release(memory, 0);
}

// ---- Opening ----

// The length of the module that starts with these bytes, or 0 if they are no intact header.
// Content-Length cannot tell it, since a server may compress the module or send it in chunks.
PLUMB_EXPORT("moduleSize")
double plumb_web_module_size(const plumb_module_header *header, size_t length) {
  if (length < sizeof *header) return 0;
  uint64_t sum = plumb_checksum_of(header, offsetof(plumb_module_header, header_checksum));
  return sum == header->header_checksum ? (double)header->size : 0;
}

PLUMB_IMPORT("takeImage")
void plumb_host_take_image(const void *image, size_t size, size_t kernels);

static bool has_webassembly(const plumb_module_description *contents) {
  for (size_t i = 0; i < contents->variant_count; i++)
    if (strcmp(contents->variants[i].architecture, PLUMB_ARCHITECTURE) == 0) return true;
  return false;
}

// Gives JavaScript the image of the variant that `open` will choose, for it to compile.
PLUMB_EXPORT("findImage") plumb_status plumb_web_find_image(const char *path, const char *variant) {
  plumb_loaded_module module = {0};
  plumb_module_origin origin = {.path = path, .whole = true, .in_place = true};
  plumb_options options = {.device = "cpu", .variant = variant};
  plumb_choice choice = {.contents = &module.contents, .options = &options};
  plumb_status status = plumb_module_load(&module, &origin, &error);
  if (status == PLUMB_OK && !has_webassembly(&module.contents))
    status = plumb_fail(&error, PLUMB_UNSUPPORTED,
                        "%s has no WebAssembly code; compile the model with --triple=wasm32", path);
  if (status == PLUMB_OK) status = plumb_choose_variant(&choice, path, &error);
  if (status == PLUMB_OK && choice.variant->initializer_count)
    status = plumb_fail(&error, PLUMB_UNSUPPORTED,
                        "%s takes its weights from a file, which the runtime for the web cannot "
                        "read; compile it with --parameters",
                        path);
  if (status == PLUMB_OK)
    plumb_host_take_image(choice.variant->image.data, choice.variant->image.size,
                          choice.variant->kernel_count);
  plumb_module_unload(&module);
  return status;
}

PLUMB_EXPORT("open") plumb_status plumb_web_open(const char *path, const char *variant) {
  plumb_options options = {.size = sizeof options,
                           .flags = PLUMB_OPEN_MAP | PLUMB_OPEN_VERIFY_WEIGHTS,
                           .device = "cpu",
                           .variant = variant};
  plumb_status status = plumb_model_open(path, &options, &model, &error);
  if (status == PLUMB_OK) plumb_web_describe(plumb_model_describe(model));
  return status;
}

// ---- Running ----

PLUMB_EXPORT("openContext")
plumb_status plumb_web_open_context(const char *function, bool is_seeded, uint64_t seed) {
  plumb_context_options options = {.size = sizeof options,
                                   .flags = is_seeded ? PLUMB_RUN_SEEDED : 0,
                                   .function = function,
                                   .seed = seed};
  return plumb_context_open(model, &options, &created.context, &error);
}

PLUMB_EXPORT("run")
plumb_status plumb_web_run(plumb_context *context, plumb_state *state, const plumb_tensor *inputs,
                           size_t input_count) {
  plumb_context_set_state(context, state);
  plumb_context_set_run_number(context, runs);
  plumb_status status = plumb_context_run(context, inputs, input_count, &error);
  runs += status == PLUMB_OK;
  return status;
}

PLUMB_EXPORT("result")
const plumb_tensor *plumb_web_result(const plumb_context *context, size_t index) {
  return plumb_context_result(context, index);
}

// ---- State ----

PLUMB_EXPORT("createState") plumb_status plumb_web_create_state(size_t capacity) {
  return plumb_state_create(model, capacity, &created.state, &error);
}

PLUMB_EXPORT("copyState") plumb_status plumb_web_copy_state(plumb_state *state) {
  return plumb_state_copy(state, &created.state, &error);
}

PLUMB_EXPORT("destroyState") void plumb_web_destroy_state(plumb_state *state) {
  plumb_state_destroy(state);
}

PLUMB_EXPORT("stateLength") double plumb_web_state_length(const plumb_state *state) {
  return plumb_state_length(state);
}

PLUMB_EXPORT("stateCapacity") double plumb_web_state_capacity(const plumb_state *state) {
  return plumb_state_capacity(state);
}

PLUMB_EXPORT("truncateState")
plumb_status plumb_web_truncate_state(plumb_state *state, size_t length) {
  return plumb_state_truncate(state, length, &error);
}

PLUMB_EXPORT("resetState") plumb_status plumb_web_reset_state(plumb_state *state) {
  return plumb_state_reset(state, &error);
}

// Gives `out`, which has no data yet, a copy of the variable. The caller releases that.
PLUMB_EXPORT("getVariable")
plumb_status plumb_web_get_variable(plumb_state *state, size_t index, plumb_tensor *out) {
  plumb_status status = plumb_state_get(state, index, out, &error);
  if (status != PLUMB_SIZE_MISMATCH) return status;
  out->size = plumb_tensor_bytes(out);
  out->data = plumb_web_allocate(out->size);
  if (!out->data) return plumb_fail(&error, PLUMB_OUT_OF_MEMORY, "no memory to copy a variable");
  return plumb_state_get(state, index, out, &error);
}

PLUMB_EXPORT("setVariable")
plumb_status plumb_web_set_variable(plumb_state *state, size_t index, const plumb_tensor *value) {
  return plumb_state_set(state, index, value, &error);
}
