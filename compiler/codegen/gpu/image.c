// image.c: translates the kernels in parallel, and joins the results into a variant's image.
#include "codegen/gpu/kernels.h"

plumb_bytes *plumb_translate_gpu_kernels(plumb_builder *b, const plumb_gpu_code *code,
                                         plumb_translator *translate, void *user,
                                         plumb_progress progress) {
  plumb_bytes *results =
      plumb_run_tasks(b->arena, &(plumb_tasks){code->units.count, NULL, translate, user, progress});
  b->loc = mlirLocationUnknownGet(b->context);
  for (size_t i = 0; i < code->units.count; i++)
    if (!results[i].data)
      plumb_stop(b, PLUMB_INTERNAL, "internal error: the kernel %s is not valid",
                 code->units.items[i].name);
  return results;
}

void plumb_join_gpu_kernels(plumb_builder *b, const plumb_gpu_code *code,
                            const plumb_bytes *translations, uint32_t *const *descriptors,
                            plumb_module_variant *variant) {
  plumb_text image = {.arena = b->arena};
  plumb_module_kernel *kernels = PLUMB_NEW(b->arena, plumb_module_kernel, code->units.count);
  for (size_t i = 0; i < code->units.count; i++) {
    const plumb_gpu_unit *unit = &code->units.items[i];
    // Each kernel starts on a word. Newlines are padding that a listing can have too.
    plumb_append(&image, "\n\n\n", -image.length % sizeof(uint32_t));
    kernels[i] = (plumb_module_kernel){unit->name, image.length, translations[i].size,
                                       (uint32_t)unit->threads,
                                       (uint32_t)(unit->shared_words * sizeof(uint32_t))};
    kernels[i].takes_first_workgroup = unit->takes_first_workgroup;
    kernels[i].windows = unit->windows.items;
    kernels[i].window_count = unit->windows.count;
    kernels[i].descriptors = descriptors ? descriptors[i] : NULL;
    kernels[i].descriptor_count = descriptors ? unit->pointer_count : 0;
    plumb_append(&image, translations[i].data, translations[i].size);
  }
  variant->image = (plumb_bytes){plumb_string(&image), image.length};
  variant->kernels = kernels;
  variant->kernel_count = code->units.count;
}
