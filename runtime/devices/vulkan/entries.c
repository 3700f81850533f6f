// entries.c: leaves each kernel with the one entry point that this device will run.
//
// A kernel of a `guarded` variant has two. That is valid, but some drivers, Adreno's among them,
// fail on a module that has several, or on a variable whose binding the layout lacks.
#include <string.h>

#include "devices/vulkan/vulkan.h"

// These are from the SPIR-V specification, whose headers the runtime does without.
enum {
  HEADER_WORDS = 5,
  OP_ENTRY_POINT = 15,     // The execution model, the function, its name, and its interface.
  OP_EXECUTION_MODE = 16,  // The function, and the mode.
  OP_CAPABILITY = 17,
  OP_FUNCTION = 54,  // Its type, and its id.
  OP_FUNCTION_END = 56,
  OP_VARIABLE = 59,  // Its type, and its id.
  OP_DECORATE = 71,  // The id, the decoration, and its value.
  DECORATION_BINDING = 33,
  CAPABILITY_DENORM_PRESERVE = 4464,  // Only the entry point `main` uses it.
};

typedef struct instruction {
  uint32_t opcode, length;
  uint32_t operands[3];  // The first few. Those that it lacks are 0, which is no id.
} instruction;

// An instruction with an impossible length takes all that is left, for the driver to refuse.
static instruction decode(const uint32_t *at, const uint32_t *end) {
  instruction i = {*at & 0xffff, *at >> 16};
  if (!i.length || i.length > (size_t)(end - at)) return (instruction){0, (uint32_t)(end - at)};
  for (uint32_t k = 1; k < i.length && k <= 3; k++) i.operands[k - 1] = at[k];
  return i;
}

// A module begins with its capabilities.
bool plumb_vulkan_declares(plumb_bytes code, uint32_t capability) {
  const uint32_t *words = code.data;
  size_t length = code.size / sizeof *words;
  for (size_t at = HEADER_WORDS; at < length; at += 2) {
    instruction i = decode(words + at, words + length);
    if (i.opcode != OP_CAPABILITY) break;
    if (i.operands[0] == capability) return true;
  }
  return false;
}

// Returns the number of words that it wrote to `out`.
static size_t copy_one_entry(const plumb_vulkan *v, const plumb_module_kernel *kernel,
                             const uint32_t *words, uint32_t *out) {
  size_t length = (size_t)kernel->size / sizeof *words;
  const uint32_t *end = words + length;
  uint32_t guard_binding = plumb_vulkan_storage_count(kernel) + 1;
  uint32_t other_entry = UINT32_MAX, unused_guard = UINT32_MAX;
  instruction i;
  for (const uint32_t *at = words + HEADER_WORDS; at < end; at += i.length) {
    i = decode(at, end);
    bool is_main = memcmp(&i.operands[2], "main", sizeof *at) == 0;
    if (i.opcode == OP_ENTRY_POINT && is_main == v->is_guarded) other_entry = i.operands[1];
    if (i.opcode == OP_DECORATE && i.operands[1] == DECORATION_BINDING &&
        i.operands[2] == guard_binding && !v->is_guarded)
      unused_guard = i.operands[0];
  }
  memcpy(out, words, HEADER_WORDS * sizeof *words);
  size_t count = HEADER_WORDS;
  bool in_other_entry = false;
  for (const uint32_t *at = words + HEADER_WORDS; at < end; at += i.length) {
    i = decode(at, end);
    uint32_t id = 0;
    if (i.opcode == OP_EXECUTION_MODE || i.opcode == OP_DECORATE) id = i.operands[0];
    if (i.opcode == OP_ENTRY_POINT || i.opcode == OP_FUNCTION || i.opcode == OP_VARIABLE)
      id = i.operands[1];
    in_other_entry |= i.opcode == OP_FUNCTION && id == other_entry;
    bool is_for_main = i.opcode == OP_CAPABILITY && i.operands[0] == CAPABILITY_DENORM_PRESERVE;
    if (!in_other_entry && id != other_entry && id != unused_guard &&
        !(is_for_main && v->is_guarded)) {
      memcpy(out + count, at, i.length * sizeof *at);
      count += i.length;
    }
    in_other_entry &= i.opcode != OP_FUNCTION_END;
  }
  return count;
}

VkResult plumb_vulkan_keep_one_entry(plumb_vulkan *v) {
  const plumb_module_variant *variant = v->base.variant;
  for (size_t i = 0; i < variant->kernel_count; i++) {
    const plumb_module_kernel *source = &variant->kernels[i];
    if (source->size < HEADER_WORDS * sizeof(uint32_t) || source->entry % sizeof(uint32_t))
      continue;
    uint32_t *copy = plumb_heap_allocate(&v->base.arena, (size_t)source->size, 1);
    if (!copy) return VK_ERROR_OUT_OF_HOST_MEMORY;
    const void *words = (const char *)variant->image.data + source->entry;
    v->base.kernels[i].code =
        (plumb_bytes){copy, copy_one_entry(v, source, words, copy) * sizeof *copy};
  }
  return VK_SUCCESS;
}
