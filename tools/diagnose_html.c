// A diagnosis as a page. It starts from the user's mismatch: the verdict, actual against expected
// and the error along the graph. Plumb's checks of itself come last.
#include <inttypes.h>
#include <math.h>

#include "cli/text.h"
#include "diagnose.h"
#include "diagnose_plots.h"
#include "tensor/tensor.h"

enum { MAX_ROWS = 10, MAX_LAYERS = 20, BAR_WIDTH = 160 };

static const char style[] =
    "body{font:15px/1.5 system-ui,sans-serif;max-width:900px;margin:2em auto;padding:0 1em;"
    "color:#1c2330;background:#fff;overflow-wrap:anywhere}"
    "h1{margin-bottom:0}h2{font-size:1.15em;margin-top:2em}.good{color:#17693a}.bad{color:#b3261e}"
    ".note{color:#586174}svg{width:100%;height:auto}svg text{font-size:12px;fill:#586174}"
    "table{border-collapse:collapse;font-variant-numeric:tabular-nums}"
    "td,th{text-align:left;padding:2px 18px 2px 0;border-bottom:1px solid "
    "#dde1e8;vertical-align:top}"
    "th{overflow-wrap:normal}td+td:not(:last-child),.figure{white-space:nowrap}"
    "dl{display:flex;flex-wrap:wrap;gap:8px 40px}dt{color:#586174}dd{margin:0;font-size:1.4em}"
    ".legend{margin:0 0 0 70px;font-size:13px}.legend span{margin-right:22px}"
    ".bar{display:inline-block;height:10px;margin-right:8px;background:#2b62b8}";

static void put_measure(FILE *page, const char *name, const char *value) {
  fprintf(page, "<div><dt>%s<dd>%s</div>\n", name, value);
}

static const char *percentage(double share) {
  return isnan(share) ? "" : tool_format("%.3g%%", 100 * share);
}

static void put_similarity(FILE *page, const plumb_similarity *s) {
  fputs("<dl>", page);
  put_measure(page, "Cosine similarity", tool_format("%.6f", s->cosine));
  if (isfinite(s->sqnr)) {
    put_measure(page, "SQNR", tool_format("%.1f dB", s->sqnr));
    put_measure(page, "Relative RMS difference", tool_format("%.2g", s->relative_error));
  }
  if (!isnan(s->top1))
    put_measure(page, "Top-1 agreement",
                s->rows > 1
                    ? tool_format("%.0f of %" PRId64 " rows", s->top1 * (double)s->rows, s->rows)
                : s->top1 > 0 ? "the same"
                              : "differs");
  if (!isnan(s->top5)) put_measure(page, "Top-5 overlap", percentage(s->top5));
  fputs("</dl>\n", page);
}

static bool has_focus(const plumb_diagnosis *d) {
  return d->focus && tool_element_count(d->focus_actual);
}

static void put_mismatch(FILE *page, const plumb_diagnosis *d) {
  if (d->similarity) put_similarity(page, d->similarity);
  if (!has_focus(d)) return;
  tool_put_html(page,
                d->focus_is_reference ? "<h2>The reference against the actual values of '"
                                      : "<h2>Expected against actual values of '",
                d->focus, "'</h2>");
  tool_plot_scatter(page, d);
}

static void put_drift(FILE *page, const plumb_diagnosis *d) {
  if (!d->drift_count) return;
  fputs(
      "<h2>The error along the graph</h2><p class=note>How far each value is from that of the "
      "model computed in f64, as a share of its RMS. Plumb has a dot for each value that it "
      "stores. "
      "Hover over a dot for its name.</p>\n",
      page);
  tool_plot_drift(page, d);
}

static void put_layers(FILE *page, const plumb_diagnosis *d) {
  if (!d->layer_count) return;
  size_t count = d->layer_count < MAX_LAYERS ? d->layer_count : MAX_LAYERS;
  fprintf(page,
          "<h2>The layers that add the most error</h2><p class=note>The worst %zu of %zu. Each "
          "error is an RMS, as a share of the layer's own values.</p>\n"
          "<table><tr><th>layer<th>error<th>from weights<th>from activations<th>saturated\n",
          count, d->layer_count);
  for (size_t i = 0; i < count; i++) {
    const plumb_layer_error *layer = d->layers[i];
    double share = layer->error > 0 ? layer->error / d->layers[0]->error : 0;
    tool_put_html(page, "<tr><td>", layer->node, "");
    fprintf(page, "<td><span class=bar style='width:%.0fpx'></span>%s<td>%s<td>%s<td>%s\n",
            share * BAR_WIDTH, percentage(layer->error), percentage(layer->weights),
            percentage(layer->activations), percentage(layer->saturated));
  }
  fputs("</table>\n", page);
}

static void put_ruled_out(FILE *page, const plumb_diagnosis *d) {
  if (!d->ruled_out_count) return;
  fputs("<h2>Causes that were ruled out</h2><table>\n", page);
  for (size_t i = 0; i < d->ruled_out_count; i++) {
    tool_put_html(page, "<tr><th>", d->ruled_out[i]->cause, "");
    tool_put_html(page, "<td>", d->ruled_out[i]->reason, "\n");
  }
  fputs("</table>\n", page);
}

static void put_worst_elements(FILE *page, const plumb_diagnosis *d) {
  size_t worst[MAX_ROWS + 1], kept = 0;
  for (size_t i = 0, count = tool_element_count(d->focus_actual); i < count; i++) {
    double error = tool_focus_error(d, i);
    if (error == 0) continue;
    size_t at = kept;
    for (; at && error > tool_focus_error(d, worst[at - 1]); at--) worst[at] = worst[at - 1];
    worst[at] = i;
    kept += kept < MAX_ROWS;
  }
  if (!kept) {
    fputs("<p>No element differs.</p>\n", page);
    return;
  }
  fputs("<table><tr><th>worst elements<th>actual<th>compared with<th>error", page);
  for (size_t i = 0; i < kept; i++)
    fprintf(page, "<tr><td>%s<td>%.9g<td>%.9g<td>%.3g\n",
            tool_coordinates(d->focus_actual, worst[i]),
            ((const double *)d->focus_actual->data)[worst[i]],
            ((const double *)d->focus_expected->data)[worst[i]], tool_focus_error(d, worst[i]));
  fputs("</table>\n", page);
}

static void put_focus(FILE *page, const plumb_diagnosis *d) {
  if (!has_focus(d)) return;
  tool_put_html(page, "<h2>Where the errors lie in '", d->focus, "'</h2>");
  fputs(
      "<p class=note>The largest error at each index of each axis, and then over the last two "
      "axes together. The darkest is the largest of all.</p>\n",
      page);
  tool_plot_heat_maps(page, d);
  put_worst_elements(page, d);
}

static void put_faults(FILE *page, const plumb_judged_value *const *values, size_t count) {
  size_t rows = 0;
  for (size_t i = 0; i < count && rows < MAX_ROWS; i++) {
    if (!values[i]->beyond) continue;
    if (!rows++)
      fputs("<table><tr><th>value<th>node<th>elements over the bound<th>error<th>bound", page);
    tool_put_html(page, "<tr><td>", values[i]->name, "");
    tool_put_html(page, "<td>", values[i]->node, "");
    fprintf(page, "<td>%" PRId64 " of %" PRId64 "<td>%.3g<td>%.3g\n", values[i]->beyond,
            values[i]->count, values[i]->error, values[i]->bound);
  }
  if (rows) fputs("</table>\n", page);
}

static void put_bounds(FILE *page, const char *title, const plumb_judged_value *const *values,
                       size_t count) {
  if (!count) return;
  fprintf(page,
          "<h2>%s</h2><p class=note>Each of the %zu values, in the model's order, is compared with "
          "the reference on the same inputs. The plot shows its worst error over the bound that "
          "rounding can explain.</p>\n",
          title, count);
  tool_plot_bounds(page, values, count);
  put_faults(page, values, count);
}

static void put_figures(FILE *page, const plumb_diagnosis *d) {
  if (!d->figure_count) return;
  fputs("<h2>Evidence</h2><table>\n", page);
  for (size_t i = 0; i < d->figure_count; i++) {
    double value = d->figures[i]->value;
    tool_put_html(page, "<tr><td>", d->figures[i]->description, "<td class=figure>");
    if (value == floor(value) && fabs(value) < 1e12) fprintf(page, "%.0f\n", value);
    else fprintf(page, "%.3g\n", value);
  }
  fputs("</table>\n", page);
}

void tool_print_diagnosis_html(FILE *page, const plumb_diagnosis *d, const char *model) {
  fputs(
      "<!doctype html><html lang=en><meta charset=utf-8>\n"
      "<meta name=viewport content='width=device-width'>\n"
      "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src "
      "'unsafe-inline'\">\n",
      page);
  tool_put_html(page, "<title>Diagnosis of ", model, "</title>");
  fprintf(page, "<style>%s</style>\n<h1 class=%s>%s", style, d->benign ? "good" : "bad",
          d->verdict_name);
  if (tool_verdict_qualifier(d)) tool_put_html(page, " (", tool_verdict_qualifier(d), ")");
  tool_put_html(page, "</h1><p class=note>", model, "</p>\n");
  tool_put_html(page, "<p>", d->explanation, "</p>\n");
  if (d->reproducer) tool_put_html(page, "<p>", d->reproducer->note, "</p>\n");
  put_mismatch(page, d);
  put_drift(page, d);
  put_layers(page, d);
  put_ruled_out(page, d);
  put_focus(page, d);
  put_bounds(page, "The golden values' error against its bound", d->golden_values,
             d->golden_value_count);
  put_bounds(page, "Plumb's error against its bound", d->values, d->value_count);
  put_figures(page, d);
  fputs("</html>\n", page);
}
