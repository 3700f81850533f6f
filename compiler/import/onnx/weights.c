// weights.c: ONNX keeps a model's trained weights among its initializers, beside the shapes, axes
// and exponents that are really a part of its program. A weight can lie outside the module. The
// rest stays embedded, since code that did not know it would be slow or could not be compiled.
// A wrong guess is never silent: a file that changes an embedded value is refused.
#include "import/onnx/weights.h"

#include <string.h>

#include "import/onnx/elements.h"
#include "support/text.h"

// No list of sizes or scales is longer than this.
enum { LONGEST_LIST = 2 * PLUMB_MAX_RANK };

// These take weights after their first operand, and their results are never sizes.
static const char layers[] =
    "Conv ConvTranspose DeformConv Gemm MatMul Einsum BatchNormalization InstanceNormalization "
    "LayerNormalization GroupNormalization RMSNormalization PRelu RNN GRU LSTM";
static const char take_sizes[] =
    "Resize Upsample Reshape Expand Slice Tile TopK Split Pad OneHot CenterCropPad";
static const char take_only_sizes[] = "Range ConstantOfShape";

typedef struct uses {
  bool by_layer, by_quantized_operator;
  bool is_dynamic_scale;  // DynamicQuantizeLinear gives it.
  bool as_size;           // A size is computed from it.
} uses;

static uses *uses_of(plumb_table *all, const char *name) {
  return plumb_table_record(all, name, strlen(name), sizeof(uses));
}

static bool is_among(const char *names, const char *op) {
  return plumb_word_position(names, op) >= 0;
}

static bool is_quantized_operator(const char *op) {
  const char *dot = strrchr(op, '.');
  return *(dot ? dot + 1 : op) == 'Q' || strstr(op, "uantize") || strstr(op, "NBits");
}

static void note_uses(plumb_table *all, const onnx_source_node *node) {
  bool gives_size = false, is_layer = is_among(layers, node->op);
  for (size_t i = 0; i < node->outputs.count; i++)
    gives_size |= uses_of(all, node->outputs.items[i])->as_size;
  gives_size &= !is_layer && !is_among("Shape Size", node->op);
  bool is_quantized = is_quantized_operator(node->op);
  for (size_t i = 0; i < node->inputs.count; i++)
    is_quantized |= uses_of(all, node->inputs.items[i])->is_dynamic_scale;
  for (size_t i = 0; i < node->inputs.count; i++) {
    if (!*node->inputs.items[i]) continue;
    uses *u = uses_of(all, node->inputs.items[i]);
    u->as_size |=
        gives_size || is_among(take_only_sizes, node->op) || (i && is_among(take_sizes, node->op));
    u->by_layer |= is_layer || !strcmp(node->op, "Add");
    u->by_quantized_operator |= is_quantized;
  }
}

static bool is_all_zero(const plumb_literal *literal, size_t bytes) {
  const char *data = literal->data;
  return !*data &&
         !memcmp(data, data + 1, (literal->splat ? plumb_type_size(literal->type) : bytes) - 1);
}

static bool is_trained(plumb_builder *b, const plumb_literal *literal, const uses *u) {
  size_t count = plumb_literal_count(b, literal), width = plumb_type_size(literal->type);
  if (!count || (u->as_size && count <= LONGEST_LIST)) return false;
  if (plumb_is_float(literal->type))
    return count > 1 || u->by_quantized_operator || (literal->rank && u->by_layer);
  if (literal->type == PLUMB_BOOL || width == sizeof(int64_t)) return false;  // Masks and indices.
  if (width == sizeof(int32_t) && !u->by_quantized_operator) return false;
  if (literal->rank > 1) return true;
  // Zero points of 0 mean symmetric quantisation, which has faster kernels.
  return (count > 1 || u->by_quantized_operator) && !is_all_zero(literal, count * width);
}

static void name_weight(plumb_builder *b, plumb_literal *literal, const char *name, const uses *u) {
  if (!literal->type || literal->scope) return;
  if (!literal->name) literal->name = name;
  literal->stays_embedded = !is_trained(b, literal, u);
}

static bool has_float_initializer(const onnx_graph *graph) {
  for (size_t i = 0; i < graph->initializers.count; i++)
    if (plumb_is_float(graph->initializers.items[i].literal.type)) return true;
  return false;
}

// Some exporters write no initializers, and keep the weights in Constant nodes instead.
static void name_graph(plumb_builder *b, onnx_graph *graph, plumb_table *all, bool has_weights) {
  has_weights |= has_float_initializer(graph);
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const onnx_source_node *node = &graph->nodes.items[i];
    if (!strcmp(node->op, "DynamicQuantizeLinear") && node->outputs.count > 1)
      uses_of(all, node->outputs.items[1])->is_dynamic_scale = true;
  }
  for (size_t i = graph->nodes.count; i--;) {
    onnx_source_node *node = &graph->nodes.items[i];
    note_uses(all, node);
    for (size_t k = 0; k < node->attributes.count; k++) {
      onnx_attribute *a = &node->attributes.items[k];
      if (a->graph) name_graph(b, a->graph, all, has_weights);
      if (a->kind != ONNX_TENSOR) continue;
      plumb_literal *literal = &a->tensor.literal;
      bool is_constant = !strcmp(node->op, "Constant") && node->outputs.count;
      if (is_constant && (literal->name || (!has_weights && !literal->splat)))
        name_weight(b, literal, *node->outputs.items, uses_of(all, *node->outputs.items));
      else literal->name = NULL;
    }
  }
  for (size_t i = 0; i < graph->initializers.count; i++) {
    onnx_tensor *tensor = &graph->initializers.items[i];
    name_weight(b, &tensor->literal, tensor->name, uses_of(all, tensor->name));
  }
}

void plumb_name_weights(plumb_builder *b, onnx_graph *graph) {
  name_graph(b, graph, &(plumb_table){.arena = b->arena}, false);
}
