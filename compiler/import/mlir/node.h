// node.h: all that the lowering of an operation of an MLIR dialect needs: its table row, its
// operands, attributes and regions. StableHLO and TOSA share it.
#ifndef PLUMB_IMPORT_MLIR_NODE_H
#define PLUMB_IMPORT_MLIR_NODE_H

#include "import/formulas/elementwise.h"
#include "import/mlir/types.h"
#include "import/syntax/generic.h"
#include "ir/shape/checks.h"

typedef struct mlir_node mlir_node;
typedef struct mlir_scope mlir_scope;

// What one value of the source stands for. A scalar is a tensor of rank 0, and a shape one of i64.
typedef struct mlir_value {
  MlirValue tensor;     // The real half, if it is complex. Null for a tuple or a token.
  MlirValue imaginary;  // Null unless it is complex.
  size_t count;         // Of a tuple's items.
  const struct mlir_value *items;
} mlir_value;

// Bits of a row's `takes`. Without them, such an operand is refused.
enum {
  MLIR_COMPLEX = 1,
  MLIR_TUPLES = 2,
  MLIR_MORE = 4,  // More operands than it needs.
  MLIR_ANYTHING = MLIR_COMPLEX | MLIR_TUPLES | MLIR_MORE,
  // Complex operands: it is lowered a second time, with their imaginary parts as `in`.
  MLIR_EACH_HALF = 8,
};

typedef struct mlir_op {
  const char *name;
  // Returns result 0, and leaves any others in node->out. To give a complex tensor or a tuple, it
  // fills in the rest of node->out[0].
  MlirValue (*lower)(plumb_builder *b, const mlir_node *node);
  size_t operands;  // How many it needs.
  int takes;
  int variant;          // For a lowering that serves several rows,
  const char *formula;  // as is this.
} mlir_op;

struct mlir_node {
  plumb_builder *b;
  const mlir_op *op;
  MlirOperation source;
  const char *name;  // "%4", or what its `loc` calls it, after the calls that led to it.
  mlir_scope *scope;
  size_t input_count, output_count;
  // These have a few null entries to spare.
  MlirValue *in;
  mlir_value *operands;  // `in`, with more about each.
  // Each is checked against its declared type afterwards, and takes that type's static sizes.
  mlir_value *out;
  // If set, the types that the lowering is to give, in place of those that are declared.
  const mlir_type *result_types;
};

// The declared types, after the flags that demote them.
mlir_type plumb_mlir_type_of(const mlir_node *node, MlirValue source);
mlir_type plumb_mlir_operand_type(const mlir_node *node, size_t index);
mlir_type plumb_mlir_result_type(const mlir_node *node, size_t index);
// The type that holds an element.
plumb_type plumb_mlir_result_element(const mlir_node *node, size_t index);
// The declared shape of a result, which is refused unless it is static.
plumb_shape plumb_mlir_result_shape(const mlir_node *node, size_t index);
// Operand `index`, refused unless it has this rank.
MlirValue plumb_mlir_input_of_rank(const mlir_node *node, size_t index, int rank);
// The `count` elements of an operand, which are small enough for their sums not to wrap.
const plumb_dim *plumb_mlir_list_dims(plumb_builder *b, MlirValue list, const char *name,
                                      int count);

// Attributes. One of another kind is refused, and so is a missing one that has no fallback.
bool plumb_mlir_has(const mlir_node *node, const char *name);
MlirAttribute plumb_mlir_attribute(const mlir_node *node, const char *name);
int64_t plumb_mlir_int(const mlir_node *node, const char *name, int64_t fallback);  // Or a boolean.
double plumb_mlir_float(const mlir_node *node, const char *name, double fallback);
// A required integer that is an axis of a tensor of this rank. A negative one counts from the end.
int plumb_mlir_axis(const mlir_node *node, const char *name, int rank);
// The position of an enumerator or a string among `choices`, which are separated by spaces, in
// any of its spellings: "EQ", #mhlo<"comparison_direction EQ">, #tosa.mode<EQ>. The default is 0.
int plumb_mlir_choice(const mlir_node *node, const char *name, const char *choices);

// Integers of at most 2^40 either side of zero. An attribute that is absent has none.
typedef struct mlir_ints {
  size_t count;
  const int64_t *items;
} mlir_ints;
// From `3`, `[1, 2]`, `array<i64: 1, 2>` or `dense<...>` of any rank.
mlir_ints plumb_mlir_ints(const mlir_node *node, const char *name);
// Exactly `count` of them, none below `min`. All are `fallback` if there are none.
const int64_t *plumb_mlir_exact_ints(const mlir_node *node, const char *name, int count,
                                     int64_t min, int64_t fallback);
// One field of `{field = ...}` or of `#dialect.struct<field = [1, 2], ...>`.
mlir_ints plumb_mlir_field(const mlir_node *node, const char *name, const char *field);

// Of a `dense` or `dense_resource` attribute, or of a number.
mlir_value plumb_mlir_constant(const mlir_node *node, MlirAttribute elements);

typedef struct mlir_values {
  size_t count;
  mlir_value *items;
} mlir_values;

// The first block of a region of the node's.
MlirBlock plumb_mlir_block(const mlir_node *node, int region);
// Lowers a region in place, and returns the operands of its terminator.
mlir_values plumb_mlir_region(const mlir_node *node, int region, mlir_values arguments);
MlirOperation plumb_mlir_function(const mlir_node *node, MlirAttribute symbol);
mlir_values plumb_mlir_inline(const mlir_node *node, MlirOperation function, mlir_values arguments);
// Inlines the function that the attribute `name` refers to.
mlir_values plumb_mlir_call(const mlir_node *node, const char *name, mlir_values arguments);
static inline mlir_values plumb_mlir_operands(const mlir_node *node, size_t first) {
  return (mlir_values){node->input_count - first, node->operands + first};
}
// Makes these the node's results. A lowering returns what this does.
MlirValue plumb_mlir_give(const mlir_node *node, mlir_values results);

// All the tensors in some values, in order, for a branch or a loop to carry.
typedef PLUMB_LIST(MlirValue) mlir_tensors;
mlir_tensors plumb_mlir_flatten(plumb_builder *b, mlir_values values);
// Values with the structure of `like`, made of other tensors.
mlir_values plumb_mlir_unflatten(plumb_builder *b, mlir_values like, const MlirValue *tensors);

// The operation at the top of the module that has this symbol name, or null: a global, say.
MlirOperation plumb_mlir_symbol(const mlir_node *node, const char *name);
// What a value of the source stands for, or NULL if it has not been lowered.
const mlir_value *plumb_mlir_look_up(mlir_scope *scope, MlirValue source);

// Runs the node's row, on each half of complex operands if the row asks for that.
void plumb_mlir_lower_row(const mlir_node *node);

// Lowerings for the rows of any dialect: the attribute `value`, and the operands as they are.
MlirValue plumb_mlir_lower_constant(plumb_builder *b, const mlir_node *node);
MlirValue plumb_mlir_lower_identity(plumb_builder *b, const mlir_node *node);
// For a token or a witness, which only order effects: no supported operation has one.
MlirValue plumb_mlir_lower_nothing(plumb_builder *b, const mlir_node *node);

#endif
