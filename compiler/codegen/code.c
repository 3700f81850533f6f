// code.c: constants, lanes and arithmetic. Loops and branches are in scope.c.
#include "codegen/code.h"

#include <assert.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

enum { MOST_LANES = 256 };

static MlirStringRef text(const char *string) { return mlirStringRefCreateFromCString(string); }
static MlirType i64(plumb_code *c) { return mlirIntegerTypeGet(c->context, 64); }
static bool is_float(MlirValue x) { return mlirTypeIsAFloat(plumb_code_element(x)); }

MlirOperation plumb_code_append(plumb_code *c, const char *name, MlirType type, int count,
                                const MlirValue *operands) {
  MlirOperationState state = mlirOperationStateGet(text(name), c->loc);
  if (count) mlirOperationStateAddOperands(&state, count, operands);
  if (type.ptr) mlirOperationStateAddResults(&state, 1, &type);
  MlirOperation op = mlirOperationCreate(&state);
  mlirBlockAppendOwnedOperation(c->block, op);
  return op;
}

MlirValue plumb_code_op(plumb_code *c, const char *name, MlirType type, int count,
                        const MlirValue *operands) {
  MlirOperation op = plumb_code_append(c, name, type, count, operands);
  return type.ptr ? mlirOperationGetResult(op, 0) : (MlirValue){0};
}

MlirValue plumb_code_op_with(plumb_code *c, const char *name, MlirType type, int count,
                             const MlirValue *operands, const char *attribute,
                             MlirAttribute value) {
  MlirOperation op = plumb_code_append(c, name, type, count, operands);
  mlirOperationSetAttributeByName(op, text(attribute), value);
  return type.ptr ? mlirOperationGetResult(op, 0) : (MlirValue){0};
}

static MlirType element_of(MlirType type) {
  return mlirTypeIsAVector(type) ? mlirShapedTypeGetElementType(type) : type;
}

int plumb_code_lanes(MlirValue x) {
  MlirType type = mlirValueGetType(x);
  return mlirTypeIsAVector(type) ? (int)mlirShapedTypeGetDimSize(type, 0) : 0;
}

MlirType plumb_code_element(MlirValue x) { return element_of(mlirValueGetType(x)); }

unsigned plumb_code_width(MlirType element) {
  return mlirTypeIsAFloat(element) ? mlirFloatTypeGetWidth(element)
                                   : mlirIntegerTypeGetWidth(element);
}

MlirType plumb_code_type(MlirType element, int lanes) {
  return lanes ? mlirVectorTypeGet(1, &(int64_t){lanes}, element) : element;
}

static MlirValue constant(plumb_code *c, MlirType type, MlirAttribute element) {
  if (mlirTypeIsAVector(type)) element = mlirDenseElementsAttrSplatGet(type, element);
  return plumb_code_op_with(c, "arith.constant", type, 0, NULL, "value", element);
}

MlirType plumb_code_index_type(const plumb_code *c) {
  return mlirIntegerTypeGet(c->context, c->narrow_indices ? 32 : 64);
}

MlirValue plumb_code_index(plumb_code *c, int64_t value) {
  return plumb_code_integer(c, plumb_code_index_type(c), value);
}

MlirValue plumb_code_integer(plumb_code *c, MlirType type, int64_t value) {
  if (mlirTypeIsAFloat(element_of(type))) return plumb_code_real(c, type, (double)value);
  return constant(c, type, mlirIntegerAttrGet(element_of(type), value));
}

MlirValue plumb_code_real(plumb_code *c, MlirType type, double value) {
  MlirType element = element_of(type);
  if (!mlirTypeIsAFloat(element))
    return constant(c, type, mlirIntegerAttrGet(element, (int64_t)value));
  return constant(c, type, mlirFloatAttrDoubleGet(c->context, element, value));
}

MlirValue plumb_code_iota(plumb_code *c, MlirType element, int lanes, int64_t step) {
  if (!lanes) return plumb_code_integer(c, element, 0);
  assert(lanes <= MOST_LANES);
  MlirAttribute steps[MOST_LANES];
  for (int i = 0; i < lanes; i++) steps[i] = mlirIntegerAttrGet(element, i * step);
  MlirType type = plumb_code_type(element, lanes);
  MlirAttribute value = mlirDenseElementsAttrGet(type, lanes, steps);
  return plumb_code_op_with(c, "arith.constant", type, 0, NULL, "value", value);
}

bool plumb_code_is_named(MlirOperation op, const char *name) {
  return mlirStringRefEqual(mlirIdentifierStr(mlirOperationGetName(op)), text(name));
}

static bool is_made_by(MlirValue x, const char *name) {
  return mlirValueIsAOpResult(x) && plumb_code_is_named(mlirOpResultGetOwner(x), name);
}

static MlirAttribute value_of(MlirValue constant_result) {
  return mlirOperationGetInherentAttributeByName(mlirOpResultGetOwner(constant_result),
                                                 text("value"));
}

bool plumb_code_is_constant(MlirValue x, int64_t *value) {
  if (!mlirTypeIsAInteger(mlirValueGetType(x)) || !is_made_by(x, "arith.constant")) return false;
  *value = mlirIntegerAttrGetValueInt(value_of(x));
  return true;
}

bool plumb_code_adds_constant(MlirValue x, MlirValue *rest, int64_t *addend) {
  if (!is_made_by(x, "arith.addi")) return false;
  *rest = mlirOperationGetOperand(mlirOpResultGetOwner(x), 0);
  return plumb_code_is_constant(mlirOperationGetOperand(mlirOpResultGetOwner(x), 1), addend);
}

bool plumb_code_is_real_constant(MlirValue x, double *value) {
  if (is_made_by(x, "vector.broadcast")) x = mlirOperationGetOperand(mlirOpResultGetOwner(x), 0);
  if (!is_float(x) || !is_made_by(x, "arith.constant")) return false;
  MlirAttribute attribute = value_of(x);
  if (plumb_code_lanes(x)) {
    if (!mlirDenseElementsAttrIsSplat(attribute)) return false;
    attribute = mlirDenseElementsAttrGetSplatValue(attribute);
  }
  *value = mlirFloatAttrGetValueDouble(attribute);
  return true;
}

MlirValue plumb_code_splat(plumb_code *c, MlirValue x, int lanes) {
  if (!lanes || plumb_code_lanes(x)) return x;
  return plumb_code_op(c, "vector.broadcast", plumb_code_type(mlirValueGetType(x), lanes), 1, &x);
}

MlirValue plumb_code_extract(plumb_code *c, MlirValue vector, int lane) {
  if (!plumb_code_lanes(vector)) return vector;
  MlirAttribute position = mlirDenseI64ArrayGet(c->context, 1, &(int64_t){lane});
  return plumb_code_op_with(c, "vector.extract", plumb_code_element(vector), 1, &vector,
                            "static_position", position);
}

MlirValue plumb_code_from_elements(plumb_code *c, int count, const MlirValue *elements) {
  MlirType type = plumb_code_type(mlirValueGetType(elements[0]), count);
  return plumb_code_op(c, "vector.from_elements", type, count, elements);
}

MlirValue plumb_code_shuffle(plumb_code *c, MlirValue x, MlirValue y, int count,
                             const int64_t *picks) {
  MlirType type = plumb_code_type(plumb_code_element(x), count);
  MlirAttribute mask = mlirDenseI64ArrayGet(c->context, count, picks);
  return plumb_code_op_with(c, "vector.shuffle", type, 2, (MlirValue[]){x, y}, "mask", mask);
}

MlirValue plumb_code_slice(plumb_code *c, MlirValue vector, int first, int count) {
  if (!plumb_code_lanes(vector) || count == plumb_code_lanes(vector)) return vector;
  assert(count <= MOST_LANES);
  int64_t picks[MOST_LANES] = {0};
  for (int i = 0; i < count; i++) picks[i] = first + i;
  return plumb_code_shuffle(c, vector, vector, count, picks);
}

MlirValue plumb_code_reduce_lanes(plumb_code *c, const char *name, MlirValue x) {
  for (int half = plumb_code_lanes(x) / 2; half; half /= 2) {
    MlirValue low = plumb_code_slice(c, x, 0, half);
    x = plumb_code_binary(c, name, low, plumb_code_slice(c, x, half, half));
  }
  return plumb_code_extract(c, x, 0);
}

MlirValue plumb_code_any(plumb_code *c, MlirValue condition) {
  if (!plumb_code_lanes(condition)) return condition;
  MlirAttribute kind = mlirAttributeParseGet(c->context, text("#vector.kind<or>"));
  return plumb_code_op_with(c, "vector.reduction", plumb_code_element(condition), 1, &condition,
                            "kind", kind);
}

// Repeats the scalars among `values` if there is a vector too, and returns the lanes of all.
static int match_lanes(plumb_code *c, int count, MlirValue *values) {
  int lanes = 0;
  for (int i = 0; i < count && !lanes; i++) lanes = plumb_code_lanes(values[i]);
  for (int i = 0; i < count; i++) values[i] = plumb_code_splat(c, values[i], lanes);
  return lanes;
}

MlirValue plumb_code_binary(plumb_code *c, const char *name, MlirValue x, MlirValue y) {
  MlirValue operands[] = {x, y};
  match_lanes(c, 2, operands);
  return plumb_code_op(c, name, mlirValueGetType(operands[0]), 2, operands);
}

MlirValue plumb_code_convert(plumb_code *c, const char *name, MlirValue x, MlirType element) {
  if (mlirTypeEqual(plumb_code_element(x), element)) return x;
  return plumb_code_op(c, name, plumb_code_type(element, plumb_code_lanes(x)), 1, &x);
}

static bool is(MlirValue x, int64_t wanted) {
  int64_t value;
  return plumb_code_is_constant(x, &value) && value == wanted;
}

static bool are_constants(MlirValue x, MlirValue y, int64_t *a, int64_t *b) {
  return plumb_code_is_constant(x, a) && plumb_code_is_constant(y, b);
}

static MlirValue folded(plumb_code *c, MlirValue like, uint64_t value) {
  return plumb_code_integer(c, mlirValueGetType(like), (int64_t)value);
}

MlirValue plumb_code_add(plumb_code *c, MlirValue x, MlirValue y) {
  if (is_float(x)) return plumb_code_binary(c, "arith.addf", x, y);
  if (is(y, 0)) return x;
  if (is(x, 0)) return y;
  int64_t a, b;
  if (are_constants(x, y, &a, &b)) return folded(c, x, (uint64_t)a + (uint64_t)b);
  return plumb_code_binary(c, "arith.addi", x, y);
}

MlirValue plumb_code_sub(plumb_code *c, MlirValue x, MlirValue y) {
  if (is_float(x)) return plumb_code_binary(c, "arith.subf", x, y);
  if (is(y, 0)) return x;
  int64_t a, b;
  if (are_constants(x, y, &a, &b)) return folded(c, x, (uint64_t)a - (uint64_t)b);
  return plumb_code_binary(c, "arith.subi", x, y);
}

MlirValue plumb_code_mul(plumb_code *c, MlirValue x, MlirValue y) {
  if (is_float(x)) return plumb_code_binary(c, "arith.mulf", x, y);
  if (is(y, 1) || is(x, 0)) return plumb_code_splat(c, x, plumb_code_lanes(y));
  if (is(x, 1) || is(y, 0)) return plumb_code_splat(c, y, plumb_code_lanes(x));
  int64_t a, b;
  if (are_constants(x, y, &a, &b)) return folded(c, x, (uint64_t)a * (uint64_t)b);
  return plumb_code_binary(c, "arith.muli", x, y);
}

MlirValue plumb_code_fma(plumb_code *c, MlirValue x, MlirValue y, MlirValue z) {
  if (!c->has_fma || !is_float(x)) return plumb_code_add(c, plumb_code_mul(c, x, y), z);
  MlirValue operands[] = {x, y, z};
  int lanes = match_lanes(c, 3, operands);
  // `vector.fma` only permits fusing, and exact products need it.
  return plumb_code_op(c, "math.fma", plumb_code_type(plumb_code_element(x), lanes), 3, operands);
}

MlirValue plumb_code_compare(plumb_code *c, plumb_relation relation, MlirValue x, MlirValue y) {
  // The numbers of arith's CmpIPredicate and CmpFPredicate.
  static const int predicates[][2] = {
      [PLUMB_IS_EQUAL] = {0, 1}, [PLUMB_IS_NOT_EQUAL] = {1, 13}, [PLUMB_IS_LESS] = {2, 4},
      [PLUMB_IS_BELOW] = {6, 4}, [PLUMB_IS_LESS_EQUAL] = {3, 5}, [PLUMB_IS_BELOW_EQUAL] = {7, 5},
  };
  MlirValue operands[] = {x, y};
  MlirType type = plumb_code_type(mlirIntegerTypeGet(c->context, 1), match_lanes(c, 2, operands));
  MlirAttribute predicate = mlirIntegerAttrGet(i64(c), predicates[relation][is_float(x)]);
  return plumb_code_op_with(c, is_float(x) ? "arith.cmpf" : "arith.cmpi", type, 2, operands,
                            "predicate", predicate);
}

static MlirValue truth(plumb_code *c, bool value) {
  return plumb_code_integer(c, mlirIntegerTypeGet(c->context, 1), value);
}

MlirValue plumb_code_less(plumb_code *c, MlirValue x, MlirValue y) {
  int64_t a, b;
  if (are_constants(x, y, &a, &b)) return truth(c, a < b);
  return plumb_code_compare(c, PLUMB_IS_LESS, x, y);
}

MlirValue plumb_code_equal(plumb_code *c, MlirValue x, MlirValue y) {
  int64_t a, b;
  if (are_constants(x, y, &a, &b)) return truth(c, a == b);
  return plumb_code_compare(c, PLUMB_IS_EQUAL, x, y);
}

MlirValue plumb_code_select(plumb_code *c, MlirValue condition, MlirValue x, MlirValue y) {
  int lanes = plumb_code_lanes(condition);
  MlirValue operands[] = {condition, plumb_code_splat(c, x, lanes), y};
  match_lanes(c, 2, operands + 1);
  int64_t known;
  if (plumb_code_is_constant(condition, &known)) return operands[known ? 1 : 2];
  return plumb_code_op(c, "arith.select", mlirValueGetType(operands[1]), 3, operands);
}

MlirValue plumb_code_plus(plumb_code *c, MlirValue x, int64_t y) {
  return y == 0 ? x : plumb_code_add(c, x, plumb_code_integer(c, plumb_code_element(x), y));
}

MlirValue plumb_code_times(plumb_code *c, MlirValue x, int64_t y) {
  return y == 1 ? x : plumb_code_mul(c, x, plumb_code_integer(c, plumb_code_element(x), y));
}

MlirValue plumb_code_quotient(plumb_code *c, MlirValue x, MlirValue y) {
  if (is(y, 1) || is(x, 0)) return plumb_code_splat(c, x, plumb_code_lanes(y));
  int64_t a, b;
  if (are_constants(x, y, &a, &b) && b > 0) return folded(c, x, a / b);
  return plumb_code_binary(c, "arith.divui", x, y);
}

MlirValue plumb_code_remainder(plumb_code *c, MlirValue x, MlirValue y) {
  if (is(y, 1)) return folded(c, x, 0);
  if (is(x, 0)) return folded(c, y, 0);
  int64_t a, b;
  if (are_constants(x, y, &a, &b) && b > 0) return folded(c, x, a % b);
  return plumb_code_binary(c, "arith.remui", x, y);
}

MlirValue plumb_code_min(plumb_code *c, MlirValue x, MlirValue y) {
  int64_t a, b;
  if (are_constants(x, y, &a, &b)) return a < b ? x : y;
  return plumb_code_binary(c, "arith.minsi", x, y);
}

MlirValue plumb_code_max(plumb_code *c, MlirValue x, MlirValue y) {
  int64_t a, b;
  if (are_constants(x, y, &a, &b)) return a < b ? y : x;
  return plumb_code_binary(c, "arith.maxsi", x, y);
}

// In a sum with 1.5 * 2^23, the last bit of an f32 is worth 1.
MlirValue plumb_code_round_to_bits(plumb_code *c, MlirValue x, MlirValue factor, MlirValue whole) {
  MlirValue rounder = plumb_code_add(c, whole, plumb_code_real(c, plumb_code_element(x), 0x1.8p23));
  return plumb_code_convert(c, "arith.bitcast", plumb_code_fma(c, x, factor, rounder),
                            mlirIntegerTypeGet(c->context, 32));
}

// LLVM knows this form as x86's pmaddwd.
MlirValue plumb_code_dot_i16(plumb_code *c, MlirValue x, MlirValue y) {
  enum { MAX_LANES = 16 };
  int lanes = plumb_code_lanes(x);
  MlirType wide = plumb_code_element(x);
  MlirType halves = plumb_code_type(mlirIntegerTypeGet(c->context, 16), 2 * lanes);
  x = plumb_code_convert(c, "arith.extsi", plumb_code_op(c, "llvm.bitcast", halves, 1, &x), wide);
  y = plumb_code_convert(c, "arith.extsi", plumb_code_op(c, "llvm.bitcast", halves, 1, &y), wide);
  MlirValue products = plumb_code_mul(c, x, y), parts[2];
  for (int part = 0; part < 2; part++) {
    int64_t picks[MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) picks[lane] = 2 * lane + part;
    parts[part] = plumb_code_shuffle(c, products, products, lanes, picks);
  }
  return plumb_code_add(c, parts[0], parts[1]);
}
