// onnx.c: a .onnx file, from its bytes to dispatches. Random bytes seldom make a valid node, so
// most mutations are made to the parsed model.
// Seeds: onnx
// Brief: 2000
#include <math.h>
#include <onnx.pb-c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compilation.h"
#include "import/onnx/ops.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  compile_to_dispatches(data, size, (plumb_compile_options){.target = size % 4 ? NULL : "cuda"});
  return 0;
}

// A parsed model, and its parts at every depth.
typedef struct mutation {
  plumb_arena arena;
  uint64_t random;
  Onnx__ModelProto *model;
  Onnx__GraphProto *graph;
  PLUMB_LIST(Onnx__NodeProto *) nodes;
  PLUMB_LIST(Onnx__AttributeProto *) attributes;
  PLUMB_LIST(Onnx__TensorProto *) tensors;
  PLUMB_LIST(Onnx__TypeProto__Tensor *) types;
  PLUMB_LIST(char *) names;
} mutation;

enum { MOST_ELEMENTS = 1024 };  // Of a tensor whose data is written anew.

static size_t below(mutation *m, size_t end) {
  m->random = m->random * 6364136223846793005U + 1442695040888963407U;
  return (m->random >> 33) % end;
}

#define ANY_OF(m, array) (array)[below(m, PLUMB_COUNT(array))]
#define ANY_IN(m, list) ((list).count ? (list).items[below(m, (list).count)] : NULL)

// These two work on any repeated field.
#define APPEND(m, message, field, value)                                        \
  do {                                                                          \
    size_t capacity = 0;                                                        \
    (message)->field = (__typeof__((message)->field))plumb_arena_grow(          \
        &(m)->arena, (void *)(message)->field, (message)->n_##field, &capacity, \
        sizeof *(message)->field);                                              \
    (message)->field[(message)->n_##field] = (value);                           \
    (message)->n_##field++;                                                     \
  } while (0)
#define REMOVE_ANY(m, message, field)                                                   \
  do {                                                                                  \
    if (!(message)->n_##field) break;                                                   \
    for (size_t at = below(m, (message)->n_##field--); at < (message)->n_##field; at++) \
      (message)->field[at] = (message)->field[at + 1];                                  \
  } while (0)

static void *new_message(mutation *m, const ProtobufCMessageDescriptor *type) {
  void *message = plumb_arena_array(&m->arena, 1, type->sizeof_message);
  protobuf_c_message_init(type, message);
  return message;
}

static char *new_name(mutation *m) { return plumb_format(&m->arena, "%zx", below(m, 1 << 16)); }

static int64_t any_integer(mutation *m) {
  static const int exponents[] = {4, 7, 8, 12, 16, 20, 24, 30, 31, 32, 34, 40, 48, 53, 62, 63};
  if (below(m, 4)) return (int64_t)below(m, 9) - 2;
  uint64_t value = ((uint64_t)1 << ANY_OF(m, exponents)) + below(m, 3) - 1;
  return (int64_t)(below(m, 4) ? value : -value);
}

static float any_float(mutation *m) {
  static const float floats[] = {0.5F,  1.5F,     0.001F,    1e-30F, 1e30F,
                                 -0.0F, INFINITY, -INFINITY, NAN};
  return below(m, 2) ? ANY_OF(m, floats) : (float)any_integer(m);
}

static int32_t any_element(mutation *m) {
  static const int32_t common[] = {1, 2, 3, 6, 7, 7, 9, 10, 11};
  return below(m, 3) ? ANY_OF(m, common) : (int32_t)below(m, 30);
}

static char *any_word(mutation *m, const char *list) {
  PLUMB_LIST(char *) words = {0};
  for (; *(list += strspn(list, " !")); list += strcspn(list, " !"))
    PLUMB_PUSH(&m->arena, words, plumb_arena_copy(&m->arena, list, strcspn(list, " !")));
  return ANY_IN(m, words);
}

static void gather_nodes(mutation *m, size_t count, Onnx__NodeProto **nodes);

static void gather_graph(mutation *m, Onnx__GraphProto *graph) {
  for (size_t i = 0; i < graph->n_input; i++) {
    const Onnx__TypeProto *type = graph->input[i]->type;
    PLUMB_PUSH(&m->arena, m->names, graph->input[i]->name);
    if (type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
      PLUMB_PUSH(&m->arena, m->types, type->tensor_type);
  }
  for (size_t i = 0; i < graph->n_initializer; i++) {
    PLUMB_PUSH(&m->arena, m->names, graph->initializer[i]->name);
    PLUMB_PUSH(&m->arena, m->tensors, graph->initializer[i]);
  }
  gather_nodes(m, graph->n_node, graph->node);
}

static void gather_nodes(mutation *m, size_t count, Onnx__NodeProto **nodes) {
  for (size_t i = 0; i < count; i++) {
    PLUMB_PUSH(&m->arena, m->nodes, nodes[i]);
    if (nodes[i]->n_output) PLUMB_PUSH(&m->arena, m->names, nodes[i]->output[0]);
    for (size_t k = 0; k < nodes[i]->n_attribute; k++) {
      Onnx__AttributeProto *a = nodes[i]->attribute[k];
      PLUMB_PUSH(&m->arena, m->attributes, a);
      if (a->t) PLUMB_PUSH(&m->arena, m->tensors, a->t);
      if (a->g) gather_graph(m, a->g);
    }
  }
}

static char *any_name(mutation *m) {
  char *name = ANY_IN(m, m->names);
  return name ? name : "";
}

// Tensors.

static void store_any(mutation *m, Onnx__TensorProto *t, size_t index) {
  plumb_type type = plumb_onnx_element(t->data_type)->type;
  plumb_number number = {.integer = any_integer(m)};
  if (plumb_is_float(type)) number.real = any_float(m);
  plumb_number_store(type, t->raw_data.data, (int64_t)index, number);
}

// Gives the tensor as much data as its type and shape need, unless that is too much.
static void refill(mutation *m, Onnx__TensorProto *t) {
  const onnx_element *element = plumb_onnx_element(t->data_type);
  size_t count = 1, width = plumb_type_size(element->type);
  for (size_t i = 0; i < t->n_dims; i++) count *= (size_t)t->dims[i];
  if (count > MOST_ELEMENTS || !width) return;
  size_t size = element->bits ? (count * (size_t)element->bits + 7) / 8 : count * width;
  t->n_float_data = t->n_int32_data = t->n_int64_data = t->n_double_data = t->n_uint64_data = 0;
  t->has_raw_data = true;
  t->raw_data = (ProtobufCBinaryData){size, plumb_arena_array(&m->arena, count, width)};
  size_t distinct = below(m, 2) ? count : 1;
  for (size_t i = 0; i < count; i++)
    if (i < distinct) store_any(m, t, i);
    else memcpy(t->raw_data.data + i * width, t->raw_data.data, width);
}

static void change_element(mutation *m) {
  Onnx__TensorProto *t = ANY_IN(m, m->tensors);
  size_t width = t ? plumb_type_size(plumb_onnx_element(t->data_type)->type) : 0;
  if (width && t->raw_data.len >= width) store_any(m, t, below(m, t->raw_data.len / width));
  else if (t) refill(m, t);
}

static void change_tensor_shape(mutation *m) {
  Onnx__TensorProto *t = ANY_IN(m, m->tensors);
  if (!t) return;
  if (below(m, 2)) REMOVE_ANY(m, t, dims);
  if (below(m, 3)) APPEND(m, t, dims, (int64_t)below(m, 5));
  refill(m, t);
}

// Inputs.

static void set_dim(mutation *m, Onnx__TensorShapeProto__Dimension *dim, int64_t size) {
  dim->value_case = size < 0 ? ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM
                             : ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
  if (size < 0) dim->dim_param = plumb_format(&m->arena, "n%d", (int)-(size % 4));
  else dim->dim_value = size;
}

static void add_dim(mutation *m, Onnx__TensorShapeProto *shape, int64_t size) {
  APPEND(m, shape, dim, new_message(m, &onnx__tensor_shape_proto__dimension__descriptor));
  set_dim(m, shape->dim[shape->n_dim - 1], size);
}

static Onnx__TensorShapeProto *any_shape(mutation *m) {
  const Onnx__TypeProto__Tensor *type = ANY_IN(m, m->types);
  return type ? type->shape : NULL;
}

static void change_input_shape(mutation *m) {
  Onnx__TensorShapeProto *shape = any_shape(m);
  if (!shape) return;
  if (shape->n_dim && below(m, 2)) set_dim(m, shape->dim[below(m, shape->n_dim)], any_integer(m));
  else if (below(m, 2)) REMOVE_ANY(m, shape, dim);
  else add_dim(m, shape, any_integer(m));
}

// Wherever it occurs, so that the operands of a node still agree.
static void change_size(mutation *m) {
  const Onnx__TensorShapeProto *chosen = any_shape(m);
  if (!chosen || !chosen->n_dim) return;
  Onnx__TensorShapeProto__Dimension old = *chosen->dim[below(m, chosen->n_dim)];
  bool named = old.value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
  int64_t size = any_integer(m);
  for (size_t i = 0; i < m->types.count; i++)
    for (size_t k = 0; m->types.items[i]->shape && k < m->types.items[i]->shape->n_dim; k++) {
      Onnx__TensorShapeProto__Dimension *dim = m->types.items[i]->shape->dim[k];
      if (dim->value_case == old.value_case &&
          (named ? !strcmp(dim->dim_param, old.dim_param) : dim->dim_value == old.dim_value))
        set_dim(m, dim, size);
    }
}

// Likewise.
static void change_type(mutation *m) {
  const Onnx__TypeProto__Tensor *chosen = ANY_IN(m, m->types);
  int32_t old = chosen && below(m, 4) ? chosen->elem_type : any_element(m), new = any_element(m);
  for (size_t i = 0; i < m->types.count; i++)
    if (m->types.items[i]->elem_type == old) m->types.items[i]->elem_type = new;
  for (size_t i = 0; i < m->tensors.count; i++) {
    if (m->tensors.items[i]->data_type != old) continue;
    m->tensors.items[i]->data_type = new;
    refill(m, m->tensors.items[i]);
  }
}

static Onnx__TensorProto *add_initializer(mutation *m, char *name, int32_t element) {
  Onnx__TensorProto *t = new_message(m, &onnx__tensor_proto__descriptor);
  t->name = name;
  t->has_data_type = true;
  t->data_type = element;
  APPEND(m, m->graph, initializer, t);
  return t;
}

static Onnx__NodeProto *add_node(mutation *m, const char *op, char *input, char *output) {
  Onnx__NodeProto *node = new_message(m, &onnx__node_proto__descriptor);
  node->op_type = (char *)op;
  APPEND(m, node, input, input);
  APPEND(m, node, output, output);
  APPEND(m, m->graph, node, node);
  return node;
}

// One that is large becomes a single element, expanded.
static void make_input_constant(mutation *m) {
  if (!m->graph->n_input) return;
  Onnx__ValueInfoProto **place = &m->graph->input[below(m, m->graph->n_input)], *input = *place;
  if (!input->name || !input->type ||
      input->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
    return;
  *place = m->graph->input[--m->graph->n_input];
  const Onnx__TensorShapeProto *shape = input->type->tensor_type->shape;
  Onnx__TensorProto *t = add_initializer(m, input->name, input->type->tensor_type->elem_type);
  for (size_t i = 0; shape && i < shape->n_dim; i++) {
    bool known = shape->dim[i]->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
    APPEND(m, t, dims, known ? shape->dim[i]->dim_value : 2);
  }
  refill(m, t);
  if (t->has_raw_data) return;
  Onnx__TensorProto *sizes = add_initializer(m, new_name(m), ONNX__TENSOR_PROTO__DATA_TYPE__INT64);
  APPEND(m, sizes, dims, (int64_t)t->n_dims);
  sizes->int64_data = t->dims;
  sizes->n_int64_data = t->n_dims;
  t->n_dims = 0;
  t->name = new_name(m);
  refill(m, t);
  Onnx__NodeProto *expand = add_node(m, "Expand", t->name, input->name);
  APPEND(m, expand, input, sizes->name);
}

static void make_constant_input(mutation *m) {
  if (!m->graph->n_initializer) return;
  Onnx__TensorProto **place = &m->graph->initializer[below(m, m->graph->n_initializer)],
                    *t = *place;
  *place = m->graph->initializer[--m->graph->n_initializer];
  Onnx__ValueInfoProto *input = new_message(m, &onnx__value_info_proto__descriptor);
  input->name = t->name;
  input->type = new_message(m, &onnx__type_proto__descriptor);
  input->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
  Onnx__TypeProto__Tensor *type = new_message(m, &onnx__type_proto__tensor__descriptor);
  input->type->tensor_type = type;
  type->has_elem_type = true;
  type->elem_type = t->data_type;
  type->shape = new_message(m, &onnx__tensor_shape_proto__descriptor);
  for (size_t i = 0; i < t->n_dims; i++) add_dim(m, type->shape, t->dims[i]);
  APPEND(m, m->graph, input, input);
}

// Attributes.

static const char choices[] =
    "SAME_UPPER SAME_LOWER VALID reverse bidirectional linear nearest cubic half_pixel_symmetric "
    "pytorch_half_pixel align_corners asymmetric tf_crop_and_resize floor ceil not_larger edge "
    "reflect wrap border reflection add mul max min mean sum none CRD circular Relu Clip TFIDF "
    "gated delta gguf:q4_k ...ii->...i ij,jk ...a,a... a,b,c->cba";

static void change_value(mutation *m, Onnx__AttributeProto *a) {
  if (a->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS) {
    if (!a->n_ints || !below(m, 6)) APPEND(m, a, ints, any_integer(m));
    else if (!below(m, 6)) REMOVE_ANY(m, a, ints);
    else a->ints[below(m, a->n_ints)] = any_integer(m);
  } else if (a->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING) {
    char *word = any_word(m, choices);
    a->has_s = true;
    a->s = (ProtobufCBinaryData){strlen(word), (uint8_t *)word};
  } else if (a->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT) {
    a->has_f = true;
    a->f = any_float(m);
  } else if (a->n_floats) {
    a->floats[below(m, a->n_floats)] = any_float(m);
  } else {
    a->has_i = true;
    a->i = below(m, 4) ? any_integer(m) : any_element(m);
  }
}

static void change_attribute(mutation *m) {
  Onnx__AttributeProto *a = ANY_IN(m, m->attributes);
  if (a) change_value(m, a);
}

static const onnx_op *row_of(mutation *m, const Onnx__NodeProto *node) {
  plumb_table ops = plumb_onnx_ops(&m->arena);
  const char *domain = node->domain ? node->domain : "", *op = node->op_type ? node->op_type : "";
  return *plumb_table_at_string(&ops, *domain ? plumb_format(&m->arena, "%s.%s", domain, op) : op);
}

// One that the operator takes. Its name suggests its kind.
static void add_attribute(mutation *m) {
  Onnx__NodeProto *node = ANY_IN(m, m->nodes);
  const onnx_op *row = node ? row_of(m, node) : NULL;
  if (!row || !row->attributes) return;
  Onnx__AttributeProto *a = new_message(m, &onnx__attribute_proto__descriptor);
  a->name = any_word(m, row->attributes);
  a->has_type = true;
  a->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
  if (strstr(a->name, "mode") || !below(m, 8))
    a->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING;
  if (!below(m, 6)) a->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
  if (a->name[strlen(a->name) - 1] == 's' && below(m, 4)) {
    a->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
    for (size_t i = below(m, 5); i; i--) APPEND(m, a, ints, 1);
  }
  change_value(m, a);
  APPEND(m, node, attribute, a);
}

static void remove_attribute(mutation *m) {
  Onnx__NodeProto *node = ANY_IN(m, m->nodes);
  if (node) REMOVE_ANY(m, node, attribute);
}

// Nodes.

#define FAMILY(family) plumb_onnx_##family,
static const onnx_op *const families[] = {ONNX_FAMILIES(FAMILY)};

static const onnx_op *any_row(mutation *m, const onnx_op *family) {
  size_t count = 1;
  while (family[count].name) count++;
  return &family[below(m, count)];
}

// To another of its family, which may well take the same operands.
static void change_op(mutation *m) {
  Onnx__NodeProto *node = ANY_IN(m, m->nodes);
  const onnx_op *old = node ? row_of(m, node) : NULL;
  for (size_t i = 0; old && i < PLUMB_COUNT(families); i++)
    for (const onnx_op *row = families[i]; row->name; row++) {
      if (row != old) continue;
      const char *name = any_row(m, families[i])->name, *dot = strrchr(name, '.');
      node->op_type = (char *)(dot ? dot + 1 : name);
      if (below(m, 2)) node->n_attribute = 0;
    }
}

static char *any_operand(mutation *m) {
  if (below(m, 2)) return below(m, 4) ? any_name(m) : "";
  Onnx__TensorProto *t = add_initializer(m, new_name(m), any_element(m));
  if (below(m, 3)) APPEND(m, t, dims, (int64_t)below(m, 5));
  refill(m, t);
  return t->name;
}

static void change_operands(mutation *m) {
  Onnx__NodeProto *node = ANY_IN(m, m->nodes);
  if (!node) return;
  char *operand = any_operand(m);
  if (node->n_input && below(m, 3)) node->input[below(m, node->n_input)] = operand;
  else if (below(m, 2)) APPEND(m, node, input, operand);
  else REMOVE_ANY(m, node, input);
}

// With no declared types, which other mutations would only contradict.
static void set_results(mutation *m, const Onnx__NodeProto *node) {
  m->graph->n_output = 0;
  for (size_t i = 0; i < node->n_output; i++) {
    if (!*node->output[i]) continue;
    APPEND(m, m->graph, output, new_message(m, &onnx__value_info_proto__descriptor));
    m->graph->output[m->graph->n_output - 1]->name = node->output[i];
  }
}

static void add_result(mutation *m) {
  if (!m->graph->n_node) return;
  Onnx__NodeProto *node = m->graph->node[below(m, m->graph->n_node)];
  APPEND(m, node, output, new_name(m));
  set_results(m, node);
}

static void extend_graph(mutation *m) {
  const onnx_op *row = any_row(m, ANY_OF(m, families));
  if (!m->graph->n_output || !m->graph->output[0]->name || strchr(row->name, '.')) return;
  Onnx__NodeProto *node = add_node(m, row->name, m->graph->output[0]->name, new_name(m));
  for (size_t i = 1; i < strcspn(row->operands, "|*"); i++) {
    char *operand = row->operands[i] == 'T' && below(m, 2) ? node->input[0] : any_operand(m);
    APPEND(m, node, input, operand);
  }
  set_results(m, node);
}

static void change_opset(mutation *m) {
  for (size_t i = 0; i < m->model->n_opset_import; i++)
    m->model->opset_import[i]->version = 1 + (int64_t)below(m, ONNX_NEWEST_OPSET);
}

static bool is_needed(plumb_table *needed, const char *name) {
  return name && *plumb_table_at_string(needed, name);
}

// A test's model has many nodes side by side. This keeps one, and what it reads.
static void keep_one_result(mutation *m) {
  Onnx__GraphProto *graph = m->graph;
  if (!graph->n_node) return;
  size_t last = below(m, graph->n_node), first = last + 1, kept = 0;
  set_results(m, graph->node[last]);
  plumb_table needed = {&m->arena};
  for (size_t i = last + 1; i--;) {
    Onnx__NodeProto *node = graph->node[i];
    bool wanted = i == last;
    for (size_t k = 0; k < node->n_output; k++) wanted |= is_needed(&needed, node->output[k]);
    if (!wanted) continue;
    mutation inner = {0};  // Its subgraphs read values too.
    gather_nodes(&inner, 1, &node);
    for (size_t n = 0; n < inner.nodes.count; n++)
      for (size_t k = 0; k < inner.nodes.items[n]->n_input; k++)
        *plumb_table_at_string(&needed, inner.nodes.items[n]->input[k]) = m;
    plumb_arena_free(&inner.arena);
    graph->node[--first] = node;
  }
  graph->node += first;
  graph->n_node = last + 1 - first;
  for (size_t i = 0; i < graph->n_initializer; i++)
    if (is_needed(&needed, graph->initializer[i]->name))
      graph->initializer[kept++] = graph->initializer[i];
  graph->n_initializer = kept;
  kept = 0;
  for (size_t i = 0; i < graph->n_input; i++)
    if (is_needed(&needed, graph->input[i]->name)) graph->input[kept++] = graph->input[i];
  graph->n_input = kept;
}

// Those that come twice are tried twice as often.
static void (*const mutations[])(mutation *) = {
    change_element,      change_element,      change_tensor_shape, change_input_shape,
    change_size,         change_size,         change_type,         make_input_constant,
    make_input_constant, make_constant_input, change_attribute,    change_attribute,
    add_attribute,       remove_attribute,    change_op,           change_operands,
    add_result,          extend_graph,        change_opset,
};

static void *allocate(void *arena, size_t size) { return plumb_arena_array(arena, size, 1); }
static void release(void *arena, void *memory) { (void)arena, (void)memory; }

// The new size, or 0 if the bytes are no model or the new one does not fit.
static size_t mutate_model(mutation *m, uint8_t *data, size_t size, size_t most) {
  ProtobufCAllocator allocator = {allocate, release, &m->arena};
  m->model = onnx__model_proto__unpack(&allocator, size, data);
  m->graph = m->model ? m->model->graph : NULL;
  if (!m->graph) return 0;
  m->graph->n_value_info = 0;
  for (size_t i = 0; i < m->graph->n_output; i++) m->graph->output[i]->type = NULL;
  if (m->graph->n_output > 3) keep_one_result(m);
  gather_graph(m, m->graph);
  for (size_t i = 0; i < m->model->n_functions; i++)
    gather_nodes(m, m->model->functions[i]->n_node, m->model->functions[i]->node);
  for (size_t i = 1 + below(m, 3); i; i--) ANY_OF(m, mutations)(m);
  if (onnx__model_proto__get_packed_size(m->model) > most) return 0;
  return onnx__model_proto__pack(m->model, data);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  mutation m = {.random = seed};
  size_t changed = below(&m, 8) ? mutate_model(&m, data, size, most) : 0;
  plumb_arena_free(&m.arena);
  return changed ? changed : LLVMFuzzerMutate(data, size, most);
}
