// verify.c: what holds for every operation, and the dispatch to each one's own verifier.
#include "ir/verify.h"

#include "bridge/dialects.h"
#include "ir/tensor/layer_precision.h"

// Whether an operation of this kind may lie directly within one of the other.
static bool may_lie_in(plumb_op_kind kind, plumb_op_kind parent) {
  bool in_function =
      parent == PLUMB_OP_FUNCTION || parent == PLUMB_OP_IF || parent == PLUMB_OP_LOOP;
  switch (kind) {
    case PLUMB_OP_FUNCTION:
    case PLUMB_DISPATCH_KERNEL:
    case PLUMB_DISPATCH_PROGRAM: return parent == PLUMB_OP_NONE;
    case PLUMB_OP_INPUT: return parent == PLUMB_OP_FUNCTION;
    case PLUMB_OP_WHILE: return parent == PLUMB_OP_LOOP;
    case PLUMB_OP_CHECKED: return false;
    case PLUMB_OP_CONSTANT:
    case PLUMB_OP_VIEW:
    case PLUMB_OP_MAP:
    case PLUMB_OP_REDUCE:
    case PLUMB_OP_SCAN:
    case PLUMB_OP_SORT:
    case PLUMB_OP_TOPK:
    case PLUMB_OP_FFT:
    case PLUMB_OP_GATHER:
    case PLUMB_OP_SCATTER:
    case PLUMB_OP_CONTRACT:
    case PLUMB_OP_QUANTIZE_BLOCKS:
    case PLUMB_OP_BALANCE_BLOCKS:
    case PLUMB_OP_SCALE_BLOCKS:
    case PLUMB_OP_ATTENTION:
    case PLUMB_OP_TRANSFORM: return in_function || parent == PLUMB_DISPATCH_KERNEL;
    case PLUMB_DISPATCH_LOAD:
    case PLUMB_DISPATCH_INDEX:
    case PLUMB_DISPATCH_STORE: return parent == PLUMB_DISPATCH_KERNEL;
    case PLUMB_DISPATCH_WHILE: return parent == PLUMB_DISPATCH_LOOP;
    default:
      if (kind < PLUMB_DISPATCH_KERNEL) return in_function;
      return parent == PLUMB_DISPATCH_PROGRAM || parent == PLUMB_DISPATCH_IF ||
             parent == PLUMB_DISPATCH_LOOP;
  }
}

const char *plumb_verify_strides(plumb_builder *b, MlirOperation op) {
  MlirValue x = mlirOperationGetNumResults(op) ? plumb_result(op) : plumb_operand(op, 0);
  bool fits = plumb_get_strides(op).count == (size_t)plumb_rank_of(b, x);
  return fits ? NULL : "needs one stride for each axis";
}

const char *plumb_verify_op(void *owner, MlirOperation op) {
  plumb_builder *b = owner;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (!may_lie_in(kind, plumb_kind_of(b, mlirOperationGetParentOperation(op))))
    return "does not belong here";
  if (plumb_origin_attr(op).ptr && (mlirOperationGetNumResults(op) != 1 || plumb_region_count(op)))
    return "cannot hold a source value";
  if (plumb_layer_precision_of(op) == PLUMB_LAYER_PRECISION_COUNT)
    return "needs int16-fine, int16, f16, bf16 or int8 as its precision";
  for (int region = 0; kind != PLUMB_OP_LOOP && region < plumb_region_count(op); region++)
    if (mlirBlockGetNumArguments(plumb_body(op, region))) return "takes no arguments";
  plumb_verifier *verify = plumb_value_verifiers[kind]     ? plumb_value_verifiers[kind]
                           : plumb_control_verifiers[kind] ? plumb_control_verifiers[kind]
                                                           : plumb_dispatch_verifiers[kind];
  return verify ? verify(b, op) : NULL;
}
