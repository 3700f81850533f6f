// onnx_writer.c: a source graph as an .onnx file. The numbers are those of the fields in
// onnx.proto. Weights are copied once, straight to the file.
#include "diagnose/onnx_writer.h"

#include <string.h>

#include "import/onnx/elements.h"

enum { IR_VERSION = 10, LENGTH_BYTES = 5, LARGEST_FILE = INT32_MAX };
enum { VARINT = 0, LENGTH_PREFIXED = 2, FIXED_32 = 5 };

typedef struct domain {
  const char *name;
  int version;
} domain;

typedef struct writer {
  plumb_builder *b;
  onnx_model *model;
  plumb_text *file;
  PLUMB_LIST(domain) domains;
  const char *obstacle;
} writer;

static void put_varint(writer *w, uint64_t value) {
  do plumb_append(w->file, &(uint8_t){(value & 127) | (value > 127 ? 128 : 0)}, 1);
  while (value >>= 7);
}

static void put_integer(writer *w, unsigned field, int64_t value) {
  put_varint(w, field * 8 + VARINT);
  put_varint(w, (uint64_t)value);
}

static void put_string(writer *w, unsigned field, const char *text) {
  put_varint(w, field * 8 + LENGTH_PREFIXED);
  put_varint(w, strlen(text));
  plumb_append(w->file, text, strlen(text));
}

// A length is padded to a fixed width, so that `end` can fill it in.
static size_t begin(writer *w, unsigned field) {
  put_varint(w, field * 8 + LENGTH_PREFIXED);
  plumb_append(w->file, "\x80\x80\x80\x80", LENGTH_BYTES);
  return w->file->length;
}

static void end(writer *w, size_t start) {
  uint8_t *length = (uint8_t *)w->file->data + start - LENGTH_BYTES;
  for (int i = 0; i < LENGTH_BYTES; i++) length[i] |= (w->file->length - start) >> 7 * i & 127;
}

static void put_tensor(writer *w, unsigned field, const onnx_tensor *tensor) {
  const plumb_literal *literal = &tensor->literal;
  size_t width = plumb_type_size(literal->type), count = plumb_literal_count(w->b, literal);
  if (!width || plumb_onnx_element(tensor->element)->bits)
    w->obstacle = "it has constants of a packed type";
  if (w->file->length + count * width > LARGEST_FILE) w->obstacle = "it is larger than 2 GiB";
  if (w->obstacle) return;
  size_t start = begin(w, field);
  for (int i = 0; i < literal->rank; i++) put_integer(w, 1, literal->sizes[i]);
  put_integer(w, 2, tensor->element);
  if (tensor->name) put_string(w, 8, tensor->name);
  size_t data = begin(w, 9);
  for (size_t i = 0; i < (literal->splat ? count : count > 0); i++)
    plumb_append(w->file, literal->data, literal->splat ? width : count * width);
  end(w, data);
  end(w, start);
}

static void put_shape(writer *w, const plumb_port *port) {
  size_t shape = begin(w, 2);
  for (int i = 0; i < port->rank; i++) {
    size_t dim = begin(w, 1);
    if (port->dims[i].size != PLUMB_UNKNOWN) put_integer(w, 1, port->dims[i].size);
    else if (port->dims[i].name) put_string(w, 2, port->dims[i].name);
    end(w, dim);
  }
  end(w, shape);
}

static void put_port(writer *w, unsigned field, const onnx_port *port) {
  size_t start = begin(w, field);
  put_string(w, 1, port->declared.name);
  if (port->element) {
    size_t type = begin(w, 2), tensor = begin(w, 1);
    put_integer(w, 1, port->element);
    if (port->declared.rank != PLUMB_UNKNOWN) put_shape(w, &port->declared);
    end(w, tensor);
    end(w, type);
  }
  end(w, start);
}

static void put_graph(writer *w, unsigned field, const onnx_graph *graph);

static void put_attribute(writer *w, const onnx_attribute *a) {
  static const struct {
    unsigned field, type;
  } codes[] = {[ONNX_FLOAT] = {2, 1},  [ONNX_INT] = {3, 2},    [ONNX_STRING] = {4, 3},
               [ONNX_TENSOR] = {5, 4}, [ONNX_GRAPH] = {6, 5},  [ONNX_FLOATS] = {7, 6},
               [ONNX_INTS] = {8, 7},   [ONNX_STRINGS] = {9, 8}};
  unsigned field = codes[a->kind].field;
  if (!field) return;  // The import has not used it.
  size_t start = begin(w, 5);
  put_string(w, 1, a->name);
  put_integer(w, 20, codes[a->kind].type);
  if (a->kind == ONNX_TENSOR) put_tensor(w, field, &a->tensor);
  if (a->kind == ONNX_GRAPH) put_graph(w, field, a->graph);
  for (size_t i = 0; i < a->count; i++) {
    if (a->kind == ONNX_INT || a->kind == ONNX_INTS) put_integer(w, field, a->ints[i]);
    if (a->kind == ONNX_STRING || a->kind == ONNX_STRINGS) put_string(w, field, a->strings[i]);
    if (a->kind != ONNX_FLOAT && a->kind != ONNX_FLOATS) continue;
    put_varint(w, field * 8 + FIXED_32);
    plumb_append(w->file, &a->floats[i], sizeof(float));
  }
  end(w, start);
}

static void import_domain(writer *w, domain used) {
  for (size_t i = 0; i < w->domains.count; i++)
    if (strcmp(w->domains.items[i].name, used.name) == 0) return;
  PLUMB_PUSH(w->b->arena, w->domains, used);
}

static void put_node(writer *w, const onnx_source_node *node) {
  if (*plumb_table_at_string(&w->model->functions, node->op))
    w->obstacle = "it calls a function of the model's own";
  const char *dot = strrchr(node->op, '.');
  domain used = {dot ? plumb_arena_copy(w->b->arena, node->op, (size_t)(dot - node->op)) : "",
                 node->opset};
  import_domain(w, used);
  size_t start = begin(w, 1);
  for (size_t i = 0; i < node->inputs.count; i++) put_string(w, 1, node->inputs.items[i]);
  for (size_t i = 0; i < node->outputs.count; i++) put_string(w, 2, node->outputs.items[i]);
  put_string(w, 3, node->name);
  put_string(w, 4, dot ? dot + 1 : node->op);
  for (size_t i = 0; i < node->attributes.count; i++) put_attribute(w, &node->attributes.items[i]);
  put_string(w, 7, used.name);
  end(w, start);
}

static void put_graph(writer *w, unsigned field, const onnx_graph *graph) {
  size_t start = begin(w, field);
  for (size_t i = 0; i < graph->nodes.count; i++) put_node(w, &graph->nodes.items[i]);
  put_string(w, 2, graph->name);
  for (size_t i = 0; i < graph->initializers.count; i++)
    put_tensor(w, 5, &graph->initializers.items[i]);
  for (size_t i = 0; i < graph->inputs.count; i++) put_port(w, 11, &graph->inputs.items[i]);
  for (size_t i = 0; i < graph->outputs.count; i++) put_port(w, 12, &graph->outputs.items[i]);
  end(w, start);
}

const char *plumb_write_onnx(plumb_builder *b, onnx_model *model, const onnx_graph *graph,
                             plumb_text *file) {
  writer w = {b, model, file};
  put_integer(&w, 1, IR_VERSION);
  put_string(&w, 2, "plumb-diagnose");
  put_graph(&w, 7, graph);
  for (size_t i = 0; i < w.domains.count; i++) {
    size_t start = begin(&w, 8);
    put_string(&w, 1, w.domains.items[i].name);
    put_integer(&w, 2, w.domains.items[i].version);
    end(&w, start);
  }
  return w.obstacle;
}
