// quantization_loss.c: whether the expected values are those of the float model that a quantised
// one was made from.
//
// Undoing the quantisation of the activations must bring the results nearer to the expected values,
// and what is left must be no more than the lost digits of the weights explain.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "diagnose/float_model.h"

// What is left may be this many times the effect of moving the weights. That effect is itself
// random, so one that falls short by less than RETRY_FACTOR is drawn again.
enum { FACTOR = 2, FACTOR_FOR_FEW = 4, RETRY_FACTOR = 2, MAX_DRAWS = 3 };
// Most of that randomness is in a common offset and gain. Without those, the effect on ResNet-50's
// logits varies far less, so an error that is spread over many elements gets a tighter limit too.
#define RESIDUAL_FACTOR 1.5
enum { MANY_ELEMENTS = 100 };
// Expected values that are this many times nearer than the float model come from a quantised one.
enum { TOO_NEAR = 4 };
enum { LAYERS_LISTED = 3 };
#define AS_FAR 0.85  // Two distances count as equal if the smaller is this share of the larger.
#define NOTABLE_SATURATION 1e-3

// RMS distances in the ordinary elements of the primary result.
typedef struct evidence {
  double before;       // From the quantised model to the expected values,
  double after;        // and from the model with float activations to them.
  double activations;  // Between those two models.
  double weights;      // The effect of moving the weights.
} evidence;

typedef struct error_shape {
  double residual;  // The RMS that is left once the best offset and gain are taken out.
  double elements;  // How many equal errors it counts for: (Σ e²)² / Σ e⁴.
} error_shape;

// Of the error x - origin.
static error_shape shape_of(plumb_subset s, const plumb_tensor *x, const plumb_tensor *origin) {
  const double *xs = x->data, *ys = origin->data;
  double n = 0, e = 0, y = 0, ee = 0, ey = 0, yy = 0, fourths = 0;
  for (int64_t i = 0, count = plumb_element_count(x); i < count; i++) {
    double error = xs[i] - ys[i];
    if (!plumb_subset_has(s, i) || !isfinite(error)) continue;
    n++;
    e += error;
    y += ys[i];
    ee += error * error;
    ey += error * ys[i];
    yy += ys[i] * ys[i];
    fourths += error * error * error * error;
  }
  if (!(fourths > 0)) return (error_shape){0};
  double covariance = ey - e * y / n, variance = yy - y * y / n;
  double left = ee - e * e / n - (variance > 0 ? covariance * covariance / variance : 0);
  return (error_shape){.residual = sqrt(fmax(left, 0) / n), .elements = ee * ee / fourths};
}

static bool covers(plumb_session *session, const plumb_result_values *a, const plumb_tensor *floats,
                   const plumb_tensor *moved) {
  plumb_subset s = plumb_ordinary_elements(session, a);
  error_shape effect = shape_of(s, moved, floats);
  if (effect.elements >= MANY_ELEMENTS &&
      shape_of(s, &a->theirs, floats).residual > RESIDUAL_FACTOR * effect.residual)
    return false;
  return plumb_is_covered(session, a, floats, moved,
                          effect.elements < PLUMB_FEW_ELEMENTS ? FACTOR_FOR_FEW : FACTOR);
}

// `moved` is NULL if the float activations alone must reproduce the expected values.
static bool covers_all(plumb_session *session, const plumb_tensor *floats,
                       const plumb_tensor *moved) {
  for (size_t i = 0; i < session->result_count; i++) {
    const plumb_result_values *a = &session->results[i];
    if (a->differs && !plumb_reproduces(a, &floats[i]) &&
        !(moved && covers(session, a, &floats[i], &moved[i])))
      return false;
  }
  return true;
}

// Another implementation of the quantised model is as far from the float activations as this one
// is, and at most √2 times that from this one.
static bool may_be_quantized(const evidence *e) {
  return e->after > AS_FAR * e->activations && e->before * AS_FAR < sqrt(2) * e->activations;
}

static bool fits(plumb_session *session, plumb_float_model *model, plumb_float_variant variant,
                 bool only_if_clear, plumb_sketches *sketches, evidence *e) {
  const plumb_result_values *a = session->primary;
  size_t index = (size_t)(a - session->results);
  const plumb_tensor *floats = plumb_run_float_model(session, model, variant, sketches);
  if (!floats) return false;
  plumb_subset s = plumb_ordinary_elements(session, a);
  *e = (evidence){.before = plumb_distance_in(s, &a->theirs, &a->exact).rms,
                  .after = plumb_distance_in(s, &a->theirs, &floats[index]).rms,
                  .activations = plumb_distance_in(s, &a->exact, &floats[index]).rms};
  bool is_many = s.count >= PLUMB_FEW_ELEMENTS;
  bool is_covered = covers_all(session, floats, NULL);
  if (only_if_clear && !is_covered && (!is_many || may_be_quantized(e))) return false;
  // Where the activations make a good part of the difference, undoing that must help.
  if (is_many && e->after >= e->before && e->activations > e->before / 2) return false;
  for (variant.seed = 1; model->has_weights && !is_covered && variant.seed <= MAX_DRAWS;
       variant.seed++) {
    const plumb_tensor *moved = plumb_run_float_model(session, model, variant, NULL);
    if (!moved) return false;
    e->weights = fmax(e->weights, plumb_distance_in(s, &moved[index], &floats[index]).rms);
    is_covered = covers_all(session, floats, moved);
    if (e->after > (is_many ? FACTOR : FACTOR_FOR_FEW) * RETRY_FACTOR * e->weights) break;
  }
  return is_covered && (!is_many || e->before * TOO_NEAR >= hypot(e->activations, e->weights));
}

static void add_figures(plumb_session *session, const evidence *e) {
  plumb_add_figure(session, "float_model_rms_error", e->after,
                   "RMS distance of the expected values from the model with float activations");
  plumb_add_figure(session, "activations_rms_error", e->activations,
                   "RMS effect of quantising the activations");
  if (e->weights > 0)
    plumb_add_figure(session, "weights_rms_error", e->weights,
                     "RMS effect of moving each weight by up to half a step");
}

static void explain_evidence(plumb_session *session, const plumb_float_model *model,
                             const evidence *e) {
  plumb_explain(session, "The model is quantised, and the expected values fit its float original.");
  if (model->has_activations)
    plumb_explain(session,
                  "Leaving the activations in float takes the RMS difference from %.2g to %.2g.",
                  e->before, e->after);
  if (e->weights == 0) return;
  plumb_explain(session, "Rounding the weights causes an RMS error of about %.2g%s.", e->weights,
                model->has_activations ? ", which accounts for the rest"
                                       : plumb_format(session->arena,
                                                      ", and the difference is %.2g. The original "
                                                      "weights are lost, so that size is the only "
                                                      "evidence",
                                                      e->after));
}

static int by_error(const void *left, const void *right) {
  const plumb_layer_error *const *x = left, *const *y = right;
  if ((*x)->error != (*y)->error) return (*x)->error > (*y)->error ? -1 : 1;
  return strcmp((*x)->node, (*y)->node);
}

static void print_layer(plumb_text *text, const plumb_layer_error *layer) {
  plumb_print(text, "'%s' (%.2g%%", layer->node, 100 * layer->error);
  if (isnan(layer->weights)) plumb_print(text, ")");
  else if (layer->weights > layer->activations) plumb_print(text, ", from its weights)");
  else if (layer->saturated < NOTABLE_SATURATION) plumb_print(text, ", from its activations)");
  else plumb_print(text, ", with %.2g%% of its activations saturated)", 100 * layer->saturated);
}

bool plumb_conclude_quantization_loss(plumb_session *session, plumb_layer_errors layers) {
  plumb_diagnosis *d = session->diagnosis;
  if (layers.count) qsort(layers.items, layers.count, sizeof *layers.items, by_error);
  d->layers = (const plumb_layer_error *const *)layers.items;
  d->layer_count = layers.count;
  d->node_count = layers.count < LAYERS_LISTED ? layers.count : LAYERS_LISTED;
  const char **nodes = PLUMB_NEW(session->arena, const char *, d->node_count);
  plumb_text list = {.arena = session->arena};
  for (size_t i = 0; i < d->node_count; i++) {
    nodes[i] = layers.items[i]->node;
    plumb_print(&list, "%s", !i ? "" : i + 1 < d->node_count ? ", " : " and ");
    print_layer(&list, layers.items[i]);
  }
  d->nodes = nodes;
  if (layers.count) {
    d->node = nodes[0];
    plumb_explain(session, "The most error, relative to the layer's own values, is added by %s.",
                  plumb_string(&list));
  }
  return plumb_conclude(session, PLUMB_VERDICT_QUANTIZATION_LOSS);
}

static void rule_out(plumb_session *session, const evidence *e) {
  plumb_rule_out(
      session, "The loss from quantising the model",
      "The expected values are %.2g from the quantised model in RMS, and %.2g from the model with "
      "float activations.%s",
      e->before, e->after,
      e->weights > 0
          ? plumb_format(session->arena, " Rounding the weights explains about %.2g.", e->weights)
          : "");
}

bool plumb_try_quantization_loss(plumb_session *session, bool only_if_clear) {
  if (!session->has_expected || !plumb_is_float(session->primary->actual.type)) return false;
  plumb_float_model model = plumb_build_float_model(session);
  if (!model.tensors.count) return false;
  plumb_sketches *sketches = PLUMB_NEW(session->arena, plumb_sketches, 2);
  evidence e = {0};
  bool clips = !fits(session, &model, (plumb_float_variant){0}, only_if_clear, sketches, &e);
  if (clips) {
    // A quantiser may have dropped a Clip of the float model, and left its work to the saturation.
    evidence unclipped = e;
    plumb_float_variant saturating = {.saturates = true};
    if (only_if_clear || !model.has_activations ||
        !fits(session, &model, saturating, false, ++sketches, &e)) {
      if (!only_if_clear && unclipped.before > 0) rule_out(session, &unclipped);
      return false;
    }
  }
  add_figures(session, &e);
  explain_evidence(session, &model, &e);
  if (model.has_activations)
    plumb_show_drift(session, "the model with float activations", sketches);
  (void)plumb_conclude_quantization_loss(session, plumb_measure_layers(session, &model, clips));
  plumb_explain(session,
                "Keep those layers in float or quantise them more finely, or take the "
                "expected values from the quantised model.");
  return true;
}
