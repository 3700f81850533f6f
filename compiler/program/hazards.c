// hazards.c: runs the program abstractly, along both sides of each branch and twice around each
// loop. A launch may touch any byte of its buffers, and a buffer any byte of its slot, so what is
// proved here holds for every shape. No launch may be running where paths part or meet.
#include "ir/dispatch/stages.h"
#include "program/planning.h"

// One slot, input, result or weight.
typedef struct memory {
  size_t read_in, written_in;  // The epoch of the last access. Each barrier begins an epoch.
} memory;

// What is known, on one path, about a memory or a buffer, which is called its subject.
typedef struct fact {
  MlirValue holder;  // Of a memory: the buffer that all paths wrote last, if they agree.
  bool begun;        // Of a buffer: may a part of it have been written since its declaration?
} fact;

// One side of a branch holds only the facts that it changes.
typedef struct path {
  struct path *before;
  plumb_table facts;
  PLUMB_LIST(const void *) subjects;
} path;

typedef struct checker {
  plumb_builder *b;
  plumb_table memories, slot_sizes;
  size_t epoch, launched_in;
  const char *fault;
} checker;

static fact look_up(path *p, const void *subject) {
  for (; p; p = p->before) {
    const fact *known = *plumb_table_at_pointer(&p->facts, subject);
    if (known) return *known;
  }
  return (fact){0};
}

static void record(path *p, const void *subject, fact value) {
  if (!*plumb_table_at_pointer(&p->facts, subject))
    PLUMB_PUSH(p->facts.arena, p->subjects, subject);
  *PLUMB_RECORD_FOR(&p->facts, fact, subject) = value;
}

static void report(checker *c, MlirOperation op, const char *fault) {
  if (c->fault) return;
  bool launches = plumb_kind_of(c->b, op) == PLUMB_DISPATCH_LAUNCH;
  c->fault = plumb_format(c->b->arena, "%s%s %s", launches ? "the launch of " : "the program",
                          launches ? plumb_get_kernel(op) : "", fault);
}

static void note_segment(plumb_builder *b, MlirOperation op, void *user) {
  checker *c = user;
  if (plumb_kind_of(b, op) == PLUMB_DISPATCH_ALLOCATE)
    *plumb_table_at_pointer(&c->slot_sizes, plumb_segment_attr(op).ptr) = op.ptr;
}

static memory *memory_of(checker *c, MlirValue buffer) {
  MlirOperation op = plumb_producer(buffer);
  int64_t name[] = {plumb_get_buffer_kind(buffer), plumb_get_number(op), plumb_get_slot(op)};
  return plumb_table_record(&c->memories, name, sizeof name, sizeof(memory));
}

// Whether `size` is a maximum that includes `part`, or is provably as large.
static bool covers(plumb_dim size, plumb_dim part) {
  const plumb_atom *atom = plumb_dim_as_atom(size);
  if (size == part) return true;
  if (atom && atom->kind == PLUMB_ATOM_MAX &&
      (covers(atom->left, part) || covers(atom->right, part)))
    return true;
  return plumb_dim_at_most(part, size);
}

static void check_slot_size(checker *c, MlirOperation op) {
  if (!plumb_is_temporary(plumb_result(op))) return;
  MlirOperation allocate = {*plumb_table_at_pointer(&c->slot_sizes, plumb_number_attr(op).ptr)};
  plumb_dims slots = allocate.ptr ? plumb_get_slots(allocate) : (plumb_dims){0};
  size_t slot = (size_t)plumb_get_slot(op);
  if (slot >= slots.count || !covers(slots.items[slot], plumb_bytes_of(c->b, plumb_result(op))))
    report(c, op, "has a buffer that may be larger than its slot");
}

static memory *check_read(checker *c, path *p, MlirOperation op, MlirValue buffer) {
  memory *m = memory_of(c, buffer);
  if (m->written_in == c->epoch) report(c, op, "reads memory that is still being written");
  if (plumb_is_temporary(buffer) && look_up(p, m).holder.ptr != buffer.ptr)
    report(c, op, "reads a buffer that was not written, or was overwritten");
  return m;
}

static void check_write(checker *c, path *p, MlirOperation op, size_t index) {
  MlirValue result = plumb_operand(op, index);
  memory *written = memory_of(c, result);
  if (written->read_in == c->epoch || written->written_in == c->epoch)
    report(c, op, "writes memory that is still in use");
  if (look_up(p, result.ptr).begun && look_up(p, written).holder.ptr != result.ptr)
    report(c, op, "completes a buffer that was overwritten");
  for (size_t i = 0; i < index; i++) {
    MlirValue operand = plumb_operand(op, i);
    if (memory_of(c, operand) == written && operand.ptr != result.ptr)
      report(c, op, "overwrites its own operand");
  }
}

static void check_launch(checker *c, path *p, MlirOperation op) {
  size_t count = plumb_operand_count(op), reads = plumb_first_written(op);
  for (size_t i = reads; i < count; i++) check_write(c, p, op, i);
  for (size_t i = 0; i < reads; i++) check_read(c, p, op, plumb_operand(op, i))->read_in = c->epoch;
  for (size_t i = reads; i < count; i++) {
    MlirValue result = plumb_operand(op, i);
    memory *written = memory_of(c, result);
    c->launched_in = written->written_in = c->epoch;
    record(p, written, (fact){.holder = result});
    record(p, result.ptr, (fact){.begun = true});
  }
}

static void check_assertion(checker *c, path *p, MlirOperation op) {
  c->launched_in = check_read(c, p, op, plumb_operand(op, 0))->read_in = c->epoch;
}

static void check_idle(checker *c, MlirOperation op) {
  if (c->launched_in == c->epoch) report(c, op, "jumps past a launch that is still running");
}

static void check_block(checker *c, path *p, MlirBlock block, bool is_repeat);

static void check_region(checker *c, path *p, MlirOperation op, int region, bool is_repeat) {
  check_idle(c, op);
  check_block(c, p, plumb_body(op, region), is_repeat);
  check_idle(c, op);
}

static void check_branch(checker *c, path *p, MlirOperation op, bool is_repeat) {
  path sides[] = {{p, {.arena = c->b->arena}}, {p, {.arena = c->b->arena}}};
  for (int side = 0; side < 2; side++) check_region(c, &sides[side], op, side, is_repeat);
  for (int side = 0; side < 2; side++)
    for (size_t i = 0; i < sides[side].subjects.count; i++) {
      const void *subject = sides[side].subjects.items[i];
      fact x = look_up(&sides[0], subject), y = look_up(&sides[1], subject);
      record(p, subject,
             (fact){x.holder.ptr == y.holder.ptr ? x.holder : (MlirValue){0}, x.begun || y.begun});
    }
}

// A loop that never runs leaves its stacked results empty, not stale, so it ends with the facts of
// its last iteration. The body is checked twice to find hazards between iterations, but only
// once inside an outer loop's second round, which keeps the cost of nested loops quadratic.
static void check_loop(checker *c, path *p, MlirOperation op, bool is_repeat) {
  if (!is_repeat) check_region(c, p, op, 0, false);
  check_region(c, p, op, 0, true);
}

static void check_block(checker *c, path *p, MlirBlock block, bool is_repeat) {
  PLUMB_EACH_OP(op, block) {
    plumb_op_kind kind = plumb_kind_of(c->b, op);
    if (kind == PLUMB_DISPATCH_BARRIER || kind == PLUMB_DISPATCH_READ) c->epoch++;
    if (kind == PLUMB_DISPATCH_READ) (void)check_read(c, p, op, plumb_operand(op, 0));
    if (kind == PLUMB_DISPATCH_LAUNCH) check_launch(c, p, op);
    if (kind == PLUMB_DISPATCH_ASSERT) check_assertion(c, p, op);
    if (kind == PLUMB_DISPATCH_WHILE) check_idle(c, op);
    if (kind == PLUMB_DISPATCH_IF) check_branch(c, p, op, is_repeat);
    if (kind == PLUMB_DISPATCH_LOOP) check_loop(c, p, op, is_repeat);
    if (kind != PLUMB_DISPATCH_BUFFER) continue;
    record(p, plumb_result(op).ptr, (fact){0});
    check_slot_size(c, op);
  }
}

const char *plumb_check_hazards(plumb_builder *b, MlirOperation program) {
  plumb_table empty = {.arena = b->arena};
  checker c = {b, empty, empty, .epoch = 1};
  plumb_walk(b, program, note_segment, &c);
  check_block(&c, &(path){NULL, empty}, plumb_body(program, 0), false);
  return c.fault;
}
