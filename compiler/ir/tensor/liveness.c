#include "ir/tensor/liveness.h"

#include "ir/ops.h"

typedef struct search {
  plumb_table live;
  PLUMB_LIST(MlirValue) waiting;
} search;

static void mark(search *s, MlirValue x) {
  void **entry = plumb_table_at_pointer(&s->live, x.ptr);
  if (!*entry) PLUMB_PUSH(s->live.arena, s->waiting, x);
  *entry = s;
}

static void mark_operands(search *s, MlirOperation op) {
  for (size_t i = 0; i < plumb_operand_count(op); i++) mark(s, plumb_operand(op, i));
}

static void mark_if_bound(plumb_builder *b, MlirOperation op, void *s) {
  if (plumb_kind_of(b, op) == PLUMB_OP_BIND) mark_operands(s, op);
}

// Result or carried value `index` of a branch or a loop comes from its yields and its initial
// value.
static void mark_sources(search *s, MlirOperation op, size_t index) {
  for (int region = 0; region < plumb_region_count(op); region++)
    mark(s, plumb_operand(mlirBlockGetTerminator(plumb_body(op, region)), index));
  if (index < plumb_operand_count(op)) mark(s, plumb_operand(op, index));
}

plumb_table plumb_live_values(plumb_builder *b, MlirOperation function) {
  search s = {.live.arena = b->arena};
  mark_operands(&s, mlirBlockGetTerminator(plumb_body(function, 0)));
  plumb_walk(b, function, mark_if_bound, &s);
  while (s.waiting.count) {
    MlirValue x = s.waiting.items[--s.waiting.count];
    MlirOperation op = plumb_producer(x);
    if (!op.ptr)
      mark_sources(&s, mlirBlockGetParentOperation(plumb_block_of(x)),
                   (size_t)mlirBlockArgumentGetArgNumber(x));
    else if (plumb_region_count(op)) mark_sources(&s, op, (size_t)mlirOpResultGetResultNumber(x));
    else mark_operands(&s, op);
  }
  return s.live;
}
