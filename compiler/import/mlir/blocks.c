// blocks.c: a body of several blocks, as TensorFlow's importers wrote loops and conditions in 2022.
// It is turned back into nested ones: a loop tests in its first block and goes on if that is true,
// and the two successors of any other condition meet again.
#include "bridge/reading.h"
#include "import/mlir/globals.h"
#include "ir/ops.h"
#include "ir/tensor/control.h"

typedef struct block_facts {
  bool is_seen, is_open;  // By the search, and then by the lowering.
  bool is_loop, has_meeting;
  MlirBlock meeting;
} block_facts;

typedef struct flow {
  plumb_builder *b;
  mlir_scope *scope;
  plumb_table facts;
} flow;

typedef struct jump {
  MlirBlock block;  // Null for the function's return.
  mlir_values arguments;
} jump;

static _Noreturn void refuse_flow(plumb_builder *b) {
  plumb_unsupported(b, "its blocks do not form nested loops and conditions");
}

static block_facts *facts_of(flow *f, MlirBlock block) {
  void **slot = plumb_table_at_pointer(&f->facts, block.ptr);
  if (f->facts.count > PLUMB_MAX_BLOCKS)
    plumb_unsupported(f->b, "a body has more blocks than the limit of %d", PLUMB_MAX_BLOCKS);
  if (!*slot) *slot = PLUMB_NEW(f->b->arena, block_facts, 1);
  return *slot;
}

static int way_count(MlirBlock block) {
  MlirOperation last = plumb_last_operation(block);
  return last.ptr ? (int)mlirOperationGetNumSuccessors(last) : 0;
}

static MlirBlock way(MlirBlock block, int index) {
  return mlirOperationGetSuccessor(plumb_last_operation(block), index);
}

static void find_loops(flow *f, MlirBlock block) {
  block_facts *facts = facts_of(f, block);
  facts->is_loop |= facts->is_open;
  if (way_count(block) > 2 || (facts->is_loop && way_count(block) != 2)) refuse_flow(f->b);
  if (facts->is_seen) return;
  facts->is_seen = facts->is_open = true;
  for (int i = 0; i < way_count(block); i++) find_loops(f, way(block, i));
  facts->is_open = false;
}

static MlirBlock meeting_of(flow *f, MlirBlock block, MlirBlock end);

// The block that comes after this one and all that is nested in it.
static MlirBlock next_after(flow *f, MlirBlock block, MlirBlock end, size_t steps) {
  if (steps > f->facts.count) refuse_flow(f->b);
  if (block.ptr == end.ptr || !way_count(block)) return (MlirBlock){0};
  if (way_count(block) == 1) return way(block, 0);
  return facts_of(f, block)->is_loop ? way(block, 1) : meeting_of(f, block, end);
}

// The block where a condition's two successors merge, which is `end` at the latest.
static MlirBlock meeting_of(flow *f, MlirBlock block, MlirBlock end) {
  block_facts *facts = facts_of(f, block);
  if (facts->has_meeting) return facts->meeting;
  facts->has_meeting = true;
  plumb_table passed = {.arena = f->b->arena};
  MlirBlock at = way(block, 0);
  for (size_t steps = 0; at.ptr; at = next_after(f, at, end, steps++))
    *plumb_table_at_pointer(&passed, at.ptr) = f;
  at = way(block, 1);
  for (size_t steps = 0; at.ptr && !*plumb_table_at_pointer(&passed, at.ptr);)
    at = next_after(f, at, end, steps++);
  return facts->meeting = at;
}

// A branch's operands are its condition, if it has one, and then the arguments of each successor.
static jump take_way(flow *f, MlirBlock block, mlir_values operands, int index) {
  size_t first = way_count(block) == 2, count = (size_t)mlirBlockGetNumArguments(way(block, index));
  if (index) first += (size_t)mlirBlockGetNumArguments(way(block, 0));
  if (first + count > operands.count) plumb_refuse(f->b, "a branch has too few operands");
  return (jump){way(block, index), {count, operands.items + first}};
}

static mlir_values follow(flow *f, jump next, MlirBlock end);

static mlir_globals globals_around(flow *f, MlirBlock block) {
  return plumb_globals_stored_in(f->scope->lowering, mlirBlockGetParentOperation(block));
}

// The loop's carried values: the condition, the block's arguments, and the globals. The block is
// lowered here only for its condition, so what it stores does not count.
static mlir_tensors loop_state(flow *f, jump into, mlir_globals globals) {
  mlir_tensors earlier = plumb_with_globals(f->b, (mlir_tensors){0}, globals);
  MlirValue more = plumb_lower_operations(f->scope, into.block, into.arguments).items[0].tensor;
  plumb_set_globals(globals, earlier.count, earlier.items);
  more = plumb_reshape(f->b, plumb_cast(f->b, more, PLUMB_BOOL), &(plumb_shape){0});
  mlir_value both[] = {{more}, {.count = into.arguments.count, .items = into.arguments.items}};
  return plumb_with_globals(f->b, plumb_mlir_flatten(f->b, (mlir_values){2, both}), globals);
}

static jump lower_loop(flow *f, jump into) {
  plumb_builder *b = f->b;
  mlir_globals globals = globals_around(f, into.block);
  mlir_tensors initial = loop_state(f, into, globals);
  plumb_region loop =
      plumb_loop_begin(b, plumb_dim_of(b, PLUMB_MAX_DIMENSION), true, initial.count, initial.items);
  plumb_set_globals(globals, initial.count, loop.values);
  mlir_values state = plumb_mlir_unflatten(b, into.arguments, loop.values + 1);
  jump body = take_way(f, into.block, plumb_lower_operations(f->scope, into.block, state), 0);
  mlir_tensors next = loop_state(f, (jump){into.block, follow(f, body, into.block)}, globals);
  if (next.count != initial.count) refuse_flow(b);
  plumb_loop_end(b, &loop, 0, next.items);
  plumb_set_globals(globals, initial.count, loop.values);
  state = plumb_mlir_unflatten(b, into.arguments, loop.values + 1);
  return take_way(f, into.block, plumb_lower_operations(f->scope, into.block, state), 1);
}

static jump lower_condition(flow *f, MlirBlock block, mlir_values operands, MlirBlock end) {
  plumb_builder *b = f->b;
  plumb_dim truth = plumb_bind(b, operands.items[0].tensor, "condition", (plumb_range){0, 1});
  if (plumb_dim_is_static(truth)) return take_way(f, block, operands, !plumb_dim_value(truth));
  MlirBlock meeting = meeting_of(f, block, end);
  mlir_globals globals = globals_around(f, block);
  mlir_tensors earlier = plumb_with_globals(b, (mlir_tensors){0}, globals);
  plumb_region branch = plumb_if_begin(b, truth);
  mlir_values like = follow(f, take_way(f, block, operands, 0), meeting);
  mlir_tensors taken = plumb_with_globals(b, plumb_mlir_flatten(b, like), globals);
  plumb_if_else(b, &branch, taken.count, taken.items);
  plumb_set_globals(globals, earlier.count, earlier.items);
  mlir_values unlike = follow(f, take_way(f, block, operands, 1), meeting);
  mlir_tensors other = plumb_with_globals(b, plumb_mlir_flatten(b, unlike), globals);
  if (other.count != taken.count) refuse_flow(b);
  plumb_if_end(b, &branch, other.items);
  plumb_set_globals(globals, taken.count, branch.values);
  return (jump){meeting, plumb_mlir_unflatten(b, like, branch.values)};
}

static jump lower_step(flow *f, jump at, MlirBlock end) {
  if (facts_of(f, at.block)->is_loop) return lower_loop(f, at);
  mlir_values operands = plumb_lower_operations(f->scope, at.block, at.arguments);
  if (!way_count(at.block)) return (jump){{0}, operands};
  return way_count(at.block) == 1 ? take_way(f, at.block, operands, 0)
                                  : lower_condition(f, at.block, operands, end);
}

// Lowers blocks until `end`, and returns the arguments for that one. Every region, call, loop and
// condition comes through here, so this is where their depth is counted.
static mlir_values follow(flow *f, jump next, MlirBlock end) {
  if (f->scope->depth++ > PLUMB_MAX_CALL_DEPTH)
    plumb_unsupported(
        f->b,
        "regions and calls are nested too deeply (the limit is %d), or a function calls itself",
        PLUMB_MAX_CALL_DEPTH);
  for (size_t steps = 0; next.block.ptr != end.ptr; steps++) {
    block_facts *facts = next.block.ptr ? facts_of(f, next.block) : NULL;
    if (!facts || facts->is_open || steps > f->facts.count) refuse_flow(f->b);
    facts->is_open = true;
    next = lower_step(f, next, end);
    facts->is_open = false;
  }
  f->scope->depth--;
  return next.arguments;
}

mlir_values plumb_lower_blocks(mlir_scope *scope, MlirBlock first, mlir_values arguments) {
  flow f = {scope->lowering->b, scope, {.arena = scope->lowering->b->arena}};
  find_loops(&f, first);
  return follow(&f, (jump){first, arguments}, (MlirBlock){0});
}
