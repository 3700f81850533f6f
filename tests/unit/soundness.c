// The checks that stand between a fault in a pass and a wrong module: the verifiers and the hazard
// checker. Each test damages sound IR in one way.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "ir/module.h"
#include "ir/shape/inputs.h"
#include "ir/shape/versions.h"
#include "ir/tensor/control.h"
#include "ir/tensor/entry.h"
#include "ir/tensor/views.h"
#include "program/planning.h"
#include "schedule/dispatches.h"

typedef struct fixture {
  plumb_arena arena;
  plumb_builder *b;
  MlirModule tensors, dispatches;
  MlirOperation program;
  jmp_buf escape;
} fixture;

// Four products in a row, whose first result is needed again at the end; then a loop and a concat.
static void lower(plumb_builder *b, void *unused) {
  (void)unused;
  plumb_dim n = plumb_declare_axis(b, "x", "n"), size = plumb_dim_of(b, 8);
  MlirValue x = plumb_function_input(b, "x", PLUMB_F32, PLUMB_F32, &(plumb_shape){2, {n, size}});
  MlirValue w = plumb_function_input(b, "w", PLUMB_F32, PLUMB_F32, &(plumb_shape){2, {size, size}});
  MlirValue first = plumb_contract(
      b, x, plumb_slice(b, w, 0, plumb_dim_of(b, 7), size, plumb_dim_of(b, -1)), 0, 1);
  MlirValue third = plumb_contract(b, plumb_contract(b, first, w, 0, 1), w, 0, 1);
  MlirValue sum = plumb_add(b, plumb_contract(b, third, w, 0, 1), first);
  plumb_region loop = plumb_loop_begin(b, size, false, 1, &sum);
  MlirValue next = plumb_scan(b, PLUMB_ADD, loop.values[0]);
  plumb_loop_end(b, &loop, 0, &next);
  MlirValue peak = plumb_reduce(b, PLUMB_MAX, loop.values[0], plumb_axis(1));
  MlirValue y = plumb_concat(b, 2, (MlirValue[]){peak, x}, 1);
  plumb_function_end(b, 1, &y, (const char *[]){"y"});
}

typedef struct search {
  plumb_op_kind kind;
  int skipped;
  MlirOperation found;
} search;

static void look(plumb_builder *b, MlirOperation op, void *user) {
  search *s = user;
  if (plumb_kind_of(b, op) == s->kind && s->skipped-- == 0) s->found = op;
}

// Null if there are not so many.
static MlirOperation find(fixture *f, plumb_op_kind kind, int index) {
  search s = {kind, index};
  MlirModule module = kind < PLUMB_DISPATCH_KERNEL ? f->tensors : f->dispatches;
  plumb_walk(f->b, mlirModuleGetOperation(module), look, &s);
  return s.found;
}

// NULL, or the complaint.
static const char *verify(fixture *f, MlirModule module) {
  f->b->refusal.escape = &f->escape;
  if (setjmp(f->escape))
    return f->b->refusal.status == PLUMB_INTERNAL ? f->b->refusal.message : "another status";
  plumb_verify_module(f->b, module);
  return NULL;
}

static int open_fixture(void **state) {
  fixture *f = *state = test_calloc(1, sizeof *f);
  f->b = plumb_builder_create(&f->arena);
  f->tensors = plumb_create_module(f->b);
  plumb_build_function(f->b, f->tensors, "main", lower, NULL);
  f->dispatches = plumb_form_dispatches(f->b, f->tensors, PLUMB_ANY_QUERY_TILE);
  f->program = find(f, PLUMB_DISPATCH_PROGRAM, 0);
  plumb_plan_memory(f->b, f->program);
  plumb_insert_barriers(f->b, f->program);
  return verify(f, f->tensors) || verify(f, f->dispatches) || plumb_check_hazards(f->b, f->program);
}

static int close_fixture(void **state) {
  plumb_arena_free(&((fixture *)*state)->arena);
  test_free(*state);
  return 0;
}

static void assert_says(const char *complaint, const char *words) {
  if (!complaint || !strstr(complaint, words))
    fail_msg("expected '%s', and got '%s'", words, complaint ? complaint : "no complaint");
}

static void verifiers_refuse_a_wrong_attribute(void **state) {
  static const struct {
    plumb_op_kind kind;
    const char *attribute;
    int64_t value;
    const char *complaint;
  } damages[] = {
      {PLUMB_OP_VIEW, "offset", 57, "reads outside its source"},
      {PLUMB_OP_VIEW, "offset", 55, "reads outside its source"},
      {PLUMB_OP_VIEW, "strides", 1, "one stride for each axis"},
      {PLUMB_OP_CONTRACT, "batch", 1, "wrong rank"},
      {PLUMB_OP_REDUCE, "axes", 0, "must keep reduced axes as 1"},
      {PLUMB_OP_CONCAT, "axis", 0, "do not line up"},
      {PLUMB_DISPATCH_LOAD, "strides", 1, "one stride for each axis"},
      {PLUMB_DISPATCH_LAUNCH, "offsets", 0, "one offset for each buffer"},
  };
  fixture *f = *state;
  for (size_t i = 0; i < PLUMB_COUNT(damages); i++) {
    MlirOperation op = find(f, damages[i].kind, 0);
    MlirAttribute sound = plumb_get(op, damages[i].attribute);
    plumb_set_int(f->b, op, damages[i].attribute, damages[i].value);
    MlirModule module = damages[i].kind < PLUMB_DISPATCH_KERNEL ? f->tensors : f->dispatches;
    assert_says(verify(f, module), damages[i].complaint);
    plumb_set(op, damages[i].attribute, sound);
  }
}

static void verifiers_refuse_an_operand_of_another_shape(void **state) {
  static const struct {
    plumb_op_kind kind;
    const char *complaint;
  } damages[] = {
      {PLUMB_OP_MAP, "operand of another shape"},
      {PLUMB_OP_CONTRACT, "row axes that differ"},
      {PLUMB_OP_SCAN, "must keep its operand's shape"},
      {PLUMB_OP_LOOP, "type of a carried value"},
      {PLUMB_OP_CONCAT, "do not line up"},
  };
  fixture *f = *state;
  for (size_t i = 0; i < PLUMB_COUNT(damages); i++) {
    MlirOperation op = find(f, damages[i].kind, 0);
    MlirValue sound = plumb_operand(op, 0);
    mlirOperationSetOperand(op, 0, plumb_result(find(f, PLUMB_OP_INPUT, 1)));
    assert_says(verify(f, f->tensors), damages[i].complaint);
    mlirOperationSetOperand(op, 0, sound);
  }
}

static MlirOperation written_by(MlirOperation launch) {
  return plumb_producer(plumb_operand(launch, plumb_operand_count(launch) - 1));
}

static void verifiers_refuse_a_write_to_an_input(void **state) {
  fixture *f = *state;
  plumb_set_buffer_kind(written_by(find(f, PLUMB_DISPATCH_LAUNCH, 0)), PLUMB_BUFFER_INPUT);
  assert_says(verify(f, f->dispatches), "writes to an input");
}

static void verifiers_refuse_a_kernel_with_no_store(void **state) {
  fixture *f = *state;
  mlirOperationDestroy(find(f, PLUMB_DISPATCH_STORE, 0));
  assert_says(verify(f, f->dispatches), "must end with a store");
}

// That includes the one at the end of the loop, which only the next iteration needs.
static void a_missing_barrier_is_found_wherever_it_was(void **state) {
  fixture *f = *state;
  int count = 0;
  for (MlirOperation barrier; (barrier = find(f, PLUMB_DISPATCH_BARRIER, count)).ptr; count++) {
    MlirBlock block = mlirOperationGetBlock(barrier);
    MlirOperation next = mlirOperationGetNextInBlock(barrier);
    mlirOperationRemoveFromParent(barrier);
    assert_says(plumb_check_hazards(f->b, f->program), "that is still");
    mlirBlockInsertOwnedOperationBefore(block, next, barrier);
  }
  assert_true(count >= 6);
}

static void share_slot(fixture *f, int launch, int other) {
  MlirOperation host = written_by(find(f, PLUMB_DISPATCH_LAUNCH, other));
  plumb_set(written_by(find(f, PLUMB_DISPATCH_LAUNCH, launch)), "slot", plumb_slot_attr(host));
}

static void a_result_in_its_operands_slot_is_found(void **state) {
  fixture *f = *state;
  share_slot(f, 1, 0);
  assert_says(plumb_check_hazards(f->b, f->program), "overwrites its own operand");
}

// The third product takes the slot of the first, which the one after it has yet to read.
static void a_live_value_in_a_shared_slot_is_found(void **state) {
  fixture *f = *state;
  share_slot(f, 2, 0);
  assert_says(plumb_check_hazards(f->b, f->program), "was overwritten");
}

static void a_slot_one_byte_short_is_found(void **state) {
  fixture *f = *state;
  MlirOperation allocate = find(f, PLUMB_DISPATCH_ALLOCATE, 0);
  plumb_dims sound = plumb_get_slots(allocate);
  assert_true(sound.count >= 3);
  for (size_t i = 0; i < sound.count; i++) {
    plumb_dim *sizes = (plumb_dim *)plumb_arena_copy(&f->arena, (const void *)sound.items,
                                                     sound.count * sizeof *sizes);
    sizes[i] = plumb_dim_plus(sizes[i], -1);
    plumb_set_slots(f->b, allocate, sound.count, sizes);
    assert_says(plumb_check_hazards(f->b, f->program), "larger than its slot");
  }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_fixture, close_fixture)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(verifiers_refuse_a_wrong_attribute),
      TEST(verifiers_refuse_an_operand_of_another_shape),
      TEST(verifiers_refuse_a_write_to_an_input),
      TEST(verifiers_refuse_a_kernel_with_no_store),
      TEST(a_missing_barrier_is_found_wherever_it_was),
      TEST(a_result_in_its_operands_slot_is_found),
      TEST(a_live_value_in_a_shared_slot_is_found),
      TEST(a_slot_one_byte_short_is_found),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
