// A diagnosis as a page: the verdict, error against its bound along the graph, and where in one
// tensor the errors lie. Every string that is not a literal goes through put_text.
#include <inttypes.h>
#include <math.h>

#include "cli/text.h"
#include "diagnose.h"
#include "reference/floats.h"
#include "tensor/tensor.h"

enum { WIDTH = 900, LEFT = 70, PLOT_HEIGHT = 270, MAX_POINTS = 1500, MAX_ROWS = 10 };
enum { MIN_EXPONENT = -6, MAX_EXPONENT = 3, MAX_BINS = 100, MAX_MAP_ROWS = 40 };

static const char style[] =
    "body{font:15px/1.5 system-ui,sans-serif;max-width:900px;margin:2em auto;padding:0 1em;"
    "color:#1c2330;background:#fff;overflow-wrap:anywhere}"
    "h1{margin-bottom:0}h2{font-size:1.15em;margin-top:2em}.good{color:#17693a}.bad{color:#b3261e}"
    ".note{color:#586174}svg{width:100%;height:auto}svg text{font-size:12px;fill:#586174}"
    "table{border-collapse:collapse;font-variant-numeric:tabular-nums}"
    "td,th{text-align:left;padding:2px 18px 2px 0;border-bottom:1px solid #dde1e8}";

static void put_text(FILE *page, const char *before, const char *text, const char *after) {
  fputs(before, page);
  for (text = tool_printable(text); *text; text++)
    if (*text == '<' || *text == '>' || *text == '&' || *text == '"') fprintf(page, "&#%d;", *text);
    else fputc(*text, page);
  fputs(after, page);
}

static double ratio_of(const plumb_judged_value *value) {
  if (value->error == 0) return 0;
  return value->bound > 0 ? value->error / value->bound : INFINITY;
}

static double height_of(double exponent) {
  exponent = fmin(fmax(exponent, MIN_EXPONENT), MAX_EXPONENT);
  return 10 + (MAX_EXPONENT - exponent) * PLOT_HEIGHT / (MAX_EXPONENT - MIN_EXPONENT);
}

static void put_grid(FILE *page) {
  for (int exponent = MIN_EXPONENT; exponent <= MAX_EXPONENT; exponent++) {
    double y = height_of(exponent);
    fprintf(page, "<path d='M%d %.0fH%d' stroke='%s'/>", LEFT, y, WIDTH,
            exponent ? "#e4e7ed" : "#b3261e");
    const char *edge = exponent == MIN_EXPONENT   ? "&#8804; "
                       : exponent == MAX_EXPONENT ? "&#8805; "
                                                  : "";
    fprintf(page, "<text x='%d' y='%.0f' text-anchor='end'>%s%s</text>\n", LEFT - 6, y + 4, edge,
            exponent ? tool_format("%g", pow(10, exponent)) : "bound");
  }
}

// If there are more values than points, each point is the worst of the values that it covers.
static void put_plot(FILE *page, const char *title, const plumb_judged_value *const *values,
                     size_t count) {
  if (!count) return;
  fprintf(
      page,
      "<h2>%s</h2><p class=note>Each of the %zu values, in the model's order, is compared with the "
      "reference on the same inputs. The plot shows its worst error over the bound that rounding "
      "can explain. Hover over a point for its name.</p><svg viewBox='0 0 %d %d' role=img>",
      title, count, WIDTH, PLOT_HEIGHT + 20);
  put_grid(page);
  size_t points = count < MAX_POINTS ? count : MAX_POINTS;
  for (size_t point = 0; point < points; point++) {
    const plumb_judged_value *worst = values[point * count / points];
    for (size_t i = point * count / points; i < (point + 1) * count / points; i++)
      if (ratio_of(values[i]) > ratio_of(worst)) worst = values[i];
    fprintf(page, "<circle cx='%.1f' cy='%.1f' r='%d' fill='%s'>",
            LEFT + ((double)point + 0.5) * (WIDTH - LEFT) / (double)points,
            height_of(log10(ratio_of(worst))), worst->beyond ? 5 : 3,
            worst->beyond ? "#b3261e" : "#2b62b8");
    put_text(page, "<title>", worst->name, "");
    put_text(page, " (node ", worst->node, ")");
    fprintf(page, ": error %.3g, bound %.3g</title></circle>\n", worst->error, worst->bound);
  }
  fputs("</svg>\n", page);
}

static void put_faults(FILE *page, const plumb_judged_value *const *values, size_t count) {
  size_t rows = 0;
  for (size_t i = 0; i < count && rows < MAX_ROWS; i++) {
    if (!values[i]->beyond) continue;
    if (!rows++)
      fputs("<table><tr><th>value<th>node<th>elements over the bound<th>error<th>bound", page);
    put_text(page, "<tr><td>", values[i]->name, "");
    put_text(page, "<td>", values[i]->node, "");
    fprintf(page, "<td>%" PRId64 " of %" PRId64 "<td>%.3g<td>%.3g\n", values[i]->beyond,
            values[i]->count, values[i]->error, values[i]->bound);
  }
  if (rows) fputs("</table>\n", page);
}

static double error_at(const plumb_diagnosis *d, size_t index) {
  return plumb_abs_diff(((const double *)d->focus_actual->data)[index],
                        ((const double *)d->focus_expected->data)[index]);
}

// An axis of the tensor that the verdict rests on, with its indices gathered into bins.
typedef struct binned_axis {
  size_t size, stride, bins;
} binned_axis;

static binned_axis binned(const plumb_tensor *x, uint32_t axis, size_t max_bins) {
  binned_axis a = {(size_t)x->shape[axis], 1};
  for (uint32_t i = axis + 1; i < x->rank; i++) a.stride *= (size_t)x->shape[i];
  a.bins = a.size < max_bins ? a.size : max_bins;
  return a;
}

static size_t bin_of(binned_axis a, size_t index) {
  return index / a.stride % a.size * a.bins / a.size;
}

// Each cell shows the largest error among its elements.
static void put_heat_map(FILE *page, const plumb_diagnosis *d, const char *label, binned_axis down,
                         binned_axis across) {
  double *cells = tool_allocate(down.bins * across.bins, sizeof *cells), largest = 0;
  for (size_t i = 0, count = tool_element_count(d->focus_actual); i < count; i++) {
    double error = error_at(d, i),
           *cell = &cells[bin_of(down, i) * across.bins + bin_of(across, i)];
    *cell = fmax(*cell, error);
    if (isfinite(error)) largest = fmax(largest, error);
  }
  size_t height = down.bins > 12 ? 8 : 20, bottom = down.bins * height;
  double width = (double)(WIDTH - LEFT) / (double)across.bins;
  fprintf(page, "<svg viewBox='0 0 %d %zu' role=img shape-rendering=crispEdges>", WIDTH,
          bottom + 24);
  fprintf(page, "<text y='%zu'>%s</text>", bottom / 2 + 4, label);
  for (size_t i = 0; i < down.bins * across.bins; i++) {
    double fraction = cells[i] == 0 ? 0 : fmin(cells[i] / largest, 1);
    fprintf(page, "<rect x='%.1f' y='%zu' width='%.1f' height='%zu' fill='hsl(4,70%%,%.0f%%)'>",
            LEFT + (double)(i % across.bins) * width, i / across.bins * height, width + 0.2, height,
            97 - 62 * fraction);
    fprintf(page, "<title>%.3g</title></rect>\n", cells[i]);
  }
  fprintf(page,
          "<text x='%d' y='%zu'>0</text><text x='%d' y='%zu' text-anchor='end'>%zu</text></svg>",
          LEFT, bottom + 14, WIDTH, bottom + 14, across.size - 1);
}

static void put_worst_elements(FILE *page, const plumb_diagnosis *d) {
  size_t worst[MAX_ROWS + 1], kept = 0;
  for (size_t i = 0, count = tool_element_count(d->focus_actual); i < count; i++) {
    double error = error_at(d, i);
    if (error == 0) continue;
    size_t at = kept;
    for (; at && error > error_at(d, worst[at - 1]); at--) worst[at] = worst[at - 1];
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
            ((const double *)d->focus_expected->data)[worst[i]], error_at(d, worst[i]));
  fputs("</table>\n", page);
}

static void put_focus(FILE *page, const plumb_diagnosis *d) {
  const plumb_tensor *x = d->focus_actual;
  if (!d->focus || !tool_element_count(x)) return;
  put_text(page, "<h2>Where the errors lie in '", d->focus, "'</h2>");
  fputs(
      "<p class=note>The largest error at each index of each axis, and then over the last two "
      "axes together. The darkest is the largest of all.</p>\n",
      page);
  uint32_t axes[PLUMB_MAX_RANK], count = 0;
  for (uint32_t i = 0; i < x->rank; i++) {
    if (x->shape[i] == 1) continue;
    axes[count++] = i;
    put_heat_map(page, d, tool_format("axis %u", i), (binned_axis){1, 1, 1},
                 binned(x, i, MAX_BINS));
  }
  if (count > 1)
    put_heat_map(page, d, tool_format("%u by %u", axes[count - 2], axes[count - 1]),
                 binned(x, axes[count - 2], MAX_MAP_ROWS), binned(x, axes[count - 1], MAX_BINS));
  put_worst_elements(page, d);
}

void tool_print_diagnosis_html(FILE *page, const plumb_diagnosis *d, const char *model) {
  fputs(
      "<!doctype html><html lang=en><meta charset=utf-8>\n"
      "<meta name=viewport content='width=device-width'>\n"
      "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src "
      "'unsafe-inline'\">\n",
      page);
  put_text(page, "<title>Diagnosis of ", model, "</title>");
  fprintf(page, "<style>%s</style>\n<h1 class=%s>%s</h1>", style, d->benign ? "good" : "bad",
          d->verdict_name);
  put_text(page, "<p class=note>", model, "</p>\n");
  put_text(page, "<p>", d->explanation, "</p>\n");
  if (d->reproducer) put_text(page, "<p>", d->reproducer->note, "</p>\n");
  put_plot(page, "Plumb's error against its bound", d->values, d->value_count);
  put_faults(page, d->values, d->value_count);
  put_plot(page, "The golden values' error against its bound", d->golden_values,
           d->golden_value_count);
  put_faults(page, d->golden_values, d->golden_value_count);
  put_focus(page, d);
  if (d->figure_count) fputs("<h2>Evidence</h2><table>\n", page);
  for (size_t i = 0; i < d->figure_count; i++)
    put_text(page, "<tr><td>", d->figures[i]->name,
             tool_format("<td>%.3g\n", d->figures[i]->value));
  fputs(d->figure_count ? "</table></html>\n" : "</html>\n", page);
}
