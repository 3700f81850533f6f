#include "quantize/search.h"

#include <math.h>
#include <stdlib.h>

#include "quantize/variations.h"

// Sensitivities get this many multiply-adds, which is ten seconds on two cores, or MIN_RUNS runs of
// a larger model. That decides how many samples each layer is measured on, or else how many layers
// are measured at once. A limit in time would make the choice vary.
static const double sensitivity_work = 2.5e12;
enum { MIN_RUNS = 150 };
// Variations of the samples get this many, and the most sensitive few are kept.
static const double variation_work = 1e12;
enum { MAX_VARIATIONS = 48, KEPT_VARIATIONS = 3 };
// One may have a result near zero, so it counts for at most this many times the worst sample.
static const double max_outlier = 4;
// A sample whose error is this many times the median is an outlier.
static const double outlier_ratio = 2;
enum { NEIGHBOURS = 3 };  // On each side of a layer.
// The probe takes about as long as this many multiply-adds to read a selection and branch on it.
static const double selection_cost = 1e6;
// If all layers together add less than this share of the budget, none is measured alone.
static const double negligible_share = 0.25;
// A layer that adds this many budgets on one sample is not measured on more.
static const double hopeless_share = 2;
// All but one in so many other inputs should stay within 1.5 budgets.
static const double unseen_share = 1.5, unseen_inputs = 200;
// Few samples may vary little by chance, so two more are assumed that lie this far above the
// median, in the logarithm of their errors.
static const double prior_excess = 0.15, prior_samples = 2;
// The error of a result of a few numbers varies so much by chance that a fit predicts far too much.
static const double max_extrapolation = 2;
// A choice that needs this share of the budget is good enough. The errors of a sample vary by
// chance from choice to choice, so more attempts would mostly find luck.
static const double near_share = 0.85;
// While no choice has fitted, the attempts go on up to the second number.
enum { USUAL_ATTEMPTS = 6, MAX_ATTEMPTS = 12 };

static void report(const plumb_search *s, const char *stage, size_t done, size_t total) {
  if (s->options->progress) s->options->progress(s->options->progress_user, stage, done, total);
}

static bool offers(const plumb_layer_group *group, int precision) {
  return group->offered >> precision & 1;
}

static void choose(const plumb_search *s, plumb_layer_group *group, int precision) {
  group->chosen = (plumb_layer_precision)precision;
  for (size_t i = 0; i < group->layers.count; i++)
    ((int64_t *)s->selection.data)[group->layers.items[i]] = precision;
}

// Gives this precision to each group that offers it, and f32 to the others. Returns how many do.
static size_t choose_for_all(const plumb_search *s, int precision) {
  size_t count = 0;
  for (plumb_layer_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++) {
    choose(s, g, offers(g, precision) ? precision : PLUMB_LAYER_F32);
    count += offers(g, precision);
  }
  return count;
}

static double error_on(const plumb_search *s, const plumb_measured_input *input) {
  return plumb_measure_error(&s->probe, &input->sample, &s->selection, input->reference, NULL);
}

typedef struct ranked_sample {
  size_t index;
  double error;
} ranked_sample;

typedef PLUMB_LIST(ranked_sample) sample_list;

static int by_falling_error(const void *x, const void *y) {
  const ranked_sample *a = x, *b = y;
  if (a->error != b->error) return a->error > b->error ? -1 : 1;
  return a->index < b->index ? -1 : 1;
}

// The errors of the current choice on the inputs that it is made with, from the largest down.
static sample_list ranked_samples(const plumb_search *s) {
  sample_list samples = {0};
  for (size_t i = 0; i < s->choosing.count; i++)
    PLUMB_PUSH(s->probe.b->arena, samples, (ranked_sample){i, error_on(s, &s->choosing.items[i])});
  if (samples.count) qsort(samples.items, samples.count, sizeof *samples.items, by_falling_error);
  return samples;
}

static bool has_outlier(sample_list samples) {
  return samples.count &&
         samples.items[0].error > outlier_ratio * samples.items[samples.count / 2].error;
}

// The mean over up to `limit` samples. Those that give no error at all did not reach the layer. An
// outlier alone limits a choice, and the other samples would hide which layers it is sensitive to.
static double squared_error(const plumb_search *s, sample_list samples, size_t limit) {
  if (has_outlier(samples)) limit = 1;
  double sum = 0;
  size_t count = 0;
  for (size_t i = 0; i < samples.count && count < limit; i++) {
    double error = error_on(s, &s->choosing.items[samples.items[i].index]);
    sum += error * error;
    count += error > 0;
    if (error > hopeless_share * s->options->max_error) break;
  }
  return count ? sum / (double)count : INFINITY;
}

// One group in one precision.
typedef struct candidate {
  plumb_layer_group *group;
  int precision;
} candidate;

typedef struct candidate_list {
  PLUMB_LIST(candidate) all;
  // From the most sensitive down, since those limit a choice. Each has its errors in all precisions
  // over their medians, added in squares: one alone may be small by chance.
  sample_list samples;
} candidate_list;

static void add_sensitivities(sample_list totals, sample_list ranked) {
  double median = ranked.items[ranked.count / 2].error;
  if (!(median > 0 && isfinite(median))) return;
  for (const ranked_sample *x = ranked.items; x < ranked.items + ranked.count; x++)
    totals.items[x->index].error = hypot(totals.items[x->index].error, x->error / median);
}

static candidate_list candidates_to_measure(const plumb_search *s) {
  plumb_arena *arena = s->probe.b->arena;
  size_t inputs = s->choosing.count;
  candidate_list candidates = {
      .samples = {PLUMB_NEW(arena, ranked_sample, inputs), inputs, inputs}};
  for (size_t i = 0; i < inputs; i++) candidates.samples.items[i].index = i;
  double negligible = pow(negligible_share * s->options->max_error, 2);
  for (int precision = 0; precision < PLUMB_LAYER_PRECISION_COUNT; precision++) {
    size_t count = choose_for_all(s, precision);
    if (!count) continue;
    sample_list samples = ranked_samples(s);
    add_sensitivities(candidates.samples, samples);
    double together = pow(samples.items[0].error, 2);
    for (plumb_layer_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++) {
      if (!offers(g, precision)) continue;
      if (together < negligible && !g->is_conditional)
        g->squared_errors[precision] = together / (double)count;
      else PLUMB_PUSH(arena, candidates.all, (candidate){g, precision});
    }
  }
  qsort(candidates.samples.items, candidates.samples.count, sizeof(ranked_sample),
        by_falling_error);
  (void)choose_for_all(s, PLUMB_LAYER_F32);
  return candidates;
}

// Measures up to `most` neighbours at once, and gives each an equal share of their squared error.
// Returns how many it has taken.
static size_t measure_together(const plumb_search *s, const candidate *first, size_t most,
                               sample_list samples, size_t sample_limit) {
  size_t count = 1;
  while (count < most && first[count].precision == first->precision &&
         !first->group->is_conditional && !first[count].group->is_conditional)
    count++;
  for (size_t i = 0; i < count; i++) choose(s, first[i].group, first->precision);
  double share = squared_error(s, samples, sample_limit) / (double)count;
  for (size_t i = 0; i < count; i++) {
    first[i].group->squared_errors[first->precision] = share;
    choose(s, first[i].group, PLUMB_LAYER_F32);
  }
  return count;
}

// An outlier amplifies errors in one direction, so a layer's error on it is one random draw. A
// choice by those would take the layers that were lucky. So each also gets the mean of its
// neighbours.
static void smooth_errors(plumb_arena *arena, const candidate *all, size_t total) {
  double *smoothed = PLUMB_NEW(arena, double, total);
  for (size_t i = 0; i < total; i++) {
    int precision = all[i].precision;
    double own = all[i].group->squared_errors[precision], sum = 0, count = 0;
    for (size_t k = i > NEIGHBOURS ? i - NEIGHBOURS : 0; k < total && k <= i + NEIGHBOURS; k++) {
      double error = all[k].group->squared_errors[precision];
      if (all[k].precision == precision && isfinite(error)) sum += error, count++;
    }
    smoothed[i] = isfinite(own) ? (own + sum / count) / 2 : own;
  }
  for (size_t i = 0; i < total; i++) all[i].group->squared_errors[all[i].precision] = smoothed[i];
}

// Gives each group the first precision that it offers, which is its most accurate but f32.
static void narrow_all(const plumb_search *s) {
  for (plumb_layer_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++)
    choose(s, g, g->offered ? __builtin_ctz(g->offered) : PLUMB_LAYER_F32);
}

// Variation `index` of all, of which each sample has its first before any has a second. It has no
// reference if it cannot be made or run.
static plumb_measured_input variation(const plumb_search *s, plumb_arena *arena, size_t index) {
  size_t count = s->set.samples.count - s->held_out.count;
  plumb_measured_input varied = {
      plumb_vary_sample(arena, &s->choosing.items[index % count].sample, index / count),
      .is_outlier = true};
  (void)choose_for_all(s, PLUMB_LAYER_F32);
  if (varied.sample.inputs)
    varied.reference = plumb_try_reference_results(&s->probe, arena, &varied.sample, &s->selection);
  return varied;
}

static void add_sensitive_variations(plumb_search *s, double run_cost) {
  plumb_arena *arena = s->probe.b->arena;
  size_t count = (size_t)fmin(fmin(variation_work / run_cost, MAX_VARIATIONS),
                              (double)(PLUMB_VARIATIONS * s->choosing.count));
  sample_list ranked = {0};
  for (size_t i = 0; i < count; i++) {
    report(s, "looking for sensitive inputs", i, count);
    plumb_arena *scratch = plumb_arena_within(arena);
    plumb_measured_input varied = variation(s, scratch, i);
    narrow_all(s);
    if (varied.reference) PLUMB_PUSH(arena, ranked, (ranked_sample){i, error_on(s, &varied)});
    plumb_arena_free(scratch);
  }
  if (ranked.count) qsort(ranked.items, ranked.count, sizeof *ranked.items, by_falling_error);
  for (size_t i = 0; i < ranked.count && i < KEPT_VARIATIONS; i++) {
    plumb_measured_input varied = variation(s, arena, ranked.items[i].index);
    PLUMB_PUSH(arena, s->choosing, varied);
  }
}

static void run_references(plumb_search *s) {
  for (size_t i = 0; i < s->set.samples.count; i++) {
    report(s, "running the samples in f32", i, s->set.samples.count);
    plumb_measured_input input = {s->set.samples.items[i]};
    input.reference = plumb_reference_results(&s->probe, &input.sample, &s->selection);
    if ((i + 1) % PLUMB_MIN_SAMPLES) PLUMB_PUSH(s->probe.b->arena, s->choosing, input);
    else PLUMB_PUSH(s->probe.b->arena, s->held_out, input);
  }
}

void plumb_measure_sensitivities(plumb_search *s) {
  double run_cost = 1;
  for (const plumb_layer_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++)
    run_cost += g->costs.in[PLUMB_LAYER_F32] + selection_cost * (double)g->layers.count;
  run_references(s);
  add_sensitive_variations(s, run_cost);
  candidate_list candidates = candidates_to_measure(s);
  const candidate *all = candidates.all.items;
  size_t total = candidates.all.count;
  double runs_for_each = fmax(sensitivity_work / run_cost, MIN_RUNS) / (double)(total + 1);
  size_t sample_limit = (size_t)fmin(fmax(runs_for_each, 1), (double)s->choosing.count);
  size_t together = (size_t)fmax(1 / runs_for_each, 1);
  for (size_t i = 0; i < total;) {
    report(s, "measuring each layer's error", i, total);
    size_t left = total - i;
    i += measure_together(s, &all[i], together < left ? together : left, candidates.samples,
                          sample_limit);
  }
  if (has_outlier(candidates.samples)) smooth_errors(s->probe.b->arena, all, total);
}

// A move of one group to a faster precision.
typedef struct step {
  plumb_layer_group *group;
  int from, to;
  double added;  // To the squared error.
  double price;  // That, over the time that it saves.
} step;

typedef PLUMB_LIST(step) step_list;

static int by_price(const void *x, const void *y) {
  const step *a = x, *b = y;
  if (a->price != b->price) return a->price < b->price ? -1 : 1;
  if (a->group != b->group) return a->group < b->group ? -1 : 1;
  return a->group->costs.in[a->from] > a->group->costs.in[b->from] ? -1 : 1;
}

// The cheapest move from a precision. Repeating that follows the convex hull of time and error.
static step best_step(plumb_layer_group *g, int from) {
  step best = {.price = INFINITY};
  for (int to = 0; to < PLUMB_LAYER_PRECISION_COUNT; to++) {
    double saved = g->costs.in[from] - g->costs.in[to];
    if (!offers(g, to) || saved <= 0) continue;
    double added = fmax(g->squared_errors[to] - g->squared_errors[from], 0);
    if (added / saved < best.price) best = (step){g, from, to, added, added / saved};
  }
  return best;
}

static step_list list_steps(const plumb_search *s) {
  step_list steps = {0};
  for (plumb_layer_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++) {
    double price = 0;
    for (step next = best_step(g, PLUMB_LAYER_F32); next.group; next = best_step(g, next.to)) {
      price = next.price = fmax(price, next.price);
      PLUMB_PUSH(s->probe.b->arena, steps, next);
    }
  }
  if (steps.count) qsort(steps.items, steps.count, sizeof *steps.items, by_price);
  return steps;
}

// Takes the steps in order, and passes over those that do not fit. Returns what it has spent.
static double spend(const plumb_search *s, step_list steps, double allowance) {
  (void)choose_for_all(s, PLUMB_LAYER_F32);
  double spent = 0;
  for (const step *next = steps.items; next < steps.items + steps.count; next++) {
    if ((int)next->group->chosen != next->from || spent + next->added >= allowance) continue;
    choose(s, next->group, next->to);
    spent += next->added;
  }
  return spent;
}

// The least budget that the current choice keeps: that of its worst input, or more if another
// input might be far worse. Errors have a long tail: one sentence in a hundred gives BERT five
// times its median. So the upper half of them is fitted by a Pareto distribution, with Hill's
// estimator. That hardly notices a single outlier, so an input is also expected as far above the
// worst as the worst is above the median.
static double needed_budget(const plumb_search *s) {
  sample_list all = ranked_samples(s), samples = {0};
  for (size_t i = 0; i < all.count && all.items[i].error > 0; i++)
    if (!s->choosing.items[all.items[i].index].is_outlier)
      PLUMB_PUSH(s->probe.b->arena, samples, all.items[i]);
  if (!samples.count) return 0;
  size_t half = samples.count / 2;
  double worst = samples.items[0].error, median = samples.items[half].error;
  if (isinf(worst)) return worst;
  double excess = prior_samples * prior_excess;
  for (size_t i = 0; i < half; i++) excess += log(samples.items[i].error / median);
  excess /= (double)half + prior_samples;
  double predicted = median * pow(unseen_inputs / 2, excess) / unseen_share;
  predicted = fmax(predicted, worst * worst / median / outlier_ratio);
  return fmax(fmin(predicted, max_extrapolation * worst),
              fmin(all.items[0].error, max_outlier * worst));
}

double plumb_fit_budget(plumb_search *s, double budget) {
  step_list steps = list_steps(s);
  // The error is nearly proportional to the root of what is spent, so each attempt aims by the
  // last. It stays between the largest allowance that is known to fit and the least that is known
  // not to.
  double fits = 0, fails = INFINITY, allowance = budget * budget, all = spend(s, steps, INFINITY);
  double kept = 0;
  for (size_t attempt = 0, end = MAX_ATTEMPTS; attempt < end && allowance > 0; attempt++) {
    report(s, "fitting the error budget", attempt, end);
    double spent = spend(s, steps, allowance), needed = needed_budget(s);
    if (needed <= budget) fits = allowance, kept = needed, end = USUAL_ATTEMPTS;
    else fails = spent;
    bool is_near = needed > near_share * budget || fits > near_share * near_share * fails;
    if (needed <= budget && (spent == all || is_near)) break;
    allowance = needed > 0 ? spent * pow((1 + near_share) / 2 * budget / needed, 2) : 0;
    if (allowance > fits && allowance < fails) continue;
    if (fits > 0) allowance = isinf(fails) ? 2 * fits : sqrt(fits * fails);
    else allowance = fails / 4;
  }
  (void)spend(s, steps, fits);
  return kept;
}
