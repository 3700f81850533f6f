// Opens a module with mended checksums, reads all that it says, and evaluates its programs.
// No kernel ever runs: in its place, the first and last byte that it may touch are read, and the
// sanitizers judge that. The GPUs' drivers are replaced by one that works in the host's memory.
//
// Seeds: plumb
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "devices/gpu/driver.h"
#include "program/context.h"
#include "support/checksum.h"
#include "support/fail.h"

#pragma clang diagnostic ignored "-Wunused-parameter"

enum {
  LARGEST_ALLOCATION = 256 << 10,
  MOST_HELD = 16 << 20,
  MOST_TENSORS = 40,
  MOST_FUNCTIONS = 3,
  MOST_BATCHES = 40,  // Of one run, which is then cancelled.
  PATIENCE_MICROSECONDS = 20 * 1000,
  WINDOW = 64,  // The bytes that one mutation chooses among.
};

static size_t held, batches;
static plumb_context *volatile running;
static volatile char sink;

static void need(bool condition) {
  if (!condition) abort();
}

static void touch(const char *data, int64_t begin, int64_t end) {
  if (begin < end) sink = (char)(data[begin] + data[end - 1]);
}

static void touch_text(const char *text) { touch(text, 0, (int64_t)strlen(text) + 1); }

static void touch_texts(const char *const *texts, size_t count) {
  for (size_t i = 0; i < count; i++) touch_text(texts[i]);
}

// A failure has a sentence of one line, and the next gets no help from it.
static bool succeeds(plumb_status status, plumb_error *error) {
  need(status != PLUMB_INTERNAL && !strchr(error->message, '\n'));
  need(status == PLUMB_OK || *error->message);
  *error->message = 0;
  return status == PLUMB_OK;
}

// ---- Memory, whose every i64 starts as 1, so that loops run and sizes from data are small ----

static void *allocate(void *user, size_t size, size_t alignment) {
  unsigned char *data = NULL;
  if (size > LARGEST_ALLOCATION || held > MOST_HELD) return NULL;
  need(!posix_memalign((void **)&data, alignment, size));
  held += size;
  memset(data, 0, size);
  for (size_t i = 0; i < size && i < 1024; i += sizeof(int64_t)) data[i] = 1;
  return data;
}

static void release(void *user, void *data, size_t size) {
  held -= size;
  free(data);
}

static const plumb_allocator allocator = {allocate, release};

// ---- The devices ----

static void count_batch(void) {
  if (++batches > MOST_BATCHES) plumb_context_cancel(running);
}

static plumb_status run_on_cpu(const plumb_executable *executable, const plumb_batch *batch,
                               plumb_error *error) {
  const plumb_address *addresses = running->plan.addresses.data;
  for (const plumb_batch_step *s = batch->steps; s && s < batch->steps + batch->step_count; s++) {
    plumb_batch alone = *batch;
    alone.steps = s;
    alone.step_count = 1;
    if (s->kernel < PLUMB_BUILT_IN_KERNELS) (void)plumb_cpu_device.run(executable, &alone, error);
    for (size_t i = s->first_pointer; i < s->first_pointer + s->pointer_count; i++)
      touch(addresses[i].storage->data, addresses[i].begin, addresses[i].end);
  }
  touch(batch->scratch, 0, (int64_t)batch->scratch_size);
  count_batch();
  return PLUMB_OK;
}

static bool gpu_connect(plumb_gpu *gpu, plumb_error *why) {
  gpu->device_count = 1;
  gpu->max_buffer_bytes = 4096;  // So that the weights need several buffers.
  gpu->can_update = true;
  return true;
}

static plumb_status gpu_allocate(plumb_gpu *gpu, uint64_t size, bool staging,
                                 plumb_gpu_memory *memory, plumb_error *error) {
  char *data = allocate(NULL, size, PLUMB_GPU_ALIGNMENT);
  if (!data) return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "the device is full");
  *memory = (plumb_gpu_memory){(uintptr_t)data, size, staging ? data : NULL};
  return PLUMB_OK;
}

static char *data_of(const plumb_gpu_memory *memory) { return (char *)(uintptr_t)memory->handle; }

static void gpu_release(plumb_gpu *gpu, const plumb_gpu_memory *memory) {
  release(NULL, data_of(memory), memory->backing);
}

static plumb_status gpu_build(plumb_gpu *gpu, plumb_device_kernel *kernel, plumb_error *error) {
  (void)((const volatile char *)kernel->code.data)[kernel->code.size - 1];
  return PLUMB_OK;
}

static plumb_status gpu_launch(const plumb_gpu_command *launch, plumb_error *error) {
  for (const plumb_gpu_span *s = launch->spans; s < launch->spans + launch->span_count; s++)
    touch(data_of(s->memory), s->begin, s->end);
  uint32_t words[1 + 2 * PLUMB_GPU_MAX_ARGUMENTS];
  plumb_status status = plumb_gpu_fill_words(launch, words, error);
  uint32_t count = plumb_gpu_descriptor_count(launch->kernel->source);
  for (uint32_t i = 0; status == PLUMB_OK && i < count; i++) {
    plumb_gpu_span all;
    status = plumb_gpu_descriptor_range(launch, i, PLUMB_GPU_ALIGNMENT, words, &all, error);
    if (status == PLUMB_OK) touch(data_of(all.memory), all.begin, all.end);
  }
  return status;
}

static plumb_status gpu_perform(plumb_gpu *gpu, void *stream, plumb_gpu_list list,
                                uint64_t *nanoseconds, plumb_error *error) {
  if (nanoseconds) *nanoseconds = 1;
  plumb_status status = PLUMB_OK;
  for (size_t i = 0; status == PLUMB_OK && i < list.count; i++) {
    const plumb_gpu_command *c = &list.commands[i];
    if (c->action == PLUMB_GPU_LAUNCH) {
      status = gpu_launch(c, error);
      continue;
    }
    char *to = data_of(c->spans[0].memory) + c->spans[0].begin;
    size_t length = (size_t)(c->spans[0].end - c->spans[0].begin);
    if (c->action == PLUMB_GPU_POISON) memset(to, 0xff, length);
    else memcpy(to, data_of(c->spans[1].memory) + c->spans[1].begin, length);
  }
  count_batch();
  return status;
}

static plumb_status gpu_record(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                               plumb_error *error) {
  need(slot < PLUMB_GPU_RECORDINGS);
  return gpu_perform(gpu, stream, list, NULL, error);
}

static void gpu_describe(plumb_gpu *gpu, long ordinal, plumb_gpu_info *facts) {}
static bool gpu_supports(plumb_gpu *gpu, long ordinal, plumb_error *why) { return true; }
static void gpu_close(plumb_gpu *gpu) {}
static void gpu_destroy(plumb_gpu *gpu, const plumb_device_kernel *kernel) {}
static void gpu_close_stream(plumb_gpu *gpu, void *stream) {}
static plumb_status gpu_open(plumb_gpu *gpu, const plumb_options *options, plumb_error *error) {
  return PLUMB_OK;
}
static plumb_status gpu_open_stream(plumb_gpu *gpu, void *stream, plumb_error *error) {
  return PLUMB_OK;
}
static plumb_status gpu_replay(plumb_gpu *gpu, void *stream, size_t slot, plumb_error *error) {
  return PLUMB_OK;
}

#define DRIVER(name, addressable)       \
  {PLUMB_GPU_DEVICE(name, addressable), \
   sizeof(plumb_gpu),                   \
   .connect = gpu_connect,              \
   .describe = gpu_describe,            \
   .supports = gpu_supports,            \
   .open = gpu_open,                    \
   .close = gpu_close,                  \
   .allocate = gpu_allocate,            \
   .release = gpu_release,              \
   .build = gpu_build,                  \
   .destroy = gpu_destroy,              \
   .open_stream = gpu_open_stream,      \
   .close_stream = gpu_close_stream,    \
   .record = gpu_record,                \
   .update = gpu_record,                \
   .replay = gpu_replay,                \
   .perform = gpu_perform}

// With these defined, the linker takes none of the real ones, which would run mutated kernels.
const plumb_gpu_driver plumb_cuda_driver = DRIVER("cuda", true);
const plumb_gpu_driver plumb_vulkan_driver = DRIVER("vulkan", false);
const plumb_gpu_driver plumb_metal_driver = DRIVER("metal", false);

// ---- What an application does ----

static void read_tensor_infos(const plumb_tensor_info *const *tensors, size_t count) {
  for (size_t i = 0; i < count; i++) {
    need(plumb_type_size(tensors[i]->type) && plumb_type_size(tensors[i]->source_type));
    touch_text(tensors[i]->name);
    touch_texts(tensors[i]->dimensions, PLUMB_MAX_RANK);
  }
}

static void read_info(const plumb_model_info *m) {
  const char *texts[] = {m->compiler_version, m->compiler_flags, m->precision, m->source_name,
                         m->source_hash,      m->variant,        m->device_id, m->graph_hash};
  touch_texts(texts, sizeof texts / sizeof *texts);
  touch_texts(m->metadata_keys, m->metadata_count);
  touch_texts(m->metadata_values, m->metadata_count);
  for (size_t i = 0; i < m->function_count; i++) {
    const plumb_function_info *f = m->functions[i];
    touch_texts(f->symbols, f->symbol_count);
    touch_texts(f->conditions, f->condition_count);
    read_tensor_infos(f->inputs, f->input_count);
    read_tensor_infos(f->results, f->result_count);
    read_tensor_infos(f->state_inputs, f->state_input_count);
    read_tensor_infos(f->state_results, f->state_result_count);
  }
  read_tensor_infos(m->variables, m->variable_count);
}

static void read_tensor(const plumb_tensor *tensor) {
  need(!tensor->type || plumb_tensor_bytes(tensor) == tensor->size);
  touch(tensor->data, 0, (int64_t)tensor->size);
}

static void watch(void *user, const plumb_launch_event *event) {
  touch_text(event->kernel);
  touch_texts(event->nodes, event->node_count);
  for (size_t i = 0; i < event->value_count; i++) {
    const plumb_launch_value *value = event->values[i];
    touch_texts((const char *[]){value->name, value->layout, value->shape_text}, 3);
    need(value->source_rank <= PLUMB_MAX_RANK);
    read_tensor(&value->tensor);
  }
}

// One that is too large gets no data, and is refused for that.
static void give_data(plumb_tensor *tensor) {
  tensor->data = tensor->size ? allocate(NULL, tensor->size, 64) : NULL;
}

static void free_tensors(const plumb_tensor *tensors, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (tensors[i].data) release(NULL, tensors[i].data, tensors[i].size);
}

static void run_into(plumb_context *c, const plumb_tensor *inputs, plumb_error *error) {
  size_t input_count = c->info->input_count, count = c->info->result_count;
  plumb_tensor results[MOST_TENSORS];
  if (!succeeds(plumb_context_result_shapes(c, inputs, input_count, results, count, error), error))
    return;
  for (size_t i = 0; i < count; i++) give_data(&results[i]);
  succeeds(plumb_context_run_into(c, inputs, input_count, results, count, error), error);
  free_tensors(results, count);
}

static void run(plumb_context *c, int64_t extent, bool into, plumb_error *error) {
  const plumb_function_info *f = plumb_context_function(c);
  plumb_tensor inputs[MOST_TENSORS];
  for (size_t i = 0; i < f->input_count; i++) {
    const plumb_tensor_info *info = f->inputs[i];
    inputs[i] = (plumb_tensor){into ? info->type : info->source_type, info->rank};
    for (size_t k = 0; k < info->rank; k++)
      inputs[i].shape[k] = info->shape[k] < 0 ? extent : info->shape[k];
    inputs[i].size = plumb_tensor_bytes(&inputs[i]);
    give_data(&inputs[i]);
  }
  batches = 0;
  if (into) run_into(c, inputs, error);
  else if (succeeds(plumb_context_run(c, inputs, f->input_count, error), error))
    for (size_t i = 0; i < f->result_count; i++) read_tensor(plumb_context_result(c, i));
  free_tensors(inputs, f->input_count);
}

// Takes a few steps, so that a plan is updated, and then reads a copy of the state.
static void use_state(plumb_model *model, plumb_context *c, plumb_error *error) {
  plumb_state *state, *copy;
  if (!succeeds(plumb_state_create(model, 6, &state, error), error)) return;
  plumb_context_set_state(c, state);
  for (int i = 0; i < 4; i++) run(c, 1, i % 2, error);
  succeeds(plumb_state_truncate(state, 1, error), error);
  run(c, 2, false, error);
  succeeds(plumb_state_copy(state, &copy, error), error);
  for (size_t i = 0; copy && i < plumb_model_describe(model)->variable_count; i++) {
    char data[1024];
    plumb_tensor value = {.data = data, .size = sizeof data};
    succeeds(plumb_state_get(copy, i, &value, error), error);
  }
  plumb_context_set_state(c, NULL);
  plumb_state_destroy(copy);
  plumb_state_destroy(state);
}

static void use_context(plumb_model *model, plumb_context_options options, plumb_error *error) {
  plumb_context *c;
  if (!succeeds(plumb_context_open(model, &options, &c, error), error)) return;
  running = c;
  if (c->info->input_count <= MOST_TENSORS && c->info->result_count <= MOST_TENSORS) {
    run(c, options.on_launch ? 2 : 0, false, error);
    run(c, 5, !options.on_launch, error);
    if (c->info->uses_state) use_state(model, c, error);
  }
  running = NULL;
  plumb_context_close(c);
}

static void use_model(plumb_bytes module, const char *device, plumb_error *error) {
  plumb_options options = {sizeof options, .device = device, .threads = 1, .allocator = allocator};
  plumb_model *model;
  if (!succeeds(plumb_model_open_memory(module.data, module.size, &options, &model, error), error))
    return;
  plumb_device inert = plumb_cpu_device;
  inert.run = run_on_cpu;
  if (model->device == &plumb_cpu_device) model->device = &inert;
  const plumb_model_info *info = plumb_model_describe(model);
  read_info(info);
  for (size_t i = 0; i < info->function_count && i < MOST_FUNCTIONS; i++) {
    plumb_context_options plain = {sizeof plain, 0, info->functions[i]->name, .overtaking = 4};
    use_context(model, plain, error);
    use_context(model,
                (plumb_context_options){sizeof plain, PLUMB_RUN_POISON, plain.function, watch},
                error);
  }
  plumb_model_close(model);
}

// As plumb-dump-module does.
static bool load_every_variant(plumb_bytes bytes, plumb_error *error) {
  plumb_loaded_module module = {.arena.allocator = allocator};
  plumb_module_origin origin = {
      .memory = bytes, .whole = true, .in_place = true, .verify_weights = true};
  bool loaded = succeeds(plumb_module_load(&module, &origin, error), error);
  for (size_t i = 0; loaded && i < module.contents.variant_count; i++)
    succeeds(plumb_module_load_programs(&module, i, error), error);
  plumb_module_unload(&module);
  return loaded;
}

// ---- libFuzzer ----

static void mend_checksums(unsigned char *bytes, size_t size) {
  plumb_module_header *header = (plumb_module_header *)bytes;
  if (size < sizeof *header) return;
  uint64_t weights = header->weight_offset;
  if (sizeof *header <= weights && weights <= size) {
    header->body_checksum = plumb_checksum_of(header + 1, weights - sizeof *header);
    header->weight_checksum = plumb_checksum_of(bytes + weights, size - weights);
  }
  header->header_checksum = plumb_checksum_of(header, sizeof *header - sizeof(uint64_t));
}

// A program may loop for ever without reaching a device.
static void lose_patience(int number) { plumb_context_cancel(running); }

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = lose_patience, .sa_flags = SA_RESTART},
            NULL);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct timeval patience = {0, PATIENCE_MICROSECONDS};
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){patience, patience}, NULL);
  unsigned char *copy = NULL;
  need(!posix_memalign((void **)&copy, PLUMB_SEGMENT_ALIGNMENT, size));
  mend_checksums(memcpy(copy, data, size), size);
  plumb_bytes module = {copy, size};
  plumb_error error = {0};
  if (load_every_variant(module, &error)) {
    use_model(module, "cpu", &error);
    use_model(module, "auto", &error);
  }
  free(copy);
  need(held == 0);
  return 0;
}

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

// Changes the first small word, which is likely a length or an index, by one.
static void nudge(uint8_t *window, int step) {
  size_t at = 0;
  while (at + 4 < WINDOW && (window[at + 1] || window[at + 2] || window[at + 3])) at += 4;
  window[at] = (uint8_t)(window[at] + step);
}

// Code and weights are never looked into, and moving any byte would break every offset across it.
// So most mutations stay within a window of the header and the contents.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  plumb_module_header header = {0};
  if (size >= sizeof header) memcpy(&header, data, sizeof header);
  if (seed % 32 == 0 || header.code_offset < WINDOW || header.code_offset > size)
    return LLVMFuzzerMutate(data, size, capacity);
  uint8_t *window = data + seed / 32 % (header.code_offset - WINDOW + 1) / 4 * 4;
  if (seed % 2) nudge(window, seed % 4 == 1 ? 1 : -1);
  else LLVMFuzzerMutate(window, WINDOW, WINDOW);
  return size;
}
