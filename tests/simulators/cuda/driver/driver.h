// What the entry points of the driver API share. One lock serialises all calls. There are only
// those that the runtime calls, and a few that spare the tests a stream or a linker.
#ifndef SIMULATOR_DRIVER_H
#define SIMULATOR_DRIVER_H

#include "program.h"

#define API __attribute__((visibility("default"))) result

enum { DEFAULT_SHARED_LIMIT = 48 << 10 };

// What a call needs. A fault clears WORKING until the context is released.
typedef enum { NOTHING, DRIVER, CONTEXT, WORKING } need;

// Begins an entry point: holds the lock until it returns, and returns at once if a need is not met.
#define ENTER(need)                                                             \
  __attribute__((cleanup(leave))) const result entered = enter(__func__, need); \
  if (entered) return entered
result enter(const char *name, need n);
void leave(const result *entered);

// The context's sticky error.
extern result sticky_error;

// The number in an environment variable, or `otherwise`.
uint64_t setting(const char *name, uint64_t otherwise);
static inline int architecture(void) { return (int)setting("PLUMB_SIM_ARCHITECTURE", 90); }
// The shared memory of a block that asks for it, as on a T4 or else an H100.
static inline int shared_limit(void) { return architecture() < 80 ? 64 << 10 : 227 << 10; }

// A handle points to an object, which is never freed, so that a stale handle can be detected.
typedef enum { DEAD, MODULE, FUNCTION, LINK, STREAM, EVENT, GRAPH, EXECUTABLE, NODE, KINDS } kind;

typedef struct object {
  kind kind;
  void (*release)(void *self);  // Frees what it owns; may be null.
  struct object *older;
} object;

void *new_object(kind k, size_t size, void (*release)(void *self));
bool is_a(const void *handle, kind k);
result destroy(void *handle, kind k);

typedef struct {
  object object;
  const kernel *kernel;
  uint32_t dynamic_shared_limit;
} function;

// One piece of work. Addresses are looked up when it runs, unless they are the host's own.
typedef struct {
  enum { EMPTY, LAUNCH, COPY, FILL, STAMP, SUBGRAPH } kind;
  indices after;  // The nodes that it depends on.
  void *subject;  // The function, event or executable graph.
  geometry geometry;
  uint8_t *parameters;  // Owned.
  bool starts_early;
  uint64_t to, from, bytes;
  bool to_pageable, from_pageable;
  uint32_t value, value_size;
} node;

typedef struct stream stream;

typedef struct {
  object object;
  LIST(node) nodes;
  const void *original;  // The graph that an executable was instantiated from.
} graph;

typedef struct {
  object object;
  bool has_happened;
  double milliseconds;  // When it last happened.
} event;

// graphs.c
void clear_graph(void *self);
void run_graph(const graph *g);

// streams.c. Work waits in one queue until the host needs its results.
result submit(stream *s, node n);
result drain(void);

// modules.c and memory.c check a request and describe it as a node.
result describe_launch(function *f, geometry g, void **parameters, node *out);
result describe_copy(uint64_t to, bool to_host, uint64_t from, bool from_host, size_t bytes,
                     node *out);
result describe_fill(uint64_t to, uint32_t value, uint32_t value_size, size_t count, node *out);

#endif
