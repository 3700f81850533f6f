// control.c: `scf` as SPIR-V's structured branches. Values pass from block to block in variables,
// which every driver turns into registers.
#include "codegen/spirv/translation.h"

// A carried value has a variable for each word of each lane, declared when it is first stored.
typedef uint32_t variables[MAX_LANES][2];
typedef struct carried {
  variables ids;
  plumb_spirv_type type;
} carried;

static void begin_block(plumb_spirv_writer *w, uint32_t label) {
  plumb_spirv_write(w, CODE, SpvOpLabel, WORDS(label));
}

static void jump(plumb_spirv_writer *w, uint32_t label) {
  plumb_spirv_write(w, CODE, SpvOpBranch, WORDS(label));
}

static void continue_in(plumb_spirv_writer *w, uint32_t label) {
  jump(w, label);
  begin_block(w, label);
}

// Continues in a new block, in which the condition holds.
static void branch(plumb_spirv_writer *w, uint32_t condition, uint32_t otherwise) {
  uint32_t then = plumb_spirv_new_id(w);
  plumb_spirv_write(w, CODE, SpvOpBranchConditional, WORDS(condition, then, otherwise));
  begin_block(w, then);
}

static void store_lane(carried *c, int lane, scalar x) {
  expression parts[] = {x.low, x.high};
  c->type = x.low->type;
  for (int i = 0; i < 2 && parts[i]; i++) {
    plumb_spirv_writer *w = x.low->writer;
    uint32_t *id = &c->ids[lane][i];
    if (!*id)
      *id = plumb_spirv_variable(w, SpvStorageClassFunction, plumb_spirv_type_id(w, c->type));
    plumb_spirv_store(*id, parts[i]);
  }
}

// Stores the operands of `op` from `first` on.
static void store_operands(plumb_spirv_translation *t, carried *values, MlirOperation op,
                           size_t first) {
  for (size_t i = first; i < plumb_operand_count(op); i++) {
    MlirValue x = plumb_operand(op, i);
    for (int lane = 0; lane < plumb_spirv_lane_count(x); lane++)
      store_lane(&values[i - first], lane, plumb_spirv_lanes(t, x)[lane]);
  }
}

static void load_value(plumb_spirv_translation *t, const carried *c, MlirValue x) {
  scalar *lanes = plumb_spirv_lanes(t, x);
  for (int lane = 0; lane < plumb_spirv_lane_count(x); lane++) {
    lanes[lane].low = plumb_spirv_load(&t->w, c->type, c->ids[lane][0]);
    if (c->ids[lane][1]) lanes[lane].high = plumb_spirv_load(&t->w, WORD, c->ids[lane][1]);
  }
}

static void load_arguments(plumb_spirv_translation *t, const carried *values, MlirBlock block) {
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(block); i++)
    load_value(t, &values[i], mlirBlockGetArgument(block, i));
}

static void load_results(plumb_spirv_translation *t, const carried *values, MlirOperation op) {
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    load_value(t, &values[i], mlirOperationGetResult(op, i));
}

// There is one more than the operation has results, for the index of a loop.
static carried *new_carried_values(plumb_spirv_translation *t, MlirOperation op) {
  return PLUMB_NEW(t->w.arena, carried, (size_t)mlirOperationGetNumResults(op) + 1);
}

static void translate_and_yield(plumb_spirv_translation *t, carried *values, MlirBlock block) {
  plumb_spirv_translate_block(t, block);
  store_operands(t, values, mlirBlockGetTerminator(block), 0);
}

static expression scalar_operand(plumb_spirv_translation *t, MlirOperation op, size_t operand) {
  return plumb_spirv_lanes(t, plumb_operand(op, operand))->low;
}

typedef struct loop {
  uint32_t header, next, exit;
} loop;

static loop begin_loop(plumb_spirv_writer *w) {
  loop l = {plumb_spirv_new_id(w)};
  l.next = plumb_spirv_new_id(w);
  l.exit = plumb_spirv_new_id(w);
  continue_in(w, l.header);
  plumb_spirv_write(w, CODE, SpvOpLoopMerge, WORDS(l.exit, l.next, SpvLoopControlMaskNone));
  continue_in(w, plumb_spirv_new_id(w));
  return l;
}

static void end_loop(plumb_spirv_writer *w, loop l) {
  continue_in(w, l.next);
  jump(w, l.header);
  begin_block(w, l.exit);
}

void plumb_spirv_for(plumb_spirv_translation *t, MlirOperation op) {
  enum { BEGIN, END, STEP, CARRIED };
  MlirBlock body = plumb_body(op, 0);
  carried *index = new_carried_values(t, op), *values = index + 1;
  store_lane(index, 0, (scalar){scalar_operand(t, op, BEGIN)});
  store_operands(t, values, op, CARRIED);
  t->has_loop = true;
  loop l = begin_loop(&t->w);
  load_arguments(t, index, body);
  expression at = plumb_spirv_lanes(t, mlirBlockGetArgument(body, 0))->low;
  branch(&t->w, plumb_spirv_id(compare(SpvOpSLessThan, at, scalar_operand(t, op, END))), l.exit);
  translate_and_yield(t, values, body);
  store_lane(index, 0, (scalar){binary(SpvOpIAdd, at, scalar_operand(t, op, STEP))});
  end_loop(&t->w, l);
  load_results(t, values, op);
}

// Both regions carry the same types, as plumb_code_while makes them.
void plumb_spirv_while(plumb_spirv_translation *t, MlirOperation op) {
  MlirBlock before = plumb_body(op, 0), after = plumb_body(op, 1);
  MlirOperation condition = mlirBlockGetTerminator(before);
  carried *values = new_carried_values(t, op);
  store_operands(t, values, op, 0);
  t->has_loop = true;
  loop l = begin_loop(&t->w);
  load_arguments(t, values, before);
  plumb_spirv_translate_block(t, before);
  store_operands(t, values, condition, 1);
  branch(&t->w, plumb_spirv_id(scalar_operand(t, condition, 0)), l.exit);
  load_arguments(t, values, after);
  translate_and_yield(t, values, after);
  end_loop(&t->w, l);
  load_results(t, values, op);
}

static void begin_selection(expression condition, uint32_t otherwise, uint32_t merge) {
  plumb_spirv_writer *w = condition->writer;
  uint32_t id = plumb_spirv_id(condition);
  plumb_spirv_write(w, CODE, SpvOpSelectionMerge, WORDS(merge, SpvSelectionControlMaskNone));
  branch(w, id, otherwise);
}

void plumb_spirv_if(plumb_spirv_translation *t, MlirOperation op) {
  uint32_t otherwise = plumb_spirv_new_id(&t->w), merge = plumb_spirv_new_id(&t->w);
  carried *values = new_carried_values(t, op);
  begin_selection(scalar_operand(t, op, 0), otherwise, merge);
  translate_and_yield(t, values, plumb_body(op, 0));
  jump(&t->w, merge);
  begin_block(&t->w, otherwise);
  translate_and_yield(t, values, plumb_body(op, 1));
  continue_in(&t->w, merge);
  load_results(t, values, op);
}

uint32_t plumb_spirv_begin_if(expression condition) {
  uint32_t merge = plumb_spirv_new_id(condition->writer);
  begin_selection(condition, merge, merge);
  return merge;
}

void plumb_spirv_end_if(plumb_spirv_writer *w, uint32_t begun) { continue_in(w, begun); }

void plumb_spirv_return_unless(expression condition) {
  plumb_spirv_writer *w = condition->writer;
  uint32_t merge = plumb_spirv_begin_if(convert(SpvOpLogicalNot, BOOL, condition));
  plumb_spirv_write(w, CODE, SpvOpReturn, 0, NULL);
  begin_block(w, merge);
}

// lavapipe allows an invocation 65535 iterations in all, and after that ends every loop after one.
// A final loop, whose trip count the driver cannot know, detects that this has happened.
void plumb_spirv_report_truncated_loops(plumb_spirv_writer *w, uint32_t pointer) {
  expression length = binary_imm(SpvOpIAdd, plumb_spirv_load(w, WORD, pointer), 2);
  carried count = {{{0}}};
  (void)plumb_spirv_id(length);
  store_lane(&count, 0, (scalar){word(length, 0)});
  loop l = begin_loop(w);
  expression done = plumb_spirv_load(w, WORD, count.ids[0][0]);
  branch(w, plumb_spirv_id(compare(SpvOpULessThan, done, length)), l.exit);
  store_lane(&count, 0, (scalar){binary_imm(SpvOpIAdd, done, 1)});
  end_loop(w, l);
  plumb_spirv_return_unless(compare(SpvOpINotEqual, done, length));
  plumb_spirv_store(pointer, word(length, 1));
}
