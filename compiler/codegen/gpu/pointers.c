// pointers.c: the alignment and aliasing of a kernel's pointers. A kernel may be launched on
// several sets of buffers, so it may assume only what holds in all its launches.
#include "codegen/gpu/kernels.h"
#include "ir/dispatch/stages.h"

enum { BUFFER_ALIGNMENT = 64 };

int plumb_power_of_two_factor(plumb_dim x, int max) {
  for (int i = 0; i < x->count; i++)
    while (x->terms[i].coefficient % max) max /= 2;
  return max;
}

static bool share_memory(MlirValue x, MlirValue y) {
  plumb_buffer_kind kind = plumb_get_buffer_kind(x);
  return kind == plumb_get_buffer_kind(y) &&
         (kind == PLUMB_BUFFER_WEIGHT || kind == PLUMB_BUFFER_INPUT ||
          plumb_get_number(plumb_producer(x)) == plumb_get_number(plumb_producer(y)));
}

// Splits any family whose members do not share memory in this launch. It goes from the last pointer
// to the first, so that each is compared with families that have not been updated yet.
static void split_families(MlirOperation launch, plumb_gpu_pointer *pointers) {
  for (int i = (int)plumb_operand_count(launch) - 1; i >= 0; i--) {
    int first = 0;
    while (pointers[first].family != pointers[i].family ||
           !share_memory(plumb_operand(launch, first), plumb_operand(launch, i)))
      first++;
    pointers[i].family = first;
  }
}

static void analyze_launch(plumb_builder *b, MlirOperation op, void *kernels) {
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_LAUNCH) return;
  size_t count = plumb_operand_count(op);
  void **known = plumb_table_at_pointer(kernels, plumb_kernel_attr(op).ptr);
  plumb_gpu_pointer *pointers = *known ? *known : PLUMB_NEW(b->arena, plumb_gpu_pointer, count + 1);
  for (size_t i = 0; i < count; i++) {
    MlirValue buffer = plumb_operand(op, i);
    if (!*known)
      pointers[i] = (plumb_gpu_pointer){.alignment = BUFFER_ALIGNMENT,
                                        .is_weight = true,
                                        .is_written = i >= plumb_first_written(op)};
    int64_t element_bytes = (int64_t)plumb_type_size(plumb_type_of(b, buffer));
    plumb_dim bytes = plumb_dim_times(plumb_get_offsets(op).items[i], element_bytes);
    pointers[i].alignment = plumb_power_of_two_factor(bytes, pointers[i].alignment);
    plumb_dim size = plumb_dim_times(plumb_count_of(b, buffer), element_bytes);
    if (plumb_dim_is_static(size) && plumb_dim_value(size) > pointers[i].bytes)
      pointers[i].bytes = plumb_dim_value(size);
    pointers[i].is_weight &= plumb_get_buffer_kind(buffer) == PLUMB_BUFFER_WEIGHT;
  }
  split_families(op, pointers);
  *known = pointers;
}

plumb_table plumb_analyze_pointers(plumb_builder *b, MlirModule dispatches) {
  plumb_table kernels = {.arena = b->arena};
  plumb_walk(b, mlirModuleGetOperation(dispatches), analyze_launch, &kernels);
  return kernels;
}

uint32_t *plumb_choose_descriptors(plumb_arena *arena, const plumb_gpu_unit *unit, int max,
                                   int *count) {
  int needed = (int)unit->pointer_count;
  uint32_t *descriptors = PLUMB_NEW(arena, uint32_t, unit->pointer_count);
  *count = 0;
  for (size_t i = 0; i < unit->pointer_count; i++) {
    size_t family = (size_t)unit->pointers[i].family;
    bool shares = needed > max && family < i;
    descriptors[i] = shares ? descriptors[family] : (uint32_t)(*count)++;
    needed -= shares;
  }
  return descriptors;
}
