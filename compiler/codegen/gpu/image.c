// image.c: translates the kernels on all cores, and joins the results in a fixed order.
#include <pthread.h>
#include <stdlib.h>

#include "codegen/gpu/kernels.h"
#include "support/parallel.h"

typedef struct queue {
  const plumb_gpu_code *code;
  plumb_gpu_translator *translate;
  void *user;
  plumb_progress progress;
  plumb_bytes *results;
  pthread_mutex_t lock;
  size_t next, done;
} queue;

static void *work(void *shared) {
  queue *q = shared;
  pthread_mutex_lock(&q->lock);
  while (q->next < q->code->units.count) {
    size_t unit = q->next++;
    pthread_mutex_unlock(&q->lock);
    q->results[unit] = q->translate(q->user, &q->code->units.items[unit]);
    pthread_mutex_lock(&q->lock);
    q->progress.report(q->progress.user, ++q->done, q->code->units.count);
  }
  pthread_mutex_unlock(&q->lock);
  return NULL;
}

plumb_bytes *plumb_translate_gpu_kernels(plumb_builder *b, const plumb_gpu_code *code,
                                         plumb_gpu_translator *translate, void *user,
                                         plumb_progress progress) {
  size_t count = code->units.count;
  queue q = {code, translate, user, progress, PLUMB_NEW(b->arena, plumb_bytes, count)};
  pthread_mutex_init(&q.lock, NULL);
  plumb_work_on_all_cores(work, &q, count);
  pthread_mutex_destroy(&q.lock);
  for (size_t i = 0; i < count; i++) plumb_arena_defer(b->arena, free, (void *)q.results[i].data);
  b->loc = mlirLocationUnknownGet(b->context);
  for (size_t i = 0; i < count; i++)
    if (!q.results[i].data)
      plumb_stop(b, PLUMB_INTERNAL, "internal error: the kernel %s is not valid",
                 code->units.items[i].name);
  return q.results;
}

void plumb_join_gpu_kernels(plumb_builder *b, const plumb_gpu_code *code,
                            const plumb_bytes *translations, uint32_t *const *descriptors,
                            plumb_module_variant *variant) {
  plumb_text image = {.arena = b->arena};
  plumb_module_kernel *kernels = PLUMB_NEW(b->arena, plumb_module_kernel, code->units.count);
  for (size_t i = 0; i < code->units.count; i++) {
    const plumb_gpu_unit *unit = &code->units.items[i];
    plumb_append(&image, "\n\n\n", -image.length % sizeof(uint32_t));
    kernels[i] = (plumb_module_kernel){unit->name, image.length, translations[i].size,
                                       (uint32_t)unit->threads,
                                       (uint32_t)(unit->shared_words * sizeof(uint32_t))};
    kernels[i].descriptors = descriptors ? descriptors[i] : NULL;
    kernels[i].descriptor_count = descriptors ? unit->pointer_count : 0;
    plumb_append(&image, translations[i].data, translations[i].size);
  }
  variant->image = (plumb_bytes){plumb_string(&image), image.length};
  variant->kernels = kernels;
  variant->kernel_count = code->units.count;
}
