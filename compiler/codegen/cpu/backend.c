// backend.c: shares the kernels among threads, and joins their results in a fixed order.
#include "codegen/cpu/backend.h"

#include <llvm-c/Core.h>
#include <pthread.h>

#include "codegen/cpu/link.h"
#include "codegen/cpu/native.h"
#include "support/parallel.h"

plumb_code plumb_backend_code(const plumb_machine *machine, MlirContext context, MlirLocation loc) {
  return (plumb_code){.context = context,
                      .loc = loc,
                      .has_fma = machine->facts.has_fma,
                      .has_rounding = machine->facts.has_rounding,
                      .has_half = machine->facts.has_half,
                      .multiplies_even_lanes = machine->facts.pair_bytes > 0};
}

// A task is one kernel for one machine. They are numbered machine by machine.
typedef struct queue {
  const plumb_backend_job *job;
  pthread_mutex_t lock;
  size_t next, done, total;
  bool failed;
  LLVMMemoryBufferRef *results;  // NULL for a task that failed or was never taken.
} queue;

// A null module means that there is no more to do.
static MlirModule take(queue *q, size_t *task) {
  MlirModule module = {0};
  pthread_mutex_lock(&q->lock);
  if (q->next < q->total && !q->failed) {
    *task = q->next++;
    module = q->job->emit(q->job->user, *task / q->job->kernel_count, *task % q->job->kernel_count);
    q->failed = mlirModuleIsNull(module);
  }
  pthread_mutex_unlock(&q->lock);
  return module;
}

static void finish(queue *q, size_t task, LLVMMemoryBufferRef result) {
  pthread_mutex_lock(&q->lock);
  q->results[task] = result;
  q->failed |= !result;
  q->done++;
  if (q->job->progress) q->job->progress(q->job->user, q->done, q->total);
  pthread_mutex_unlock(&q->lock);
}

static void *work(void *shared) {
  queue *q = shared;
  MlirPassManager lowering = {0};
  const plumb_machine *machine = NULL;
  LLVMTargetMachineRef target = NULL;
  size_t task = 0;
  for (MlirModule module; !mlirModuleIsNull(module = take(q, &task));) {
    if (!lowering.ptr) lowering = plumb_llvm_lowering(mlirModuleGetContext(module));
    const plumb_machine *wanted = &q->job->machines[task / q->job->kernel_count];
    if (machine != wanted) {
      if (target) LLVMDisposeTargetMachine(target);
      machine = wanted;
      target = plumb_native_target(machine);
    }
    finish(q, task, plumb_native_compile(module, lowering, machine, target, q->job->form));
    mlirModuleDestroy(module);
  }
  if (target) LLVMDisposeTargetMachine(target);
  if (lowering.ptr) mlirPassManagerDestroy(lowering);
  return NULL;
}

static const char *join(plumb_arena *arena, const plumb_backend_job *job,
                        const LLVMMemoryBufferRef *results, plumb_image *image) {
  plumb_text bytes = {.arena = arena};
  image->kernels = PLUMB_NEW(arena, plumb_module_kernel, job->kernel_count);
  for (size_t i = 0; i < job->kernel_count; i++) {
    const char *name = job->names[i], *error = NULL;
    if (!results[i])
      return plumb_format(arena, "the kernel %s is not valid, which is a bug in Plumb", name);
    const char *data = LLVMGetBufferStart(results[i]);
    image->kernels[i].name = name;
    if (job->form != PLUMB_BACKEND_IMAGE) plumb_append(&bytes, data, LLVMGetBufferSize(results[i]));
    else error = plumb_link(&bytes, data, name, &image->kernels[i].entry);
    if (error) return error;
  }
  image->bytes = (plumb_bytes){plumb_string(&bytes), bytes.length};
  return NULL;
}

const char *plumb_backend_run(plumb_arena *arena, const plumb_backend_job *job,
                              plumb_image *images) {
  queue q = {.job = job, .total = job->machine_count * job->kernel_count};
  q.results = PLUMB_NEW(arena, LLVMMemoryBufferRef, q.total);
  pthread_mutex_init(&q.lock, NULL);
  plumb_work_on_all_cores(work, &q, q.total);
  pthread_mutex_destroy(&q.lock);

  const char *error = NULL;
  for (size_t i = 0; i < job->machine_count && !error; i++)
    error = join(arena, job, q.results + i * job->kernel_count, &images[i]);
  for (size_t i = 0; i < q.total; i++)
    if (q.results[i]) LLVMDisposeMemoryBuffer(q.results[i]);
  return error;
}
