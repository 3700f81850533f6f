#include "ir/shape/versions.h"

#include "ir/shape/guards.h"
#include "ir/shape/inputs.h"
#include "ir/shape/namesakes.h"
#include "ir/tensor/assertions.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"

// After this many restarts of one version, or discarded operations, further facts become run-time
// checks. That keeps import linear.
enum { MAX_RESTARTS = 100, MAX_DISCARDED = 5 * PLUMB_FREE_OPERATIONS };
// Guards on n ranges can lead to 2^n versions, so more than this many share one general version.
enum { MAX_RANGE_GUARDS = 3 };

typedef struct importer {
  plumb_builder *b;
  MlirModule module;
  const char *name;
  void (*lower)(plumb_builder *b, void *user);
  void *user;
  PLUMB_LIST(plumb_guards) pending;  // Every version that has been asked for, in order.
  MlirOperation function;            // Of this attempt.
  size_t earlier_operations, discarded;
} importer;

// ---- One attempt ----

typedef enum outcome { IMPORTED, RESTARTED, REFUSED } outcome;

static outcome attempt(importer *im, bool may_restart) {
  plumb_builder *b = im->b;
  plumb_symbols_forget(&b->symbols);
  b->cache.checks = b->inference.namesakes->classes = (plumb_table){.arena = b->arena};
  b->inference.inputs->declared = b->inference.inputs->symbols.count = 0;
  b->inference.inputs->is_stale = b->inference.namesakes->has_new_binding = false;
  b->loc = mlirLocationUnknownGet(b->context);
  im->earlier_operations = b->budget.operations;
  plumb_insert_at_end(b, mlirModuleGetBody(im->module));
  im->function = plumb_create_statement(b, PLUMB_OP_FUNCTION, 0, NULL);
  plumb_set_label(im->function, im->name);
  plumb_insert_at_end(b, plumb_body(im->function, 0));

  jmp_buf restart, refusal, *escape = b->refusal.escape;
  volatile outcome result = RESTARTED;
  b->inference.restart = may_restart ? &restart : NULL;
  b->refusal.escape = &refusal;
  if (setjmp(refusal)) {
    result = REFUSED;
  } else if (!setjmp(restart)) {
    im->lower(b, im->user);
    result = IMPORTED;
  }
  b->refusal.escape = escape;
  b->inference.restart = NULL;
  return b->inference.inputs->is_stale ? RESTARTED : result;
}

static void discard(importer *im) {
  plumb_builder *b = im->b;
  im->discarded += b->budget.operations - im->earlier_operations;
  b->budget.operations = im->earlier_operations;
  plumb_release_constants_in(b, im->function);
  mlirOperationDestroy(im->function);
}

// ---- One version ----

// Forgets all that was learnt, but for what is given and the namesakes that are bound.
static void reset_inference(plumb_builder *b) {
  b->inference.region_facts = (plumb_table){.arena = b->arena};
  b->inference.guards->made.count = 0;
  b->loc = mlirLocationUnknownGet(b->context);
  for (size_t i = 0; i < b->inference.inputs->axes.count; i++) {
    plumb_input_axis *axis = &b->inference.inputs->axes.items[i];
    axis->range = axis->symbol->latest->range;
    axis->same_as = axis->bound_to;
  }
  for (size_t i = 0; !b->inference.guards->keeps_symbols && i < b->inference.guards->given.count;
       i++) {
    plumb_dim margin = b->inference.guards->given.items[i];
    plumb_range range;
    plumb_input_axis *axis = plumb_solve_for_axis(b, margin, &range);
    if (axis) (void)plumb_narrow_axis(b, axis, range);
  }
}

static void forget_passing_guards(plumb_guards *guards) {
  size_t kept = 0;
  for (size_t i = 0; i < guards->made.count; i++)
    if (guards->made.items[i].persists) guards->made.items[kept++] = guards->made.items[i];
  guards->made.count = kept;
}

typedef struct branch_facts {
  const char *refusal;
  bool is_optional;
} branch_facts;

static branch_facts *facts_of(plumb_builder *b, plumb_branch_key branch) {
  return plumb_table_record(&b->inference.region_facts, &branch, sizeof branch,
                            sizeof(branch_facts));
}

static branch_facts *facts_here(plumb_builder *b, int region) {
  return facts_of(b, (plumb_branch_key){(uintptr_t)b->loc.ptr, (uintptr_t)region});
}

const char *plumb_refusal_of_branch(plumb_builder *b, int region) {
  return facts_here(b, region)->refusal;
}

void plumb_make_branches_optional(plumb_builder *b) {
  facts_here(b, 0)->is_optional = facts_here(b, 1)->is_optional = true;
}

static bool *is_checking_form(plumb_builder *b) {
  return PLUMB_RECORD_FOR(&b->inference.region_facts, bool, b);
}

void plumb_set_checking_form(plumb_builder *b, bool is_checking) {
  *is_checking_form(b) = is_checking;
}

// Marks the innermost branch around the refusal as one that cannot be taken. In the first version,
// what is malformed or unsupported still refuses the model, unless the branch is optional.
// False if there is no such branch, or if it was marked before and the front end lowered it anyway.
static bool drop_refused_branch(plumb_builder *b, bool is_first) {
  bool is_of_sizes = b->refusal.status == PLUMB_INVALID_MODEL && !*is_checking_form(b);
  plumb_set_checking_form(b, false);
  for (MlirBlock branch = plumb_enclosing_branch(b, b->block); branch.ptr;
       branch = plumb_enclosing_branch(b, plumb_parent_block(branch))) {
    branch_facts *facts = facts_of(b, plumb_key_of_branch(branch));
    if (is_first && !facts->is_optional && !is_of_sizes) continue;
    if (facts->refusal) return false;
    facts->refusal = b->refusal.message;
    return true;
  }
  return false;
}

typedef enum version_outcome { VERSION_IMPORTED, VERSION_INVALID, VERSION_UNSURE } version_outcome;

// Imports the version that b->inference.guards describes. It is VERSION_UNSURE if it is refused in
// a loop or a branch, which may never run.
static version_outcome import_version(importer *im) {
  plumb_builder *b = im->b;
  bool is_first = !b->inference.guards->given.count;
  reset_inference(b);
  for (int restarts = 0;; restarts++) {
    bool may_restart = restarts < MAX_RESTARTS && im->discarded < MAX_DISCARDED;
    outcome result = attempt(im, may_restart);
    if (result == IMPORTED) return VERSION_IMPORTED;
    bool is_nested = result == REFUSED && !plumb_is_top_level(b, b->block);
    bool has_new_binding = b->inference.namesakes->has_new_binding;
    if (result == REFUSED && may_restart && drop_refused_branch(b, is_first)) result = RESTARTED;
    if (result == REFUSED && restarts >= MAX_RESTARTS && plumb_enclosing_branch(b, b->block).ptr)
      b->refusal.message = plumb_format(
          b->arena,
          "%s; its branch cannot be left out, as import has reached its limit of %d restarts, so "
          "fix the sizes that decide branches with --input-shape or --dim",
          b->refusal.message, MAX_RESTARTS);
    // A model may compile only if axes of one name are equal, as when they decide a rank.
    if (result == REFUSED && is_first && plumb_bind_all_namesakes(b)) {
      has_new_binding = true;
      result = RESTARTED;
    }
    discard(im);
    if (result == REFUSED) return is_nested ? VERSION_UNSURE : VERSION_INVALID;
    if (has_new_binding) reset_inference(b);
    else forget_passing_guards(b->inference.guards);
  }
}

// ---- All versions ----

static plumb_margins with_margin(plumb_builder *b, plumb_margins margins, plumb_dim margin) {
  plumb_margins longer = {0};
  for (size_t i = 0; i < margins.count; i++) PLUMB_PUSH(b->arena, longer, margins.items[i]);
  PLUMB_PUSH(b->arena, longer, margin);
  return longer;
}

static plumb_dim both_hold(plumb_dim x, plumb_dim y) { return x ? plumb_dim_min(x, y) : y; }

// Queues versions for the inputs that fail the guards of the one just imported. If that one was
// refused, only the guards on rank count: another rank may make the model valid, but empty inputs
// will not.
static void ask_for_fallbacks(importer *im, bool only_of_rank) {
  plumb_builder *b = im->b;
  const plumb_guards *parent = b->inference.guards;
  size_t ranges = 0;
  for (size_t i = 0; i < parent->made.count; i++)
    ranges += parent->made.items[i].kind == PLUMB_GUARD_RANGE;
  // Guards that are stronger than this share one version, which does without them.
  bool is_crowded = ranges > MAX_RANGE_GUARDS || im->pending.count > PLUMB_MAX_VERSIONS / 2;
  plumb_guard_kind separate = is_crowded ? PLUMB_GUARD_RANK : PLUMB_GUARD_RANGE;
  plumb_guards fallback = {.strongest = parent->strongest, .keeps_symbols = parent->keeps_symbols};
  plumb_margins passed = parent->given;
  plumb_dim shared = NULL;
  for (size_t i = 0; i < parent->made.count; i++) {
    plumb_guard guard = parent->made.items[i];
    if (guard.kind != PLUMB_GUARD_RANK && only_of_rank) continue;
    // What followed from the guard may have disproved it, so that this version is its own fallback.
    if (plumb_dim_at_least(plumb_in_attempt(b, plumb_negate_margin(guard.margin)), 0)) continue;
    if (guard.kind > separate) {
      shared = both_hold(shared, guard.margin);
      continue;
    }
    fallback.given = with_margin(b, passed, plumb_negate_margin(guard.margin));
    PLUMB_PUSH(b->arena, im->pending, fallback);
    passed = with_margin(b, passed, guard.margin);
  }
  if (!shared) return;
  fallback.given = with_margin(b, passed, plumb_negate_margin(shared));
  fallback.strongest = separate;
  PLUMB_PUSH(b->arena, im->pending, fallback);
}

static MlirOperation yield_of(MlirOperation function) {
  return mlirBlockGetTerminator(plumb_body(function, 0));
}

static bool have_equal_ranks(plumb_builder *b, MlirOperation first, MlirOperation second) {
  for (size_t i = 0; i < plumb_operand_count(yield_of(first)); i++)
    if (plumb_rank_of(b, plumb_operand(yield_of(first), i)) !=
        plumb_rank_of(b, plumb_operand(yield_of(second), i)))
      return false;
  return true;
}

// A version for an empty input then computes nothing, and so holds no weights.
static void drop_empty_value(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (!plumb_is_pure(b, op) || !plumb_operand_count(op) || plumb_kind_of(b, op) == PLUMB_OP_VIEW)
    return;
  MlirValue x = plumb_result(op);
  if (!plumb_dim_is(plumb_count_of(b, x), 0)) return;
  plumb_view nothing = plumb_whole_view(b, x);
  mlirValueReplaceAllUsesOfWith(x, plumb_apply_view(b, plumb_like(b, x, 0), &nothing));
}

static void finish_version(importer *im, bool is_first) {
  plumb_builder *b = im->b;
  const plumb_inputs *inputs = b->inference.inputs;
  plumb_set_symbols(b, im->function, inputs->symbols.count, inputs->symbols.items);
  if (!is_first) {
    plumb_dim guard = NULL;
    for (size_t i = 0; i < b->inference.guards->given.count; i++)
      guard = both_hold(guard, b->inference.guards->given.items[i]);
    plumb_set_guard(b, im->function, guard);
    plumb_walk(b, im->function, drop_empty_value, NULL);
  }
  plumb_erase_unused(b, im->function);
  plumb_resolve_assertions(b, im->function);
}

void plumb_build_function(plumb_builder *b, MlirModule module, const char *name,
                          void (*lower)(plumb_builder *b, void *user), void *user) {
  importer im = {.b = b, .module = module, .name = name, .lower = lower, .user = user};
  b->inference.inputs = PLUMB_NEW(b->arena, plumb_inputs, 1);
  b->inference.inputs->first_named.arena = b->arena;
  plumb_init_symbols(b, &b->inference.inputs->axis_symbols);
  b->inference.namesakes = PLUMB_NEW(b->arena, plumb_namesakes, 1);
  b->inference.namesakes->in_branches.arena = b->arena;
  b->inference.guards = PLUMB_NEW(b->arena, plumb_guards, 1);
  b->budget.is_importing = true;
  MlirOperation first = {0};
  const char *refusal = NULL;
  plumb_status status = PLUMB_OK;
  PLUMB_PUSH(b->arena, im.pending, (plumb_guards){.strongest = PLUMB_GUARD_OTHER});
  for (size_t i = 0; i < im.pending.count && i < PLUMB_MAX_VERSIONS; i++) {
    *b->inference.guards = im.pending.items[i];
    version_outcome result = import_version(&im);
    if (!i && result != VERSION_IMPORTED) {
      refusal = b->refusal.message;
      status = b->refusal.status;
    }
    if (result == VERSION_IMPORTED && first.ptr && !have_equal_ranks(b, first, im.function)) {
      discard(&im);
    } else if (result == VERSION_IMPORTED) {
      finish_version(&im, !first.ptr);
      if (!first.ptr) first = im.function;
    }
    if (i && result == VERSION_UNSURE && !b->inference.guards->keeps_symbols) {
      plumb_guards again = {.given = b->inference.guards->given,
                            .strongest = PLUMB_GUARD_RANK,
                            .keeps_symbols = true};
      PLUMB_PUSH(b->arena, im.pending, again);
    } else {
      ask_for_fallbacks(&im, !first.ptr);
    }
  }
  b->loc = mlirLocationUnknownGet(b->context);
  b->budget.is_importing = false;
  // The passes learn nothing about inputs.
  b->inference.inputs = PLUMB_NEW(b->arena, plumb_inputs, 1);
  b->inference.namesakes = PLUMB_NEW(b->arena, plumb_namesakes, 1);
  if (!first.ptr) plumb_stop(b, status, "%s", refusal);
}

// ---- Reading them ----

bool plumb_is_first_version(MlirOperation function) { return !plumb_has_guard(function); }

bool plumb_is_known_at_entry(MlirOperation function, plumb_dim x) {
  return !x->latest || x->latest->number < (int)plumb_get_symbols(function).count;
}

plumb_versions plumb_versions_of(plumb_builder *b, MlirOperation function) {
  plumb_versions versions = {0};
  do {
    PLUMB_PUSH(b->arena, versions, function);
    function = mlirOperationGetNextInBlock(function);
  } while (function.ptr && !plumb_is_first_version(function));
  return versions;
}

plumb_axis_sizes plumb_axis_sizes_in(plumb_builder *b, MlirOperation function) {
  plumb_axis_sizes axes = {0};
  size_t input = 0;
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    if (plumb_kind_of(b, op) != PLUMB_OP_INPUT) continue;
    plumb_dims declared = plumb_get_axis_symbols(op);
    for (int i = 0; i < (int)declared.count; i++) {
      plumb_axis_size axis = {declared.items[i], plumb_size_of(b, plumb_result(op), i), input, i};
      if (!plumb_dim_is_static(axis.symbol)) PLUMB_PUSH(b->arena, axes, axis);
    }
    input++;
  }
  return axes;
}

static int64_t given_size(void *sizes, const plumb_atom *axis) {
  return ((const int64_t *)sizes)[axis->number];
}

MlirOperation plumb_version_for(plumb_builder *b, MlirOperation first, const plumb_tensor *inputs) {
  plumb_axis_sizes axes = plumb_axis_sizes_in(b, first);
  int64_t *sizes = PLUMB_NEW(b->arena, int64_t, axes.count);
  for (size_t i = 0; i < axes.count; i++)
    sizes[i] = inputs[axes.items[i].input].shape[axes.items[i].axis];
  plumb_versions versions = plumb_versions_of(b, first);
  for (size_t i = versions.count - 1; i > 0; i--)
    if (plumb_dim_evaluate(plumb_get_guard(versions.items[i]), given_size, sizes) >= 0)
      return versions.items[i];
  return first;
}
