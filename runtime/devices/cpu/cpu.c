// cpu.c: the CPU as a device. An image needs no linking: it is copied to executable pages,
// unless the application holds it already.
#include <string.h>

#include "devices/cpu/pool.h"
#include "module/header.h"
#include "support/fail.h"

typedef struct cpu_executable {
  plumb_executable base;
  plumb_mapping image;
  plumb_kernel_function **kernels;
  plumb_pool *pool;
} cpu_executable;

// The bytes that items [begin, end) of a built-in kernel cover.
static size_t span(const int64_t *integers, int64_t begin, int64_t end) {
  int64_t last = end * integers[1] < integers[0] ? end * integers[1] : integers[0];
  return (size_t)(last - begin * integers[1]);
}

static PLUMB_KERNEL_CALL void copy(void *const *pointers, const int64_t *integers, int64_t begin,
                                   int64_t end, void *scratch) {
  (void)scratch;
  int64_t first = begin * integers[1];
  memmove((char *)pointers[0] + first, (const char *)pointers[1] + first,
          span(integers, begin, end));
}

static PLUMB_KERNEL_CALL void poison(void *const *pointers, const int64_t *integers, int64_t begin,
                                     int64_t end, void *scratch) {
  (void)scratch;
  memset((char *)pointers[0] + begin * integers[1], 0xff, span(integers, begin, end));
}

static bool supports(const plumb_module_variant *variant, plumb_error *why) {
  if (strcmp(variant->architecture, PLUMB_ARCHITECTURE) != 0) {
    plumb_error_append(why, "is for %s, and this machine is " PLUMB_ARCHITECTURE,
                       variant->architecture);
    return false;
  }
  plumb_processor processor = plumb_processor_detect();
  size_t missing = 0;
  for (size_t i = 0; i < variant->feature_count; i++)
    if (!plumb_is_program_feature(variant->features[i]) &&
        !plumb_processor_has(&processor, variant->features[i]))
      plumb_error_need(why, &missing, variant->features[i]);
  if (missing) plumb_error_append(why, ", which this processor lacks");
  return !missing;
}

static plumb_status find(plumb_choice *choice, plumb_error *why) {
  return supports(choice->variant, why) ? PLUMB_OK : PLUMB_UNSUPPORTED;
}

// The code itself is not summed, since a debugger's breakpoints change it.
static bool match_module(const plumb_kernels *kernels, const plumb_module_variant *variant) {
  if (memcmp(kernels->identifier, PLUMB_KERNELS_IDENTIFIER, sizeof kernels->identifier) != 0)
    return false;
  for (size_t i = 0; i < variant->kernel_count; i++)
    if (variant->kernels[i].entry >= kernels->size) return false;
  return kernels->checksum == variant->linked_checksum;
}

static plumb_status check_linked(const plumb_kernels *kernels, const plumb_module_variant *variant,
                                 plumb_error *error) {
  const char *symbol = variant->linked_symbol;
  if (kernels && !*symbol)
    return plumb_fail(error, PLUMB_INVALID_ARGUMENT,
                      "the options give kernels, but the module holds its own code");
  if (!*symbol || (kernels && match_module(kernels, variant))) return PLUMB_OK;
  return plumb_fail(error, PLUMB_INVALID_ARGUMENT,
                    "%s; link the object file that was written with it, and give %s in the options",
                    kernels ? "the kernels are not the module's" : "the module holds no code",
                    symbol);
}

static plumb_status load(plumb_choice *choice, plumb_heap_arena *arena, plumb_error *error) {
  const plumb_module_variant *variant = choice->variant;
  cpu_executable *cpu = plumb_heap_allocate(arena, 1, sizeof *cpu);
  void *kernels = plumb_heap_allocate(arena, PLUMB_BUILT_IN_KERNELS + variant->kernel_count,
                                      sizeof *cpu->kernels);
  if (!cpu || !kernels)
    return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to load the kernels");
  choice->executable = &cpu->base;
  const plumb_kernels *linked = choice->options->kernels;
  plumb_status status = check_linked(linked, variant, error);
  if (status == PLUMB_OK && !linked)
    status = plumb_os_map_code(variant->image.data, variant->image.size, &cpu->image, error);
  if (status != PLUMB_OK) return status;
  uintptr_t code = (uintptr_t)(linked ? linked->code : cpu->image.data);
  cpu->kernels = (plumb_kernel_function **)kernels;
  cpu->kernels[PLUMB_KERNEL_COPY] = copy;
  cpu->kernels[PLUMB_KERNEL_POISON] = poison;
  for (size_t i = 0; i < variant->kernel_count; i++)
    cpu->kernels[PLUMB_BUILT_IN_KERNELS + i] =
        (plumb_kernel_function *)(code + (size_t)variant->kernels[i].entry);
  cpu->pool = choice->options->pool;
  cpu->base.threads = plumb_pool_threads(cpu->pool);
  return PLUMB_OK;
}

static void unload(plumb_executable *executable) {
  plumb_os_unmap(&((cpu_executable *)executable)->image);
}

static plumb_status run(const plumb_executable *executable, const plumb_batch *batch,
                        plumb_error *error) {
  (void)error;
  const cpu_executable *cpu = (const cpu_executable *)executable;
  plumb_float_mode mode = plumb_float_mode_enter();
  plumb_pool_run(cpu->pool, cpu->kernels, batch);
  plumb_float_mode_restore(mode);
  return PLUMB_OK;
}

const plumb_device plumb_cpu_device = {"cpu", find, load, unload, run};
