// stream.c: commands as a graph that is replayed, or one by one on a stream.
#include "devices/cuda/cuda.h"
#include "support/fail.h"

// Between two barriers, commands go to this many branches in turn. That bounds a barrier's edges.
enum { BRANCHES = 4, TIMED_SLOT = PLUMB_GPU_RECORDINGS };

typedef struct arguments {
  uint64_t values[PLUMB_GPU_MAX_ARGUMENTS];
  void *list[PLUMB_GPU_MAX_ARGUMENTS];
} arguments;

static uint64_t address_of(plumb_gpu_span span) {
  return span.memory->handle + (uint64_t)span.offset;
}

static char *host_of(plumb_gpu_span span) {
  return span.memory->host ? span.memory->host + span.offset : NULL;
}

static size_t length_of(plumb_gpu_span span) { return (size_t)(span.end - span.begin); }

// A grid too large for the driver becomes an empty one, which it refuses too.
static cu_kernel_node kernel_node(const plumb_gpu_command *launch, arguments *a) {
  for (size_t i = 0; i < launch->span_count + launch->integer_count; i++) {
    a->values[i] = i < launch->span_count ? address_of(launch->spans[i])
                                          : (uint64_t)launch->integers[i - launch->span_count];
    a->list[i] = &a->values[i];
  }
  const plumb_device_kernel *kernel = launch->kernel;
  return (cu_kernel_node){(void *)(uintptr_t)kernel->handles[PLUMB_CUDA_FUNCTION],
                          {launch->work <= INT32_MAX ? (unsigned)launch->work : 0, 1, 1},
                          {kernel->source->threads, 1, 1},
                          kernel->source->shared_bytes,
                          a->list};
}

// ---- Graphs ----

typedef struct node {
  void *handle;
  bool overlaps;  // It is a kernel that waits by itself for those before it.
} node;

typedef struct frontier {
  node nodes[BRANCHES];
  size_t count;  // The nodes added so far. Only the last on each branch is kept.
} frontier;

typedef struct graph {
  const plumb_cuda *cuda;
  void *handle;
  bool overlap;
  frontier before, since;  // The nodes before the last barrier, and since it.
  void **next_growing;     // Where the handle of the next growing launch goes.
} graph;

static cu_copy_end copy_end(plumb_gpu_span span) {
  if (host_of(span)) return (cu_copy_end){.memory_type = CU_HOST_MEMORY, .host = host_of(span)};
  return (cu_copy_end){.memory_type = CU_DEVICE_MEMORY, .device = address_of(span)};
}

static int add_node(const graph *g, const plumb_gpu_command *command, void *const *after,
                    size_t count, void **out) {
  const plumb_cuda *cuda = g->cuda;
  const plumb_gpu_span *spans = command->spans;
  if (command->action == PLUMB_GPU_COPY) {
    cu_copy_node copy = {copy_end(spans[1]), copy_end(spans[0]), length_of(spans[0]), 1, 1};
    return cuda->cu.cuGraphAddMemcpyNode(out, g->handle, after, count, &copy, cuda->context);
  }
  if (command->action == PLUMB_GPU_POISON) {
    cu_fill_node fill = {address_of(spans[0]), 0, 0xff, 1, length_of(spans[0]), 1};
    return cuda->cu.cuGraphAddMemsetNode(out, g->handle, after, count, &fill, cuda->context);
  }
  arguments a;
  cu_kernel_node launch = kernel_node(command, &a);
  return cuda->cu.cuGraphAddKernelNode(out, g->handle, after, count, &launch);
}

// Finds the nodes that the next one depends on, and returns their number.
static size_t predecessors(graph *g, bool after_barrier, const node **out) {
  if (after_barrier && g->since.count) {
    g->before = g->since;
    g->since.count = 0;
  }
  bool heads_branch = g->since.count < BRANCHES;
  *out = heads_branch ? g->before.nodes : &g->since.nodes[g->since.count % BRANCHES];
  if (!heads_branch) return 1;
  return g->before.count < BRANCHES ? g->before.count : BRANCHES;
}

// A kernel's wait covers only the kernels just before it. That is enough, since each of those
// cannot end until it has waited too.
static int add_command(graph *g, const plumb_gpu_command *command) {
  static const cu_edge early = {CU_PROGRAMMATIC, 0, CU_PROGRAMMATIC};
  const node *earlier = NULL;
  size_t count = predecessors(g, command->after_barrier, &earlier);
  node added = {.overlaps = g->overlap && command->action == PLUMB_GPU_LAUNCH};
  bool overlapping = added.overlaps;
  void *after[BRANCHES];
  for (size_t i = 0; i < count; i++) {
    after[i] = earlier[i].handle;
    overlapping &= earlier[i].overlaps;
  }
  size_t plain = overlapping ? 0 : count;
  int code = add_node(g, command, plain ? after : NULL, plain, &added.handle);
  for (size_t i = plain; !code && i < count; i++)
    code = g->cuda->cu.cuGraphAddDependencies(g->handle, &after[i], &added.handle, &early, 1);
  g->since.nodes[g->since.count++ % BRANCHES] = added;
  if (command->grows) *g->next_growing++ = added.handle;
  return code;
}

// The event lies between two barriers.
static int add_event(graph *g, void *event) {
  const node *earlier = NULL;
  size_t count = predecessors(g, true, &earlier);
  void *after[BRANCHES], *added = NULL;
  for (size_t i = 0; i < count; i++) after[i] = earlier[i].handle;
  int code =
      g->cuda->cu.cuGraphAddEventRecordNode(&added, g->handle, count ? after : NULL, count, event);
  g->before = (frontier){{{added}}, 1};
  return code;
}

static int instantiate(graph g, plumb_cuda_stream *s, size_t slot, plumb_gpu_list list) {
  const cu_functions *cu = &g.cuda->cu;
  plumb_cuda_recording *r = &s->recordings[slot];
  int code = cu->cuGraphCreate(&g.handle, 0);
  if (code) return code;
  g.next_growing = (void **)r->growing_nodes.data;
  if (slot == TIMED_SLOT) code = add_event(&g, s->events[0]);
  for (size_t i = 0; !code && i < list.count; i++) code = add_command(&g, &list.commands[i]);
  if (!code && slot == TIMED_SLOT) code = add_event(&g, s->events[1]);
  void *instance = NULL;
  if (!code) code = cu->cuGraphInstantiateWithFlags(&instance, g.handle, 0);
  if (!code) r->instance = instance;
  if (!code && g.next_growing != (void **)r->growing_nodes.data) r->graph = g.handle;
  else cu->cuGraphDestroy(g.handle);
  return code;
}

static void forget(const plumb_cuda *cuda, plumb_cuda_recording *r) {
  if (r->instance) cuda->cu.cuGraphExecDestroy(r->instance);
  if (r->graph) cuda->cu.cuGraphDestroy(r->graph);
  plumb_heap_release(&r->growing_nodes, &cuda->base.arena.allocator);
  r->instance = r->graph = NULL;
}

plumb_status plumb_cuda_record(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                               plumb_error *error) {
  const plumb_cuda *cuda = (plumb_cuda *)gpu;
  plumb_cuda_recording *r = &((plumb_cuda_stream *)stream)->recordings[slot];
  bool overlap = cuda->overlap && cuda->cu.cuGraphAddDependencies;
  forget(cuda, r);
  size_t growing = 0;
  for (size_t i = 0; i < list.count; i++) growing += list.commands[i].grows;
  if (!plumb_heap_reserve(&r->growing_nodes, &gpu->arena.allocator, growing * sizeof(void *)))
    return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to record the run");
  int code = instantiate((graph){cuda, .overlap = overlap}, stream, slot, list);
  if (code && overlap) code = instantiate((graph){cuda}, stream, slot, list);
  return plumb_cuda_check(cuda, code, "record the run", error);
}

plumb_status plumb_cuda_update(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                               plumb_error *error) {
  const plumb_cuda *cuda = (plumb_cuda *)gpu;
  const plumb_cuda_recording *r = &((plumb_cuda_stream *)stream)->recordings[slot];
  void *const *nodes = (void *const *)r->growing_nodes.data;
  int code = 0;
  for (size_t i = 0; !code && i < list.count; i++) {
    arguments a;
    cu_kernel_node launch = kernel_node(&list.commands[i], &a);
    code = cuda->cu.cuGraphExecKernelNodeSetParams(r->instance, nodes[i], &launch);
  }
  return plumb_cuda_check(cuda, code, "update the run", error);
}

// ---- Streams ----

// Waits even after a failure, since what did start must end before its memory is reused.
static plumb_status finish(const plumb_cuda *cuda, const plumb_cuda_stream *s, int code,
                           plumb_error *error) {
  int late = cuda->cu.cuStreamSynchronize(s->stream);
  return plumb_cuda_check(cuda, code ? code : late, code ? "start the run" : "finish the run",
                          error);
}

plumb_status plumb_cuda_replay(plumb_gpu *gpu, void *stream, size_t slot, plumb_error *error) {
  const plumb_cuda *cuda = (plumb_cuda *)gpu;
  const plumb_cuda_stream *s = stream;
  return finish(cuda, s, cuda->cu.cuGraphLaunch(s->recordings[slot].instance, s->stream), error);
}

static int start_copy(const cu_functions *cu, plumb_gpu_span to, plumb_gpu_span from,
                      void *stream) {
  size_t length = length_of(to);
  if (host_of(from)) return cu->cuMemcpyHtoDAsync(address_of(to), host_of(from), length, stream);
  if (host_of(to)) return cu->cuMemcpyDtoHAsync(host_of(to), address_of(from), length, stream);
  return cu->cuMemcpyDtoDAsync(address_of(to), address_of(from), length, stream);
}

static int start(const cu_functions *cu, const plumb_gpu_command *command, void *stream) {
  const plumb_gpu_span *spans = command->spans;
  if (command->action == PLUMB_GPU_COPY) return start_copy(cu, spans[0], spans[1], stream);
  if (command->action == PLUMB_GPU_POISON)
    return cu->cuMemsetD8Async(address_of(spans[0]), 0xff, length_of(spans[0]), stream);
  arguments a;
  cu_kernel_node k = kernel_node(command, &a);
  return cu->cuLaunchKernel(k.function, k.grid[0], 1, 1, k.block[0], 1, 1, k.shared_bytes, stream,
                            k.parameters, NULL);
}

// In a graph the device goes from the first event to the kernel with no wait for the host.
static plumb_status perform_timed(plumb_cuda *cuda, plumb_cuda_stream *s, plumb_gpu_list list,
                                  uint64_t *nanoseconds, plumb_error *error) {
  plumb_status status = plumb_cuda_record(&cuda->base, s, TIMED_SLOT, list, error);
  if (status == PLUMB_OK) status = plumb_cuda_replay(&cuda->base, s, TIMED_SLOT, error);
  if (status != PLUMB_OK) return status;
  float ms = 0;
  int code = cuda->cu.cuEventElapsedTime(&ms, s->events[0], s->events[1]);
  *nanoseconds = ms > 0 ? (uint64_t)(ms * 1e6) : 0;
  return plumb_cuda_check(cuda, code, "time a launch", error);
}

plumb_status plumb_cuda_perform(plumb_gpu *gpu, void *stream, plumb_gpu_list list,
                                uint64_t *nanoseconds, plumb_error *error) {
  plumb_cuda *cuda = (plumb_cuda *)gpu;
  plumb_cuda_stream *s = stream;
  if (nanoseconds) return perform_timed(cuda, s, list, nanoseconds, error);
  int code = 0;
  for (size_t i = 0; !code && i < list.count; i++)
    code = start(&cuda->cu, &list.commands[i], s->stream);
  return finish(cuda, s, code, error);
}

plumb_status plumb_cuda_open_stream(plumb_gpu *gpu, void *stream, plumb_error *error) {
  const plumb_cuda *cuda = (plumb_cuda *)gpu;
  plumb_cuda_stream *s = stream;
  int code = cuda->cu.cuStreamCreate(&s->stream, CU_NON_BLOCKING);
  for (size_t i = 0; !code && i < 2; i++) code = cuda->cu.cuEventCreate(&s->events[i], 0);
  return plumb_cuda_check(cuda, code, "open a stream", error);
}

void plumb_cuda_close_stream(plumb_gpu *gpu, void *stream) {
  const plumb_cuda *cuda = (plumb_cuda *)gpu;
  plumb_cuda_stream *s = stream;
  for (size_t i = 0; i <= TIMED_SLOT; i++) forget(cuda, &s->recordings[i]);
  for (size_t i = 0; i < 2; i++)
    if (s->events[i]) cuda->cu.cuEventDestroy(s->events[i]);
  if (s->stream) cuda->cu.cuStreamDestroy(s->stream);
}
