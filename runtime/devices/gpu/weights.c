// weights.c: uploads the weights that a variant uses, packed into buffers that one descriptor can
// span. Weights that share a descriptor in some launch go in the same buffer, even if that takes a
// second copy of one.
#include <string.h>

#include "devices/gpu/gpu.h"
#include "program/opcodes.h"
#include "support/fail.h"

const plumb_gpu_weight_buffer *plumb_gpu_find_weight_buffer(const plumb_gpu *gpu,
                                                            const uint32_t *weights, size_t count) {
  for (const plumb_gpu_weight_buffer *buffer = gpu->weight_buffers; buffer; buffer = buffer->next) {
    size_t found = 0;
    while (found < count && buffer->offsets[weights[found]] >= 0) found++;
    if (found == count) return buffer;
  }
  return NULL;
}

static uint64_t padded_size(const plumb_module_description *contents, uint32_t weight) {
  return plumb_heap_round(contents->weights[weight].size, PLUMB_GPU_ALIGNMENT);
}

static plumb_gpu_weight_buffer *add_weight_buffer(plumb_gpu *gpu, size_t weight_count) {
  size_t table = weight_count * sizeof(int64_t);
  plumb_gpu_weight_buffer *buffer = plumb_heap_allocate(&gpu->arena, 1, sizeof *buffer + table);
  if (!buffer) return NULL;
  memset(buffer->offsets, 0xff, table);
  buffer->next = gpu->weight_buffers;
  return gpu->weight_buffers = buffer;
}

static void assign_weights(plumb_gpu *gpu, const plumb_module_description *contents,
                           const uint32_t *weights, size_t count) {
  if (!count || plumb_gpu_find_weight_buffer(gpu, weights, count)) return;
  plumb_gpu_weight_buffer *buffer = gpu->weight_buffers;
  uint64_t length = buffer ? buffer->length + PLUMB_GPU_ALIGNMENT : 0;
  for (size_t i = 0; buffer && i < count; i++)
    if (buffer->offsets[weights[i]] < 0) length += padded_size(contents, weights[i]);
  if (!buffer || length > gpu->max_buffer_bytes)
    buffer = add_weight_buffer(gpu, contents->weight_count);
  for (size_t i = 0; buffer && i < count; i++) {
    if (buffer->offsets[weights[i]] >= 0) continue;
    buffer->offsets[weights[i]] = (int64_t)buffer->length;
    buffer->length += padded_size(contents, weights[i]);
  }
}

static void assign_launch_weights(plumb_gpu *gpu, const plumb_module_description *contents,
                                  const plumb_module_program *program,
                                  const plumb_module_launch *launch) {
  const plumb_module_kernel *kernel = &gpu->variant->kernels[launch->kernel];
  for (size_t i = 0; i < launch->binding_count; i++) {
    uint32_t weights[PLUMB_GPU_MAX_ARGUMENTS];
    size_t count = 0;
    for (size_t j = 0; j < launch->binding_count; j++) {
      plumb_module_buffer buffer = program->buffers[launch->bindings[j].buffer];
      if (buffer.kind == PLUMB_BUFFER_WEIGHT &&
          plumb_gpu_descriptor(kernel, j) == plumb_gpu_descriptor(kernel, i))
        weights[count++] = buffer.index;
    }
    assign_weights(gpu, contents, weights, count);
  }
}

static void assign_program_weights(plumb_gpu *gpu, const plumb_module_description *contents,
                                   const plumb_module_program *program) {
  for (size_t i = 0; i < program->launch_count; i++)
    assign_launch_weights(gpu, contents, program, &program->launches[i]);
  for (size_t i = 0; i < program->instruction_count; i++) {
    const plumb_instruction *instruction = &program->instructions[i];
    for (int k = 0; k < PLUMB_INSTRUCTION_OPERANDS; k++) {
      if (plumb_opcode_forms[instruction->opcode].roles[k] != PLUMB_ROLE_BUFFER) continue;
      const plumb_module_buffer *from =
          &program->buffers[plumb_instruction_operand(instruction, k)];
      if (from->kind == PLUMB_BUFFER_WEIGHT) assign_weights(gpu, contents, &from->index, 1);
    }
  }
}

static plumb_status upload_weights(plumb_queue *q, const plumb_module_description *contents,
                                   plumb_gpu_weight_buffer *buffer, plumb_error *error) {
  plumb_status status = plumb_gpu_reserve(q, &buffer->memory, buffer->length, false, error);
  for (size_t i = 0; status == PLUMB_OK && i < contents->weight_count; i++) {
    plumb_bytes weight = contents->weights[i];
    plumb_gpu_span to = plumb_gpu_bytes(&buffer->memory, buffer->offsets[i], (int64_t)weight.size);
    if (buffer->offsets[i] >= 0) status = plumb_gpu_upload(q, to, weight.data, error);
  }
  return status;
}

// The pages from the first of the buffer's weights to the last.
static plumb_bytes pages_of(const plumb_module_description *contents,
                            const plumb_gpu_weight_buffer *buffer) {
  uintptr_t begin = UINTPTR_MAX, end = 0, page = plumb_os_page_bytes();
  for (size_t i = 0; i < contents->weight_count; i++) {
    uintptr_t at = (uintptr_t)contents->weights[i].data, size = contents->weights[i].size;
    if (buffer->offsets[i] < 0) continue;
    if (at < begin) begin = at;
    if (at + size > end) end = at + size;
  }
  begin -= begin % page;
  return (plumb_bytes){(const void *)begin, (size_t)plumb_heap_round(end - begin, page)};
}

// Leaves the buffer's weights where they lie in the module's file, if the device can read them
// there.
static bool borrow_weights(plumb_gpu *gpu, const plumb_choice *choice,
                           plumb_gpu_weight_buffer *buffer) {
  const plumb_module_description *contents = choice->contents;
  if (!gpu->driver->borrow || !choice->is_mapped || !buffer->length) return false;
  plumb_bytes pages = pages_of(contents, buffer);
  if (pages.size > gpu->max_buffer_bytes || !gpu->driver->borrow(gpu, pages, &buffer->memory))
    return false;
  buffer->memory.size = pages.size;
  for (size_t i = 0; i < contents->weight_count; i++)
    if (buffer->offsets[i] >= 0)
      buffer->offsets[i] = (const char *)contents->weights[i].data - (const char *)pages.data;
  return true;
}

plumb_status plumb_gpu_load_weights(plumb_gpu *gpu, const plumb_choice *choice,
                                    plumb_error *error) {
  const plumb_module_description *contents = choice->contents;
  for (size_t i = 0; i < gpu->variant->program_count; i++)
    assign_program_weights(gpu, contents, &gpu->variant->programs[i]);
  if (gpu->arena.failed)
    return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to lay out the weights");
  if (!gpu->weight_buffers) return PLUMB_OK;
  plumb_queue *q = NULL;
  plumb_status status =
      plumb_gpu_queue.open(&gpu->base, (plumb_queue_bindings){0}, &gpu->arena, &q, error);
  plumb_gpu_enter(gpu);
  for (plumb_gpu_weight_buffer *buffer = gpu->weight_buffers; status == PLUMB_OK && buffer;
       buffer = buffer->next)
    if (!borrow_weights(gpu, choice, buffer)) status = upload_weights(q, contents, buffer, error);
  plumb_gpu_leave(gpu);
  if (q) plumb_gpu_queue.close(q);
  return status;
}
