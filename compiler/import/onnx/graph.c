#include "import/onnx/graph.h"

MlirLocation plumb_source_location(plumb_builder *b, const onnx_source_node *node) {
  return plumb_node_location(b, node->name, node->op,
                             plumb_line_location(b, node->line, node->column));
}

typedef struct vertex {
  const onnx_source_node *node;  // NULL for an input, an initializer or a capture.
  onnx_names reads;
  size_t reads_done;
  bool needed, open, placed;
} vertex;

typedef struct sorter {
  plumb_builder *b;
  onnx_graph *graph;
  plumb_table producers;
  PLUMB_LIST(vertex *) stack;  // Graphs are deeper than the C stack.
} sorter;

static _Noreturn void refuse_at(sorter *s, const vertex *at, const char *name, const char *cause) {
  if (at->node) s->b->loc = plumb_source_location(s->b, at->node);
  plumb_refuse(s->b, "'%s' %s", name, cause);
}

static void define(sorter *s, const char *name, vertex *producer) {
  void **entry = plumb_table_at_string(&s->producers, name);
  if (*entry && *name) refuse_at(s, producer, name, "is defined twice");
  *entry = producer;
}

static void add_node(sorter *s, const onnx_source_node *node, vertex *v) {
  v->node = node;
  for (size_t i = 0; i < node->outputs.count; i++) define(s, node->outputs.items[i], v);
  for (size_t i = 0; i < node->inputs.count; i++)
    if (*node->inputs.items[i]) PLUMB_PUSH(s->b->arena, v->reads, node->inputs.items[i]);
  for (size_t i = 0; i < node->attributes.count; i++) {
    onnx_graph *inner = node->attributes.items[i].graph;
    if (!inner) continue;
    plumb_order_graph(s->b, inner);
    for (size_t k = 0; k < inner->captures.count; k++)
      PLUMB_PUSH(s->b->arena, v->reads, inner->captures.items[k]);
  }
}

static vertex *producer_of(sorter *s, const char *name) {
  void **entry = plumb_table_at_string(&s->producers, name);
  if (!*entry) {
    *entry = PLUMB_NEW(s->b->arena, vertex, 1);
    PLUMB_PUSH(s->b->arena, s->graph->captures, name);
  }
  return *entry;
}

static void need(sorter *s, const char *name) {
  vertex *v = producer_of(s, name);
  if (!v->needed) PLUMB_PUSH(s->b->arena, s->stack, v);
  v->needed = true;
}

static void mark_needed(sorter *s) {
  for (size_t i = 0; i < s->graph->outputs.count; i++)
    need(s, s->graph->outputs.items[i].declared.name);
  while (s->stack.count) {
    const vertex *v = s->stack.items[--s->stack.count];
    for (size_t i = 0; i < v->reads.count; i++) need(s, v->reads.items[i]);
  }
}

// Appends the node to the graph, after whatever it reads.
static void append_in_order(sorter *s, vertex *root) {
  PLUMB_PUSH(s->b->arena, s->stack, root);
  while (s->stack.count) {
    vertex *v = s->stack.items[s->stack.count - 1];
    v->open = v->reads_done < v->reads.count;
    if (!v->open) {
      s->stack.count--;
      v->placed = true;
      PLUMB_PUSH(s->b->arena, s->graph->nodes, *v->node);
      continue;
    }
    const char *name = v->reads.items[v->reads_done++];
    vertex *source = producer_of(s, name);
    if (source->open) refuse_at(s, v, name, "depends on itself, so the graph has a cycle");
    if (source->node && !source->placed) PLUMB_PUSH(s->b->arena, s->stack, source);
  }
}

static void drop_unneeded_initializers(sorter *s) {
  size_t kept = 0;
  onnx_tensor *initializers = s->graph->initializers.items;
  for (size_t i = 0; i < s->graph->initializers.count; i++)
    if (producer_of(s, initializers[i].name)->needed) initializers[kept++] = initializers[i];
  s->graph->initializers.count = kept;
}

void plumb_order_graph(plumb_builder *b, onnx_graph *graph) {
  sorter s = {b, graph, {.arena = b->arena}};
  for (size_t i = 0; i < graph->inputs.count; i++)
    define(&s, graph->inputs.items[i].declared.name, PLUMB_NEW(b->arena, vertex, 1));
  for (size_t i = 0; i < graph->initializers.count; i++)
    define(&s, graph->initializers.items[i].name, PLUMB_NEW(b->arena, vertex, 1));
  size_t count = graph->nodes.count;
  vertex *vertices = PLUMB_NEW(b->arena, vertex, count);
  for (size_t i = 0; i < count; i++) add_node(&s, &graph->nodes.items[i], &vertices[i]);
  mark_needed(&s);
  drop_unneeded_initializers(&s);
  graph->nodes.count = graph->nodes.capacity = 0;  // So that pushing starts a new array.
  for (size_t i = 0; i < count; i++)
    if (vertices[i].needed && !vertices[i].placed) append_in_order(&s, &vertices[i]);
}
