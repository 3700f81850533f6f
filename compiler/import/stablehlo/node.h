// node.h: what the lowerings of StableHLO's operations share.
//
// Many operations have a dynamic twin, which takes as an operand the list that the static one has
// as an attribute. One lowering serves both.
#ifndef PLUMB_IMPORT_STABLEHLO_NODE_H
#define PLUMB_IMPORT_STABLEHLO_NODE_H

#include "import/formulas/axes.h"
#include "import/formulas/expression.h"
#include "import/formulas/sizes.h"
#include "import/mlir/node.h"

// Each ends in an empty row.
extern const mlir_op plumb_hlo_elementwise_ops[], plumb_hlo_conversion_ops[], plumb_hlo_shape_ops[],
    plumb_hlo_indexing_ops[], plumb_hlo_dot_ops[], plumb_hlo_reduction_ops[], plumb_hlo_sort_ops[],
    plumb_hlo_control_ops[], plumb_hlo_algebra_ops[], plumb_hlo_fourier_ops[],
    plumb_hlo_batch_norm_ops[], plumb_hlo_random_ops[], plumb_hlo_custom_calls[],
    plumb_hlo_global_ops[], plumb_hlo_extent_ops[];

// Whether a source operation, which may be null, has this name in any of the dialects.
bool plumb_hlo_is_op(MlirOperation op, const char *name, size_t operands);

plumb_complex plumb_hlo_operand(const mlir_node *node, size_t index);
plumb_complex plumb_hlo_move_axis(plumb_builder *b, plumb_complex z, int from, int to);
// The real and imaginary parts of `count` operands.
mlir_tensors plumb_hlo_tensors(const mlir_node *node, size_t first, size_t count);

// These give the node its results, and a lowering returns what they do.
MlirValue plumb_hlo_give(const mlir_node *node, plumb_complex result);
// A complex result takes two tensors, and a tuple those of its items.
MlirValue plumb_hlo_give_tensors(const mlir_node *node, size_t count, const MlirValue *tensors);

// Distinct axes, in the model's order.
typedef struct hlo_axes {
  int count, items[PLUMB_RANK_LIMIT];
  plumb_axes set;
} hlo_axes;
hlo_axes plumb_hlo_checked_axes(plumb_builder *b, mlir_ints given, int rank, const char *what);
hlo_axes plumb_hlo_axes(const mlir_node *node, const char *name, int rank);
hlo_axes plumb_hlo_field_axes(const mlir_node *node, const char *name, const char *field, int rank);
hlo_axes plumb_hlo_other_axes(plumb_axes set, int rank);  // Ascending.
hlo_axes plumb_hlo_joined_axes(plumb_builder *b, int count, const hlo_axes *lists);
// x with the joined lists as the new order of its axes.
MlirValue plumb_hlo_arrange(plumb_builder *b, MlirValue x, int count, const hlo_axes *lists);
// Axis i of x becomes axis axes[i] of `rank` axes, and the others have size 1.
MlirValue plumb_hlo_place_axes(plumb_builder *b, MlirValue x, const hlo_axes *axes, int rank);
// Puts the shape in the type of each, as plumb_expect_shape does.
void plumb_hlo_expect_shapes(plumb_builder *b, mlir_tensors tensors, const plumb_shape *shape,
                             const char *what);

// `count` integers: from the operand if there is one, else from the attribute, else `fallback`.
const plumb_dim *plumb_hlo_list(const mlir_node *node, size_t operand, const char *name, int count,
                                int64_t fallback);
int64_t plumb_hlo_static(plumb_builder *b, plumb_dim x, int64_t min, const char *what);
// From the operand if there is one, and else as result `result` is declared.
plumb_shape plumb_hlo_shape(const mlir_node *node, size_t operand, size_t result);
bool plumb_hlo_gives_nothing(const mlir_node *node);  // Whether result 0 is declared empty.

// The node's convolution of two real tensors of one type.
MlirValue plumb_hlo_convolution(const mlir_node *node, MlirValue x, MlirValue weights);
// x's bits as elements of `type`. The last axis holds the pieces of a wider element.
MlirValue plumb_hlo_regroup_bits(plumb_builder *b, MlirValue x, plumb_type type);

#endif
