// verify_control.c: the invariants of functions, branches, loops and the statements in them.
#include <mlir-c/BuiltinAttributes.h>

#include "ir/tensor/constants.h"
#include "ir/tensor/state.h"
#include "ir/verify.h"

// Null if the block does not end in one.
static MlirOperation yield_in(MlirOperation op, int region) {
  return mlirBlockGetTerminator(plumb_body(op, region));
}

static MlirValue result_at(MlirOperation op, size_t index) {
  return mlirOperationGetResult(op, (intptr_t)index);
}

static const char *verify_function(plumb_builder *b, MlirOperation op) {
  MlirOperation yield = yield_in(op, 0);
  if (!yield.ptr) return "must end with a yield";
  MlirAttribute labels = plumb_labels_attr(yield);
  if (labels.ptr && (size_t)mlirArrayAttrGetNumElements(labels) != plumb_operand_count(yield))
    return "needs one label for each result";
  if (plumb_has_prepares(op) && plumb_get_prepares(op).count != plumb_operand_count(yield))
    return "must prepare one weight for each result";
  for (size_t i = 0; i < plumb_operand_count(yield); i++)
    if (plumb_rank_of(b, plumb_operand(yield, i)) > PLUMB_MAX_RANK)
      return "has a result of too high a rank";
  return plumb_verify_state(b, op);
}

static const char *verify_input(plumb_builder *b, MlirOperation op) {
  int rank = plumb_rank_of(b, plumb_result(op));
  if (rank > PLUMB_MAX_RANK) return "has too high a rank";
  plumb_dims sizes = plumb_get_sizes(op);
  bool are_valid = !plumb_has_sizes(op) || sizes.count == (size_t)rank;
  for (size_t i = 0; i < sizes.count; i++)
    are_valid &= plumb_dim_is_static(sizes.items[i]) && plumb_dim_value(sizes.items[i]) >= 0;
  if (!are_valid) return "needs one constant initial size for each axis";
  plumb_shape initial = *plumb_shape_of(b, plumb_result(op));
  for (size_t i = 0; i < sizes.count; i++)
    if (!plumb_dim_is_static(initial.dims[i])) initial.dims[i] = sizes.items[i];
  if (plumb_has_value(op) &&
      !plumb_dim_is(plumb_shape_count(&b->symbols, &initial), plumb_get_blob(op)->count))
    return "has data of another size than its type";
  bool fits = !plumb_has_axis_symbols(op) || plumb_get_axis_symbols(op).count == (size_t)rank;
  return fits ? NULL : "needs one axis symbol for each axis";
}

// Of a bind or an assert.
static const char *verify_one_integer(plumb_builder *b, MlirOperation op) {
  MlirValue x = plumb_operand(op, 0);
  bool fits = plumb_type_of(b, x) == PLUMB_I64 && plumb_dim_is(plumb_count_of(b, x), 1);
  return fits ? NULL : "needs one i64";
}

static const char *verify_check(plumb_builder *b, MlirOperation op) {
  (void)b;
  bool fits = *plumb_get_message(op) && plumb_get_values(op).count <= PLUMB_MESSAGE_VALUES;
  return fits ? NULL : "needs a message, with at most eight values";
}

static const char *verify_assert(plumb_builder *b, MlirOperation op) {
  return *plumb_get_message(op) ? verify_one_integer(b, op) : "needs a message";
}

static bool have_same_type_and_rank(plumb_builder *b, MlirValue x, MlirValue y) {
  return plumb_type_of(b, x) == plumb_type_of(b, y) && plumb_rank_of(b, x) == plumb_rank_of(b, y);
}

// Each size of a result is either what both branches yield, or the next of the `symbols`.
static const char *verify_if(plumb_builder *b, MlirOperation op) {
  size_t count = (size_t)mlirOperationGetNumResults(op);
  plumb_dims symbols = plumb_get_symbols(op);
  for (int region = 0; region < 2; region++) {
    MlirOperation yield = yield_in(op, region);
    if (!yield.ptr || plumb_operand_count(yield) != count)
      return "must yield one value for each result";
    plumb_dims sizes = plumb_get_sizes(yield);
    if (sizes.count != symbols.count) return "must yield one size for each symbol";
    size_t next = 0;
    for (size_t k = 0; k < count; k++) {
      MlirValue x = plumb_operand(yield, k), y = result_at(op, k);
      if (!have_same_type_and_rank(b, x, y))
        return "yields a value of another type than its result";
      for (int i = 0; i < plumb_rank_of(b, y); i++) {
        plumb_dim size = plumb_size_of(b, y, i);
        if (next < symbols.count && size == symbols.items[next]) size = sizes.items[next++];
        if (size != plumb_size_of(b, x, i))
          return "yields a value of another shape than its result";
      }
    }
    if (next != symbols.count) return "has a symbol that is no size of a result";
  }
  return NULL;
}

// Each size of a carried value either never changes, or has the next symbol of each list.
static const char *verify_carried(plumb_builder *b, MlirOperation op, MlirOperation yield) {
  plumb_dims within = plumb_get_within(op), after = plumb_get_symbols(op);
  if (plumb_get_between(op).count != within.count || after.count != within.count)
    return "needs three symbols for each size that changes";
  size_t next = 0;
  for (size_t k = 0; k < plumb_operand_count(op); k++) {
    MlirValue argument = mlirBlockGetArgument(plumb_body(op, 0), (intptr_t)k);
    MlirValue others[] = {plumb_operand(op, k), plumb_operand(yield, k), result_at(op, k)};
    for (size_t j = 0; j < PLUMB_COUNT(others); j++)
      if (!have_same_type_and_rank(b, argument, others[j]))
        return "changes the type of a carried value";
    for (int i = 0; i < plumb_rank_of(b, argument); i++) {
      plumb_dim size = plumb_size_of(b, argument, i);
      if (next < within.count && size == within.items[next]) {
        if (plumb_size_of(b, result_at(op, k), i) != after.items[next++])
          return "has a result that lacks its symbol";
        continue;
      }
      for (size_t j = 0; j < PLUMB_COUNT(others); j++)
        if (plumb_size_of(b, others[j], i) != size) return "changes the type of a carried value";
    }
  }
  return next == within.count ? NULL : "has a symbol that is no size of a carried value";
}

static const char *verify_loop(plumb_builder *b, MlirOperation op) {
  MlirOperation yield = yield_in(op, 0);
  size_t carried = plumb_operand_count(op), count = (size_t)mlirOperationGetNumResults(op);
  if (!yield.ptr || plumb_operand_count(yield) != count)
    return "must yield one value for each result";
  if (carried > count || (size_t)mlirBlockGetNumArguments(plumb_body(op, 0)) != carried)
    return "needs an argument and a result for each carried value";
  const plumb_atom *counter = plumb_dim_as_atom(plumb_get_counter(op));
  if (!counter || counter->kind != PLUMB_ATOM_SYMBOL || counter->left != plumb_get_trips(op))
    return "needs a counter that is declared to be below its trips";
  for (size_t k = carried; k < count; k++) {
    const plumb_shape *row = plumb_shape_of(b, plumb_operand(yield, k));
    const plumb_shape *stack = plumb_shape_of(b, result_at(op, k));
    bool fits = plumb_type_of(b, plumb_operand(yield, k)) == plumb_type_of(b, result_at(op, k)) &&
                stack->rank == row->rank + 1 && stack->dims[0] == plumb_get_trips(op);
    for (int i = 0; fits && i < row->rank; i++) fits = stack->dims[i + 1] == row->dims[i];
    if (!fits) return "must stack what it yields along a first axis of its trips";
  }
  return verify_carried(b, op, yield);
}

plumb_verifier *const plumb_control_verifiers[PLUMB_OP_KIND_COUNT] = {
    [PLUMB_OP_FUNCTION] = verify_function, [PLUMB_OP_INPUT] = verify_input,
    [PLUMB_OP_BIND] = verify_one_integer,  [PLUMB_OP_CHECK] = verify_check,
    [PLUMB_OP_ASSERT] = verify_assert,     [PLUMB_OP_IF] = verify_if,
    [PLUMB_OP_LOOP] = verify_loop,
};
