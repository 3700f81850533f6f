// graph.h: an ONNX model as both readers leave it. Values are known by name, as in ONNX.
#ifndef PLUMB_IMPORT_ONNX_GRAPH_H
#define PLUMB_IMPORT_ONNX_GRAPH_H

#include "import/import.h"
#include "import/literal.h"
#include "import/signature.h"
#include "module/description.h"

typedef struct onnx_graph onnx_graph;
typedef PLUMB_LIST(const char *) onnx_names;

enum { ONNX_STRING_ELEMENT = 8 };

typedef struct onnx_tensor {
  const char *name;
  int element;                 // ONNX's code for the type. See elements.h.
  plumb_literal literal;       // It has no type or data if Plumb lacks the element type.
  const char *const *strings;  // The elements of a tensor of strings; else NULL.
} onnx_tensor;

typedef struct onnx_port {
  plumb_port declared;
  int element;            // 0 if the model does not say.
  const char *container;  // "a sequence", "an optional" and so on; NULL for a tensor.
} onnx_port;

typedef enum onnx_attribute_kind {
  ONNX_OTHER,
  ONNX_INT,
  ONNX_FLOAT,
  ONNX_STRING,
  ONNX_INTS,
  ONNX_FLOATS,
  ONNX_STRINGS,
  ONNX_TENSOR,
  ONNX_GRAPH,
} onnx_attribute_kind;

typedef struct onnx_attribute {
  const char *name;
  const char *refers_to;  // In a function: the caller's attribute that this one stands for.
  onnx_attribute_kind kind;
  size_t count;  // Of ints, floats or strings. A single one is a list of one.
  const int64_t *ints;
  const float *floats;
  const char *const *strings;
  onnx_tensor tensor;
  onnx_graph *graph;
} onnx_attribute;
typedef PLUMB_LIST(onnx_attribute) onnx_attributes;

typedef struct onnx_source_node {
  const char *name;
  const char *op;              // "Conv", or with any other domain "com.microsoft.Gelu".
  int opset;                   // The version of its domain, or 0 if the model does not import that.
  unsigned line, column;       // In a text; else 0.
  onnx_names inputs, outputs;  // One that is left out is "".
  onnx_attributes attributes;
} onnx_source_node;

struct onnx_graph {
  const char *name;
  PLUMB_LIST(onnx_port) inputs, outputs;
  PLUMB_LIST(onnx_tensor) initializers;
  PLUMB_LIST(onnx_source_node) nodes;
  onnx_names captures;  // What it reads from enclosing graphs. plumb_order_graph finds them.
};

typedef struct onnx_function {
  onnx_graph *body;
  onnx_attributes defaults;
} onnx_function;

typedef struct onnx_model {
  PLUMB_LIST(onnx_graph *) entries;  // Each becomes a function of the module.
  plumb_table functions;             // Of onnx_function, by the `op` of a node that calls one.
  PLUMB_LIST(plumb_module_property) metadata;
  size_t custom_property_count;  // As it is read, the metadata ends with its `metadata_props`.
  plumb_files weight_files;
} onnx_model;

MlirLocation plumb_source_location(plumb_builder *b, const onnx_source_node *node);

// Drops the nodes and initializers that no output needs, and puts each node after those that it
// reads, in subgraphs too. Refuses a cycle, and a name that is defined twice.
void plumb_order_graph(plumb_builder *b, onnx_graph *graph);

#endif
