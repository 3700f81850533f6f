// backend.c: compiles each kernel to an object of its own, and joins those in a fixed order.
#include "codegen/cpu/backend.h"

#include "codegen/cpu/link.h"
#include "codegen/cpu/link_wasm.h"
#include "codegen/cpu/native.h"
#include "codegen/tasks.h"

plumb_code plumb_backend_code(const plumb_machine *machine, MlirContext context, MlirLocation loc) {
  return (plumb_code){.context = context,
                      .loc = loc,
                      .has_fma = machine->facts.has_fma,
                      .has_rounding = machine->facts.has_rounding,
                      .has_f16_conversion = machine->facts.has_f16_conversion,
                      .multiplies_even_lanes = machine->facts.multiplies_even_lanes,
                      .vector_constraints = machine->architecture->vector_constraints,
                      .converts_saturating = machine->facts.converts_saturating,
                      .narrow_indices = machine->architecture->pointer_bytes < 8};
}

// A compilation task is one kernel for one machine. They are numbered machine by machine.
typedef struct backend {
  const plumb_backend_job *job;
  MlirModule *kernels;  // Each exists only while its task runs.
} backend;

static bool emit(void *user, size_t task) {
  const backend *b = user;
  size_t count = b->job->kernel_count;
  b->kernels[task] = b->job->emit(b->job->user, task / count, task % count);
  return !mlirModuleIsNull(b->kernels[task]);
}

static plumb_bytes compile(void *user, size_t task, plumb_llvm_tools *tools) {
  const backend *b = user;
  const plumb_machine *machine = &b->job->machines[task / b->job->kernel_count];
  plumb_bytes result = plumb_native_compile(tools, b->kernels[task], machine, b->job->form);
  mlirModuleDestroy(b->kernels[task]);
  return result;
}

static const char *join(plumb_arena *arena, const plumb_backend_job *job,
                        const plumb_machine *machine, const plumb_bytes *results,
                        plumb_image *image) {
  size_t count = job->kernel_count;
  image->kernels = PLUMB_NEW(arena, plumb_module_kernel, count);
  for (size_t i = 0; i < count; i++) {
    if (!results[i].data) return plumb_format(arena, "the kernel %s is not valid", job->names[i]);
    image->kernels[i].name = job->names[i];
  }
  plumb_text bytes = {.arena = arena};
  plumb_linker linker = plumb_linker_for(&bytes, machine);
  const char *error = NULL;
  if (job->form != PLUMB_BACKEND_IMAGE)
    for (size_t i = 0; i < count; i++) plumb_append(&bytes, results[i].data, results[i].size);
  else if (machine->architecture == &plumb_wasm32)
    error = plumb_link_wasm(&bytes, count, results, image->kernels);
  else
    for (size_t i = 0; i < count && !error; i++)
      error = plumb_link(&linker, results[i].data, job->names[i], &image->kernels[i].entry);
  image->bytes = (plumb_bytes){plumb_string(&bytes), bytes.length};
  return error;
}

const char *plumb_backend_run(plumb_arena *arena, const plumb_backend_job *job,
                              plumb_image *images) {
  size_t count = job->machine_count * job->kernel_count;
  backend b = {job, PLUMB_NEW(arena, MlirModule, count)};
  const plumb_bytes *results =
      plumb_run_tasks(arena, &(plumb_tasks){count, emit, compile, &b, job->progress});
  const char *error = NULL;
  for (size_t i = 0; i < job->machine_count && !error; i++)
    error = join(arena, job, &job->machines[i], results + i * job->kernel_count, &images[i]);
  return error;
}
