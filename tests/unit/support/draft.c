// draft.c: builds, writes and opens the modules of draft.h.
#include "draft.h"

#include "module/header.h"
#include "support/checksum.h"

static const plumb_module_buffer draft_buffers[] = {{PLUMB_BUFFER_INPUT, 0},
                                                    {PLUMB_BUFFER_RESULT, 0},
                                                    {PLUMB_BUFFER_WEIGHT, 0},
                                                    {PLUMB_BUFFER_ARENA, 0},
                                                    {PLUMB_BUFFER_RESULT, 1}};
static const float draft_weight[] = {3, 1};

size_t emit(draft *d, plumb_opcode opcode, uint32_t a, uint32_t b, uint32_t c) {
  d->instructions[d->program.instruction_count] = (plumb_instruction){opcode, a, b, c, ZERO, ZERO};
  return d->program.instruction_count++;
}

uint32_t compute(draft *d, plumb_opcode opcode, uint32_t b, uint32_t c) {
  emit(d, opcode, d->program.register_count, b, c);
  return d->program.register_count++;
}

uint32_t constant(draft *d, int64_t value) {
  return compute(d, PLUMB_DO_CONSTANT, (uint32_t)value, (uint32_t)((uint64_t)value >> 32));
}

void barrier(draft *d) { emit(d, PLUMB_DO_BARRIER, 0, 0, 0); }

plumb_module_launch *launch(draft *d, plumb_kernel_function *kernel, uint32_t work, uint32_t to,
                            uint32_t from, uint32_t integer) {
  uint32_t i = (uint32_t)d->program.launch_count++;
#ifdef __x86_64__
  d->image[i] = (trampoline){{0x000225ff, 0}, kernel};  // jmp *2(%rip)
#else
  d->image[i] = (trampoline){{0x58000050, 0xd61f0200}, kernel};  // ldr x16, .+8; br x16
#endif
  d->kernels[i] = (plumb_module_kernel){"step", i * sizeof(trampoline)};
  d->variants[0].kernel_count = i + 1;
  d->variants[0].image.size = (i + 1) * sizeof(trampoline);
  d->bindings[i][0] = (plumb_module_binding){to, ZERO, ZERO, d->bytes, true};
  d->bindings[i][1] = (plumb_module_binding){from, ZERO, ZERO, d->bytes, false};
  d->bindings[i][2] =
      (plumb_module_binding){WEIGHT, ZERO, ZERO, constant(d, sizeof draft_weight), false};
  d->integers[i] = integer;
  d->launches[i] = (plumb_module_launch){i, work, ZERO, d->bindings[i], 3, &d->integers[i], 1};
  emit(d, PLUMB_DO_LAUNCH, i, 0, 0);
  return &d->launches[i];
}

int start_draft(void **state) {
  static const plumb_module_dimension length = {-1, 0, "length"};
  static const char *const symbols[] = {"length"};
  draft *d = *state = calloc(1, sizeof *d);
  if (!d) return -1;
  d->inputs[0] = (plumb_module_tensor){"x", PLUMB_F32, PLUMB_F32, &length, 1};
  d->results[0] = (plumb_module_tensor){"y", PLUMB_F32, PLUMB_F32, &length, 1};
  d->function = (plumb_module_function){"main", d->inputs, d->results, 1, 1, symbols, 1};
  d->weights[0] = (plumb_bytes){draft_weight, sizeof draft_weight};
  d->program = (plumb_module_program){.register_count = 2,
                                      .instructions = d->instructions,
                                      .buffers = draft_buffers,
                                      .buffer_count = ARENA + 1,
                                      .launches = d->launches,
                                      .lists = d->lists,
                                      .list_length = 2};
  d->variants[0] = (plumb_module_variant){"plain",
                                          "cpu",
                                          PLUMB_ARCHITECTURE,
                                          .image = {d->image},
                                          .kernels = d->kernels,
                                          .programs = &d->program};
  d->description = (plumb_module_description){.functions = &d->function,
                                              .function_count = 1,
                                              .weights = d->weights,
                                              .weight_count = 1,
                                              .variants = d->variants,
                                              .variant_count = 1};
  d->bytes = compute(d, PLUMB_DO_MULTIPLY, LENGTH, constant(d, sizeof(float)));
  emit(d, PLUMB_DO_RESULT, Y, 0, 0);
  emit(d, PLUMB_DO_ALLOCATE, ARENA, d->bytes, 0);
  return 0;
}

int end_draft(void **state) {
  free(((draft *)*state)->file);
  free(*state);
  return 0;
}

static bool append_to_file(void *user, const void *data, size_t size) {
  draft *d = user;
  unsigned char *larger = realloc(d->file, d->file_size + size);
  if (!larger) return false;
  d->file = larger;
  memcpy(d->file + d->file_size, data, size);
  d->file_size += size;
  return true;
}

void write_draft(draft *d) {
  d->file_size = 0;
  assert_true(plumb_write_module(&d->description, (plumb_sink){append_to_file, d}));
}

plumb_model *open_draft(draft *d, size_t threads) {
  write_draft(d);
  plumb_options options = {.size = sizeof options, .threads = threads};
  plumb_model *model = NULL;
  plumb_error error;
  if (plumb_model_open_memory(d->file, d->file_size, &options, &model, &error) != PLUMB_OK)
    fail_msg("%s", error.message);
  return model;
}

plumb_context *open_context(plumb_model *model, uint64_t flags) {
  plumb_context_options options = {.size = sizeof options, .flags = flags};
  plumb_context *context = NULL;
  assert_int_equal(plumb_context_open(model, &options, &context, NULL), PLUMB_OK);
  return context;
}

plumb_tensor floats(float *data, int64_t length) {
  return (plumb_tensor){PLUMB_F32, 1, {length}, data, (size_t)length * sizeof *data};
}

plumb_status run_floats(plumb_model *model, float *x, float *y, int64_t length,
                        plumb_error *error) {
  plumb_tensor input = floats(x, length), result = floats(y, length);
  return plumb_model_run(model, &input, 1, &result, 1, error);
}

void assert_error_contains(const plumb_error *error, const char *words) {
  if (!strstr(error->message, words)) fail_msg("\"%s\" does not say \"%s\"", error->message, words);
}

void save(const char *path, const char *mode, const void *data, size_t size) {
  FILE *file = fopen(path, mode);
  assert_true(file && fwrite(data, 1, size, file) == size);
  assert_true(file && fclose(file) == 0);
}

void affine(KERNEL_PARAMETERS) {
  const float *from = pointers[1], *weight = pointers[2];
  for (int64_t i = begin; i < end; i++) ((float *)pointers[0])[i] = weight[0] * from[i] + weight[1];
}

void affine_twice(draft *d) {
  launch(d, affine, LENGTH, ARENA, X, ZERO);
  barrier(d);
  launch(d, affine, LENGTH, Y, ARENA, ZERO);
}

void save_draft(draft *d, char *path_pattern) {
  write_draft(d);
  close(mkstemp(path_pattern));
  save(path_pattern, "wb", d->file, d->file_size);
}

const char *output_of(const char *command, const char *path) {
  static char text[1 << 14];
  setenv("FILE", path, 1);
  FILE *output = popen(command, "r");  // NOLINT(bugprone-command-processor,cert-env33-c)
  size_t length = output ? fread(text, 1, sizeof text - 1, output) : 0;
  text[length] = 0;
  if (output) pclose(output);
  return text;
}

void update_checksums(void *file) {
  plumb_module_header *header = file;
  header->body_checksum = plumb_checksum_of(header + 1, header->weight_offset - sizeof *header);
  header->header_checksum = plumb_checksum_of(header, sizeof *header - sizeof(uint64_t));
}

static void *counted_allocate(void *user, size_t size, size_t alignment) {
  allocation_counts *counts = user;
  if (++counts->calls == counts->failing_call) return NULL;
  counts->held += size;
  return aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
}

static void counted_release(void *user, void *memory, size_t size) {
  ((allocation_counts *)user)->held -= size;
  free(memory);
}

plumb_allocator counted_allocator(allocation_counts *counts) {
  return (plumb_allocator){counted_allocate, counted_release, counts};
}
