// verify_dispatch.c: the invariants of the dispatch dialect. program/hazards.c proves the rest.
#include "ir/verify.h"

static const char *verify_kernel(plumb_builder *b, MlirOperation op) {
  plumb_op_kind last = PLUMB_OP_NONE;
  PLUMB_EACH_OP(inner, plumb_body(op, 0)) { last = plumb_kind_of(b, inner); }
  return last == PLUMB_DISPATCH_STORE ? NULL : "must end with a store";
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
  plumb_buffer_kind kind = plumb_get_buffer_kind(plumb_operand(op, count - 1));
  bool is_writable =
      kind == PLUMB_BUFFER_RESULT || kind == PLUMB_BUFFER_ARENA || plumb_is_state_buffer(kind);
  return is_writable ? NULL : "writes to an input or a weight";
}

plumb_verifier *const plumb_dispatch_verifiers[PLUMB_OP_KIND_COUNT] = {
    [PLUMB_DISPATCH_KERNEL] = verify_kernel,
    [PLUMB_DISPATCH_LOAD] = plumb_verify_strides,
    [PLUMB_DISPATCH_INDEX] = plumb_verify_strides,
    [PLUMB_DISPATCH_STORE] = plumb_verify_strides,
    [PLUMB_DISPATCH_BUFFER] = verify_buffer,
    [PLUMB_DISPATCH_RESULT] = verify_operands_are_buffers,
    [PLUMB_DISPATCH_LAUNCH] = verify_launch,
    [PLUMB_DISPATCH_READ] = verify_operands_are_buffers,
    [PLUMB_DISPATCH_ASSERT] = verify_operands_are_buffers,
};
