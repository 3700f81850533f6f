// decompose.c: turns the quantisation of activations into maps, once the passes that read it have
// run. As maps it takes the layout of its neighbours and fuses with them. After this pass a
// `dequantize` always widens weights.
#include "ir/ops.h"
#include "ir/tensor/dequantize.h"
#include "passes/passes.h"
#include "passes/weights/fold_weights.h"

static void decompose(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  plumb_op_kind kind = plumb_kind_of(b, op);
  bool widens_activations = kind == PLUMB_OP_DEQUANTIZE &&
                            !plumb_depends_only_on_weights(b, plumb_operand(op, PLUMB_VALUES));
  if (kind == PLUMB_OP_QUANTIZE || kind == PLUMB_OP_RESCALE || widens_activations)
    plumb_replace(b, op, plumb_quantization_as_maps(b, op));
}

void plumb_decompose_quantize(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, decompose, NULL);
  plumb_erase_unused(b, function);
}
