// Every scalar function, in every type, links on the architectures where LLVM may want a library
// call in place of an instruction. tests/systems runs the routines that stand in for those calls.
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

// cmocka needs the headers above.
#include <cmocka.h>

#include "support/elements.h"

typedef struct sweep {
  plumb_arena arena;
  MlirContext context;
  plumb_machine *machines;
  PLUMB_LIST(element_case) cases;
  PLUMB_LIST(const char *) names;
} sweep;

static void add_case(sweep *s, plumb_fn fn, plumb_type result, plumb_type type) {
  PLUMB_PUSH(&s->arena, s->cases, ((element_case){.fn = fn, .result = result, .type = type}));
  PLUMB_PUSH(&s->arena, s->names,
             plumb_format(&s->arena, "%s_%s_%s", plumb_fns[fn].name, plumb_type_name(type),
                          plumb_type_name(result)));
}

// Arithmetic on f16 and bf16 is that on f32 between casts, so those two are only cast.
static void add_cases(sweep *s, plumb_type type) {
  for (plumb_type result = PLUMB_BOOL; result <= PLUMB_F64; result++)
    if (plumb_is_float(type) || plumb_is_float(result)) add_case(s, PLUMB_CAST, result, type);
  if (type == PLUMB_F16 || type == PLUMB_BF16) return;
  for (plumb_fn fn = 0; fn < PLUMB_CAST; fn++)
    if (plumb_fns[fn].arity <= 2 && plumb_fns[fn].kinds & plumb_type_kind(type))
      add_case(s, fn, plumb_fns[fn].compares ? PLUMB_BOOL : type, type);
}

static MlirModule emit(void *user, size_t machine, size_t kernel) {
  const sweep *s = user;
  const plumb_machine *m = &s->machines[machine];
  element_case test = s->cases.items[kernel];
  plumb_code c = plumb_backend_code(m, s->context, mlirLocationUnknownGet(s->context));
  c.narrow_indices = false;  // An element_kernel counts in i64.
  int lanes = plumb_type_size(test.type) == 8 ? 2 : 4;
  return element_module(&c, s->names.items[kernel], test, lanes);
}

static void every_function_links(void **state) {
  sweep s = {0};
  s.context = element_context(&s.arena);
  size_t count;
  assert_null(plumb_choose_machines(&s.arena, &(plumb_compile_options){.triple = *state},
                                    &s.machines, &count));
  for (plumb_type type = PLUMB_BOOL; type <= PLUMB_F64; type++) add_cases(&s, type);
  plumb_backend_job job = {s.machines,    count,        s.cases.count,
                           s.names.items, .emit = emit, .user = &s};
  const char *error = plumb_backend_run(&s.arena, &job, PLUMB_NEW(&s.arena, plumb_image, count));
  if (error) fail_msg("%s", error);
  plumb_arena_free(&s.arena);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      {"armv7", every_function_links, .initial_state = "armv7"},
      {"riscv64", every_function_links, .initial_state = "riscv64"},
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
