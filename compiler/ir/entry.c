#include "ir/entry.h"

#include <mlir-c/BuiltinAttributes.h>

#include "ir/checks.h"
#include "ir/constants.h"
#include "ir/ops.h"

// After this many new starts, or operations thrown away, further facts are only checked. That keeps
// import linear.
enum { MOST_RESTARTS = 100, MOST_DISCARDED = 5 * PLUMB_FREE_OPERATIONS };

static void release_constant(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) == PLUMB_OP_CONSTANT) plumb_release_constant(b, op);
}

// Whether `lower` ran to its end, and did not leave with a new assumption.
static bool attempt(plumb_builder *b, bool may_restart, void (*lower)(plumb_builder *, void *),
                    void *user) {
  jmp_buf restart, *escape = b->escape;
  b->restart = may_restart ? &restart : NULL;
  if (setjmp(restart)) {
    b->escape = escape;
    b->restart = NULL;
    return false;
  }
  lower(b, user);
  b->restart = NULL;
  return true;
}

static MlirOperation begin_function(plumb_builder *b, MlirModule module, const char *name) {
  plumb_symbols_forget(&b->symbols);
  b->input_symbols = b->checks = (plumb_table){.arena = b->arena};
  b->input_symbol_list.count = 0;
  b->loc = mlirLocationUnknownGet(b->context);
  plumb_insert_at_end(b, mlirModuleGetBody(module));
  MlirOperation function = plumb_create_statement(b, PLUMB_OP_FUNCTION, 0, NULL);
  plumb_set_string(function, "label", name);
  plumb_insert_at_end(b, plumb_body(function, 0));
  return function;
}

void plumb_build_function(plumb_builder *b, MlirModule module, const char *name,
                          void (*lower)(plumb_builder *b, void *user), void *user) {
  b->assumptions = (plumb_table){.arena = b->arena};
  b->budget.is_importing = true;
  size_t earlier = b->budget.operations, discarded = 0;
  MlirOperation function = begin_function(b, module, name);
  for (int restarts = 0;
       !attempt(b, restarts < MOST_RESTARTS && discarded < MOST_DISCARDED, lower, user);
       restarts++) {
    discarded += b->budget.operations - earlier;
    b->budget.operations = earlier;
    plumb_walk(b, function, release_constant, NULL);
    mlirOperationDestroy(function);
    function = begin_function(b, module, name);
  }
  plumb_set_dims(b, function, "symbols", b->input_symbol_list.count, b->input_symbol_list.items);
  plumb_erase_unused(b, function);
  b->loc = mlirLocationUnknownGet(b->context);
  b->budget.is_importing = false;
}

static plumb_dim new_input_symbol(plumb_builder *b, const char *name) {
  const plumb_assumption *assumed = plumb_assumption_for(b, name);
  if (assumed->same_as) return plumb_input_symbol(b, assumed->same_as);
  if (assumed->range.low == assumed->range.high) return plumb_dim_of(b, assumed->range.low);
  plumb_dim symbol = plumb_dim_symbol(&b->symbols, name, assumed->range);
  PLUMB_PUSH(b->arena, b->input_symbol_list, symbol);
  plumb_check_range(b, symbol, (plumb_range){0, PLUMB_LARGEST_DIMENSION});
  return symbol;
}

plumb_dim plumb_input_symbol(plumb_builder *b, const char *name) {
  plumb_dim *known = (plumb_dim *)plumb_table_at_string(&b->input_symbols, name);
  if (!*known) *known = new_input_symbol(b, name);
  return *known;
}

static void check_signature_rank(plumb_builder *b, const char *name, int rank) {
  if (rank > PLUMB_MAX_RANK)
    plumb_unsupported(b, "'%s' has rank %d, above the limit of %d for inputs and results", name,
                      rank, PLUMB_MAX_RANK);
}

MlirValue plumb_function_input(plumb_builder *b, const char *name, plumb_type passed,
                               plumb_type type, const plumb_shape *shape) {
  check_signature_rank(b, name, shape->rank);
  MlirOperation op = plumb_create_value(b, PLUMB_OP_INPUT, 0, NULL, passed, shape);
  plumb_set_string(op, "label", name);
  plumb_set_string(op, "declared", plumb_type_name(type));
  plumb_name_value(b, plumb_result(op), name);
  return plumb_cast(b, plumb_result(op), type);
}

void plumb_function_end(plumb_builder *b, size_t count, const MlirValue *results,
                        const char *const *names) {
  MlirAttribute *labels = PLUMB_NEW(b->arena, MlirAttribute, count);
  for (size_t i = 0; i < count; i++) {
    check_signature_rank(b, names[i], plumb_rank_of(b, results[i]));
    labels[i] = mlirStringAttrGet(b->context, plumb_ref(names[i]));
  }
  MlirOperation yield = plumb_create_statement(b, PLUMB_OP_YIELD, count, results);
  plumb_set(yield, "labels", mlirArrayAttrGet(b->context, (intptr_t)count, labels));
}

static const char *complex_mark(plumb_builder *b, bool is_result, size_t index) {
  return plumb_format(b->arena, "complex_%s_%zu", is_result ? "result" : "input", index);
}

void plumb_mark_complex_port(plumb_builder *b, bool is_result, size_t index) {
  plumb_set_int(b, mlirBlockGetParentOperation(b->block), complex_mark(b, is_result, index), 1);
}

bool plumb_is_complex_port(plumb_builder *b, MlirOperation function, bool is_result, size_t index) {
  return plumb_get_int(function, complex_mark(b, is_result, index));
}

void plumb_mark_signless_input(plumb_builder *b, MlirValue argument) {
  MlirOperation op = plumb_producer(argument);
  if (plumb_kind_of(b, op) == PLUMB_OP_INPUT) plumb_set_int(b, op, "signless", 1);
}

void plumb_mark_signless_results(plumb_builder *b) {
  plumb_set_int(b, mlirBlockGetParentOperation(b->block), "signless", 1);
}

bool plumb_is_signless(MlirOperation input_or_function) {
  return plumb_get_int(input_or_function, "signless");
}
