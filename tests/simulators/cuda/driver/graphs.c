// Building and running graphs. Where no edge says otherwise, later nodes run first, so that a
// missing dependency gives a wrong answer.
#include <time.h>

#include "driver.h"
#include "regions.h"

static result run_transfer(const node *n) {
  uint8_t *to = n->to_pageable ? (uint8_t *)n->to : region_bytes(n->to, n->bytes);
  uint8_t *from = n->from_pageable ? (uint8_t *)n->from : region_bytes(n->from, n->bytes);
  if (!to || (n->kind == COPY && !from)) {
    report("a graph uses memory that has been freed");
    return ERROR_ILLEGAL_ADDRESS;
  }
  if (n->kind == COPY) memmove(to, from, n->bytes);
  else if (n->value_size == 1) memset(to, (int)n->value, n->bytes);
  else
    for (uint64_t at = 0; at < n->bytes; at += n->value_size)
      memcpy(to + at, &n->value, n->value_size);
  return SUCCESS;
}

static result run_launch(const node *n) {
  const function *f = n->subject;
  if (is_a(f, FUNCTION)) return run_kernel(f->kernel, &n->geometry, n->parameters, n->starts_early);
  report("a graph launches a kernel whose module has been unloaded");
  return ERROR_LAUNCH_FAILED;
}

static void stamp(event *e) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  e->milliseconds = 1e3 * now.tv_sec + 1e-6 * now.tv_nsec;
  e->has_happened = true;
}

static void run_node(const node *n) {
  if (sticky_error) return;
  if (n->kind == LAUNCH) sticky_error = run_launch(n);
  if (n->kind == COPY || n->kind == FILL) sticky_error = run_transfer(n);
  if (n->kind == SUBGRAPH) run_graph(n->subject);
  if (n->kind == STAMP) stamp(n->subject);
}

enum { UNSEEN, OPEN, DONE };

// Acts on what a node depends on, latest first, and then on the node. False if there is a cycle.
static bool visit(const graph *g, uint32_t index, uint8_t *states, void (*act)(const node *)) {
  if (states[index] != UNSEEN) return states[index] == DONE;
  states[index] = OPEN;
  const node *n = &g->nodes.items[index];
  for (uint32_t left = n->after.count, below = UINT32_MAX; left; left--) {
    uint32_t latest = 0;
    EACH(other, n->after)
      if (*other < below) latest = MAX(latest, *other);
    if (!visit(g, latest, states, act)) return false;
    below = latest;
  }
  if (act) act(n);
  states[index] = DONE;
  return true;
}

static bool walk(const graph *g, void (*act)(const node *)) {
  uint8_t *states = zeroed(g->nodes.count);
  bool is_acyclic = true;
  for (uint32_t i = g->nodes.count; is_acyclic && i--;) is_acyclic = visit(g, i, states, act);
  free(states);
  return is_acyclic;
}

void run_graph(const graph *g) { walk(g, run_node); }

void clear_graph(void *self) {
  graph *g = self;
  EACH(n, g->nodes) {
    free(n->after.items);
    free(n->parameters);
  }
  free(g->nodes.items);
  *g = (graph){g->object};
}

static graph *new_graph(kind k) { return new_object(k, sizeof(graph), clear_graph); }

API cuGraphCreate(graph **out, unsigned flags) {
  ENTER(DRIVER);
  if (flags) return ERROR_INVALID_VALUE;
  *out = new_graph(GRAPH);
  return SUCCESS;
}

API cuGraphDestroy(graph *g) {
  ENTER(DRIVER);
  return destroy(g, GRAPH) ? ERROR_INVALID_VALUE : SUCCESS;
}

typedef struct {
  object object;
  graph *graph;
  uint32_t index;
} node_handle;

static bool belongs(const node_handle *h, const graph *g) { return is_a(h, NODE) && h->graph == g; }

// As in the real driver, an edge may not be given twice.
static bool add_edge(const graph *g, const node_handle *from, node *to) {
  if (!belongs(from, g)) return false;
  EACH(known, to->after)
    if (*known == from->index) return false;
  APPEND(to->after, from->index);
  return true;
}

static result add_node(node_handle **out, graph *g, node_handle *const *after, size_t count,
                       node n) {
  bool is_valid = is_a(g, GRAPH) && (after || !count);
  for (size_t i = 0; is_valid && i < count; i++) is_valid = add_edge(g, after[i], &n);
  if (!is_valid) {
    free(n.after.items);
    free(n.parameters);
    return ERROR_INVALID_VALUE;
  }
  *out = new_object(NODE, sizeof **out, NULL);
  (*out)->graph = g;
  (*out)->index = APPEND(g->nodes, n);
  return SUCCESS;
}

API cuGraphAddEventRecordNode(node_handle **out, graph *g, node_handle *const *after, size_t count,
                              event *e) {
  ENTER(DRIVER);
  if (!is_a(e, EVENT)) return ERROR_INVALID_VALUE;
  return add_node(out, g, after, count, (node){STAMP, .subject = e});
}

typedef struct {
  function *function;
  geometry geometry;
  void **parameters, **extra;
} kernel_node;

API cuGraphAddKernelNode_v2(node_handle **out, graph *g, node_handle *const *after, size_t count,
                            const kernel_node *k) {
  ENTER(WORKING);
  if (k->extra) return ERROR_NOT_SUPPORTED;
  node n;
  result outcome = describe_launch(k->function, k->geometry, k->parameters, &n);
  return outcome ? outcome : add_node(out, g, after, count, n);
}

typedef struct {
  size_t x, y, z, level;
  enum { IN_HOST = 1, IN_DEVICE = 2, IN_EITHER = 4 } memory;
  uint64_t host, device;
  void *array, *reserved;
  size_t pitch, height;
} copy_side;

typedef struct {
  copy_side from, to;
  size_t width, height, depth;
} copy_node;

static uint64_t address_of(const copy_side *s) {
  if (s->memory == IN_HOST) return s->host + s->x;
  return s->memory == IN_DEVICE || s->memory == IN_EITHER ? s->device + s->x : 0;
}

API cuGraphAddMemcpyNode(node_handle **out, graph *g, node_handle *const *after, size_t count,
                         const copy_node *c, const void *context) {
  ENTER(WORKING);
  if (!context || !c->width || !c->height || !c->depth) return ERROR_INVALID_VALUE;
  if (c->height > 1 || c->depth > 1 || c->from.y || c->from.z || c->to.y || c->to.z)
    return ERROR_NOT_SUPPORTED;
  node n;
  result outcome = describe_copy(address_of(&c->to), c->to.memory != IN_DEVICE,
                                 address_of(&c->from), c->from.memory != IN_DEVICE, c->width, &n);
  return outcome ? outcome : add_node(out, g, after, count, n);
}

typedef struct {
  uint64_t to;
  size_t pitch;
  unsigned value, value_size;
  size_t width, height;
} fill_node;

API cuGraphAddMemsetNode(node_handle **out, graph *g, node_handle *const *after, size_t count,
                         const fill_node *f, const void *context) {
  ENTER(WORKING);
  bool has_size = f->value_size == 1 || f->value_size == 2 || f->value_size == 4;
  if (!context || !has_size || !f->width || !f->height) return ERROR_INVALID_VALUE;
  if (f->height > 1) return ERROR_NOT_SUPPORTED;
  node n;
  result outcome = describe_fill(f->to, f->value, f->value_size, f->width, &n);
  return outcome ? outcome : add_node(out, g, after, count, n);
}

typedef struct {
  uint8_t from_port, to_port, is_programmatic, reserved[5];
} edge_data;

API cuGraphAddDependencies_v2(graph *g, node_handle *const *from, node_handle *const *to,
                              const edge_data *data, size_t count) {
  ENTER(DRIVER);
  if (!is_a(g, GRAPH)) return ERROR_INVALID_VALUE;
  for (size_t i = 0; i < count; i++) {
    if (!belongs(from[i], g) || !belongs(to[i], g)) return ERROR_INVALID_VALUE;
    node *first = &g->nodes.items[from[i]->index], *second = &g->nodes.items[to[i]->index];
    bool is_special = data && (data[i].is_programmatic || data[i].from_port);
    if (is_special && (first->kind != LAUNCH || second->kind != LAUNCH)) return ERROR_INVALID_VALUE;
    if (!add_edge(g, from[i], second)) return ERROR_INVALID_VALUE;
    second->starts_early |= is_special;
  }
  return SUCCESS;
}

API cuGraphInstantiateWithFlags(graph **out, graph *g, unsigned long long flags) {
  (void)flags;
  ENTER(WORKING);
  if (!is_a(g, GRAPH) || !walk(g, NULL)) return ERROR_INVALID_VALUE;
  *out = new_graph(EXECUTABLE);
  (*out)->original = g;
  EACH(original, g->nodes) {
    node n = *original;
    n.after.items = duplicate(n.after.items, n.after.count * sizeof *n.after.items);
    n.parameters = n.kind == LAUNCH ? duplicate(n.parameters, n.bytes) : NULL;
    APPEND((*out)->nodes, n);
  }
  return SUCCESS;
}

// The node must still be in the original graph. Launches that were already submitted do not change.
API cuGraphExecKernelNodeSetParams_v2(graph *executable, const node_handle *h,
                                      const kernel_node *k) {
  ENTER(WORKING);
  if (!is_a(executable, EXECUTABLE) || !is_a(executable->original, GRAPH) ||
      !belongs(h, executable->original) || executable->nodes.items[h->index].kind != LAUNCH)
    return ERROR_INVALID_VALUE;
  node changed, *n = &executable->nodes.items[h->index];
  result outcome = describe_launch(k->function, k->geometry, k->parameters, &changed);
  if (outcome) return outcome;
  drain();
  free(n->parameters);
  changed.after = n->after;
  changed.starts_early = n->starts_early;
  *n = changed;
  return SUCCESS;
}

API cuGraphLaunch(graph *executable, stream *s) {
  ENTER(WORKING);
  if (!is_a(executable, EXECUTABLE)) return ERROR_INVALID_VALUE;
  return submit(s, (node){SUBGRAPH, .subject = executable});
}

API cuGraphExecDestroy(graph *executable) {
  ENTER(DRIVER);
  drain();
  return destroy(executable, EXECUTABLE) ? ERROR_INVALID_VALUE : SUCCESS;
}
