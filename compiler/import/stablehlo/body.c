#include "import/stablehlo/body.h"

#include <mlir-c/BuiltinAttributes.h>

#include "import/mlir/scope.h"
#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/number.h"

static const hlo_term *intern(hlo_body *body, hlo_term term, uint64_t identity) {
  uint64_t key[] = {term.fn,
                    term.type,
                    (uintptr_t)term.operands[0],
                    (uintptr_t)term.operands[1],
                    (uintptr_t)term.operands[2],
                    term.argument,
                    identity};
  void **slot = plumb_table_at(&body->interned, key, sizeof key);
  if (*slot) return *slot;
  *slot = plumb_arena_copy(body->b->arena, &term, sizeof term);
  PLUMB_PUSH(body->b->arena, body->terms, *slot);
  return *slot;
}

static _Noreturn void refuse_body(plumb_builder *b) {
  plumb_unsupported(b, "a body on scalars may hold only elementwise operations");
}

// `traced` has the terms of the values that depend on an argument. Equal constants are one term.
static const hlo_term *term_of(hlo_body *body, plumb_table *traced, MlirValue x) {
  plumb_builder *b = body->b;
  const hlo_term *known = *plumb_table_at_pointer(traced, x.ptr);
  if (known) return known;
  if (!plumb_dim_is(plumb_count_of(b, x), 1)) refuse_body(b);
  hlo_term term = {PLUMB_FN_COUNT, plumb_type_of(b, x), .argument = SIZE_MAX};
  term.outside = plumb_reshape(b, x, &(plumb_shape){0});
  plumb_number value;
  if (plumb_known_splat(b, x, &value))
    return intern(body, term, plumb_number_bits(term.type, value));
  term.argument--;
  return intern(body, term, (uintptr_t)x.ptr);
}

// Returns whether the operation depends on an argument.
static bool trace_op(hlo_body *body, plumb_table *traced, MlirOperation op) {
  plumb_builder *b = body->b;
  bool depends = false;
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    depends |= *plumb_table_at_pointer(traced, plumb_operand(op, i).ptr) != NULL;
  if (!depends) return false;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind != PLUMB_OP_MAP && kind != PLUMB_OP_VIEW) refuse_body(b);
  MlirValue result = plumb_result(op);
  if (!plumb_dim_is(plumb_count_of(b, result), 1)) refuse_body(b);
  hlo_term term = {plumb_get_fn(b, op), plumb_type_of(b, result)};
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    term.operands[i] = term_of(body, traced, plumb_operand(op, i));
  *plumb_table_at_pointer(traced, result.ptr) =
      (void *)(kind == PLUMB_OP_VIEW ? term.operands[0] : intern(body, term, 0));
  return true;
}

hlo_body *plumb_hlo_trace_body(plumb_builder *b, mlir_tensors like,
                               mlir_tensors (*write)(plumb_builder *b, const MlirValue *arguments,
                                                     const void *user),
                               const void *user) {
  hlo_body *body = PLUMB_NEW(b->arena, hlo_body, 1);
  plumb_table traced = {.arena = b->arena};
  *body = (hlo_body){b, .interned = traced};
  MlirValue *arguments = PLUMB_NEW(b->arena, MlirValue, like.count);
  PLUMB_LIST(MlirOperation) spent = {0};
  if (!like.count) plumb_refuse(b, "its body has no arguments");
  for (size_t i = 0; i < like.count; i++) {
    hlo_term term = {PLUMB_FN_COUNT, plumb_type_of(b, like.items[i]), .argument = i};
    PLUMB_PUSH(b->arena, spent,
               plumb_create_value(b, PLUMB_OP_INPUT, 0, NULL, term.type, &(plumb_shape){0}));
    arguments[i] = plumb_result(spent.items[i]);
    PLUMB_PUSH(b->arena, body->arguments, intern(body, term, 0));
    *plumb_table_at_pointer(&traced, arguments[i].ptr) = (void *)body->arguments.items[i];
  }
  mlir_tensors results = write(b, arguments, user);
  for (MlirOperation op = spent.items[0]; op.ptr; op = mlirOperationGetNextInBlock(op))
    if (trace_op(body, &traced, op)) PLUMB_PUSH(b->arena, spent, op);
  for (size_t i = 0; i < results.count; i++)
    PLUMB_PUSH(b->arena, body->results, term_of(body, &traced, results.items[i]));
  while (spent.count--) {
    if (mlirValueGetFirstUse(plumb_result(spent.items[spent.count])).ptr) refuse_body(b);
    mlirOperationDestroy(spent.items[spent.count]);
  }
  return body;
}

typedef struct source_body {
  const mlir_node *node;
  int region;
  MlirOperation function;  // Null for a region.
  mlir_values like;        // The arguments' structure.
} source_body;

static mlir_tensors lower_source(plumb_builder *b, const MlirValue *tensors, const void *user) {
  const source_body *s = user;
  mlir_values arguments = plumb_mlir_unflatten(b, s->like, tensors);
  return plumb_mlir_flatten(b, s->function.ptr ? plumb_mlir_inline(s->node, s->function, arguments)
                                               : plumb_mlir_region(s->node, s->region, arguments));
}

MlirOperation plumb_hlo_called_function(const mlir_node *node) {
  MlirAttribute list = plumb_attribute_of(node->source, "called_computations");
  if (!list.ptr || !mlirAttributeIsAArray(list) || !mlirArrayAttrGetNumElements(list))
    return (MlirOperation){0};
  return plumb_mlir_function(node, mlirArrayAttrGetElement(list, 0));
}

hlo_body *plumb_hlo_read_body(const mlir_node *node, int region, size_t arguments, size_t results) {
  plumb_builder *b = node->b;
  source_body s = {node, region, plumb_hlo_called_function(node)};
  MlirBlock block = plumb_first_block(b, s.function.ptr ? s.function : node->source, region);
  s.like.count = (size_t)mlirBlockGetNumArguments(block);
  s.like.items = PLUMB_NEW(b->arena, mlir_value, s.like.count);
  for (size_t i = 0; i < s.like.count; i++) {
    mlir_type type = plumb_mlir_type_of(node, mlirBlockGetArgument(block, (intptr_t)i));
    s.like.items[i].tensor = plumb_real(b, plumb_held_element(b, &type), 0);
    if (type.is_complex) s.like.items[i].imaginary = s.like.items[i].tensor;
  }
  hlo_body *body = plumb_hlo_trace_body(b, plumb_mlir_flatten(b, s.like), lower_source, &s);
  if (body->arguments.count != arguments || body->results.count != results)
    plumb_refuse(b, "its body takes %zu real values and gives %zu, but must take %zu and give %zu",
                 body->arguments.count, body->results.count, arguments, results);
  return body;
}

// Emits the body on whole tensors, and returns the values of the `wanted` terms. The other terms
// are emitted too, and are erased later as unused.
static MlirValue *apply_terms(const hlo_body *body, size_t count, const hlo_term *const *wanted,
                              const MlirValue *arguments) {
  plumb_builder *b = body->b;
  plumb_table values = {.arena = b->arena};
  plumb_shape shape = {0};
  for (size_t i = 0; i < body->arguments.count; i++)
    shape = plumb_broadcast_shapes(b, &shape, plumb_shape_of(b, arguments[i]));
  for (size_t i = 0; i < body->terms.count; i++) {
    const hlo_term *term = body->terms.items[i];
    MlirValue x[3], y = term->outside;
    for (int k = 0; k < 3; k++) x[k].ptr = *plumb_table_at_pointer(&values, term->operands[k]);
    if (term->fn != PLUMB_FN_COUNT) y = plumb_map(b, term->fn, term->type, x);
    else if (!y.ptr) y = plumb_cast(b, arguments[term->argument], term->type);
    *plumb_table_at_pointer(&values, term) = (void *)y.ptr;
  }
  MlirValue *results = PLUMB_NEW(b->arena, MlirValue, count);
  for (size_t i = 0; i < count; i++)
    results[i] =
        plumb_broadcast(b, (MlirValue){*plumb_table_at_pointer(&values, wanted[i])}, &shape);
  return results;
}

MlirValue *plumb_hlo_apply(const hlo_body *body, const MlirValue *arguments) {
  return apply_terms(body, body->results.count, body->results.items, arguments);
}

MlirValue plumb_hlo_apply_term(const hlo_body *body, const hlo_term *term,
                               const MlirValue *arguments) {
  return *apply_terms(body, 1, &term, arguments);
}

MlirValue *plumb_hlo_combine(const hlo_body *body, const MlirValue *first,
                             const MlirValue *second) {
  size_t half = body->arguments.count / 2;
  MlirValue *both = PLUMB_NEW(body->b->arena, MlirValue, 2 * half);
  for (size_t i = 0; i < 2 * half; i++) both[i] = i < half ? first[i] : second[i - half];
  return plumb_hlo_apply(body, both);
}

plumb_fn plumb_hlo_combiner(const hlo_body *body, size_t k) {
  static const plumb_fn combiners[] = {PLUMB_ADD, PLUMB_MUL, PLUMB_MIN, PLUMB_MAX,
                                       PLUMB_AND, PLUMB_OR,  PLUMB_XOR};
  const hlo_term *result = body->results.items[k], *const *x = result->operands;
  const hlo_term *first = body->arguments.items[k];
  const hlo_term *second = body->arguments.items[body->results.count + k];
  if (result == second) return PLUMB_SELECT;
  if ((x[0] != first || x[1] != second) && (x[0] != second || x[1] != first)) return PLUMB_FN_COUNT;
  for (size_t i = 0; i < PLUMB_COUNT(combiners); i++)
    if (result->fn == combiners[i]) return result->fn;
  return PLUMB_FN_COUNT;
}

bool plumb_hlo_has_combiners(const hlo_body *body, bool may_replace) {
  for (size_t k = 0; k < body->results.count; k++) {
    plumb_fn fn = plumb_hlo_combiner(body, k);
    if (fn == PLUMB_FN_COUNT || (fn == PLUMB_SELECT && !may_replace)) return false;
  }
  return true;
}
