// commands.c: MTLCommandQueue, MTLCommandBuffer and MTLComputeCommandEncoder. Work runs only when
// the host waits for it, and between two barriers of a concurrent encoder, latest first.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "simulator.h"

enum { NOT_ENQUEUED = 0, COMMITTED = 2, COMPLETED = 4, FAILED = 5 };
enum { PAGE_FAULT = 3, OUT_OF_MEMORY = 8 };
enum { CONCURRENT = 1, SCOPE_BUFFERS = 1, MOST_BYTES = 4096, VECTOR_BYTES = 16 };

// What a dispatch uses. A command buffer keeps all of it alive.
typedef struct dispatch {
  pipeline *pipeline;
  void *owners[BUFFER_SLOTS];
  unsigned long addresses[BUFFER_SLOTS];
  MTLSize groups;
  unsigned threads;
  bool after_barrier;
} dispatch;

typedef struct command_buffer {
  object header;
  NSUInteger status;
  bool is_encoding;
  dispatch *dispatches;
  size_t count, capacity;
  void *error;
  double start, end;
} command_buffer;

typedef struct encoder {
  object header;
  command_buffer *commands;  // Until it has ended.
  bool is_concurrent;
  dispatch next;
} encoder;

static void release_bindings(const dispatch *d) {
  release(d->pipeline);
  for (size_t i = 0; i < BUFFER_SLOTS; i++) release(d->owners[i]);
}

static dispatch *next_of(encoder *self) {
  require(self->commands, "an encoder was used after it had ended");
  return &self->next;
}

static void set_pipeline(encoder *self, SELECTOR, pipeline *state) {
  retain(instance_of(&pipeline_class, state));
  release(next_of(self)->pipeline);
  self->next.pipeline = state;
}

// The binding takes over the reference to `owner`.
static void bind(encoder *self, NSUInteger slot, void *owner, const char *address) {
  require(slot < BUFFER_SLOTS, "there is no buffer slot %lu", slot);
  release(next_of(self)->owners[slot]);
  self->next.owners[slot] = owner;
  self->next.addresses[slot] = (unsigned long)address;
}

static void finish_bytes(void *self) { free(((string *)self)->text); }

static void set_bytes(encoder *self, SELECTOR, const void *bytes, NSUInteger length,
                      NSUInteger index) {
  static const class_info class = {"copy of bytes", sizeof(string), NULL, finish_bytes};
  require(length && length <= MOST_BYTES, "setBytes cannot take %lu bytes", length);
  string *copy = new_object(&class);
  copy->text = memcpy(need(malloc(length)), bytes, length);
  bind(self, index, copy, copy->text);
}

// An offset must suit the argument's type, and any of Plumb's may be read as vectors.
static void set_buffers(encoder *self, SELECTOR, buffer *const *buffers, const NSUInteger *offsets,
                        NSRange range) {
  for (NSUInteger i = 0; i < range.length; i++) {
    buffer *b = instance_of(&buffer_class, buffers[i]);
    require(offsets[i] < b->length && offsets[i] % VECTOR_BYTES == 0,
            "the offset %lu does not suit a buffer of %lu bytes", offsets[i], b->length);
    bind(self, range.location + i, retain(b), b->contents + offsets[i]);
  }
}

static void memory_barrier(encoder *self, SELECTOR, NSUInteger scope) {
  require(scope == SCOPE_BUFFERS, "a barrier's scope is %lu, and not buffers", scope);
  next_of(self)->after_barrier = true;
}

static void check_dispatch(const dispatch *d, MTLSize groups, MTLSize threads) {
  require(d->pipeline, "a dispatch has no pipeline");
  require(
      threads.width && threads.width <= MAX_THREADS && threads.height == 1 && threads.depth == 1,
      "a threadgroup cannot be %lu by %lu by %lu", threads.width, threads.height, threads.depth);
  require(groups.width && groups.height && groups.depth == 1 &&
              (groups.width * threads.width | groups.height) <= UINT32_MAX,
          "a grid cannot be %lu by %lu by %lu", groups.width, groups.height, groups.depth);
  for (size_t i = 0; i < BUFFER_SLOTS; i++)
    require(d->owners[i] || !(d->pipeline->library->used_buffers >> i & 1),
            "nothing is bound to buffer %zu", i);
}

static void dispatch_threadgroups(encoder *self, SELECTOR, MTLSize groups, MTLSize threads) {
  dispatch *d = next_of(self);
  command_buffer *c = self->commands;
  check_dispatch(d, groups, threads);
  d->groups = groups;
  d->threads = (unsigned)threads.width;
  retain(d->pipeline);
  for (size_t i = 0; i < BUFFER_SLOTS; i++)
    if (d->owners[i]) retain(d->owners[i]);
  if (c->count == c->capacity)
    c->dispatches = need(realloc(c->dispatches, (c->capacity = 2 * c->capacity + 8) * sizeof *d));
  c->dispatches[c->count++] = *d;
  d->after_barrier = !self->is_concurrent;
}

static void end_encoding(encoder *self, SELECTOR) {
  release_bindings(next_of(self));
  self->commands->is_encoding = false;
  release(self->commands);
  self->commands = NULL;
}

static void finish_encoder(void *self) {
  require(!((encoder *)self)->commands, "an encoder was released without endEncoding");
}

static const class_info encoder_class = {
    "MTLComputeCommandEncoder", sizeof(encoder),
    (const method[]){METHOD("setComputePipelineState:", set_pipeline),
                     METHOD("setBytes:length:atIndex:", set_bytes),
                     METHOD("setBuffers:offsets:withRange:", set_buffers),
                     METHOD("memoryBarrierWithScope:", memory_barrier),
                     METHOD("dispatchThreadgroups:threadsPerThreadgroup:", dispatch_threadgroups),
                     METHOD("endEncoding", end_encoding),
                     {0}},
    finish_encoder};

static void require_idle(const command_buffer *c) {
  require(c->status == NOT_ENQUEUED, "a command buffer was used after its commit");
  require(!c->is_encoding, "a command buffer's encoder has not ended");
}

static encoder *compute_encoder(command_buffer *self, SELECTOR, NSUInteger type) {
  require_idle(self);
  require(type <= CONCURRENT && !self->count, "this stand-in has one encoder, of a known type");
  if (fails_now()) return NULL;
  encoder *e = new_object(&encoder_class);
  e->commands = retain(self);
  e->is_concurrent = type == CONCURRENT;
  self->is_encoding = true;
  return autorelease(e);
}

static void commit(command_buffer *self, SELECTOR) {
  require_idle(self);
  self->status = COMMITTED;
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static const char *run_all(const command_buffer *c) {
  const char *fault = NULL;
  for (size_t begin = 0, end = 1; begin < c->count; begin = end++) {
    while (end < c->count && !c->dispatches[end].after_barrier) end++;
    for (size_t i = end; !fault && i > begin; i--) {
      const dispatch *d = &c->dispatches[i - 1];
      fault = run_dispatch(d->pipeline->library, d->addresses, d->groups, d->threads);
    }
  }
  return fault;
}

static void wait_until_completed(command_buffer *self, SELECTOR) {
  require(self->status != NOT_ENQUEUED, "waiting for a command buffer that was never committed");
  if (self->status != COMMITTED) return;
  bool is_starved = fails_now();
  self->start = seconds();
  const char *fault = is_starved ? "Insufficient Memory, as asked" : run_all(self);
  self->end = seconds();
  self->status = fault ? FAILED : COMPLETED;
  if (fault) self->error = retain(pooled_error(is_starved ? OUT_OF_MEMORY : PAGE_FAULT, fault));
}

static NSUInteger status_of(const command_buffer *self, SELECTOR) { return self->status; }
static void *error_of(const command_buffer *self, SELECTOR) { return self->error; }
static double start_of(const command_buffer *self, SELECTOR) { return self->start; }
static double end_of(const command_buffer *self, SELECTOR) { return self->end; }

static void finish_commands(void *any) {
  const command_buffer *self = any;
  for (size_t i = 0; i < self->count; i++) release_bindings(&self->dispatches[i]);
  free(self->dispatches);
  release(self->error);
}

static const class_info command_buffer_class = {
    "MTLCommandBuffer", sizeof(command_buffer),
    (const method[]){METHOD("computeCommandEncoderWithDispatchType:", compute_encoder),
                     METHOD("commit", commit),
                     METHOD("waitUntilCompleted", wait_until_completed),
                     METHOD("status", status_of),
                     METHOD("error", error_of),
                     METHOD("GPUStartTime", start_of),
                     METHOD("GPUEndTime", end_of),
                     {0}},
    finish_commands};

static void *pooled_command_buffer(void) {
  return fails_now() ? NULL : autorelease(new_object(&command_buffer_class));
}

void *new_queue(void *device, SELECTOR) {
  (void)device;
  static const method methods[] = {METHOD("commandBuffer", pooled_command_buffer), {0}};
  static const class_info class = {"MTLCommandQueue", sizeof(object), methods};
  return fails_now() ? NULL : new_object(&class);
}
