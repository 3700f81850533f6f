// verify_dispatch.c: the invariants of the dispatch dialect. program/hazards.c proves the rest.
#include "ir/dispatch/stages.h"
#include "ir/verify.h"

static const char *verify_kernel(plumb_builder *b, MlirOperation op) {
  plumb_op_kind last = PLUMB_OP_NONE;
  PLUMB_EACH_OP(inner, plumb_body(op, 0)) { last = plumb_kind_of(b, inner); }
  if (plumb_get_rows(op).count > PLUMB_RANK_LIMIT) return "has rows of too high a rank";
  if (plumb_has_m_range(op) && plumb_get_m_range(op).count != 2)
    return "needs two numbers as the range of its M";
  return last == PLUMB_DISPATCH_STORE ? NULL : "must end with a store";
}

static const char *verify_access(plumb_builder *b, MlirOperation op) {
  MlirOperation kernel = mlirOperationGetParentOperation(op);
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_INDEX && plumb_has_pointer(op) == plumb_has_local(op))
    return "needs either a pointer or a local";
  if (plumb_has_row_strides(op) && plumb_get_row_strides(op).count != plumb_get_rows(kernel).count)
    return "needs one row stride for each axis of the kernel's rows";
  return plumb_verify_strides(b, op);
}

static const char *verify_buffer(plumb_builder *b, MlirOperation op) {
  (void)b;
  return plumb_has_known_buffer_kind(op) ? NULL : "is of an unknown kind";
}

static const char *verify_operands_are_buffers(plumb_builder *b, MlirOperation op) {
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    if (plumb_maker_of(b, plumb_operand(op, i)) != PLUMB_DISPATCH_BUFFER)
      return "has an operand that is no buffer";
  return NULL;
}

static const char *verify_launch(plumb_builder *b, MlirOperation op) {
  size_t count = plumb_operand_count(op);
  if (!count || plumb_get_offsets(op).count != count) return "needs one offset for each buffer";
  if (plumb_get_parameters(op).count != plumb_get_arguments(op).count)
    return "needs one argument for each parameter";
  if (verify_operands_are_buffers(b, op)) return verify_operands_are_buffers(b, op);
  if (plumb_first_written(op) >= count) return "needs to write from one to all of its buffers";
  for (size_t i = plumb_first_written(op); i < count; i++) {
    plumb_buffer_kind kind = plumb_get_buffer_kind(plumb_operand(op, i));
    bool is_writable =
        kind == PLUMB_BUFFER_RESULT || kind == PLUMB_BUFFER_ARENA || plumb_is_state_buffer(kind);
    if (!is_writable) return "writes to an input or a weight";
  }
  return NULL;
}

plumb_verifier *const plumb_dispatch_verifiers[PLUMB_OP_KIND_COUNT] = {
    [PLUMB_DISPATCH_KERNEL] = verify_kernel,
    [PLUMB_DISPATCH_LOAD] = verify_access,
    [PLUMB_DISPATCH_INDEX] = verify_access,
    [PLUMB_DISPATCH_STORE] = verify_access,
    [PLUMB_DISPATCH_BUFFER] = verify_buffer,
    [PLUMB_DISPATCH_RESULT] = verify_operands_are_buffers,
    [PLUMB_DISPATCH_LAUNCH] = verify_launch,
    [PLUMB_DISPATCH_READ] = verify_operands_are_buffers,
    [PLUMB_DISPATCH_ASSERT] = verify_operands_are_buffers,
};
