// weights.c: the weights that a variant uses go to the device once, on shelves that one descriptor
// can span. Weights that share a descriptor in some launch share a shelf, even if that takes a
// second copy of one.
#include <string.h>

#include "devices/gpu/gpu.h"
#include "program/opcodes.h"
#include "support/fail.h"

const plumb_gpu_shelf *plumb_gpu_find_shelf(const plumb_gpu *gpu, const uint32_t *weights,
                                            size_t count) {
  for (const plumb_gpu_shelf *shelf = gpu->shelves; shelf; shelf = shelf->next) {
    size_t found = 0;
    while (found < count && shelf->offsets[weights[found]] >= 0) found++;
    if (found == count) return shelf;
  }
  return NULL;
}

static uint64_t room_for(const plumb_module_description *contents, uint32_t weight) {
  return plumb_heap_round(contents->weights[weight].size, PLUMB_GPU_ALIGNMENT);
}

static plumb_gpu_shelf *add_shelf(plumb_gpu *gpu, size_t weight_count) {
  size_t table = weight_count * sizeof(int64_t);
  plumb_gpu_shelf *shelf = plumb_pile_take(&gpu->pile, 1, sizeof *shelf + table);
  if (!shelf) return NULL;
  memset(shelf->offsets, 0xff, table);
  shelf->next = gpu->shelves;
  return gpu->shelves = shelf;
}

static void shelve(plumb_gpu *gpu, const plumb_module_description *contents,
                   const uint32_t *weights, size_t count) {
  if (!count || plumb_gpu_find_shelf(gpu, weights, count)) return;
  plumb_gpu_shelf *shelf = gpu->shelves;
  uint64_t length = shelf ? shelf->length + PLUMB_GPU_ALIGNMENT : 0;
  for (size_t i = 0; shelf && i < count; i++)
    if (shelf->offsets[weights[i]] < 0) length += room_for(contents, weights[i]);
  if (!shelf || length > gpu->reach) shelf = add_shelf(gpu, contents->weight_count);
  for (size_t i = 0; shelf && i < count; i++) {
    if (shelf->offsets[weights[i]] >= 0) continue;
    shelf->offsets[weights[i]] = (int64_t)shelf->length;
    shelf->length += room_for(contents, weights[i]);
  }
}

static void shelve_launch(plumb_gpu *gpu, const plumb_module_description *contents,
                          const plumb_module_program *program, const plumb_module_launch *launch) {
  const plumb_module_kernel *kernel = &gpu->variant->kernels[launch->kernel];
  for (size_t i = 0; i < launch->binding_count; i++) {
    uint32_t weights[PLUMB_GPU_MOST_ARGUMENTS];
    size_t count = 0;
    for (size_t j = 0; j < launch->binding_count; j++) {
      plumb_module_buffer buffer = program->buffers[launch->bindings[j].buffer];
      if (buffer.kind == PLUMB_BUFFER_WEIGHT &&
          plumb_gpu_descriptor(kernel, j) == plumb_gpu_descriptor(kernel, i))
        weights[count++] = buffer.index;
    }
    shelve(gpu, contents, weights, count);
  }
}

static void shelve_program(plumb_gpu *gpu, const plumb_module_description *contents,
                           const plumb_module_program *program) {
  for (size_t i = 0; i < program->launch_count; i++)
    shelve_launch(gpu, contents, program, &program->launches[i]);
  for (size_t i = 0; i < program->instruction_count; i++) {
    const plumb_instruction *instruction = &program->instructions[i];
    for (int k = 0; k < PLUMB_INSTRUCTION_OPERANDS; k++) {
      if (plumb_opcode_forms[instruction->opcode].roles[k] != PLUMB_ROLE_BUFFER) continue;
      const plumb_module_buffer *from =
          &program->buffers[plumb_instruction_operand(instruction, k)];
      if (from->kind == PLUMB_BUFFER_WEIGHT) shelve(gpu, contents, &from->index, 1);
    }
  }
}

static plumb_status fill_shelf(plumb_queue *q, const plumb_module_description *contents,
                               plumb_gpu_shelf *shelf, plumb_error *error) {
  plumb_status status = plumb_gpu_reserve(q, &shelf->memory, shelf->length, false, error);
  for (size_t i = 0; status == PLUMB_OK && i < contents->weight_count; i++) {
    plumb_bytes weight = contents->weights[i];
    plumb_gpu_span to = plumb_gpu_bytes(&shelf->memory, shelf->offsets[i], (int64_t)weight.size);
    if (shelf->offsets[i] >= 0) status = plumb_gpu_upload(q, to, weight.data, error);
  }
  return status;
}

// The pages from the first of the shelf's weights to the last.
static plumb_bytes pages_of(const plumb_module_description *contents,
                            const plumb_gpu_shelf *shelf) {
  uintptr_t begin = UINTPTR_MAX, end = 0, page = plumb_os_page_bytes();
  for (size_t i = 0; i < contents->weight_count; i++) {
    uintptr_t at = (uintptr_t)contents->weights[i].data, size = contents->weights[i].size;
    if (shelf->offsets[i] < 0) continue;
    if (at < begin) begin = at;
    if (at + size > end) end = at + size;
  }
  begin -= begin % page;
  return (plumb_bytes){(const void *)begin, plumb_heap_round(end - begin, page)};
}

// Leaves the shelf's weights where they lie in the module's file, if the device can read them
// there.
static bool borrow_shelf(plumb_gpu *gpu, const plumb_choice *choice, plumb_gpu_shelf *shelf) {
  const plumb_module_description *contents = choice->contents;
  if (!gpu->driver->borrow || !choice->is_mapped || !shelf->length) return false;
  plumb_bytes pages = pages_of(contents, shelf);
  if (pages.size > gpu->reach || !gpu->driver->borrow(gpu, pages, &shelf->memory)) return false;
  shelf->memory.size = pages.size;
  for (size_t i = 0; i < contents->weight_count; i++)
    if (shelf->offsets[i] >= 0)
      shelf->offsets[i] = (const char *)contents->weights[i].data - (const char *)pages.data;
  return true;
}

plumb_status plumb_gpu_load_weights(plumb_gpu *gpu, const plumb_choice *choice,
                                    plumb_error *error) {
  const plumb_module_description *contents = choice->contents;
  for (size_t i = 0; i < gpu->variant->program_count; i++)
    shelve_program(gpu, contents, &gpu->variant->programs[i]);
  if (gpu->pile.failed)
    return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to lay out the weights");
  if (!gpu->shelves) return PLUMB_OK;
  plumb_queue *q = NULL;
  plumb_status status =
      plumb_gpu_queue.open(&gpu->base, (plumb_workplace){0}, &gpu->pile, &q, error);
  plumb_gpu_enter(gpu);
  for (plumb_gpu_shelf *shelf = gpu->shelves; status == PLUMB_OK && shelf; shelf = shelf->next)
    if (!borrow_shelf(gpu, choice, shelf)) status = fill_shelf(q, contents, shelf, error);
  plumb_gpu_leave(gpu);
  if (q) plumb_gpu_queue.close(q);
  return status;
}
