// scope.c: what holds other operations: a kernel's function, and loops and branches as `scf`.
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

#include "codegen/code.h"
#include "ir/ops.h"

void plumb_type_kernel_function(MlirOperation function) {
  MlirBlock entry = plumb_body(function, 0);
  intptr_t count = mlirBlockGetNumArguments(entry);
  MlirType types[count + 1];
  for (intptr_t i = 0; i < count; i++) types[i] = mlirValueGetType(mlirBlockGetArgument(entry, i));
  MlirType type = mlirFunctionTypeGet(mlirOperationGetContext(function), count, types, 0, NULL);
  plumb_set(function, "function_type", mlirTypeAttrGet(type));
}

MlirOperation plumb_add_kernel_function(MlirModule module, const char *name, MlirBlock entry) {
  MlirRegion region = mlirRegionCreate();
  mlirRegionAppendOwnedBlock(region, entry);
  MlirOperationState state = mlirOperationStateGet(
      plumb_ref("func.func"), mlirLocationUnknownGet(mlirModuleGetContext(module)));
  mlirOperationStateAddOwnedRegions(&state, 1, &region);
  MlirOperation function = mlirOperationCreate(&state);
  plumb_set_string(function, "sym_name", name);
  plumb_type_kernel_function(function);
  mlirBlockAppendOwnedOperation(mlirModuleGetBody(module), function);
  return function;
}

// Appends an operation with empty regions, whose results have the types of `values`. Its operands
// are `first`, and then `values` if it carries them.
static plumb_scope begin_scope(plumb_code *c, const char *name, int regions, int first_count,
                               const MlirValue *first, bool carries, int count, MlirValue *values) {
  MlirOperationState state = mlirOperationStateGet(mlirStringRefCreateFromCString(name), c->loc);
  if (first_count) mlirOperationStateAddOperands(&state, first_count, first);
  if (carries && count) mlirOperationStateAddOperands(&state, count, values);
  for (int i = 0; i < count; i++) {
    MlirType type = mlirValueGetType(values[i]);
    mlirOperationStateAddResults(&state, 1, &type);
  }
  for (int i = 0; i < regions; i++) {
    MlirRegion region = mlirRegionCreate();
    mlirRegionAppendOwnedBlock(region, mlirBlockCreate(0, NULL, NULL));
    mlirOperationStateAddOwnedRegions(&state, 1, &region);
  }
  MlirOperation op = mlirOperationCreate(&state);
  mlirBlockAppendOwnedOperation(c->block, op);
  return (plumb_scope){.op = op, .outer = c->block, .count = count, .values = values};
}

static void enter(plumb_code *c, const plumb_scope *scope, int region) {
  c->block = mlirRegionGetFirstBlock(mlirOperationGetRegion(scope->op, region));
}

static void receive_values(plumb_code *c, const plumb_scope *scope) {
  for (int i = 0; i < scope->count; i++)
    scope->values[i] = mlirBlockAddArgument(c->block, mlirValueGetType(scope->values[i]), c->loc);
}

static void yield_values(plumb_code *c, const plumb_scope *scope) {
  // An emitter may have replaced a vector by a scalar that stands for all its lanes.
  for (int i = 0; i < scope->count; i++) {
    int lanes = plumb_code_lanes(mlirOperationGetResult(scope->op, i));
    scope->values[i] = plumb_code_splat(c, scope->values[i], lanes);
  }
  plumb_code_op(c, "scf.yield", (MlirType){0}, scope->count, scope->values);
}

plumb_scope plumb_code_for(plumb_code *c, MlirValue begin, MlirValue end, MlirValue step, int count,
                           MlirValue *values) {
  MlirValue bounds[] = {begin, end, step};
  plumb_scope scope = begin_scope(c, "scf.for", 1, 3, bounds, true, count, values);
  enter(c, &scope, 0);
  scope.index = mlirBlockAddArgument(c->block, mlirValueGetType(begin), c->loc);
  receive_values(c, &scope);
  return scope;
}

// The `else` branch starts as a yield of the initial values, which is also where they are kept.
plumb_scope plumb_code_if(plumb_code *c, MlirValue condition, int count, MlirValue *values) {
  plumb_scope scope = begin_scope(c, "scf.if", 2, 1, &condition, false, count, values);
  enter(c, &scope, 1);
  yield_values(c, &scope);
  enter(c, &scope, 0);
  return scope;
}

void plumb_code_else(plumb_code *c, plumb_scope *scope) {
  yield_values(c, scope);
  enter(c, scope, 1);
  MlirOperation initial = mlirBlockGetFirstOperation(c->block);
  for (int i = 0; i < scope->count; i++) scope->values[i] = mlirOperationGetOperand(initial, i);
  mlirOperationDestroy(initial);
}

plumb_scope plumb_code_while(plumb_code *c, int count, MlirValue *values) {
  plumb_scope scope = begin_scope(c, "scf.while", 2, 0, NULL, true, count, values);
  enter(c, &scope, 0);
  receive_values(c, &scope);
  return scope;
}

void plumb_code_do(plumb_code *c, plumb_scope *scope, MlirValue condition) {
  MlirOperationState state =
      mlirOperationStateGet(mlirStringRefCreateFromCString("scf.condition"), c->loc);
  mlirOperationStateAddOperands(&state, 1, &condition);
  if (scope->count) mlirOperationStateAddOperands(&state, scope->count, scope->values);
  mlirBlockAppendOwnedOperation(c->block, mlirOperationCreate(&state));
  enter(c, scope, 1);
  receive_values(c, scope);
}

void plumb_code_end(plumb_code *c, plumb_scope *scope) {
  yield_values(c, scope);
  c->block = scope->outer;
  for (int i = 0; i < scope->count; i++) scope->values[i] = mlirOperationGetResult(scope->op, i);
}
