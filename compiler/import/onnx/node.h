// node.h: all that the lowering of an operator needs: its table row, its operands and attributes.
//
// To add a family of operators, write a file in ops/ with a table that ends in an empty row, and
// name the table in ops.h.
#ifndef PLUMB_IMPORT_ONNX_NODE_H
#define PLUMB_IMPORT_ONNX_NODE_H

#include "import/formulas/elementwise.h"
#include "import/onnx/elements.h"
#include "import/onnx/graph.h"
#include "ir/shape/checks.h"

typedef struct onnx_node onnx_node;
typedef struct onnx_scope onnx_scope;
typedef struct onnx_container onnx_container;

typedef struct onnx_value {
  MlirValue tensor;                 // Null for a container, and for an operand that is left out.
  const onnx_element *narrow;       // What the tensor stands for, if that is a narrow type.
  const onnx_container *container;  // A sequence or an empty optional. See ops/sequences.h.
} onnx_value;

static inline bool plumb_is_defined(onnx_value value) {
  return value.tensor.ptr || value.container;
}

// Beside the kinds of ir/tensor/functions.h, for an operator's type T.
enum {
  ONNX_NARROW = 16,  // T may be narrow.
  ONNX_WIDEN = 32,   // f16 and bf16 operands arrive as f32, and f32 results are rounded to T.
  ONNX_PLAIN = PLUMB_NUMBERS | PLUMB_BOOLEANS,
  // For one that only moves elements, so that a result of the type that holds T is narrow if T is.
  ONNX_ANY = ONNX_PLAIN | ONNX_NARROW,
  ONNX_REALS = PLUMB_FLOATS | ONNX_WIDEN,
};

enum { ONNX_VARIADIC = -1 };

typedef struct onnx_op {
  const char *name;
  // Returns output 0, and leaves any others in node->out.
  MlirValue (*lower)(plumb_builder *b, const onnx_node *node);
  // A letter for each: T is the operator's one type, f any float, i any integer, b a boolean, a any
  // tensor, and v a tensor or a container. Those after '|' may be left out, and '*' repeats the
  // last.
  const char *operands;
  int kinds;               // Of T.
  const char *attributes;  // All that it takes, separated by spaces. '!' follows a required one.
  int variant;             // For a lowering that serves several rows.
  int more_outputs;        // How many may follow the first, or ONNX_VARIADIC.
} onnx_op;

struct onnx_node {
  plumb_builder *b;
  const onnx_op *op;
  const onnx_source_node *source;
  onnx_scope *scope;
  int opset;
  onnx_attributes attributes;  // With references to a caller's attributes resolved.
  size_t input_count, output_count;
  // These have an entry for all that the row allows, null where the node has none.
  MlirValue *in;
  onnx_value *operands;  // `in`, with more about each.
  onnx_value *out;
};

// Refuses a node that does not fit its row. Returns its first operand of type T, if it has one.
onnx_value plumb_check_node(const onnx_node *node);
bool plumb_wants_output(const onnx_node *node, size_t index);

// Rewrites a node of opsets 1 to 6 to the attributes and operands that its row takes.
void plumb_upgrade_early_node(onnx_node *node);

// Attributes. One of another kind, or with a value outside the stated set, is refused.
const onnx_attribute *plumb_find_attribute(const onnx_attributes *attributes, const char *name);
const onnx_attribute *plumb_attr(const onnx_node *node, const char *name, onnx_attribute_kind kind);
int64_t plumb_attr_int(const onnx_node *node, const char *name, int64_t fallback);
int64_t plumb_attr_positive(const onnx_node *node, const char *name, int64_t fallback);
bool plumb_attr_flag(const onnx_node *node, const char *name, bool fallback);
double plumb_attr_float(const onnx_node *node, const char *name, double fallback);
// Refuses an integer attribute that has another value than its default.
void plumb_attr_default(const onnx_node *node, const char *name, int64_t fallback);
// The position of the string among `choices`, which are separated by spaces. The default is 0.
int plumb_attr_choice(const onnx_node *node, const char *name, const char *choices);
int plumb_choose(const onnx_node *node, const char *name, const char *value, const char *choices);
// Gives a node that is lowered as another operator the integer attribute that this needs.
void plumb_add_int_attr(onnx_node *node, const char *name, int64_t value);
// Exactly `count` integers from `min` to 2^31, all `fallback` if the attribute is absent.
const int64_t *plumb_attr_ints(const onnx_node *node, const char *name, int count, int64_t min,
                               int64_t fallback);
// The attribute "axis", counted from the front of `rank` axes.
int plumb_attr_axis(const onnx_node *node, int64_t fallback, int rank);
// The element type that the attribute names, or NULL if it is absent or 0.
const onnx_element *plumb_attr_element(const onnx_node *node, const char *name);
// The same, for an attribute that cannot name a narrow type.
plumb_type plumb_attr_type(const onnx_node *node, const char *name, plumb_type fallback);

// A number or a list of them as a tensor of rank 1, or null if the attribute is absent.
MlirValue plumb_attr_list(const onnx_node *node, const char *name);

// Input `index`, or the list of numbers that older opsets have as an attribute in its place. Null
// if the node has neither.
MlirValue plumb_input_or_attr(const onnx_node *node, size_t index, const char *name);
// Refuses a node without input `index`, which its row cannot demand if an earlier one is optional.
void plumb_needed_input(const onnx_node *node, size_t index);
// Input `index`, refused unless it has this rank, or at least this rank.
MlirValue plumb_input_of_rank(const onnx_node *node, size_t index, int rank);
MlirValue plumb_input_from_rank(const onnx_node *node, size_t index, int rank);
// Input `index`, which must have this shape. Null if it is left out.
MlirValue plumb_input_of_shape(const onnx_node *node, size_t index, const plumb_shape *shape);
// Input `index`, which has one element, at rank 0.
MlirValue plumb_scalar_input(const onnx_node *node, size_t index);

const onnx_element *plumb_element_of(plumb_builder *b, onnx_value value);
// The type that holds `element` in this compilation.
plumb_type plumb_holding_type(const onnx_scope *scope, const onnx_element *element);
onnx_value plumb_tensor_value(const onnx_scope *scope, const onnx_tensor *tensor);
// The outputs of the operator `op` of the newest opset, on `inputs` and with the node's attributes.
// It ignores any attribute that it does not know.
onnx_value *plumb_lower_as(const onnx_node *node, const char *op, size_t count,
                           const MlirValue *inputs);

// Names x "NODE/role". It is for a value within a node that kernels may store in place of any that
// the source names, and that a diagnosis then needs in order to check them one by one.
void plumb_name_inner_value(const onnx_node *node, const char *role, MlirValue x);
// The tensors that cross the edge of a branch or a loop, with one spare entry.
MlirValue *plumb_tensors_across(plumb_builder *b, size_t count, const onnx_value *values);

#endif
