#include "ir/limits.h"

#include "ir/builder.h"

void plumb_count_operation(plumb_builder *b) {
  plumb_budget *budget = &b->budget;
  size_t limit = PLUMB_FREE_OPERATIONS + PLUMB_OPERATIONS_PER_BYTE * budget->source_bytes;
  if (budget->is_importing && ++budget->operations > limit)
    plumb_unsupported(b,
                      "inlining and unrolling go beyond the limit of %zu operations for a model "
                      "of %zu bytes",
                      limit, budget->source_bytes);
  plumb_require_memory(b, 0, 1);
}

void plumb_require_kernels(plumb_builder *b, size_t count) {
  size_t limit = PLUMB_FREE_KERNELS + b->budget.source_bytes / PLUMB_BYTES_PER_KERNEL;
  if (count > limit)
    plumb_unsupported(
        b, "its %zu different kernels go beyond the limit of %zu for a model of %zu bytes", count,
        limit, b->budget.source_bytes);
}

void plumb_require_memory(plumb_builder *b, size_t count, size_t size) {
  const plumb_budget *budget = &b->budget;
  size_t limit = PLUMB_FREE_MEMORY + PLUMB_MEMORY_PER_BYTE * budget->source_bytes;
  size_t held = b->arena->size + budget->constant_bytes;
  if (held > limit || count > (limit - held) / size)
    plumb_unsupported(b,
                      "what is computed while compiling goes beyond the limit of %zu MiB for a "
                      "model of %zu bytes",
                      limit >> 20, budget->source_bytes);
}

bool plumb_can_afford(plumb_builder *b, double bytes) {
  const plumb_budget *budget = &b->budget;
  return (double)budget->constant_bytes + bytes <=
         PLUMB_FREE_OPTIONAL_MEMORY + PLUMB_OPTIONAL_MEMORY_PER_BYTE * (double)budget->source_bytes;
}
