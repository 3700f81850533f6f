// ops.h: making, reading and erasing the operations of our dialects. It checks and folds nothing.
#ifndef PLUMB_IR_OPS_H
#define PLUMB_IR_OPS_H

#include "ir/tensor.h"
#include "program/instructions.h"

typedef enum plumb_op_kind {
  PLUMB_OP_NONE,  // A block argument, or an operation of another dialect.
  PLUMB_OP_FUNCTION,
  PLUMB_OP_INPUT,
  PLUMB_OP_CONSTANT,
  PLUMB_OP_SIZES,
  PLUMB_OP_SEED,
  PLUMB_OP_IOTA,
  PLUMB_OP_VIEW,
  PLUMB_OP_MAP,
  PLUMB_OP_REDUCE,
  PLUMB_OP_SCAN,
  PLUMB_OP_SORT,
  PLUMB_OP_CONCAT,
  PLUMB_OP_PAD,
  PLUMB_OP_GATHER,
  PLUMB_OP_SCATTER,
  PLUMB_OP_CONTRACT,
  PLUMB_OP_CONV,
  PLUMB_OP_TRANSFORM,
  PLUMB_OP_BIND,
  PLUMB_OP_CHECK,
  PLUMB_OP_CHECKED,
  PLUMB_OP_ASSERT,
  PLUMB_OP_IF,
  PLUMB_OP_LOOP,
  PLUMB_OP_WHILE,
  PLUMB_OP_YIELD,
  PLUMB_DISPATCH_KERNEL,
  PLUMB_DISPATCH_LOAD,
  PLUMB_DISPATCH_INDEX,
  PLUMB_DISPATCH_STORE,
  PLUMB_DISPATCH_PROGRAM,
  PLUMB_DISPATCH_BUFFER,
  PLUMB_DISPATCH_ALLOCATE,
  PLUMB_DISPATCH_RESULT,
  PLUMB_DISPATCH_LAUNCH,
  PLUMB_DISPATCH_BARRIER,
  PLUMB_DISPATCH_READ,
  PLUMB_DISPATCH_ASSIGN,
  PLUMB_DISPATCH_CHECK,
  PLUMB_DISPATCH_ASSERT,
  PLUMB_DISPATCH_IF,
  PLUMB_DISPATCH_LOOP,
  PLUMB_DISPATCH_WHILE,
  PLUMB_OP_KIND_COUNT
} plumb_op_kind;

// Columns in a panel of a packed contraction: one cache line of f32, and a whole number of vectors
// on every processor, so that all variants share one copy of the weights.
enum { PLUMB_PANEL = 16 };
// Narrow elements of a packed contraction are multiplied in groups that fill a lane of this size.
enum { PLUMB_LANE_BYTES = 4 };
// Of a block of quantised weights: its most rows, and the bytes of its scales and zero points.
enum { PLUMB_LONGEST_BLOCK = 128, PLUMB_BLOCK_HEADER = PLUMB_PANEL * (4 + 2) };

// In a load or a store, this pointer and the one below it stand for what one stage of a kernel
// passes to the next, which needs no buffer.
enum { PLUMB_BAND_POINTER = -2 };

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
// The operands that have the result's axes: all, but for a pad's value.
size_t plumb_part_count(plumb_builder *b, MlirOperation op);
MlirValue plumb_result(MlirOperation op);
MlirBlock plumb_body(MlirOperation op, int region);
int plumb_region_count(MlirOperation op);
MlirBlock plumb_parent_block(MlirBlock block);               // The one that holds its operation.
bool plumb_is_top_level(plumb_builder *b, MlirBlock block);  // Whether it is a function's body.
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
void plumb_erase_unused(plumb_builder *b, MlirOperation parent);  // All such, at any depth.
// Puts `value` in the place of op's result, which hands on its source name.
void plumb_replace(plumb_builder *b, MlirOperation op, MlirValue value);
// A copy of an operation with no regions, on other operands and with no source name.
MlirOperation plumb_clone(plumb_builder *b, MlirOperation op, const MlirValue *operands);
MlirOperation plumb_clone_as(plumb_builder *b, MlirOperation op, const MlirValue *operands,
                             plumb_type type, const plumb_shape *shape);
bool plumb_is_pure(plumb_builder *b, MlirOperation op);
// Appends bytes that are equal for two operations that differ only in operands and source.
void plumb_append_identity(plumb_text *key, MlirOperation op);

typedef struct plumb_dims {
  size_t count;
  const plumb_dim *items;
} plumb_dims;

MlirAttribute plumb_dims_attribute(plumb_builder *b, size_t count, const plumb_dim *dims);
plumb_dims plumb_dims_in(MlirAttribute attribute);  // Empty for a null attribute.

MlirAttribute plumb_get(MlirOperation op, const char *name);
void plumb_set(MlirOperation op, const char *name, MlirAttribute value);
plumb_dims plumb_get_dims(MlirOperation op, const char *name);
void plumb_set_dims(plumb_builder *b, MlirOperation op, const char *name, size_t count,
                    const plumb_dim *dims);
plumb_dim plumb_get_dim(MlirOperation op, const char *name);
void plumb_set_dim(plumb_builder *b, MlirOperation op, const char *name, plumb_dim dim);
int64_t plumb_get_int(MlirOperation op, const char *name);  // 0 if it is absent.
void plumb_set_int(plumb_builder *b, MlirOperation op, const char *name, int64_t value);
const char *plumb_get_string(MlirOperation op, const char *name);
void plumb_set_string(MlirOperation op, const char *name, const char *value);
plumb_axes plumb_get_axes(MlirOperation op);
void plumb_set_axes(plumb_builder *b, MlirOperation op, plumb_axes axes);
plumb_fn plumb_get_fn(plumb_builder *b, MlirOperation op);  // PLUMB_FN_COUNT if there is none.
plumb_window plumb_get_window(MlirOperation conv);
// What x, a size of a kernel, is in one launch of it.
plumb_dim plumb_in_launch(MlirOperation launch, plumb_dim x);
plumb_buffer_kind plumb_get_buffer_kind(MlirValue buffer);
void plumb_set_buffer_kind(MlirOperation op, plumb_buffer_kind kind);
bool plumb_has_static_attributes(MlirOperation op);  // Its strides, offset and padding, if any.
// Of a view, a load, an index or a store.
plumb_view plumb_get_view(plumb_builder *b, MlirOperation op);

// x as one view of a source: the view that made x, or else the whole of x itself.
MlirValue plumb_split_view(plumb_builder *b, MlirValue x, plumb_view *view);
MlirValue plumb_strip_views(plumb_builder *b, MlirValue x);
// The view that broadcasts a reduce's result back over the axes that it reduced.
plumb_view plumb_spread_view(plumb_builder *b, MlirOperation reduce);
bool plumb_is_map(plumb_builder *b, MlirValue x, plumb_fn fn);

// The source model's value that an operation's result holds, as a view of that result.
typedef struct plumb_origin {
  const char *name;  // NULL if there is none.
  plumb_view view;
} plumb_origin;
plumb_origin plumb_get_origin(plumb_builder *b, MlirValue x);
// Records it on the operation beneath x's views, unless that has one.
void plumb_set_origin(plumb_builder *b, MlirValue x, plumb_origin origin);

#endif
