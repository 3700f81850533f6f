#include "quantize/budget.h"

#include <math.h>
#include <string.h>

#include "ir/module.h"
#include "ir/tensor/entry.h"
#include "ir/tensor/weights.h"
#include "passes/raise/attention.h"
#include "quantize/summary.h"

// A narrower precision must save this share of a layer's time beside each more accurate one.
static const double least_saving = 0.05;
// The first choice leaves this much of the budget for the samples that confirm it.
static const double first_share = 0.95;
// After this many choices have failed on those, a function stays in f32.
enum { MAX_CHOICES = 5 };

typedef struct chooser {
  plumb_builder *b;
  const plumb_budget_request *request;
  MlirModule module;
  plumb_layers layers;
  plumb_precision_set *offered;  // For each layer.
  PLUMB_LIST(plumb_search) searches;
} chooser;

// The first matmul of an attention is a part of the layer that its second stands for.
static plumb_table find_score_matmuls(const chooser *c) {
  plumb_table found = {.arena = c->b->arena};
  for (size_t i = 0; c->request->speeds.is_cpu && i < c->layers.count; i++) {
    plumb_attention_match match;
    if (plumb_match_attention(c->b, c->layers.items[i].ops.items[0], &match))
      *plumb_table_at_pointer(&found, match.scores.ptr) = c->b;
  }
  return found;
}

// Adds a layer's mean costs over the samples.
static void add_costs(const chooser *c, const plumb_search *s, MlirOperation op,
                      plumb_layer_group *group) {
  for (size_t i = 0; i < s->set.samples.count; i++) {
    plumb_layer_costs costs =
        plumb_estimate_layer(c->b, op, &c->request->speeds, &s->set.samples.items[i]);
    for (int p = 0; p < PLUMB_LAYER_PRECISION_COUNT; p++)
      group->costs.in[p] += costs.in[p] / (double)s->set.samples.count;
  }
}

static plumb_precision_set precisions_that_gain(const plumb_layer_costs *costs) {
  plumb_precision_set offered = 0;
  double least = costs->in[PLUMB_LAYER_F32];
  for (int p = PLUMB_LAYER_F32 + 1; p < PLUMB_LAYER_PRECISION_COUNT; p++) {
    // bf16 is no faster than f16, but it may serve where f16 would overflow.
    bool is_fallback = p == PLUMB_LAYER_BF16 && offered >> PLUMB_LAYER_F16 & 1;
    if (!is_fallback && !(costs->in[p] < least * (1 - least_saving))) continue;
    offered |= 1U << p;
    least = costs->in[p];
  }
  return offered;
}

static void form_groups(const chooser *c, plumb_search *s, plumb_table *score_matmuls) {
  plumb_builder *b = c->b;
  plumb_table positions = {.arena = b->arena};  // Of the groups, from 1, by their weights.
  s->groups.items = PLUMB_NEW(b->arena, plumb_layer_group, c->layers.count);
  for (size_t i = 0; i < c->layers.count; i++) {
    MlirOperation op = c->layers.items[i].ops.items[0];
    if (strcmp(c->layers.items[i].function, plumb_get_label(s->set.function)) != 0 ||
        *plumb_table_at_pointer(score_matmuls, op.ptr))
      continue;
    MlirValue weights = plumb_operand(op, 1);
    size_t *position =
        PLUMB_RECORD_FOR(&positions, size_t, plumb_is_weight(b, weights) ? weights.ptr : op.ptr);
    if (!*position) *position = ++s->groups.count;
    plumb_layer_group *group = &s->groups.items[*position - 1];
    PLUMB_PUSH(b->arena, group->layers, i);
    group->is_conditional |= mlirOperationGetParentOperation(op).ptr != s->set.function.ptr;
    add_costs(c, s, op, group);
  }
  for (plumb_layer_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++) {
    g->offered = precisions_that_gain(&g->costs);
    for (size_t i = 0; i < g->layers.count; i++) c->offered[g->layers.items[i]] = g->offered;
  }
}

static void require_float_result(plumb_builder *b, MlirOperation function) {
  MlirOperation yield = mlirBlockGetTerminator(plumb_body(function, 0));
  for (size_t i = 0; i < plumb_operand_count(yield); i++)
    if (plumb_is_float(plumb_type_of(b, plumb_operand(yield, i)))) return;
  b->loc = mlirLocationUnknownGet(b->context);
  plumb_unsupported(b,
                    "--max-error measures float results, and '%s' has none; export the model with "
                    "its scores as a result too",
                    plumb_get_label(function));
}

// Runs the samples that are held out, and returns the worst error. One that exceeds the budget
// joins the inputs of the next choice.
static double confirm(plumb_search *s, const plumb_trial *trial, const plumb_tensor *selection,
                      plumb_confirmed_result *results) {
  plumb_result_error *each = PLUMB_NEW(trial->b->arena, plumb_result_error, trial->result_count);
  memset(results, 0, trial->result_count * sizeof *results);
  double worst = 0;
  for (plumb_measured_input *x = s->held_out.items; x < s->held_out.items + s->held_out.count;
       x++) {
    double error = plumb_measure_error(trial, &x->sample, selection, x->reference, each);
    worst = fmax(worst, error);
    if (error > s->options->max_error && !x->is_outlier) {
      x->is_outlier = true;
      PLUMB_PUSH(trial->b->arena, s->choosing, *x);
    }
    for (size_t r = 0; r < trial->result_count; r++) {
      results[r].sum += each[r].error;
      results[r].worst = fmax(results[r].worst, each[r].error);
      results[r].samples++;
      results[r].rows += each[r].rows;
      results[r].same_top += each[r].same_top;
    }
  }
  return worst;
}

// The code that will run differs from the probe in what it fuses, so on a CPU that is compiled too.
static double confirm_as_compiled(const chooser *c, plumb_search *s,
                                  plumb_confirmed_result *results) {
  bool narrows = false;
  for (const plumb_layer_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++) {
    for (size_t i = 0; i < g->layers.count; i++)
      plumb_mark_layer(&c->layers.items[g->layers.items[i]], g->chosen);
    narrows |= g->chosen != PLUMB_LAYER_F32;
  }
  if (!narrows || !c->request->speeds.is_cpu) return confirm(s, &s->probe, &s->selection, results);
  plumb_arena *owner = plumb_arena_within(c->b->arena);
  plumb_model *model =
      c->request->open_on_host(c->request->user, plumb_copy_module(c->b, c->module), owner);
  plumb_trial trial = plumb_open_trial(c->b, owner, model, plumb_get_label(s->set.function));
  double worst = confirm(s, &trial, NULL, results);
  plumb_arena_free(owner);
  return worst;
}

static void choose_for_function(const chooser *c, plumb_search *s, plumb_text *summary) {
  plumb_measure_sensitivities(s);
  plumb_confirmed_result *results =
      PLUMB_NEW(c->b->arena, plumb_confirmed_result, s->probe.result_count);
  double limit = s->options->max_error, budget = first_share * limit;
  for (int choices = 1; choices <= MAX_CHOICES + 1; choices++) {
    double needed = plumb_fit_budget(s, choices <= MAX_CHOICES ? budget : 0);
    size_t known = s->choosing.count;
    double worst = confirm_as_compiled(c, s, results);
    if (worst <= limit) break;
    if (s->choosing.count == known)
      budget = needed * fmax(first_share * first_share * limit / worst, 0.25);
  }
  plumb_summarize_choice(summary, s, c->layers, results);
}

const char *plumb_spend_error_budget(plumb_builder *b, MlirModule module,
                                     const plumb_budget_request *request) {
  plumb_sample_sets sets = plumb_bind_samples(b, request->options, module);
  chooser c = {b, request, module, plumb_find_layers(b, module)};
  for (size_t i = 0; i < c.layers.count; i++) plumb_mark_layer(&c.layers.items[i], PLUMB_LAYER_F32);
  c.offered = PLUMB_NEW(b->arena, plumb_precision_set, c.layers.count);
  plumb_table score_matmuls = find_score_matmuls(&c);
  for (size_t i = 0; i < sets.count; i++) {
    require_float_result(b, sets.items[i].function);
    plumb_search s = {.options = request->options, .set = sets.items[i]};
    form_groups(&c, &s, &score_matmuls);
    PLUMB_PUSH(b->arena, c.searches, s);
  }

  plumb_arena *owner = plumb_arena_within(b->arena);
  MlirModule probe = plumb_make_probe(b, module, c.offered, !request->speeds.is_cpu);
  plumb_model *model = request->open_on_host(request->user, probe, owner);
  plumb_text summary = {.arena = b->arena};
  for (plumb_search *s = c.searches.items; s < c.searches.items + c.searches.count; s++) {
    s->probe = plumb_open_trial(b, owner, model, plumb_get_label(s->set.function));
    s->selection = (plumb_tensor){.type = PLUMB_I64,
                                  .rank = 1,
                                  .shape = {(int64_t)c.layers.count},
                                  .data = PLUMB_NEW(b->arena, int64_t, c.layers.count),
                                  .size = c.layers.count * sizeof(int64_t)};
    choose_for_function(&c, s, &summary);
  }
  plumb_arena_free(owner);
  return plumb_string(&summary);
}
