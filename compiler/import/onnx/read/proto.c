// proto.c: from the messages of a .onnx file to the graph.
#include "import/onnx/read/proto.h"

#include <inttypes.h>
#include <string.h>

#include "import/onnx/read/read.h"

// Fields that came after ONNX 1.12.
enum { NODE_OVERLOAD = 8, FUNCTION_DEFAULTS = 11, FUNCTION_OVERLOAD = 13 };

typedef struct reader {
  plumb_builder *b;
  onnx_weight_files files;
  size_t opset_count;  // Of the model, or of the function that is being read.
  Onnx__OperatorSetIdProto **opsets;
} reader;

static const char *domain_name(const char *domain) {
  return domain && strcmp(domain, "ai.onnx") != 0 ? domain : "";
}

static int opset_of(const reader *r, const char *domain) {
  for (size_t i = 0; i < r->opset_count; i++) {
    int64_t version = r->opsets[i]->version;
    if (!strcmp(domain_name(r->opsets[i]->domain), domain_name(domain)))
      return version > 0 && version < INT32_MAX ? (int)version : 0;
  }
  return 0;
}

// "domain.Name:overload", without the parts that are empty.
static const char *full_name(reader *r, const char *domain, const char *name,
                             const ProtobufCMessage *message, unsigned overload_field) {
  plumb_bytes overload = plumb_newer_field(r->b, message, overload_field, 0);
  domain = domain_name(domain);
  return plumb_format(r->b->arena, "%s%s%s%s%.*s", domain, *domain ? "." : "", plumb_or_empty(name),
                      overload.size ? ":" : "", (int)overload.size, plumb_or_empty(overload.data));
}

// Exporters also write these for a dimension that they know nothing about.
static bool names_a_dimension(const char *name) {
  return *name && strcmp(name, "?") != 0 && strcmp(name, "-1") != 0 && strcmp(name, "None") != 0;
}

static plumb_declared_dim read_dim(const Onnx__TensorShapeProto__Dimension *dim) {
  if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE &&
      dim->dim_value >= 0)
    return (plumb_declared_dim){dim->dim_value};
  bool named = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM &&
               names_a_dimension(dim->dim_param);
  return (plumb_declared_dim){PLUMB_UNKNOWN, named ? dim->dim_param : NULL};
}

static const char *container_of(const Onnx__TypeProto *type) {
  switch (type->value_case) {
    case ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE: return "a sequence";
    case ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE: return "an optional";
    case ONNX__TYPE_PROTO__VALUE_MAP_TYPE: return "a map";
    case ONNX__TYPE_PROTO__VALUE_SPARSE_TENSOR_TYPE: return "a sparse tensor";
    default: return NULL;
  }
}

static onnx_port read_port(reader *r, const char *name, const Onnx__TypeProto *type) {
  onnx_port port = {{plumb_or_empty(name), PLUMB_UNKNOWN}, 0, type ? container_of(type) : NULL};
  if (!type || type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE) return port;
  port.element = type->tensor_type->elem_type;
  const Onnx__TensorShapeProto *shape = type->tensor_type->shape;
  if (!shape) return port;
  port.declared.rank = (int)shape->n_dim;
  port.declared.dims = PLUMB_NEW(r->b->arena, plumb_declared_dim, shape->n_dim);
  for (size_t i = 0; i < shape->n_dim; i++) port.declared.dims[i] = read_dim(shape->dim[i]);
  return port;
}

static onnx_graph *read_graph(reader *r, const Onnx__GraphProto *proto);

// Early files do not say which field is in use.
static onnx_attribute_kind kind_of(const Onnx__AttributeProto *a) {
  if (a->g) return ONNX_GRAPH;
  if (a->t || a->sparse_tensor) return ONNX_TENSOR;
  if (a->n_ints || a->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS) return ONNX_INTS;
  if (a->n_floats || a->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS) return ONNX_FLOATS;
  if (a->n_strings || a->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS)
    return ONNX_STRINGS;
  if (a->type ? a->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT : a->has_i) return ONNX_INT;
  if (a->type ? a->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT : a->has_f)
    return ONNX_FLOAT;
  if (a->type ? a->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING : a->has_s)
    return ONNX_STRING;
  return ONNX_OTHER;
}

static onnx_attribute read_attribute(reader *r, const Onnx__AttributeProto *proto) {
  onnx_attribute a = {plumb_or_empty(proto->name), NULL, kind_of(proto), 1};
  if (*plumb_or_empty(proto->ref_attr_name)) a.refers_to = proto->ref_attr_name;
  switch (a.kind) {
    case ONNX_INT: a.ints = &proto->i; break;
    case ONNX_FLOAT: a.floats = &proto->f; break;
    case ONNX_STRING: a.strings = plumb_read_strings(r->b, 1, &proto->s); break;
    case ONNX_INTS: a.count = proto->n_ints, a.ints = proto->ints; break;
    case ONNX_FLOATS: a.count = proto->n_floats, a.floats = proto->floats; break;
    case ONNX_STRINGS:
      a.count = proto->n_strings;
      a.strings = plumb_read_strings(r->b, a.count, proto->strings);
      break;
    case ONNX_TENSOR:
      a.tensor = proto->t ? plumb_read_tensor(r->b, &r->files, proto->t)
                          : plumb_read_sparse_tensor(r->b, &r->files, proto->sparse_tensor);
      break;
    case ONNX_GRAPH: a.graph = read_graph(r, proto->g); break;
    case ONNX_OTHER: break;
  }
  return a;
}

static onnx_source_node read_node(reader *r, const Onnx__NodeProto *proto) {
  onnx_source_node node = {
      .name = plumb_or_empty(proto->name),
      .op = full_name(r, proto->domain, proto->op_type, &proto->base, NODE_OVERLOAD),
      .opset = opset_of(r, proto->domain),
      .inputs = {(const char **)proto->input, proto->n_input},
      .outputs = {(const char **)proto->output, proto->n_output}};
  // A node with no name goes by its first output, which is unique.
  for (size_t i = 0; i < proto->n_output && !*node.name; i++) node.name = proto->output[i];
  for (size_t i = 0; i < proto->n_attribute; i++) {
    r->b->loc = plumb_source_location(r->b, &node);
    PLUMB_PUSH(r->b->arena, node.attributes, read_attribute(r, proto->attribute[i]));
  }
  return node;
}

static onnx_graph *read_nodes(reader *r, const char *name, size_t count, Onnx__NodeProto **nodes) {
  onnx_graph *graph = PLUMB_NEW(r->b->arena, onnx_graph, 1);
  graph->name = name && *name ? name : "main";
  for (size_t i = 0; i < count; i++) PLUMB_PUSH(r->b->arena, graph->nodes, read_node(r, nodes[i]));
  return graph;
}

static void locate_initializer(plumb_builder *b, const Onnx__TensorProto *tensor) {
  const char *name = tensor ? plumb_or_empty(tensor->name) : "";
  b->loc = plumb_node_location(b, name, "initializer", mlirLocationUnknownGet(b->context));
}

static void read_initializers(reader *r, const Onnx__GraphProto *proto, onnx_graph *graph) {
  plumb_builder *b = r->b;
  for (size_t i = 0; i < proto->n_initializer; i++) {
    locate_initializer(b, proto->initializer[i]);
    PLUMB_PUSH(b->arena, graph->initializers,
               plumb_read_tensor(b, &r->files, proto->initializer[i]));
  }
  for (size_t i = 0; i < proto->n_sparse_initializer; i++) {
    locate_initializer(b, proto->sparse_initializer[i]->values);
    PLUMB_PUSH(b->arena, graph->initializers,
               plumb_read_sparse_tensor(b, &r->files, proto->sparse_initializer[i]));
  }
}

// An input that has an initializer is a constant, not an argument.
static onnx_graph *read_graph(reader *r, const Onnx__GraphProto *proto) {
  plumb_arena *arena = r->b->arena;
  onnx_graph *graph = read_nodes(r, proto->name, proto->n_node, proto->node);
  read_initializers(r, proto, graph);
  plumb_table constants = {.arena = arena};
  for (size_t i = 0; i < graph->initializers.count; i++)
    *plumb_table_at_string(&constants, graph->initializers.items[i].name) = graph;
  for (size_t i = 0; i < proto->n_input; i++) {
    onnx_port input = read_port(r, proto->input[i]->name, proto->input[i]->type);
    if (!*plumb_table_at_string(&constants, input.declared.name))
      PLUMB_PUSH(arena, graph->inputs, input);
  }
  for (size_t i = 0; i < proto->n_output; i++)
    PLUMB_PUSH(arena, graph->outputs, read_port(r, proto->output[i]->name, proto->output[i]->type));
  return graph;
}

static void read_function(reader *r, const Onnx__FunctionProto *proto, onnx_model *model) {
  plumb_arena *arena = r->b->arena;
  r->opset_count = proto->n_opset_import;
  r->opsets = proto->opset_import;
  const char *name = full_name(r, proto->domain, proto->name, &proto->base, FUNCTION_OVERLOAD);
  onnx_function *function = PLUMB_NEW(arena, onnx_function, 1);
  function->body = read_nodes(r, name, proto->n_node, proto->node);
  for (size_t i = 0; i < proto->n_input; i++)
    PLUMB_PUSH(arena, function->body->inputs, read_port(r, proto->input[i], NULL));
  for (size_t i = 0; i < proto->n_output; i++)
    PLUMB_PUSH(arena, function->body->outputs, read_port(r, proto->output[i], NULL));
  plumb_bytes encoded;
  for (size_t i = 0; (encoded = plumb_newer_field(r->b, &proto->base, FUNCTION_DEFAULTS, i)).data;
       i++) {
    const Onnx__AttributeProto *attribute =
        plumb_unpack_part(r->b, &onnx__attribute_proto__descriptor, encoded);
    PLUMB_PUSH(arena, function->defaults, read_attribute(r, attribute));
  }
  *plumb_table_at_string(&model->functions, name) = function;
}

static void add_property(plumb_builder *b, onnx_model *model, const char *key, const char *value) {
  if (key && value && *value)
    PLUMB_PUSH(b->arena, model->metadata, (plumb_module_property){key, value});
}

static void read_metadata(plumb_builder *b, const Onnx__ModelProto *proto, onnx_model *model) {
  add_property(b, model, "producer_name", proto->producer_name);
  add_property(b, model, "producer_version", proto->producer_version);
  add_property(b, model, "domain", proto->domain);
  if (proto->model_version)
    add_property(b, model, "model_version",
                 plumb_format(b->arena, "%" PRId64, proto->model_version));
  add_property(b, model, "doc_string", proto->doc_string);
  model->custom_property_count = proto->n_metadata_props;
  // A program may ask for one of these by its key, even if its value is empty.
  for (size_t i = 0; i < proto->n_metadata_props; i++) {
    const Onnx__StringStringEntryProto *entry = proto->metadata_props[i];
    PLUMB_PUSH(b->arena, model->metadata,
               (plumb_module_property){plumb_or_empty(entry->key), plumb_or_empty(entry->value)});
  }
}

onnx_model *plumb_read_onnx(plumb_builder *b, const plumb_import_request *request) {
  const Onnx__ModelProto *proto = plumb_unpack_onnx(b, request->model);
  if (!proto->graph)
    plumb_refuse(b, "the file has no graph: it is truncated, or not an ONNX model");
  if (!proto->n_opset_import)
    plumb_refuse(b, "the model imports no operator set: it is truncated, or older than ONNX 1.0");
  onnx_weight_files files = {request->base_folder, request->model_path, {.arena = b->arena}};
  reader r = {b, files, proto->n_opset_import, proto->opset_import};
  onnx_model *model = PLUMB_NEW(b->arena, onnx_model, 1);
  model->functions.arena = b->arena;
  PLUMB_PUSH(b->arena, model->entries, read_graph(&r, proto->graph));
  for (size_t i = 0; i < proto->n_functions; i++) read_function(&r, proto->functions[i], model);
  read_metadata(b, proto, model);
  model->weight_files = r.files.in_order;
  return model;
}
