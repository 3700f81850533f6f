// barriers.c: a launch waits only if it touches memory that an unfinished launch writes, or writes
// memory that one reads. Branches and loops begin and end with nothing unfinished.
#include "ir/dispatch/stages.h"
#include "program/planning.h"

// The epochs in which some memory was last read and last written. Each barrier begins an epoch.
typedef struct usage {
  size_t read, written;
} usage;

typedef struct tracker {
  plumb_builder *b;
  plumb_table usages;
  size_t epoch;
  bool busy;
} tracker;

static usage *usage_of(tracker *t, MlirValue buffer) {
  MlirOperation op = plumb_producer(buffer);
  const void *key[] = {plumb_kind_attr(op).ptr, plumb_number_attr(op).ptr, plumb_slot_attr(op).ptr};
  return plumb_table_record(&t->usages, (const void *)key, sizeof key, sizeof(usage));
}

static void begin_epoch(tracker *t) {
  t->epoch++;
  t->busy = false;
}

static void wait_for_all(tracker *t) {
  if (t->busy) (void)plumb_create_statement(t->b, PLUMB_DISPATCH_BARRIER, 0, NULL);
  begin_epoch(t);
}

static void order_launch(tracker *t, MlirOperation op) {
  size_t count = plumb_operand_count(op), reads = plumb_first_written(op);
  for (size_t i = 0; i < count; i++) {
    const usage *use = usage_of(t, plumb_operand(op, i));
    if (use->written == t->epoch || (i >= reads && use->read == t->epoch)) wait_for_all(t);
  }
  for (size_t i = 0; i < reads; i++) usage_of(t, plumb_operand(op, i))->read = t->epoch;
  for (size_t i = reads; i < count; i++) usage_of(t, plumb_operand(op, i))->written = t->epoch;
  t->busy = true;
}

static void order_assertion(tracker *t, MlirOperation op) {
  usage *use = usage_of(t, plumb_operand(op, 0));
  if (use->written == t->epoch) wait_for_all(t);
  use->read = t->epoch;
  t->busy = true;
}

static void order_block(tracker *t, MlirBlock block) {
  PLUMB_EACH_OP(op, block) {
    plumb_op_kind kind = plumb_kind_of(t->b, op);
    plumb_insert_before(t->b, op);
    if (kind == PLUMB_DISPATCH_LAUNCH) order_launch(t, op);
    if (kind == PLUMB_DISPATCH_ASSERT) order_assertion(t, op);
    if (kind == PLUMB_DISPATCH_READ) begin_epoch(t);  // It waits by itself.
    if (kind == PLUMB_DISPATCH_WHILE || plumb_region_count(op)) wait_for_all(t);
    for (int region = 0; region < plumb_region_count(op); region++) {
      order_block(t, plumb_body(op, region));
      plumb_insert_at_end(t->b, plumb_body(op, region));
      wait_for_all(t);
    }
  }
}

void plumb_insert_barriers(plumb_builder *b, MlirOperation program) {
  tracker t = {b, {.arena = b->arena}, .epoch = 1};
  order_block(&t, plumb_body(program, 0));
}
