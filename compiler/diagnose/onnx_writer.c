// onnx_writer.c: builds protobuf-c's messages for a source graph, and packs them as an .onnx file.
// The messages point to the graph's strings and weights, so those are copied only into the file.
#include "diagnose/onnx_writer.h"

#include <onnx.pb-c.h>
#include <string.h>

#include "import/onnx/elements.h"

enum { IR_VERSION = 10, MAX_FILE_BYTES = INT32_MAX };  // Protobuf's readers stop at 2 GiB.
static const char too_large[] = "it is larger than 2 GiB";

typedef struct writer {
  plumb_builder *b;
  plumb_arena *arena;  // Holds the messages until they are packed.
  onnx_model *model;
  PLUMB_LIST(Onnx__OperatorSetIdProto *) opsets;
  size_t weight_bytes;
  const char *obstacle;  // Why the graph cannot be written, or NULL.
} writer;

static void *new_message(writer *w, const ProtobufCMessageDescriptor *type) {
  void *message = plumb_arena_array(w->arena, 1, type->sizeof_message);
  protobuf_c_message_init(type, message);
  return message;
}

static ProtobufCBinaryData bytes_of(const char *text) {
  return (ProtobufCBinaryData){.len = strlen(text), .data = (uint8_t *)text};
}

static Onnx__TensorProto *make_tensor(writer *w, const onnx_tensor *tensor) {
  const plumb_literal *literal = &tensor->literal;
  size_t width = plumb_type_size(literal->type), count = plumb_literal_count(w->b, literal);
  w->weight_bytes += count * width;
  if (!width || plumb_onnx_element(tensor->element)->bits)
    w->obstacle = "it has constants of a packed type";
  if (w->weight_bytes > MAX_FILE_BYTES) w->obstacle = too_large;
  if (w->obstacle) return NULL;

  uint8_t *data = (uint8_t *)literal->data;
  if (literal->splat) {
    data = plumb_arena_array(w->arena, count, width);
    for (size_t i = 0; i < count; i++) memcpy(data + i * width, literal->data, width);
  }
  Onnx__TensorProto *proto = new_message(w, &onnx__tensor_proto__descriptor);
  proto->name = (char *)tensor->name;
  proto->n_dims = (size_t)literal->rank;
  proto->dims = (int64_t *)literal->sizes;
  proto->has_data_type = proto->has_raw_data = true;
  proto->data_type = tensor->element;
  proto->raw_data = (ProtobufCBinaryData){.len = count * width, .data = data};
  return proto;
}

static Onnx__TensorShapeProto *make_shape(writer *w, const plumb_port *port) {
  Onnx__TensorShapeProto *shape = new_message(w, &onnx__tensor_shape_proto__descriptor);
  shape->n_dim = (size_t)port->rank;
  shape->dim = PLUMB_NEW(w->arena, Onnx__TensorShapeProto__Dimension *, shape->n_dim);
  for (int i = 0; i < port->rank; i++) {
    Onnx__TensorShapeProto__Dimension *dim = shape->dim[i] =
        new_message(w, &onnx__tensor_shape_proto__dimension__descriptor);
    if (port->dims[i].size != PLUMB_UNKNOWN) {
      dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
      dim->dim_value = port->dims[i].size;
    } else if (port->dims[i].name) {
      dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
      dim->dim_param = (char *)port->dims[i].name;
    }
  }
  return shape;
}

static Onnx__ValueInfoProto *make_value_info(writer *w, const onnx_port *port) {
  Onnx__ValueInfoProto *info = new_message(w, &onnx__value_info_proto__descriptor);
  info->name = (char *)port->declared.name;
  if (!port->element) return info;
  Onnx__TypeProto__Tensor *tensor = new_message(w, &onnx__type_proto__tensor__descriptor);
  tensor->has_elem_type = true;
  tensor->elem_type = port->element;
  if (port->declared.rank != PLUMB_UNKNOWN) tensor->shape = make_shape(w, &port->declared);
  info->type = new_message(w, &onnx__type_proto__descriptor);
  info->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
  info->type->tensor_type = tensor;
  return info;
}

static Onnx__GraphProto *make_graph(writer *w, const onnx_graph *graph);

// NULL for a kind of attribute that the importer never reads.
static Onnx__AttributeProto *make_attribute(writer *w, const onnx_attribute *attribute) {
  Onnx__AttributeProto *proto = new_message(w, &onnx__attribute_proto__descriptor);
  proto->name = (char *)attribute->name;
  proto->has_type = true;
  switch (attribute->kind) {
    case ONNX_OTHER: return NULL;
    case ONNX_INT:
      proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
      proto->has_i = true;
      proto->i = attribute->ints[0];
      break;
    case ONNX_FLOAT:
      proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
      proto->has_f = true;
      proto->f = attribute->floats[0];
      break;
    case ONNX_STRING:
      proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING;
      proto->has_s = true;
      proto->s = bytes_of(attribute->strings[0]);
      break;
    case ONNX_INTS:
      proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
      proto->n_ints = attribute->count;
      proto->ints = (int64_t *)attribute->ints;
      break;
    case ONNX_FLOATS:
      proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS;
      proto->n_floats = attribute->count;
      proto->floats = (float *)attribute->floats;
      break;
    case ONNX_STRINGS:
      proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS;
      proto->n_strings = attribute->count;
      proto->strings = PLUMB_NEW(w->arena, ProtobufCBinaryData, attribute->count);
      for (size_t i = 0; i < attribute->count; i++)
        proto->strings[i] = bytes_of(attribute->strings[i]);
      break;
    case ONNX_TENSOR:
      proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR;
      proto->t = make_tensor(w, &attribute->tensor);
      break;
    case ONNX_GRAPH:
      proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH;
      proto->g = make_graph(w, attribute->graph);
      break;
  }
  return proto;
}

static void import_opset(writer *w, char *domain, int version) {
  for (size_t i = 0; i < w->opsets.count; i++)
    if (strcmp(w->opsets.items[i]->domain, domain) == 0) return;
  Onnx__OperatorSetIdProto *opset = new_message(w, &onnx__operator_set_id_proto__descriptor);
  opset->domain = domain;
  opset->has_version = true;
  opset->version = version;
  PLUMB_PUSH(w->arena, w->opsets, opset);
}

static Onnx__NodeProto *make_node(writer *w, const onnx_source_node *node) {
  if (*plumb_table_at_string(&w->model->functions, node->op))
    w->obstacle = "it calls a model-local function";
  const char *dot = strrchr(node->op, '.');
  Onnx__NodeProto *proto = new_message(w, &onnx__node_proto__descriptor);
  proto->name = (char *)node->name;
  proto->op_type = (char *)(dot ? dot + 1 : node->op);
  proto->domain = plumb_arena_copy(w->arena, node->op, dot ? (size_t)(dot - node->op) : 0);
  import_opset(w, proto->domain, node->opset);
  proto->n_input = node->inputs.count;
  proto->input = (char **)node->inputs.items;
  proto->n_output = node->outputs.count;
  proto->output = (char **)node->outputs.items;
  proto->attribute = PLUMB_NEW(w->arena, Onnx__AttributeProto *, node->attributes.count);
  for (size_t i = 0; i < node->attributes.count; i++) {
    Onnx__AttributeProto *attribute = make_attribute(w, &node->attributes.items[i]);
    if (attribute) proto->attribute[proto->n_attribute++] = attribute;
  }
  return proto;
}

static Onnx__GraphProto *make_graph(writer *w, const onnx_graph *graph) {
  Onnx__GraphProto *proto = new_message(w, &onnx__graph_proto__descriptor);
  proto->name = (char *)graph->name;
  proto->node = PLUMB_NEW(w->arena, Onnx__NodeProto *, graph->nodes.count);
  proto->initializer = PLUMB_NEW(w->arena, Onnx__TensorProto *, graph->initializers.count);
  proto->input = PLUMB_NEW(w->arena, Onnx__ValueInfoProto *, graph->inputs.count);
  proto->output = PLUMB_NEW(w->arena, Onnx__ValueInfoProto *, graph->outputs.count);
  for (size_t i = 0; i < graph->nodes.count; i++)
    proto->node[proto->n_node++] = make_node(w, &graph->nodes.items[i]);
  for (size_t i = 0; i < graph->initializers.count; i++)
    proto->initializer[proto->n_initializer++] = make_tensor(w, &graph->initializers.items[i]);
  for (size_t i = 0; i < graph->inputs.count; i++)
    proto->input[proto->n_input++] = make_value_info(w, &graph->inputs.items[i]);
  for (size_t i = 0; i < graph->outputs.count; i++)
    proto->output[proto->n_output++] = make_value_info(w, &graph->outputs.items[i]);
  return proto;
}

typedef struct file_buffer {
  ProtobufCBuffer base;
  plumb_text *file;
} file_buffer;

static void append_to_file(ProtobufCBuffer *buffer, size_t length, const uint8_t *data) {
  if (length) plumb_append(((file_buffer *)buffer)->file, data, length);
}

const char *plumb_write_onnx(plumb_builder *b, onnx_model *model, const onnx_graph *graph,
                             plumb_text *file) {
  writer w = {.b = b, .arena = plumb_arena_within(b->arena), .model = model};
  Onnx__ModelProto *proto = new_message(&w, &onnx__model_proto__descriptor);
  proto->has_ir_version = true;
  proto->ir_version = IR_VERSION;
  proto->producer_name = "plumb-diagnose";
  proto->graph = make_graph(&w, graph);
  proto->n_opset_import = w.opsets.count;
  proto->opset_import = w.opsets.items;
  if (!w.obstacle && onnx__model_proto__get_packed_size(proto) > MAX_FILE_BYTES)
    w.obstacle = too_large;
  file_buffer buffer = {.base.append = append_to_file, .file = file};
  if (!w.obstacle) (void)onnx__model_proto__pack_to_buffer(proto, &buffer.base);
  plumb_arena_free(w.arena);
  return w.obstacle;
}
