#include "quantize/search.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// Sensitivities are measured on as many samples as take about this many multiply-adds, which is ten
// seconds on two cores, and on at least one. A limit in time would make the choice vary.
static const double sensitivity_work = 2.5e12;
// If all layers together add less than this share of the budget, none is measured alone.
static const double negligible_share = 0.25;
// A layer that adds this many budgets on one sample is not measured on more.
static const double hopeless_share = 2;
// An input that is no sample should stay within this many budgets. It is taken to lie within so
// many deviations of the samples' mean, in the logarithm of its error.
static const double unseen_share = 1.5, unseen_deviations = 3;
// Few samples may vary little by chance, so two more with this deviation are assumed.
static const double prior_deviation = 0.2, prior_samples = 2;
enum { MAX_ATTEMPTS = 7 };

static void report(const plumb_search *s, const char *stage, size_t done, size_t total) {
  if (getenv("DBG")) fprintf(stderr, "\n%s %zu: ", stage, done);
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

static double error_on(const plumb_search *s, size_t sample) {
  double e = plumb_measure_error(&s->probe, &s->set.samples.items[sample], &s->selection,
                             s->references[sample], NULL);
  if (getenv("DBG")) fprintf(stderr, "%.1e ", e);
  return e;
}

// The mean over up to `limit` samples. Those that give no error at all did not reach the layer.
static double squared_error(const plumb_search *s, size_t limit) {
  double sum = 0;
  size_t count = 0;
  for (size_t i = 0; i < s->set.samples.count && count < limit; i++) {
    double error = plumb_is_held_out(i) ? 0 : error_on(s, i);
    sum += error * error;
    count += error > 0;
    if (error > hopeless_share * s->options->max_error) break;
  }
  return count ? sum / (double)count : INFINITY;
}

void plumb_measure_sensitivities(plumb_search *s) {
  size_t sample_count = s->set.samples.count;
  s->references = PLUMB_NEW(s->probe.b->arena, plumb_tensor *, sample_count);
  for (size_t i = 0; i < sample_count; i++) {
    report(s, "running the samples in f32", i, sample_count);
    s->references[i] = plumb_reference_results(&s->probe, &s->set.samples.items[i], &s->selection);
  }

  typedef struct trial {
    plumb_layer_group *group;
    int precision;
  } trial;
  PLUMB_LIST(trial) trials = {0};
  double run_cost = 1, negligible = pow(negligible_share * s->options->max_error, 2);
  for (int precision = 0; precision < PLUMB_LAYER_PRECISION_COUNT; precision++) {
    size_t count = choose_for_all(s, precision);
    double together = count ? squared_error(s, 2) : 0;
    for (plumb_layer_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++) {
      if (precision == PLUMB_LAYER_F32) run_cost += g->costs.in[precision];
      if (!offers(g, precision)) continue;
      if (together < negligible && !g->is_conditional)
        g->squared_errors[precision] = together / (double)count;
      else PLUMB_PUSH(s->probe.b->arena, trials, (trial){g, precision});
    }
  }

  (void)choose_for_all(s, PLUMB_LAYER_F32);
  double affordable = sensitivity_work / run_cost / (double)(trials.count + 1);
  size_t limit = (size_t)fmin(fmax(affordable, 1), (double)sample_count);
  for (size_t i = 0; i < trials.count; i++) {
    report(s, "measuring each layer's error", i, trials.count);
    trial t = trials.items[i];
    choose(s, t.group, t.precision);
    t.group->squared_errors[t.precision] = squared_error(s, limit);
    choose(s, t.group, PLUMB_LAYER_F32);
  }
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

// The least budget that the current choice keeps: that of its worst sample, or more if the samples
// vary so much that another input might be far worse.
static double needed_budget(const plumb_search *s) {
  double worst = 0, count = 0, sum = 0, squares = 0;
  for (size_t i = 0; i < s->set.samples.count; i++) {
    double error = plumb_is_held_out(i) ? 0 : error_on(s, i);
    if (error == 0) continue;
    worst = fmax(worst, error);
    count++;
    sum += log(error);
    squares += log(error) * log(error);
  }
  if (worst == 0 || isinf(worst)) return worst;
  double mean = sum / count;
  double scatter = squares - sum * mean + prior_samples * prior_deviation * prior_deviation;
  double deviation = sqrt(scatter / (count - 1 + prior_samples) * (1 + 1 / count));
  return fmax(worst, exp(mean + unseen_deviations * deviation) / unseen_share);
}

double plumb_fit_budget(plumb_search *s, double budget) {
  step_list steps = list_steps(s);
  // The error is nearly proportional to the root of what is spent, so each attempt aims by the last.
  // It stays between the largest allowance that is known to fit and the least that is known not to.
  double fits = 0, fails = INFINITY, allowance = budget * budget, all = spend(s, steps, INFINITY);
  double kept = 0;
  for (size_t attempt = 0; attempt < MAX_ATTEMPTS && allowance > 0; attempt++) {
    report(s, "fitting the error budget", attempt, MAX_ATTEMPTS);
    double spent = spend(s, steps, allowance), needed = needed_budget(s);
    if (needed <= budget) fits = allowance, kept = needed;
    else fails = spent;
    bool is_near = needed > 0.95 * budget || fits > 0.9 * fails;
    if (needed <= budget && (spent == all || is_near)) break;
    allowance = needed > 0 ? spent * pow(0.98 * budget / needed, 2) : 0;
    if (allowance > fits && allowance < fails) continue;
    if (fits > 0) allowance = isinf(fails) ? 2 * fits : sqrt(fits * fails);
    else allowance = fails / 4;
  }
  (void)spend(s, steps, fits);
  return kept;
}
