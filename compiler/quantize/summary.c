#include "quantize/summary.h"

#include <math.h>
#include <string.h>

#include "ir/tensor/entry.h"
#include "support/printable.h"

// A head is a matmul, a bias and perhaps a softmax, which is at most this many operations.
enum { MAX_HEAD_DEPTH = 6 };
// The plan lists every layer, so the summary need not.
enum { MAX_LISTED_LAYERS = 20 };

// Whether x looks like scores of classes, which a normalised embedding or an image does not.
static bool holds_scores(plumb_builder *b, MlirValue x) {
  if (plumb_rank_of(b, x) < 1 || plumb_rank_of(b, x) > 3 ||
      plumb_dim_is(plumb_size_of(b, x, -1), 1))
    return false;
  for (int depth = 0; depth < MAX_HEAD_DEPTH; depth++) {
    MlirOperation op = plumb_producer(plumb_strip_views(b, x));
    plumb_op_kind kind = plumb_kind_of(b, op);
    if (kind != PLUMB_OP_MAP) return kind == PLUMB_OP_CONTRACT || kind == PLUMB_OP_CONV;
    plumb_fn fn = plumb_get_fn(b, op);
    if (fn == PLUMB_MUL || fn == PLUMB_TANH || fn == PLUMB_MAX) return false;
    // A bias may come first.
    x = plumb_operand(
        op, fn == PLUMB_ADD &&
                plumb_maker_of(b, plumb_strip_views(b, plumb_operand(op, 0))) == PLUMB_OP_CONSTANT);
  }
  return false;
}

static MlirValue result_named(MlirOperation function, const char *name) {
  size_t index = 0;
  while (index + 1 < plumb_result_count_of(function) &&
         strcmp(plumb_label_of_result(function, index), name) != 0)
    index++;
  return plumb_operand(mlirBlockGetTerminator(plumb_body(function, 0)), index);
}

static void print_results(plumb_text *text, const plumb_search *s,
                          const plumb_confirmed_result *results) {
  plumb_builder *b = s->probe.b;
  plumb_print(text, "\n  %-11s %-11s %-16s %s\n", "mean error", "worst error", "top-1 agreement",
              "result");
  for (size_t r = 0; r < s->probe.result_count; r++) {
    const char *label = plumb_context_function(s->probe.context)->results[r]->name;
    char *name = plumb_format(b->arena, "%s", label);
    plumb_make_printable(name);
    const char *agreement = "-";
    if (results[r].rows && holds_scores(b, result_named(s->set.function, label)))
      agreement = plumb_format(b->arena, "%zu of %zu", results[r].same_top, results[r].rows);
    plumb_print(text, "  %-11.1e %-11.1e %-16s %s\n", results[r].sum / (double)results[r].samples,
                results[r].worst, agreement, name);
  }
}

static void print_precisions(plumb_text *text, const plumb_search *s) {
  size_t counts[PLUMB_LAYER_PRECISION_COUNT] = {0};
  double work[PLUMB_LAYER_PRECISION_COUNT] = {0}, before = 0, after = 0;
  for (const plumb_layer_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++) {
    counts[g->chosen] += g->layers.count;
    work[g->chosen] += g->costs.in[PLUMB_LAYER_F32];
    before += g->costs.in[PLUMB_LAYER_F32];
    after += g->costs.in[g->chosen];
  }
  if (!(after > 0)) return;
  plumb_print(text, "\n  %-11s %-11s %s\n", "precision", "layers", "share of the work");
  for (int i = 0; i < PLUMB_LAYER_PRECISION_COUNT; i++)
    if (counts[i])
      plumb_print(text, "  %-11s %-11zu %.0f%%\n", plumb_layer_precision_names[i], counts[i],
                  100 * work[i] / before);
  plumb_print(text, "\nThese layers are estimated to run %.1f times as fast as in f32.\n",
              before / after);
}

static const char *reason_to_stay_wide(plumb_builder *b, const plumb_layer_group *g) {
  if (!g->offered) return "no narrower precision is faster";
  int best = __builtin_ctz(g->offered);
  for (int i = best; i < PLUMB_LAYER_PRECISION_COUNT; i++)
    if (g->offered >> i & 1 && g->squared_errors[i] < g->squared_errors[best]) best = i;
  if (isinf(g->squared_errors[best])) return "its error is unknown or unbounded";
  return plumb_format(b->arena, "%s would add %.1e", plumb_layer_precision_names[best],
                      sqrt(g->squared_errors[best]));
}

// Those that the budget kept wide come first.
static void print_wide_layers(plumb_text *text, const plumb_search *s, plumb_layers layers) {
  size_t count = 0;
  for (int could_gain = 1; could_gain >= 0; could_gain--) {
    for (const plumb_layer_group *g = s->groups.items; g < s->groups.items + s->groups.count; g++) {
      if (g->chosen || (g->offered != 0) != could_gain) continue;
      for (size_t i = 0; i < g->layers.count; i++) {
        if (!count++) plumb_print(text, "These were kept wide, in f32:\n");
        if (count <= MAX_LISTED_LAYERS)
          plumb_print(text, "  %-35s %s\n", reason_to_stay_wide(s->probe.b, g),
                      layers.items[g->layers.items[i]].name);
      }
    }
  }
  if (!count) plumb_print(text, "No layer was kept wide.\n");
  if (count > MAX_LISTED_LAYERS)
    plumb_print(text, "  and %zu more, which --save-precision-plan lists\n",
                count - MAX_LISTED_LAYERS);
}

void plumb_summarize_choice(plumb_text *text, const plumb_search *s, plumb_layers layers,
                            const plumb_confirmed_result *results) {
  size_t held_out = s->held_out.count;
  char *function = plumb_format(s->probe.b->arena, "%s", plumb_get_label(s->set.function));
  plumb_make_printable(function);
  plumb_print(text,
              "The precisions of '%s' were chosen on %zu samples, for a relative RMS error of %g.\n"
              "They were confirmed on %zu more:\n",
              function, s->set.samples.count - held_out, s->options->max_error, held_out);
  print_results(text, s, results);
  print_precisions(text, s);
  print_wide_layers(text, s, layers);
}
