// ops.h: making, reading and erasing the operations of our dialects. It checks and folds nothing.
#ifndef PLUMB_IR_OPS_H
#define PLUMB_IR_OPS_H

#include "ir/attributes.h"
#include "ir/schema.h"

// Columns in a panel of a packed matmul: one cache line of f32, and a whole number of vectors on
// every processor, so that all variants share one copy of the weights.
enum { PLUMB_PANEL = 16 };
// A packed matmul of narrow elements groups K so that each group fills a SIMD lane of this size.
enum { PLUMB_LANE_BYTES = 4 };
// If the sum of two i8 is at most this in magnitude, their dot product with any two u8 fits an i16.
enum { PLUMB_LARGEST_SAFE_PAIR = 128 };

// Inserts an operation at the builder's position, with empty blocks in its regions. Attributes are
// set afterwards.
MlirOperation plumb_create_op(plumb_builder *b, plumb_op_kind kind, size_t operand_count,
                              const MlirValue *operands, size_t result_count,
                              const MlirType *results);
MlirOperation plumb_create_statement(plumb_builder *b, plumb_op_kind kind, size_t operand_count,
                                     const MlirValue *operands);
MlirOperation plumb_create_value(plumb_builder *b, plumb_op_kind kind, size_t operand_count,
                                 const MlirValue *operands, plumb_type type,
                                 const plumb_shape *shape);
MlirType plumb_tensor_type(plumb_builder *b, plumb_type type, const plumb_shape *shape);
void plumb_insert_before(plumb_builder *b, MlirOperation op);  // And takes its location.
void plumb_insert_at_end(plumb_builder *b, MlirBlock block);

plumb_op_kind plumb_kind_of(plumb_builder *b, MlirOperation op);
plumb_op_kind plumb_maker_of(plumb_builder *b, MlirValue x);  // The kind of its producer.
MlirOperation plumb_producer(MlirValue x);                    // Null for a block argument.
MlirBlock plumb_block_of(MlirValue x);
MlirValue plumb_operand(MlirOperation op, size_t index);
size_t plumb_operand_count(MlirOperation op);
// How many operands have the result's axes. All do, except a pad's value.
size_t plumb_part_count(plumb_builder *b, MlirOperation op);
MlirValue plumb_result(MlirOperation op);
MlirBlock plumb_body(MlirOperation op, int region);
int plumb_region_count(MlirOperation op);
MlirBlock plumb_parent_block(MlirBlock block);               // The one that holds its operation.
bool plumb_is_top_level(plumb_builder *b, MlirBlock block);  // Whether it is a function's body.
MlirOperation plumb_function_of(plumb_builder *b, MlirOperation op);  // The one that holds op.
// The innermost branch of an `if` that is `block` or holds it, or a null block.
MlirBlock plumb_enclosing_branch(plumb_builder *b, MlirBlock block);
// Names a branch in a way that holds from one attempt at import to the next.
typedef struct plumb_branch_key {
  uintptr_t location, region;
} plumb_branch_key;
plumb_branch_key plumb_key_of_branch(MlirBlock branch);
MlirOperation plumb_only_user(MlirValue x);  // Null unless x has exactly one use.

// The current operation may be erased, and so may earlier ones.
#define PLUMB_EACH_OP(op, block)                                        \
  for (MlirOperation op = mlirBlockGetFirstOperation(block), op##_next; \
       (op).ptr && (op##_next = mlirOperationGetNextInBlock(op), true); (op) = op##_next)
#define PLUMB_EACH_USE(use, value)                                 \
  for (MlirOpOperand use = mlirValueGetFirstUse(value); (use).ptr; \
       (use) = mlirOpOperandGetNextUse(use))

// Calls `visit` on each operation nested in `parent`, in order and inner ones first, with the
// builder set to insert before it.
void plumb_walk(plumb_builder *b, MlirOperation parent,
                void (*visit)(plumb_builder *b, MlirOperation op, void *user), void *user);
// Erases `op` if it is unused and has no effect, and then what only it used.
void plumb_erase_if_dead(plumb_builder *b, MlirOperation op);
// Erases every dead operation, at any depth.
void plumb_erase_unused(plumb_builder *b, MlirOperation parent);
// Replaces op's result by `value`, which inherits its source name.
void plumb_replace(plumb_builder *b, MlirOperation op, MlirValue value);
// A copy of an operation with no regions, on other operands and with no source name.
MlirOperation plumb_clone(plumb_builder *b, MlirOperation op, const MlirValue *operands);
MlirOperation plumb_clone_as(plumb_builder *b, MlirOperation op, const MlirValue *operands,
                             plumb_type type, const plumb_shape *shape);
bool plumb_is_pure(plumb_builder *b, MlirOperation op);
// Appends a key for CSE: bytes that are equal for two operations that differ only in their operands
// and source nodes.
void plumb_append_identity(plumb_text *key, MlirOperation op);
void plumb_append_body_identity(plumb_text *key, MlirOperation kernel);  // Of what it computes.

// The kernel's size x, with the values that one launch gives its symbols.
plumb_dim plumb_in_launch(MlirOperation launch, plumb_dim x);

// x as one view of a source: the view that made x, or else the whole of x itself.
MlirValue plumb_split_view(plumb_builder *b, MlirValue x, plumb_view *view);
MlirValue plumb_strip_views(plumb_builder *b, MlirValue x);
// The view that broadcasts a reduce's result back over the axes that it reduced.
plumb_view plumb_reduce_broadcast_view(plumb_builder *b, MlirOperation reduce);
bool plumb_is_map(plumb_builder *b, MlirValue x, plumb_fn fn);

// The source model's value that an operation's result holds, as a view of that result.
typedef struct plumb_origin {
  const char *name;  // NULL if there is none.
  plumb_view view;
} plumb_origin;
// Any operation with one result may have this attribute, which no .td file declares.
#define PLUMB_ORIGIN_ATTRIBUTE "source"
static inline MlirAttribute plumb_origin_attr(MlirOperation op) {
  return plumb_get(op, PLUMB_ORIGIN_ATTRIBUTE);
}
plumb_origin plumb_get_origin(plumb_builder *b, MlirValue x);
// Records it on the operation beneath x's views, unless that has one.
void plumb_set_origin(plumb_builder *b, MlirValue x, plumb_origin origin);

#endif
