#include "import/state.h"

#include <string.h>

#include "ir/tensor/constants.h"
#include "ir/tensor/entry.h"
#include "ir/tensor/state.h"
#include "ir/tensor/views.h"
#include "support/text.h"

// ---- Pairing inputs with results ----

// The rest of `pattern` after its next '*', or NULL if it has none.
static const char *after_star(const char *pattern) {
  const char *star = strchr(pattern, '*');
  return star ? star + 1 : NULL;
}

static size_t star_count(const char *pattern) {
  size_t count = 0;
  while ((pattern = after_star(pattern))) count++;
  return count;
}

// If `name` matches the pattern `from`, the pattern `to` with each '*' replaced by what the same
// one of `from` matched. Otherwise NULL. Each '*' but the last matches as little as it can.
static const char *translate(plumb_builder *b, const char *name, const char *from, const char *to) {
  size_t prefix = strcspn(from, "*");
  if (strncmp(name, from, prefix) != 0 || (!from[prefix] && name[prefix])) return NULL;
  name += prefix;
  plumb_text text = {.arena = b->arena};
  for (; (from = after_star(from)); to = after_star(to)) {
    size_t length = strcspn(from, "*"), left = strlen(name);
    const char *literal = plumb_arena_copy(b->arena, from, length);
    const char *end = strstr(from[length] || left < length ? name : name + left - length, literal);
    if (!end) return NULL;
    plumb_print(&text, "%.*s%.*s", (int)strcspn(to, "*"), to, (int)(end - name), name);
    name = end + length;
  }
  plumb_print(&text, "%s", to);
  return plumb_string(&text);
}

typedef struct pairing {
  plumb_builder *b;
  MlirModule module;
  PLUMB_LIST(MlirOperation) inputs;
  plumb_table input_names, paired_names;
} pairing;

// `variables` has the variable, if any, that each result is stored in so far.
static void refuse_conflict(plumb_builder *b, MlirOperation function, const char *const *variables,
                            size_t result, const char *input) {
  const char *name = plumb_label_of_result(function, result);
  if (variables[result] && strcmp(variables[result], input) != 0)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "--state pairs the result '%s' with both '%s' and '%s'; keep one of them", name,
               variables[result], input);
  for (size_t i = 0, count = plumb_result_count_of(function); i < count; i++)
    if (i != result && variables[i] && strcmp(variables[i], input) == 0)
      plumb_stop(b, PLUMB_INVALID_ARGUMENT,
                 "--state pairs the input '%s' with both '%s' and '%s'; keep one of them", input,
                 plumb_label_of_result(function, i), name);
}

// A variable is named for its input. Returns how many of the function's results the patterns pair.
static size_t pair_results(pairing *p, MlirOperation function, const char *left,
                           const char *right) {
  size_t count = plumb_result_count_of(function), paired = 0;
  const char **variables = PLUMB_NEW(p->b->arena, const char *, count);
  for (size_t i = 0; i < count; i++) variables[i] = plumb_variable_of_result(function, i);
  for (size_t i = 0; i < count; i++) {
    const char *input = translate(p->b, plumb_label_of_result(function, i), right, left);
    if (!input || !*plumb_table_at_string(&p->input_names, input)) continue;
    paired++;
    refuse_conflict(p->b, function, variables, i, input);
    variables[i] = input;
    *plumb_table_at_string(&p->paired_names, input) = p;
  }
  plumb_store_results_in(p->b, function, variables);
  return paired;
}

enum { LISTED_NAMES = 6 };

static void list_name(plumb_text *list, size_t index, const char *name) {
  if (index < LISTED_NAMES) plumb_print(list, "%s'%s'", index ? ", " : "", name);
  if (index == LISTED_NAMES) plumb_print(list, " and more");
}

static _Noreturn void refuse_unpaired(const pairing *p, const char *rule) {
  plumb_builder *b = p->b;
  MlirOperation first = mlirBlockGetFirstOperation(mlirModuleGetBody(p->module));
  plumb_text inputs = {.arena = b->arena}, results = inputs;
  for (size_t i = 0; i < p->inputs.count; i++)
    if (mlirOperationGetParentOperation(p->inputs.items[i]).ptr == first.ptr)
      list_name(&inputs, i, plumb_get_label(p->inputs.items[i]));
  for (size_t i = 0; i < plumb_result_count_of(first); i++)
    list_name(&results, i, plumb_label_of_result(first, i));
  plumb_stop(b, PLUMB_INVALID_ARGUMENT,
             "--state=%s pairs no input with a result; the inputs are %s, and the results %s", rule,
             inputs.length ? plumb_string(&inputs) : "none",
             results.length ? plumb_string(&results) : "none");
}

static void apply_rule(pairing *p, const char *rule) {
  plumb_builder *b = p->b;
  size_t length = strcspn(rule, "=");
  const char *left = plumb_arena_copy(b->arena, rule, length);
  if (!rule[length] || star_count(left) != star_count(rule + length))
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "--state=%s must be INPUT=RESULT, with as many '*' on each side, such as "
               "'past_key_values.*=present.*'",
               rule);
  size_t paired = 0;
  PLUMB_EACH_OP(function, mlirModuleGetBody(p->module)) {
    paired += pair_results(p, function, left, rule + length + 1);
  }
  if (!paired) refuse_unpaired(p, rule);
}

static void pair_ports(plumb_builder *b, const char *rules, MlirModule module) {
  pairing p = {b, module, .input_names.arena = b->arena, .paired_names.arena = b->arena};
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    PLUMB_EACH_OP(op, plumb_body(function, 0)) {
      if (plumb_kind_of(b, op) != PLUMB_OP_INPUT || plumb_has_variable(op)) continue;
      PLUMB_PUSH(b->arena, p.inputs, op);
      *plumb_table_at_string(&p.input_names, plumb_get_label(op)) = &p;
    }
  }
  for (const char *rule = rules;; rule += strcspn(rule, ",") + 1) {
    apply_rule(&p, plumb_arena_copy(b->arena, rule, strcspn(rule, ",")));
    if (!strchr(rule, ',')) break;
  }
  for (size_t i = 0; i < p.inputs.count; i++) {
    const char *name = plumb_get_label(p.inputs.items[i]);
    if (*plumb_table_at_string(&p.paired_names, name)) plumb_set_variable(p.inputs.items[i], name);
  }
}

// ---- Storing variables in another type ----

// Gives the users of x `stored`, cast back to the type of x, in its place.
static void read_back(plumb_builder *b, MlirValue x, plumb_type type, MlirValue stored) {
  PLUMB_LIST(MlirOpOperand) uses = {0};
  PLUMB_EACH_USE(use, x) { PLUMB_PUSH(b->arena, uses, use); }
  MlirValue restored = plumb_cast(b, stored, type);
  for (size_t i = 0; i < uses.count; i++)
    mlirOperationSetOperand(mlirOpOperandGetOwner(uses.items[i]),
                            mlirOpOperandGetOperandNumber(uses.items[i]), restored);
}

static bool is_float_cast(plumb_builder *b, MlirValue x) {
  return plumb_is_map(b, x, PLUMB_CAST) &&
         plumb_is_float(plumb_type_of(b, plumb_operand(plumb_producer(x), 0)));
}

// x without the casts that make no difference once it is stored as `type`: those that widen, and
// those to that very type.
static MlirValue without_casts(plumb_builder *b, MlirValue x, plumb_type type) {
  while (is_float_cast(b, x)) {
    MlirValue source = plumb_operand(plumb_producer(x), 0);
    bool widens = plumb_type_size(plumb_type_of(b, source)) < plumb_type_size(plumb_type_of(b, x));
    if (!widens && plumb_type_of(b, x) != type) break;
    x = source;
  }
  return x;
}

static bool begins_with(plumb_builder *b, MlirValue x, MlirValue variable) {
  x = without_casts(b, x, plumb_type_of(b, variable));
  return x.ptr == variable.ptr || (plumb_maker_of(b, x) == PLUMB_OP_CONCAT &&
                                   begins_with(b, plumb_operand(plumb_producer(x), 0), variable));
}

// Whether storing x as `type` rounds nothing.
static bool is_exact_in(plumb_builder *b, MlirValue x, plumb_type type) {
  x = plumb_strip_views(b, x);
  if (plumb_type_of(b, x) == type) return true;
  if (is_float_cast(b, x)) return is_exact_in(b, plumb_operand(plumb_producer(x), 0), type);
  if (plumb_maker_of(b, x) != PLUMB_OP_CONCAT) return false;
  MlirOperation op = plumb_producer(x);
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    if (!is_exact_in(b, plumb_operand(op, i), type)) return false;
  return true;
}

typedef struct storage {
  plumb_type type;
  bool may_round;  // The user chose the type.
} storage;

// x in the stored type. If x `appends` to the variable, its concat joins its parts in that type, so
// that a cache is not converted back and forth. The concat's other readers then read the cache,
// unless that would round the new positions without the user's consent.
static MlirValue to_stored_type(plumb_builder *b, MlirValue x, storage how, bool appends) {
  plumb_type type = how.type;
  x = without_casts(b, x, type);
  MlirOperation op = plumb_producer(x);
  if (!appends || plumb_maker_of(b, x) != PLUMB_OP_CONCAT) {
    plumb_insert_before(b, mlirOperationGetNextInBlock(op));
    b->loc = mlirOperationGetLocation(op);
    return plumb_cast(b, x, type);
  }
  bool is_read_back = how.may_round || is_exact_in(b, x, type);
  size_t count = plumb_operand_count(op);
  MlirValue *parts = PLUMB_NEW(b->arena, MlirValue, count);
  for (size_t i = 0; i < count; i++)
    parts[i] = to_stored_type(b, plumb_operand(op, i), how, i == 0);
  if (plumb_type_of(b, x) == type) {
    mlirOperationSetOperand(op, 0, parts[0]);
    return x;
  }
  plumb_insert_before(b, op);
  MlirValue joined = plumb_concat(b, count, parts, (int)plumb_get_axis(op));
  if (is_read_back) read_back(b, x, plumb_type_of(b, x), joined);
  return joined;
}

static void convert_initial_value(plumb_builder *b, MlirOperation input, plumb_type type) {
  if (!plumb_has_value(input)) return;
  const plumb_blob *old = plumb_get_blob(input);
  void *data = plumb_arena_array(b->arena, (size_t)old->count, plumb_type_size(type));
  for (int64_t i = 0; i < old->count; i++)
    plumb_number_store(type, data, i, plumb_number_load(old->type, old->data, i));
  plumb_set(input, "value", plumb_blob_attribute(b, (plumb_blob){type, old->count, data}));
}

void plumb_store_variable_as(plumb_builder *b, const plumb_state_access *access, plumb_type type) {
  MlirValue before = access->before;
  plumb_type declared = plumb_type_of(b, before.ptr ? before : access->after);
  if (!plumb_is_float(declared)) return;
  if (!type) type = declared;
  storage how = {.type = type, .may_round = type != declared};
  if (before.ptr && declared != type) {
    plumb_insert_before(b, mlirOperationGetNextInBlock(plumb_producer(before)));
    b->loc = mlirValueGetLocation(before);
    convert_initial_value(b, plumb_producer(before), type);
    mlirValueSetType(before, plumb_tensor_type(b, type, plumb_shape_of(b, before)));
    read_back(b, before, declared, before);
  }
  if (!access->after.ptr) return;
  MlirOperation yield = mlirBlockGetTerminator(plumb_body(access->function, 0));
  MlirValue after = plumb_operand(yield, access->result);
  bool appends = before.ptr && begins_with(b, after, before);
  mlirOperationSetOperand(yield, (intptr_t)access->result, to_stored_type(b, after, how, appends));
}

static const plumb_type state_types[] = {PLUMB_F16, PLUMB_BF16, PLUMB_F32};

const char *plumb_state_type_name(size_t index) {
  return index < PLUMB_COUNT(state_types) ? plumb_type_name(state_types[index]) : NULL;
}

static plumb_type read_state_type(plumb_builder *b, const char *name) {
  for (size_t i = 0; i < PLUMB_COUNT(state_types); i++)
    if (strcmp(plumb_state_type_name(i), name) == 0) return state_types[i];
  plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--state-type cannot be '%s'; its values are: %s", name,
             plumb_list_names(b->arena, plumb_state_type_name));
}

void plumb_apply_state_options(plumb_builder *b, const plumb_compile_options *options,
                               MlirModule module) {
  b->loc = mlirLocationUnknownGet(b->context);
  if (options->state && *options->state) pair_ports(b, options->state, module);
  plumb_variables variables = plumb_variables_of(b, module);
  bool has_type = options->state_type && *options->state_type;
  plumb_type type = has_type ? read_state_type(b, options->state_type) : PLUMB_NO_TYPE;
  if (has_type && !variables.all.count)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "--state-type does nothing for a model with no state; add --state=INPUT=RESULT");
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    plumb_state_accesses accesses = plumb_state_accesses_of(b, function);
    for (size_t i = 0; i < accesses.count; i++)
      plumb_store_variable_as(b, &accesses.items[i], type);
    if (accesses.count) plumb_erase_unused(b, function);
  }
}
