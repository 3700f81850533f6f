// kernels.c: --emit=object. The images of all the CPU's variants lie end to end in the object, and
// the module keeps their kernels' offsets and the checksum of the whole.
#include <string.h>

#include "module/header.h"
#include "object/file.h"
#include "support/checksum.h"

static bool is_for_cpu(const plumb_module_variant *variant) {
  return strcmp(variant->target, "cpu") == 0;
}

// Two variants may share an image. `starts` has the place of each one that has been appended.
static void move_image(plumb_module_variant *variant, plumb_text *code, plumb_table *starts) {
  size_t count = starts->count, *start = PLUMB_RECORD_FOR(starts, size_t, variant->image.data);
  if (starts->count > count) {
    while (code->length % PLUMB_SEGMENT_ALIGNMENT) plumb_append(code, "", 1);
    *start = code->length;
    plumb_append(code, variant->image.data, variant->image.size);
  }
  plumb_module_kernel *kernels = PLUMB_NEW(code->arena, plumb_module_kernel, variant->kernel_count);
  for (size_t i = 0; i < variant->kernel_count; i++) {
    kernels[i] = variant->kernels[i];
    kernels[i].entry += *start;
  }
  variant->kernels = kernels;
  variant->image = (plumb_bytes){0};
}

static plumb_bytes write_object(plumb_arena *arena, const plumb_object_request *request,
                                const char *symbol, plumb_kernels kernels) {
  plumb_object_file file = plumb_object_begin(arena, request, 0);
  LLVMValueRef fields[] = {
      plumb_object_bytes(&file, (plumb_bytes){&kernels, offsetof(plumb_kernels, code)}),
      plumb_object_code(&file, (plumb_bytes){kernels.code, kernels.size})};
  LLVMValueRef value = LLVMConstStructInContext(file.context, fields, 2, false);
  // Only the code needs a segment's alignment.
  LLVMSetAlignment(plumb_object_constant(&file, symbol, value), _Alignof(plumb_kernels));
  return plumb_object_end(&file);
}

plumb_bytes plumb_extract_kernels(plumb_builder *b, const plumb_object_request *request,
                                  plumb_module_description *module) {
  plumb_module_variant *variants =
      plumb_arena_copy(b->arena, module->variants, module->variant_count * sizeof *variants);
  module->variants = variants;
  plumb_text code = {.arena = b->arena};
  plumb_table starts = {.arena = b->arena};
  for (size_t i = 0; i < module->variant_count; i++)
    if (is_for_cpu(&variants[i])) move_image(&variants[i], &code, &starts);

  plumb_kernels kernels = {.size = code.length, .code = plumb_string(&code)};
  memcpy(kernels.identifier, PLUMB_KERNELS_IDENTIFIER, sizeof kernels.identifier);
  kernels.checksum = plumb_checksum_of(kernels.code, kernels.size);
  const char *symbol = plumb_format(b->arena, "%s_kernels", request->name);
  for (size_t i = 0; i < module->variant_count; i++) {
    if (!is_for_cpu(&variants[i])) continue;
    variants[i].linked_symbol = symbol;
    variants[i].linked_checksum = kernels.checksum;
  }
  return write_object(b->arena, request, symbol, kernels);
}
