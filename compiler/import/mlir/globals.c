#include "import/mlir/globals.h"

#include <stdlib.h>
#include <string.h>

#include "ir/shape/inputs.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/entry.h"
#include "ir/tensor/state.h"

struct mlir_global {
  const char *name;
  MlirOperation definition;
  MlirOperation store;  // Any one that an entry point can reach, or null if it is a constant.
  bool is_scratch;
  MlirValue value;  // At the operation that is being lowered.
};

// ---- Finding the accesses ----

static const char *name_in(MlirOperation op) {
  static const char *const attributes[] = {"global", "name", "sym_name"};
  for (size_t i = 0; i < PLUMB_COUNT(attributes); i++)
    if (plumb_attribute_of(op, attributes[i]).ptr)
      return plumb_string_of(plumb_attribute_of(op, attributes[i]));
  return NULL;
}

static mlir_global *global_named(mlir_lowering *l, const char *name) {
  mlir_global *global = plumb_table_record(&l->globals, name, strlen(name), sizeof *global);
  global->name = name;
  return global;
}

static bool is_lowered_by(mlir_lowering *l, MlirOperation op,
                          MlirValue (*lower)(plumb_builder *, const mlir_node *)) {
  const mlir_op *row = op.ptr ? *plumb_table_at_pointer(&l->rows, op.ptr) : NULL;
  return row && row->lower == lower;
}

// NULL if it goes through an address that was passed from elsewhere.
static mlir_global *global_of(mlir_lowering *l, MlirOperation access) {
  size_t count = plumb_operand_count(access);
  if (!name_in(access) && count) {
    access = plumb_producer(plumb_operand(access, count - 1));
    if (!is_lowered_by(l, access, plumb_mlir_lower_address)) return NULL;
  }
  return name_in(access) ? global_named(l, name_in(access)) : NULL;
}

typedef struct access_search {
  mlir_lowering *l;
  bool with_loads;
  plumb_table seen;  // Functions and globals.
  PLUMB_LIST(MlirOperation) pending;
  mlir_globals found;
} access_search;

static bool is_new(access_search *s, const void *subject) {
  return subject && !(*PLUMB_RECORD_FOR(&s->seen, size_t, subject))++;
}

static MlirWalkResult note_access(MlirOperation op, void *user) {
  access_search *s = user;
  mlir_lowering *l = s->l;
  static const char *const references[] = {"callee", "decomposition"};
  for (size_t i = 0; i < PLUMB_COUNT(references); i++) {
    MlirAttribute callee = plumb_attribute_of(op, references[i]);
    void *function =
        callee.ptr ? *plumb_table_at_string(&l->symbols, plumb_string_of(callee)) : NULL;
    if (is_new(s, function)) PLUMB_PUSH(l->b->arena, s->pending, (MlirOperation){function});
  }
  bool stores = is_lowered_by(l, op, plumb_mlir_lower_store);
  if (!stores && !(s->with_loads && is_lowered_by(l, op, plumb_mlir_lower_load)))
    return MlirWalkResultAdvance;
  mlir_global *global = global_of(l, op);
  if (global && stores) global->store = op;
  if (global && global->store.ptr && is_new(s, global)) PLUMB_PUSH(l->b->arena, s->found, global);
  return MlirWalkResultAdvance;
}

// The globals that are no constants and that `op` accesses, in its regions or in what they call.
static mlir_globals accessed_in(mlir_lowering *l, MlirOperation op, bool with_loads) {
  access_search s = {l, with_loads, {.arena = l->b->arena}};
  PLUMB_PUSH(l->b->arena, s.pending, op);
  for (size_t i = 0; i < s.pending.count; i++)
    mlirOperationWalk(s.pending.items[i], note_access, &s, MlirWalkPreOrder);
  return s.found;
}

mlir_globals plumb_globals_stored_in(mlir_lowering *l, MlirOperation op) {
  return l->has_stores ? accessed_in(l, op, false) : (mlir_globals){0};
}

// Older TOSA declares variables inside functions, and has no symbols for them.
static MlirWalkResult note_definition(MlirOperation op, void *l) {
  if (plumb_op_is(op, "tosa.variable") && name_in(op))
    global_named(l, name_in(op))->definition = op;
  return MlirWalkResultAdvance;
}

void plumb_find_globals(mlir_lowering *l, size_t count, const MlirOperation *entries) {
  l->globals = (plumb_table){.arena = l->b->arena};
  mlirOperationWalk(mlirModuleGetOperation(l->text->module), note_definition, l, MlirWalkPreOrder);
  for (size_t i = 0; i < count; i++) l->has_stores |= accessed_in(l, entries[i], false).count > 0;
}

bool plumb_exclude_scratch_globals(mlir_lowering *l, MlirModule module) {
  plumb_variables variables = plumb_variables_of(l->b, module);
  bool has_any = false;
  for (size_t i = 0; i < variables.all.count; i++) {
    plumb_state_accesses accesses = variables.all.items[i]->accesses;
    bool is_read = false;
    for (size_t k = 0; k < accesses.count; k++)
      is_read |= mlirValueGetFirstUse(accesses.items[k].before).ptr != NULL;
    has_any |= global_named(l, accesses.items->variable)->is_scratch = !is_read;
  }
  return has_any;
}

// ---- Entry points ----

// Null if it states none.
static MlirAttribute initial_attribute(mlir_lowering *l, mlir_global *global) {
  if (!global->definition.ptr)
    global->definition.ptr = *plumb_table_at_string(&l->symbols, global->name);
  if (!global->definition.ptr) plumb_refuse(l->b, "the global '%s' is not defined", global->name);
  MlirAttribute value = plumb_attribute_of(global->definition, "initial_value");
  return value.ptr ? value : plumb_attribute_of(global->definition, "value");
}

static MlirValue initial_value(mlir_lowering *l, MlirOperation function, mlir_global *global,
                               const mlir_type *type, plumb_type element) {
  plumb_builder *b = l->b;
  MlirAttribute stated = initial_attribute(l, global);
  if (stated.ptr) {
    mlir_scope scope = {l, .prefix = ""};
    mlir_node node = {b, .source = function, .name = global->name, .scope = &scope};
    return plumb_mlir_constant(&node, stated).tensor;
  }
  plumb_shape shape = {0};
  for (int axis = 0; axis < type->rank; axis++)
    plumb_add_axis(b, &shape, plumb_dim_of(b, type->sizes[axis] < 0 ? 0 : type->sizes[axis]));
  return plumb_filled(b, element, &shape, (plumb_number){0});
}

static void state_initial_value(plumb_builder *b, MlirOperation input, MlirValue initial) {
  const char *name = plumb_get_label(input);
  const plumb_shape *shape = plumb_shape_of(b, initial);
  bool is_static = plumb_shape_is_static(plumb_shape_of(b, plumb_result(input)));
  if (plumb_type_of(b, initial) != plumb_type_of(b, plumb_result(input)) ||
      shape->rank != plumb_rank_of(b, plumb_result(input)) ||
      (is_static && !plumb_same_shape(shape, plumb_shape_of(b, plumb_result(input)))))
    plumb_refuse(b, "the global '%s' is given a value of another type than its first", name);
  plumb_set_sizes(b, input, (size_t)shape->rank, shape->dims);
  plumb_number splat = {0};
  if (plumb_dim_is(plumb_count_of(b, initial), 0) ||
      (is_static && plumb_known_splat(b, initial, &splat) && !splat.integer))
    return;
  if (!plumb_is_constant(b, initial))
    plumb_unsupported(
        b,
        "the global '%s' is stored to, so its initial value must be known when compiling; "
        "give --parameters if it is one, or make the global an input and a result, and use --state",
        name);
  plumb_blob blob = {plumb_type_of(b, initial), plumb_dim_value(plumb_count_of(b, initial))};
  plumb_elements elements = plumb_read_constant(b, initial);
  blob.data =
      plumb_arena_copy(b->arena, elements.data, (size_t)blob.count * plumb_type_size(blob.type));
  free(elements.owned);
  plumb_set(input, "value", plumb_blob_attribute(b, blob));
}

static MlirValue read_variable(mlir_lowering *l, MlirOperation function, mlir_global *global) {
  plumb_builder *b = l->b;
  (void)plumb_locate_op(l, global->store);
  if (!plumb_operand_count(global->store)) plumb_refuse(b, "it needs a value to store");
  mlir_type type = plumb_read_type(b, mlirValueGetType(plumb_operand(global->store, 0)));
  if (!type.is_tensor || type.is_complex || type.rank == PLUMB_UNKNOWN)
    plumb_unsupported(b, "the global '%s' is stored to, so it must be a real tensor with a rank",
                      global->name);
  plumb_type element = plumb_computed_type(l->options, plumb_held_element(b, &type));
  MlirValue initial = initial_value(l, function, global, &type, element);
  if (global->is_scratch) return initial;
  plumb_shape shape = {0};
  for (int axis = 0; axis < type.rank; axis++)
    plumb_add_axis(b, &shape,
                   type.sizes[axis] == PLUMB_UNKNOWN
                       ? plumb_declare_axis(b, global->name,
                                            plumb_format(b->arena, "%s_%d", global->name, axis))
                       : plumb_dim_of(b, type.sizes[axis]));
  MlirValue value = plumb_function_input(b, global->name, element, element, &shape);
  plumb_set_variable(plumb_producer(value), global->name);
  state_initial_value(b, plumb_producer(value), initial);
  return value;
}

void plumb_read_globals(mlir_lowering *l, MlirOperation function) {
  MlirLocation here = l->b->loc;
  mlir_globals globals = l->has_stores ? accessed_in(l, function, true) : (mlir_globals){0};
  for (size_t i = 0; i < globals.count; i++)
    globals.items[i]->value = read_variable(l, function, globals.items[i]);
  l->b->loc = here;
}

mlir_names plumb_written_globals(mlir_lowering *l, MlirOperation function, mlir_tensors *results) {
  mlir_globals globals = plumb_globals_stored_in(l, function);
  mlir_names names = {0};
  for (size_t i = 0; i < globals.count; i++) {
    if (globals.items[i]->is_scratch) continue;
    PLUMB_PUSH(l->b->arena, names, globals.items[i]->name);
    PLUMB_PUSH(l->b->arena, *results, globals.items[i]->value);
  }
  return names;
}

// ---- Branches and loops ----

mlir_tensors plumb_with_globals(plumb_builder *b, mlir_tensors tensors, mlir_globals globals) {
  for (size_t i = 0; i < globals.count; i++) PLUMB_PUSH(b->arena, tensors, globals.items[i]->value);
  return tensors;
}

void plumb_set_globals(mlir_globals globals, size_t count, const MlirValue *tensors) {
  for (size_t i = 0; i < globals.count; i++)
    globals.items[i]->value = tensors[count - globals.count + i];
}

void plumb_check_stores(const mlir_node *node) {
  const char *last = strrchr(node->op->name, '.');
  bool carries = plumb_word_position("case if while cond_if while_loop assuming",
                                     last ? last + 1 : node->op->name) >= 0;
  if (!carries && plumb_region_count(node->source) &&
      plumb_globals_stored_in(node->scope->lowering, node->source).count)
    plumb_unsupported(node->b, "its body cannot store to a global");
}

// ---- Accesses ----

// The address of a constant stands for its value, and so may be passed anywhere.
MlirValue plumb_mlir_lower_load(plumb_builder *b, const mlir_node *node) {
  mlir_lowering *l = node->scope->lowering;
  mlir_global *global = global_of(l, node->source);
  if (global && global->store.ptr) return global->value;
  if (node->input_count) {
    if (!node->in[0].ptr)
      plumb_unsupported(b, "the address of a global that is stored to cannot be passed on");
    return plumb_mlir_give(node, (mlir_values){1, node->operands});
  }
  if (!global) plumb_refuse(b, "it names no global");
  MlirAttribute value = initial_attribute(l, global);
  if (!value.ptr) plumb_unsupported(b, "the global '%s' has no initial value", global->name);
  node->out[0] = plumb_mlir_constant(node, value);
  return node->out[0].tensor;
}

MlirValue plumb_mlir_lower_address(plumb_builder *b, const mlir_node *node) {
  const mlir_global *global = global_of(node->scope->lowering, node->source);
  return global && global->store.ptr ? (MlirValue){0} : plumb_mlir_lower_load(b, node);
}

MlirValue plumb_mlir_lower_store(plumb_builder *b, const mlir_node *node) {
  mlir_global *global = global_of(node->scope->lowering, node->source);
  if (!global) plumb_unsupported(b, "a store must name its global, or take its address directly");
  MlirValue x = node->in[0];
  if (!x.ptr || plumb_type_of(b, x) != plumb_type_of(b, global->value) ||
      plumb_rank_of(b, x) != plumb_rank_of(b, global->value))
    plumb_refuse(b, "the global '%s' is given values of different types", global->name);
  global->value = x;
  return (MlirValue){0};
}
