#include "import/stablehlo/encoded.h"

#include <string.h>

#include "import/mlir/scope.h"
#include "import/stablehlo/body.h"
#include "import/stablehlo/quantization.h"
#include "ir/ops.h"

static mlir_quantized_type quantized_type_in(const mlir_node *node, const mlir_type *type) {
  return plumb_read_quantized_type(node->b, node->scope->lowering->options, type);
}

// These need the values as they are held, or do not look at them, like every row that takes tuples.
static const char passing_ops[] =
    "constant_like bitcast_convert get_dimension_size tensor.dim tensor.cast shape.shape_of "
    "sdy.sharding_constraint sdy.reshard arith.bitcast math.isnormal global.load global.store "
    "global_load global_load_const global_store";
// These may move the quantised axis, and their result's type says where to.
static const char reshaping_ops[] =
    "reshape dynamic_reshape transpose broadcast_in_dim dynamic_broadcast_in_dim broadcast";
// These only choose among values, and encoding keeps their order.
static const char ordering_ops[] = "maximum minimum clamp select compare top_k topk";
// A body combines the operands of these, in the types of their results.
static const char combining_ops[] = "reduce reduce_window scatter select_and_scatter";
// The result of these depends on the format, and is not that in f32 rounded.
static const char format_ops[] = "next_after reduce_precision rng rng_uniform";

static bool is_one_of(const mlir_node *node, const char *names) {
  return plumb_word_position(names, node->op->name) >= 0;
}

static bool is_encoded(const mlir_type *type) { return type->is_quantized || type->narrow_float; }

static MlirValue decode(const mlir_node *node, MlirValue x, const mlir_type *type) {
  if (!type->is_quantized) return type->narrow_float ? plumb_widen(node->b, x) : x;
  mlir_quantized_type quantized = quantized_type_in(node, type);
  return plumb_hlo_dequantize(node->b, x, &quantized);
}

static MlirValue encode(const mlir_node *node, MlirValue x, const mlir_type *type) {
  if (!type->is_quantized) return type->narrow_float ? plumb_mlir_convert(node->b, x, type) : x;
  mlir_quantized_type quantized = quantized_type_in(node, type);
  return plumb_hlo_quantize(node->b, x, &quantized);
}

static void set_operand(const mlir_node *node, size_t index, MlirValue x) {
  node->in[index] = node->operands[index].tensor = x;
}

// The type in which a result is computed before it is encoded. A conversion from f64 rounds once.
static mlir_type decoded_result(const mlir_node *node, size_t index) {
  mlir_type type = plumb_mlir_result_type(node, index);
  if (!is_encoded(&type)) return type;
  bool from_f64 = node->in[0].ptr && plumb_type_of(node->b, node->in[0]) == PLUMB_F64;
  if (type.is_quantized) type.element = quantized_type_in(node, &type).expressed;
  else type.element = from_f64 ? PLUMB_F64 : PLUMB_F32;
  type.bits = 8 * (int)plumb_type_size(type.element);
  type.is_quantized = false;
  type.narrow_float = NULL;
  return type;
}

static void lower_decoded(const mlir_node *node) {
  for (size_t i = 0; i < node->input_count; i++) {
    mlir_type type = plumb_mlir_operand_type(node, i);
    set_operand(node, i, decode(node, node->in[i], &type));
  }
  mlir_type *results = PLUMB_NEW(node->b->arena, mlir_type, node->output_count);
  for (size_t i = 0; i < node->output_count; i++) results[i] = decoded_result(node, i);
  mlir_node decoded = *node;
  decoded.result_types = results;
  plumb_mlir_lower_row(&decoded);
  for (size_t i = 0; i < node->output_count; i++) {
    mlir_type type = plumb_mlir_result_type(node, i);
    if (node->out[i].tensor.ptr) node->out[i].tensor = encode(node, node->out[i].tensor, &type);
  }
}

// A body may work in a wider type than the operands have, with another scale. The operands are one
// for each result, twice over. A scatter has its indices between the two halves, and a
// select_and_scatter begins with the tensor that only its first body reads.
static void promote_operands(const mlir_node *node) {
  size_t count = node->output_count;
  size_t first = is_one_of(node, "select_and_scatter"), gap = is_one_of(node, "scatter");
  for (size_t i = 0; i < 2 * count; i++) {
    size_t index = first + i + (i < count ? 0 : gap);
    mlir_type from = plumb_mlir_operand_type(node, index);
    mlir_type to = plumb_mlir_result_type(node, i % count);
    if (strcmp(from.text, to.text) != 0)
      set_operand(node, index, encode(node, decode(node, node->in[index], &from), &to));
  }
}

// A quantised constant is written as integers, whose type may lack the sign of the storage type.
static void lower_constant(const mlir_node *node, const mlir_type *type) {
  plumb_mlir_lower_row(node);
  MlirValue x = node->out[0].tensor;
  if (type->is_quantized && !plumb_is_float(plumb_type_of(node->b, x)))
    node->out[0].tensor = plumb_mlir_convert(node->b, x, type);
}

// What the encoded operands and results of a node have in common.
typedef struct encodings {
  mlir_type first;  // Its text is NULL if there are none.
  bool differ, has_quantized, has_per_axis;
} encodings;

static encodings encodings_of(const mlir_node *node) {
  encodings found = {0};
  for (size_t i = 0; i < node->input_count + node->output_count; i++) {
    mlir_type type = i < node->input_count ? plumb_mlir_operand_type(node, i)
                                           : plumb_mlir_result_type(node, i - node->input_count);
    if (!is_encoded(&type)) continue;
    if (!found.first.text) found.first = type;
    found.differ |= strcmp(type.text, found.first.text) != 0;
    found.has_quantized |= type.is_quantized;
    found.has_per_axis |= type.is_quantized && quantized_type_in(node, &type).is_per_axis;
  }
  return found;
}

static bool combines_operands(const mlir_node *node) {
  return is_one_of(node, combining_ops) || strstr(node->op->name, "dynamic_reduce_window");
}

// Whether the operation gives the same results on the values as they are held. One that has a body,
// such as a sort, leaves their meaning to the operations in that.
static bool works_encoded(const mlir_node *node, const encodings *found) {
  if (node->op->takes & MLIR_TUPLES || is_one_of(node, passing_ops)) return true;
  if (plumb_region_count(node->source) || plumb_hlo_called_function(node).ptr)
    return !combines_operands(node);
  if (found->has_per_axis) return is_one_of(node, reshaping_ops);
  bool moves = node->op->takes & MLIR_EACH_HALF && !is_one_of(node, "unary_einsum");
  return !found->differ && (moves || is_one_of(node, ordering_ops));
}

void plumb_hlo_lower_encoded(const mlir_node *node) {
  encodings found = encodings_of(node);
  if (found.has_quantized && is_one_of(node, "convert"))
    plumb_unsupported(node->b,
                      "it is not defined on quantised types; use uniform_quantize or "
                      "uniform_dequantize for the values, or bitcast_convert for the integers");
  if (found.first.narrow_float && is_one_of(node, format_ops))
    plumb_unsupported(node->b, "it is not supported on %s; convert to bf16 or f32 first",
                      found.first.text);
  if (!found.first.text || works_encoded(node, &found)) {
    plumb_mlir_lower_row(node);
  } else if (node->op->lower == plumb_mlir_lower_constant) {
    lower_constant(node, &found.first);
  } else if (combines_operands(node)) {
    promote_operands(node);
    plumb_mlir_lower_row(node);
  } else {
    lower_decoded(node);
  }
}
