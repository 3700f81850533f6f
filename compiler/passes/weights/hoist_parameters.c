// hoist_parameters.c: does for parameters, when the module opens, what fold-constants and
// arrange-weights do for constants when it is compiled.
//
//   1. Find the values that depend only on parameters and constants. Equal ones in different
//      functions get one *formula*, so versions and models share their weights.
//   2. Starting from the operations that a run needs, choose which of those values to store. One
//   that
//      is far larger than its parameters is not stored, and nor are weights that a kernel can
//      dequantise as it reads them: their operands are.
//   3. Write the initialisers that compute the chosen values, and replace each by a `prepared`.
//
// The runtime holds all the inputs of an initialiser at once, so each takes as few as it can
// without reading a large parameter twice.
#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"
#include "passes/passes.h"

// This bounds the recursion of cloning. What lies deeper is computed in each run.
enum { DEEPEST_FORMULA = 512 };
// Values of one bit that are unpacked grow 8 times, and a scale that is repeated over a block 128.
enum { MAX_GROWTH = 128 };

// Large parameters that one initialiser reads, as a node of a union-find forest.
typedef struct initializer {
  struct initializer *parent;
  PLUMB_LIST(struct formula *) results;
} initializer;

typedef struct formula {
  MlirOperation op;  // The first that computes it.
  bool has_parameters;
  int depth;
  // How many elements it may have and be stored. An elementwise result of more mostly repeats
  // itself.
  double allowance;
  initializer *owner;  // NULL if it reads no large parameter.
  int64_t number;      // One more than that of its prepared weight, or 0 if it is not stored.
} formula;

// An operand that is to become a prepared weight, broadcast to the operand's shape.
typedef struct replacement {
  MlirOperation user;
  size_t operand;
  MlirValue stored;
} replacement;

typedef struct hoister {
  plumb_builder *b;
  plumb_table formulas, by_identity;  // The first is by operation.
  plumb_text key;
  plumb_table staying;  // Operations that a run needs.
  PLUMB_LIST(MlirOperation) worklist;
  PLUMB_LIST(replacement) replacements;
  PLUMB_LIST(formula *) stored;
} hoister;

// NULL if x may differ from run to run.
static formula *formula_of(hoister *h, MlirValue x) {
  return *plumb_table_at_pointer(&h->formulas, plumb_producer(x).ptr);
}

static bool has_parameters(hoister *h, MlirValue x) {
  const formula *f = formula_of(h, plumb_strip_views(h->b, x));
  return f && f->has_parameters;
}

static double count_of(plumb_builder *b, MlirValue x) {
  return (double)plumb_dim_value(plumb_count_of(b, x));
}

static initializer *root_of(initializer *init) {
  while (init->parent) {
    if (init->parent->parent) init->parent = init->parent->parent;
    init = init->parent;
  }
  return init;
}

static initializer *joined(initializer *x, initializer *y) {
  if (!x || !y) return x ? x : y;
  x = root_of(x);
  y = root_of(y);
  if (x != y) y->parent = x;
  return x;
}

// ---- 1. Formulas ----

static bool is_elementwise(plumb_op_kind kind) {
  return kind == PLUMB_OP_MAP || kind == PLUMB_OP_GATHER || kind == PLUMB_OP_DEQUANTIZE;
}

static void find_formula(hoister *h, MlirOperation op) {
  plumb_builder *b = h->b;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (!plumb_is_pure(b, op) || kind == PLUMB_OP_SEED || kind == PLUMB_OP_SIZES ||
      kind == PLUMB_OP_PREPARED || !plumb_shape_is_static(plumb_shape_of(b, plumb_result(op))) ||
      !plumb_has_static_attributes(op))
    return;
  formula f = {.op = op, .has_parameters = kind == PLUMB_OP_PARAMETER};
  h->key.length = 0;
  plumb_append_identity(&h->key, op);
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    const formula *operand = formula_of(h, plumb_operand(op, i));
    if (!operand || operand->depth == DEEPEST_FORMULA) return;
    plumb_append(&h->key, (const void *)&operand, sizeof(formula *));
    f.has_parameters |= operand->has_parameters;
    f.allowance += operand->allowance;
    f.owner = joined(f.owner, operand->owner);
    if (operand->depth >= f.depth) f.depth = operand->depth + 1;
  }
  double count = count_of(b, plumb_result(op));
  bool repeats = kind == PLUMB_OP_VIEW || kind == PLUMB_OP_IOTA || is_elementwise(kind);
  if (!repeats || f.allowance > count) f.allowance = count;
  if (kind == PLUMB_OP_PARAMETER && count > PLUMB_SMALL_CONSTANT)
    f.owner = PLUMB_NEW(b->arena, initializer, 1);
  void **known = plumb_table_at(&h->by_identity, h->key.data, h->key.length);
  if (!*known) *known = plumb_arena_copy(b->arena, &f, sizeof f);
  *plumb_table_at_pointer(&h->formulas, op.ptr) = *known;
}

// For a value whose views were made after the walk passed.
static void find_formulas_of_views(hoister *h, MlirValue x) {
  if (plumb_maker_of(h->b, x) != PLUMB_OP_VIEW || formula_of(h, x)) return;
  find_formulas_of_views(h, plumb_operand(plumb_producer(x), 0));
  find_formula(h, plumb_producer(x));
}

// A GPU's pack is only a view, and a parameter that is in the right order needs no work at all.
// Nothing is erased before the end of the pass, since the tables are keyed by address.
static void visit(plumb_builder *b, MlirOperation op, void *user) {
  hoister *h = user;
  if (plumb_kind_of(b, op) == PLUMB_OP_PACK && plumb_panel_of(b, plumb_result(op)) == 1 &&
      has_parameters(h, plumb_operand(op, 0))) {
    MlirValue view = plumb_decomposed_pack(b, op);
    mlirValueReplaceAllUsesOfWith(plumb_result(op), view);
    find_formulas_of_views(h, view);
    return;
  }
  find_formula(h, op);
  bool is_view = plumb_kind_of(b, op) == PLUMB_OP_VIEW;
  if (!is_view && !*plumb_table_at_pointer(&h->formulas, op.ptr))
    PLUMB_PUSH(b->arena, h->worklist, op);
}

// ---- 2. What to store ----

static void keep_in_run(hoister *h, MlirOperation op) {
  void **seen = plumb_table_at_pointer(&h->staying, op.ptr);
  if (!*seen) PLUMB_PUSH(h->b->arena, h->worklist, op);
  *seen = h;
}

// `reader` is the kind of the operation that reads x, under any views.
static bool is_worth_storing(hoister *h, MlirValue x, plumb_op_kind reader) {
  plumb_op_kind kind = plumb_maker_of(h->b, x);
  double count = count_of(h->b, x);
  if (kind == PLUMB_OP_DEQUANTIZE) return reader != PLUMB_OP_MAP || count <= PLUMB_SMALL_CONSTANT;
  // Any reader but these needs it in memory, so each run would store it if an initialiser did not.
  double growth = reader == PLUMB_OP_MAP || reader == PLUMB_OP_REDUCE ? 1 : MAX_GROWTH;
  return !is_elementwise(kind) ||
         count <= growth * formula_of(h, x)->allowance + PLUMB_SMALL_CONSTANT;
}

// The elements of the view x, each once and in its order, if they are worth a weight of their own.
static MlirValue arranged(hoister *h, MlirValue x) {
  plumb_builder *b = h->b;
  plumb_view once;
  MlirValue source = plumb_split_view(b, x, &once), leaf = plumb_strip_views(b, x);
  for (int i = 0; i < once.shape.rank; i++) {
    if (plumb_dim_is(once.strides[i], 0)) once.shape.dims[i] = plumb_dim_of(b, 1);
    if (!plumb_dim_is_static(once.strides[i])) return (MlirValue){0};
  }
  // Only a tied embedding views packed weights, and it does so to avoid a second copy.
  if (!formula_of(h, source) || !plumb_dim_is_static(once.offset) ||
      !plumb_shape_is_static(&once.shape) || plumb_panel_of(b, leaf))
    return (MlirValue){0};
  double count = (double)plumb_dim_value(plumb_shape_count(&b->symbols, &once.shape));
  double whole = count_of(b, leaf);
  bool is_in_order = plumb_view_is_dense(&once) && source.ptr == leaf.ptr;
  if (!count || count > whole + PLUMB_SMALL_CONSTANT || (is_in_order && count > whole / 2))
    return (MlirValue){0};
  plumb_insert_before(b, plumb_producer(x));
  MlirValue part = plumb_apply_view(b, source, &once);
  find_formulas_of_views(h, part);
  return formula_of(h, part) ? part : (MlirValue){0};
}

static void choose_for_operand(hoister *h, MlirOperation user, size_t index, plumb_op_kind reader) {
  plumb_builder *b = h->b;
  MlirValue x = plumb_operand(user, index), leaf = plumb_strip_views(b, x);
  if (!is_worth_storing(h, leaf, reader)) {
    keep_in_run(h, plumb_producer(leaf));
    return;
  }
  MlirValue stored = x.ptr == leaf.ptr ? x : arranged(h, x);
  if (!stored.ptr) {
    choose_for_operand(h, plumb_producer(x), 0, reader);
    return;
  }
  if (plumb_maker_of(b, stored) == PLUMB_OP_PARAMETER) return;  // It is read as it is.
  formula *f = formula_of(h, stored);
  if (!f->number) {
    PLUMB_PUSH(b->arena, h->stored, f);
    f->number = (int64_t)h->stored.count;
  }
  PLUMB_PUSH(b->arena, h->replacements, (replacement){user, index, stored});
}

static void choose_what_to_store(hoister *h) {
  for (size_t next = 0; next < h->worklist.count; next++) {
    MlirOperation op = h->worklist.items[next];
    for (size_t i = 0; i < plumb_operand_count(op); i++)
      if (has_parameters(h, plumb_operand(op, i)))
        choose_for_operand(h, op, i, plumb_kind_of(h->b, op));
  }
}

// ---- 3. The initialisers ----

// Appends the formula to the builder's block, where parameters are inputs. Those come first.
static MlirValue clone_formula(hoister *h, plumb_table *clones, const formula *f,
                               MlirOperation *last_input) {
  plumb_builder *b = h->b;
  MlirOperation op = f->op, clone = {*plumb_table_at_pointer(clones, f)};
  if (clone.ptr) return plumb_result(clone);
  MlirValue *operands = PLUMB_NEW(b->arena, MlirValue, plumb_operand_count(op));
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    operands[i] = clone_formula(h, clones, formula_of(h, plumb_operand(op, i)), last_input);
  b->loc = mlirOperationGetLocation(op);
  if (plumb_kind_of(b, op) == PLUMB_OP_CONSTANT) plumb_share_constant(op);
  if (plumb_kind_of(b, op) == PLUMB_OP_PARAMETER) {
    MlirType type = mlirValueGetType(plumb_result(op));
    b->before = last_input->ptr ? mlirOperationGetNextInBlock(*last_input)
                                : mlirBlockGetFirstOperation(b->block);
    clone = *last_input = plumb_create_op(b, PLUMB_OP_INPUT, 0, NULL, 1, &type);
    plumb_copy_attributes(b, clone, op);
    plumb_insert_at_end(b, b->block);
  } else {
    clone = plumb_clone(b, op, operands);
  }
  *plumb_table_at_pointer(clones, f) = clone.ptr;
  return plumb_result(clone);
}

static void write_initializer(hoister *h, MlirOperation module, const initializer *init) {
  plumb_builder *b = h->b;
  size_t count = init->results.count;
  b->loc = mlirLocationUnknownGet(b->context);
  plumb_insert_at_end(b, plumb_body(module, 0));
  MlirOperation function = plumb_create_statement(b, PLUMB_OP_FUNCTION, 0, NULL), last_input = {0};
  plumb_insert_at_end(b, plumb_body(function, 0));
  plumb_table clones = {.arena = b->arena};
  MlirValue *results = PLUMB_NEW(b->arena, MlirValue, count);
  plumb_dim *numbers = PLUMB_NEW(b->arena, plumb_dim, count);
  for (size_t i = 0; i < count; i++) {
    numbers[i] = plumb_dim_of(b, init->results.items[i]->number - 1);
    results[i] = clone_formula(h, &clones, init->results.items[i], &last_input);
    if (plumb_rank_of(b, results[i]) > PLUMB_MAX_RANK)
      results[i] = plumb_reshape(b, results[i], &(plumb_shape){1, {plumb_count_of(b, results[i])}});
  }
  (void)plumb_create_statement(b, PLUMB_OP_YIELD, count, results);
  plumb_set_label(function, plumb_format(b->arena, "initializer_%s", plumb_dim_text(numbers[0])));
  plumb_set_symbols(b, function, 0, NULL);
  plumb_set_prepares(b, function, count, numbers);
}

// One initialiser serves all the weights that read no large parameter.
static void write_initializers(hoister *h, MlirOperation module) {
  initializer small = {0};
  PLUMB_LIST(initializer *) all = {0};
  for (size_t i = 0; i < h->stored.count; i++) {
    formula *f = h->stored.items[i];
    initializer *init = f->owner ? root_of(f->owner) : &small;
    if (!init->results.count) PLUMB_PUSH(h->b->arena, all, init);
    PLUMB_PUSH(h->b->arena, init->results, f);
  }
  for (size_t i = 0; i < all.count; i++) write_initializer(h, module, all.items[i]);
}

static MlirValue prepared_for(hoister *h, plumb_table *known, MlirValue stored) {
  plumb_builder *b = h->b;
  MlirOperation op = {*plumb_table_at_pointer(known, stored.ptr)};
  if (op.ptr) return plumb_result(op);
  plumb_insert_before(b, plumb_producer(stored));
  op = plumb_create_op(b, PLUMB_OP_PREPARED, 0, NULL, 1, (MlirType[]){mlirValueGetType(stored)});
  plumb_set_number(b, op, formula_of(h, stored)->number - 1);
  plumb_set_origin(b, plumb_result(op), plumb_get_origin(b, stored));
  *plumb_table_at_pointer(known, stored.ptr) = op.ptr;
  return plumb_result(op);
}

static void replace_operands(hoister *h) {
  plumb_builder *b = h->b;
  plumb_table known = {.arena = b->arena};
  for (size_t i = 0; i < h->replacements.count; i++) {
    replacement r = h->replacements.items[i];
    MlirValue old = plumb_operand(r.user, r.operand), x = prepared_for(h, &known, r.stored);
    plumb_insert_before(b, r.user);
    if (mlirValueGetType(x).ptr != mlirValueGetType(old).ptr)
      x = plumb_as_panels(b, plumb_broadcast(b, x, plumb_shape_of(b, old)),
                          plumb_panels_of(b, old));
    mlirOperationSetOperand(r.user, (intptr_t)r.operand, x);
  }
}

static void note_parameter(plumb_builder *b, MlirOperation op, void *found) {
  *(bool *)found |= plumb_kind_of(b, op) == PLUMB_OP_PARAMETER;
}

static bool has_initializers(MlirOperation module) {
  PLUMB_EACH_OP(function, plumb_body(module, 0)) {
    if (plumb_has_prepares(function)) return true;
  }
  return false;
}

void plumb_hoist_parameters(plumb_builder *b, MlirOperation module) {
  bool found = false;
  plumb_walk(b, module, note_parameter, &found);
  if (!found || has_initializers(module)) return;
  plumb_table empty = {.arena = b->arena};
  hoister h = {
      .b = b, .formulas = empty, .by_identity = empty, .key.arena = b->arena, .staying = empty};
  PLUMB_EACH_OP(function, plumb_body(module, 0)) { plumb_share_tied_parameters(b, function); }
  plumb_erase_unused(b, module);
  plumb_walk(b, module, visit, &h);
  choose_what_to_store(&h);
  write_initializers(&h, module);
  replace_operands(&h);
  plumb_erase_unused(b, module);
}
