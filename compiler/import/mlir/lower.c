#include "import/mlir/lower.h"

#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

#include "import/mlir/entries.h"
#include "import/mlir/globals.h"
#include "import/unsupported.h"
#include "ir/module.h"
#include "ir/ops.h"
#include "ir/shape/versions.h"
#include "ir/tensor/entry.h"

typedef PLUMB_LIST(MlirOperation) op_list;

// A first pass over the operations, which finds all the unsupported ones before any is lowered.
typedef struct survey {
  mlir_lowering *lowering;
  plumb_table rows_by_name;
  plumb_unsupported_ops unsupported;
  plumb_table seen, bodies;  // A body is a function that an operation lists, such as a comparator.
  op_list functions;
} survey;

static void add_function(survey *s, MlirOperation function) {
  void **seen = plumb_table_at_pointer(&s->seen, function.ptr);
  if (*seen || !function.ptr || !plumb_op_is(function, "func.func")) return;
  *seen = s;
  PLUMB_PUSH(s->seen.arena, s->functions, function);
}

static void add_referenced(survey *s, MlirAttribute a, bool is_listed) {
  mlir_lowering *l = s->lowering;
  MlirOperation function = {*plumb_table_at_string(&l->symbols, plumb_string_of(a))};
  add_function(s, function);
  if (is_listed) *plumb_table_at_pointer(&s->bodies, function.ptr) = s;
  for (intptr_t i = 0; mlirAttributeIsAArray(a) && i < mlirArrayAttrGetNumElements(a); i++)
    add_referenced(s, mlirArrayAttrGetElement(a, i), true);
}

static void survey_body(survey *s, MlirOperation parent);

static void survey_op(survey *s, MlirOperation op) {
  mlir_lowering *l = s->lowering;
  if (plumb_is_terminator(op)) return;
  const char *name = l->dialect->row_name(l->b, op);
  void *row = *plumb_table_at_string(&s->rows_by_name, name);
  if (!row) plumb_count_missing(&s->unsupported, name, plumb_locate_op(l, op));
  *plumb_table_at_pointer(&l->rows, op.ptr) = row;
  // By name, since the properties of an unknown operation are not among its listed attributes.
  static const char *const references[] = {"callee", "decomposition", "called_computations"};
  for (size_t i = 0; i < PLUMB_COUNT(references); i++)
    if (plumb_attribute_of(op, references[i]).ptr)
      add_referenced(s, plumb_attribute_of(op, references[i]), false);
  survey_body(s, op);
}

static void survey_body(survey *s, MlirOperation parent) {
  for (int i = 0; i < plumb_region_count(parent); i++) {
    MlirBlock block = mlirRegionGetFirstBlock(mlirOperationGetRegion(parent, i));
    for (; block.ptr; block = mlirBlockGetNextInRegion(block)) {
      PLUMB_EACH_OP(op, block) { survey_op(s, op); }
    }
  }
}

static const mlir_op *const shared_tables[] = {plumb_builtin_ops, plumb_arith_ops, NULL};

static void add_rows(survey *s, const mlir_op *const *tables) {
  for (; *tables; tables++)
    for (const mlir_op *row = *tables; row->name; row++)
      *plumb_table_at_string(&s->rows_by_name, row->name) = (void *)row;
}

static const mlir_op *find_among(const mlir_op *const *tables, const char *name) {
  for (; *tables; tables++)
    for (const mlir_op *row = *tables; row->name; row++)
      if (!strcmp(row->name, name)) return row;
  return NULL;
}

const mlir_op *plumb_mlir_find_row(const mlir_op *const *tables, const char *name) {
  const mlir_op *row = find_among(tables, name);
  return row ? row : find_among(shared_tables, name);
}

// Finds each operation's row, refuses those that have none, and returns the entries that are no
// operation's body.
static op_list survey_entries(mlir_lowering *l, const op_list *entries) {
  plumb_builder *b = l->b;
  plumb_table empty = {.arena = b->arena};
  survey s = {l, empty, {empty}, empty, empty};
  add_rows(&s, shared_tables);
  add_rows(&s, l->dialect->tables);
  for (size_t i = 0; i < entries->count; i++) add_function(&s, entries->items[i]);
  for (size_t i = 0; i < s.functions.count; i++) survey_body(&s, s.functions.items[i]);
  b->loc = mlirLocationUnknownGet(b->context);
  plumb_refuse_missing(b, &s.unsupported, l->options->notes);
  op_list kept = {0};
  for (size_t i = 0; i < entries->count; i++)
    if (!*plumb_table_at_pointer(&s.bodies, entries->items[i].ptr))
      PLUMB_PUSH(b->arena, kept, entries->items[i]);
  return kept;
}

static const char *symbol_name(MlirOperation op) {
  return plumb_string_of(plumb_attribute_of(op, "sym_name"));
}

static bool is_entry(MlirOperation op) {
  const char *visibility = plumb_string_of(plumb_attribute_of(op, "sym_visibility"));
  return plumb_op_is(op, "func.func") && (!*visibility || !strcmp(visibility, "public")) &&
         mlirRegionGetFirstBlock(mlirOperationGetRegion(op, 0)).ptr;
}

static void find_symbols(mlir_lowering *l, MlirBlock module, op_list *entries) {
  PLUMB_EACH_OP(op, module) {
    if (plumb_op_is(op, "builtin.module")) find_symbols(l, plumb_first_block(l->b, op, 0), entries);
    const char *name = symbol_name(op);
    if (!*name || plumb_op_is(op, "builtin.module")) continue;
    void **known = plumb_table_at_string(&l->symbols, name);
    if (*known) plumb_refuse(l->b, "'%s' is defined twice", name);
    *known = op.ptr;
    if (is_entry(op)) PLUMB_PUSH(l->b->arena, *entries, op);
  }
}

static mlir_entry *read_entries(mlir_lowering *l, const op_list *functions,
                                const plumb_import_request *request) {
  mlir_entry *entries = PLUMB_NEW(l->b->arena, mlir_entry, functions->count);
  PLUMB_LIST(plumb_port *) inputs = {0};
  for (size_t i = 0; i < functions->count; i++) {
    entries[i] = plumb_read_entry(l, functions->items[i]);
    for (size_t k = 0; k < entries[i].inputs.count; k++)
      PLUMB_PUSH(l->b->arena, inputs, entries[i].inputs.items[k]);
  }
  plumb_fix_inputs(l->b, request, inputs.count, inputs.items);
  return entries;
}

static MlirModule build_functions(plumb_builder *b, mlir_entry *entries, size_t count) {
  MlirModule module = plumb_create_module(b);
  for (size_t i = 0; i < count; i++)
    plumb_build_function(b, module, symbol_name(entries[i].function), plumb_lower_entry,
                         &entries[i]);
  return module;
}

plumb_imported plumb_lower_mlir(plumb_builder *b, const plumb_parsed_text *text,
                                const mlir_dialect *dialect, const plumb_import_request *request) {
  mlir_lowering l = {b, text, dialect, request->options, {.arena = b->arena}, {.arena = b->arena}};
  op_list functions = {0};
  find_symbols(&l, mlirModuleGetBody(text->module), &functions);
  functions = survey_entries(&l, &functions);
  if (!functions.count) plumb_refuse(b, "the model has no public function");
  mlir_entry *entries = read_entries(&l, &functions, request);
  plumb_find_globals(&l, functions.count, functions.items);
  MlirModule module = build_functions(b, entries, functions.count);
  if (plumb_exclude_scratch_globals(&l, module))
    module = build_functions(b, entries, functions.count);
  return (plumb_imported){module};
}
