// control.c: `scf` as SPIR-V's structured branches. Values pass from block to block in variables,
// which every driver turns into registers.
#include "codegen/spirv/translation.h"

// A variable for each word of each lane, made when it is first stored.
typedef uint32_t variables[MOST_LANES][2];
typedef struct carrier {
  variables ids;
  plumb_spirv_type type;
} carrier;

static void begin_block(plumb_spirv_writer *w, uint32_t label) {
  plumb_spirv_write(w, CODE, SpvOpLabel, WORDS(label));
}

static void jump(plumb_spirv_writer *w, uint32_t label) {
  plumb_spirv_write(w, CODE, SpvOpBranch, WORDS(label));
}

static void go_on_in(plumb_spirv_writer *w, uint32_t label) {
  jump(w, label);
  begin_block(w, label);
}

// Goes on in a new block, where the condition holds.
static void branch(plumb_spirv_writer *w, uint32_t condition, uint32_t otherwise) {
  uint32_t then = plumb_spirv_new_id(w);
  plumb_spirv_write(w, CODE, SpvOpBranchConditional, WORDS(condition, then, otherwise));
  begin_block(w, then);
}

static void put(carrier *c, int lane, number x) {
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
static void put_operands(plumb_spirv_translation *t, carrier *carriers, MlirOperation op,
                         size_t first) {
  for (size_t i = first; i < plumb_operand_count(op); i++) {
    MlirValue x = plumb_operand(op, i);
    for (int lane = 0; lane < plumb_spirv_lane_count(x); lane++)
      put(&carriers[i - first], lane, plumb_spirv_lanes(t, x)[lane]);
  }
}

static void take(plumb_spirv_translation *t, const carrier *c, MlirValue x) {
  number *lanes = plumb_spirv_lanes(t, x);
  for (int lane = 0; lane < plumb_spirv_lane_count(x); lane++) {
    lanes[lane].low = plumb_spirv_load(&t->w, c->type, c->ids[lane][0]);
    if (c->ids[lane][1]) lanes[lane].high = plumb_spirv_load(&t->w, WORD, c->ids[lane][1]);
  }
}

static void take_arguments(plumb_spirv_translation *t, const carrier *carriers, MlirBlock block) {
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(block); i++)
    take(t, &carriers[i], mlirBlockGetArgument(block, i));
}

static void take_results(plumb_spirv_translation *t, const carrier *carriers, MlirOperation op) {
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    take(t, &carriers[i], mlirOperationGetResult(op, i));
}

// With one to spare, for a loop's index.
static carrier *carriers_for(plumb_spirv_translation *t, MlirOperation op) {
  return PLUMB_NEW(t->w.arena, carrier, (size_t)mlirOperationGetNumResults(op) + 1);
}

static void run_and_yield(plumb_spirv_translation *t, carrier *carriers, MlirBlock block) {
  plumb_spirv_translate_block(t, block);
  put_operands(t, carriers, mlirBlockGetTerminator(block), 0);
}

static expression scalar(plumb_spirv_translation *t, MlirOperation op, size_t operand) {
  return plumb_spirv_lanes(t, plumb_operand(op, operand))->low;
}

typedef struct loop {
  uint32_t header, next, exit;
} loop;

static loop begin_loop(plumb_spirv_writer *w) {
  loop l = {plumb_spirv_new_id(w)};
  l.next = plumb_spirv_new_id(w);
  l.exit = plumb_spirv_new_id(w);
  go_on_in(w, l.header);
  plumb_spirv_write(w, CODE, SpvOpLoopMerge, WORDS(l.exit, l.next, SpvLoopControlMaskNone));
  go_on_in(w, plumb_spirv_new_id(w));
  return l;
}

static void end_loop(plumb_spirv_writer *w, loop l) {
  go_on_in(w, l.next);
  jump(w, l.header);
  begin_block(w, l.exit);
}

void plumb_spirv_for(plumb_spirv_translation *t, MlirOperation op) {
  enum { BEGIN, END, STEP, CARRIED };
  MlirBlock body = plumb_body(op, 0);
  carrier *index = carriers_for(t, op), *carriers = index + 1;
  put(index, 0, (number){scalar(t, op, BEGIN)});
  put_operands(t, carriers, op, CARRIED);
  t->has_loop = true;
  loop l = begin_loop(&t->w);
  take_arguments(t, index, body);
  expression at = plumb_spirv_lanes(t, mlirBlockGetArgument(body, 0))->low;
  branch(&t->w, plumb_spirv_id(test(SpvOpSLessThan, at, scalar(t, op, END))), l.exit);
  run_and_yield(t, carriers, body);
  put(index, 0, (number){binary(SpvOpIAdd, at, scalar(t, op, STEP))});
  end_loop(&t->w, l);
  take_results(t, carriers, op);
}

// Both regions carry the same types, as plumb_code_while makes them.
void plumb_spirv_while(plumb_spirv_translation *t, MlirOperation op) {
  MlirBlock before = plumb_body(op, 0), after = plumb_body(op, 1);
  MlirOperation condition = mlirBlockGetTerminator(before);
  carrier *carriers = carriers_for(t, op);
  put_operands(t, carriers, op, 0);
  t->has_loop = true;
  loop l = begin_loop(&t->w);
  take_arguments(t, carriers, before);
  plumb_spirv_translate_block(t, before);
  put_operands(t, carriers, condition, 1);
  branch(&t->w, plumb_spirv_id(scalar(t, condition, 0)), l.exit);
  take_arguments(t, carriers, after);
  run_and_yield(t, carriers, after);
  end_loop(&t->w, l);
  take_results(t, carriers, op);
}

static void begin_selection(expression condition, uint32_t otherwise, uint32_t merge) {
  plumb_spirv_writer *w = condition->writer;
  uint32_t id = plumb_spirv_id(condition);
  plumb_spirv_write(w, CODE, SpvOpSelectionMerge, WORDS(merge, SpvSelectionControlMaskNone));
  branch(w, id, otherwise);
}

void plumb_spirv_if(plumb_spirv_translation *t, MlirOperation op) {
  uint32_t otherwise = plumb_spirv_new_id(&t->w), merge = plumb_spirv_new_id(&t->w);
  carrier *carriers = carriers_for(t, op);
  begin_selection(scalar(t, op, 0), otherwise, merge);
  run_and_yield(t, carriers, plumb_body(op, 0));
  jump(&t->w, merge);
  begin_block(&t->w, otherwise);
  run_and_yield(t, carriers, plumb_body(op, 1));
  go_on_in(&t->w, merge);
  take_results(t, carriers, op);
}

void plumb_spirv_return_unless(expression condition) {
  plumb_spirv_writer *w = condition->writer;
  uint32_t merge = plumb_spirv_new_id(w);
  begin_selection(convert(SpvOpLogicalNot, BOOL, condition), merge, merge);
  plumb_spirv_write(w, CODE, SpvOpReturn, 0, NULL);
  begin_block(w, merge);
}

// lavapipe allows an invocation 65535 iterations in all, and from then on leaves every loop after
// one. So one more loop tells, whose length no driver can foresee.
void plumb_spirv_report_cut_loops(plumb_spirv_writer *w, uint32_t pointer) {
  expression length = with(SpvOpIAdd, plumb_spirv_load(w, WORD, pointer), 2);
  carrier count = {{{0}}};
  (void)plumb_spirv_id(length);
  put(&count, 0, (number){word(length, 0)});
  loop l = begin_loop(w);
  expression done = plumb_spirv_load(w, WORD, count.ids[0][0]);
  branch(w, plumb_spirv_id(test(SpvOpULessThan, done, length)), l.exit);
  put(&count, 0, (number){with(SpvOpIAdd, done, 1)});
  end_loop(w, l);
  plumb_spirv_return_unless(test(SpvOpINotEqual, done, length));
  plumb_spirv_store(pointer, word(length, 1));
}
