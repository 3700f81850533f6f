// custom_calls.c: the custom calls that only annotate a value, or assert something about shapes.
#include "import/stablehlo/node.h"
#include "ir/ops.h"
#include "ir/tensor/control.h"

static plumb_dim known_size(const mlir_node *node, MlirValue source) {
  MlirValue x = plumb_mlir_look_up(node->scope, source)->tensor;
  const plumb_dim *known =
      x.ptr && !plumb_rank_of(node->b, x) ? plumb_known_dims(node->b, x) : NULL;
  return known ? *known : NULL;
}

// A comparison of two sizes is required as such, so that it can narrow or equate their symbols.
static bool require_comparison(plumb_builder *b, const mlir_node *node) {
  mlir_node test = *node;
  test.source = plumb_producer(plumb_operand(node->source, 0));
  if (!plumb_hlo_is_op(test.source, "compare", 2)) return false;
  plumb_dim x = known_size(node, plumb_operand(test.source, 0));
  plumb_dim y = known_size(node, plumb_operand(test.source, 1));
  int direction = plumb_mlir_choice(&test, "comparison_direction", "EQ GE LE NE GT LT");
  const char *what = "a size that the exporter made a claim about";
  if (!x || !y || direction > 2) return false;
  if (direction == 0) plumb_require_equal(b, x, y, what);
  else
    plumb_require_at_least(b, direction == 1 ? plumb_dim_sub(x, y) : plumb_dim_sub(y, x), 0, what);
  return true;
}

static MlirValue lower_shape_assertion(plumb_builder *b, const mlir_node *node) {
  if (!require_comparison(b, node))
    (void)plumb_bind(b, node->in[0], "the truth of an assertion about shapes", (plumb_range){1, 1});
  return (MlirValue){0};
}

const mlir_op plumb_hlo_custom_calls[] = {
    {"custom_call @shape_assertion", lower_shape_assertion, 1, MLIR_MORE},
    {"custom_call @Sharding", plumb_mlir_lower_identity, 0, MLIR_ANYTHING},
    {"custom_call @LayoutConstraint", plumb_mlir_lower_identity, 0, MLIR_ANYTHING},
    {"custom_call @annotate_device_placement", plumb_mlir_lower_identity, 0, MLIR_ANYTHING},
    {"sdy.sharding_constraint", plumb_mlir_lower_identity, 1, MLIR_COMPLEX},
    {"sdy.reshard", plumb_mlir_lower_identity, 1, MLIR_COMPLEX},
    {NULL},
};
