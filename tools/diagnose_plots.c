// The plots of a diagnosis's page. Their size is bounded, however large the model and its results.
#include "diagnose_plots.h"

#include <math.h>
#include <string.h>

#include "cli/text.h"
#include "reference/floats.h"
#include "support/masks.h"
#include "tensor/tensor.h"

enum { WIDTH = 900, LEFT = 70, TOP = 10, PLOT_HEIGHT = 270, MAX_POINTS = 1500 };
enum { MAX_BINS = 100, MAX_MAP_ROWS = 40 };

#define BLUE "#2b62b8"
#define RED "#b3261e"
#define ORANGE "#c9720b"
#define GRID "#e4e7ed"

void tool_put_html(FILE *page, const char *before, const char *text, const char *after) {
  fputs(before, page);
  for (text = tool_printable(text); *text; text++)
    if (*text == '<' || *text == '>' || *text == '&' || *text == '"') fprintf(page, "&#%d;", *text);
    else fputc(*text, page);
  fputs(after, page);
}

// ---- Actual against expected ----

// A panel is a square of CELLS by CELLS dots. Elements that fall on one dot are drawn once.
enum { SIDE = 360, CELLS = 180, PANEL_STEP = 460, TICKS = 5 };
// A mask this many times beyond the other values would squeeze them into one dot.
enum { FAR_MASK = 64 };

typedef struct interval {
  double low, high;
} interval;

typedef struct scatter {
  const double *actual, *expected;
  size_t count;
  double limit;  // An element with a larger magnitude on either side is left out.
} scatter;

static bool is_plotted(const scatter *s, size_t i) {
  return fabs(s->actual[i]) <= s->limit && fabs(s->expected[i]) <= s->limit;
}

static void widen(interval *range, double x) {
  range->low = fmin(range->low, x);
  range->high = fmax(range->high, x);
}

static interval with_margins(interval range) {
  double margin = fmax((range.high - range.low) / 25, fabs(range.high) * 1e-9);
  if (margin < 1e-300) margin = 1;
  return (interval){.low = range.low - margin, .high = range.high + margin};
}

static double share_of(interval range, double x) {
  return (x - range.low) / (range.high - range.low);
}

// The ticks are multiples of 1, 2 or 5 times a power of ten.
static void put_ticks(FILE *page, int left, interval range, bool is_vertical) {
  double rough = (range.high - range.low) / TICKS, unit = pow(10, floor(log10(rough)));
  double step = unit * (rough > 5 * unit ? 10 : rough > 2 * unit ? 5 : 2);
  double first = ceil(range.low / step);
  for (int i = 0; i <= TICKS && (first + i) * step <= range.high; i++) {
    double value = (first + i) * step + 0.0, at = share_of(range, value) * SIDE;
    if (is_vertical)
      fprintf(page,
              "<path d='M%d %.1fh%d' stroke='" GRID
              "'/><text x='%d' y='%.1f' text-anchor='end'>%.4g</text>\n",
              left, TOP + SIDE - at, SIDE, left - 5, TOP + SIDE - at + 4, value);
    else
      fprintf(page,
              "<path d='M%.1f %dv%d' stroke='" GRID
              "'/><text x='%.1f' y='%d' text-anchor='middle'>%.4g</text>\n",
              left + at, TOP, SIDE, left + at, TOP + SIDE + 15, value);
  }
}

static void put_panel(FILE *page, const scatter *s, bool shows_difference, const char *other) {
  interval across = {.low = INFINITY, .high = -INFINITY}, up = {0};
  for (size_t i = 0; i < s->count; i++) {
    if (!is_plotted(s, i)) continue;
    widen(&across, s->expected[i]);
    if (!shows_difference) widen(&across, s->actual[i]);
    widen(&up, s->actual[i] - s->expected[i]);
  }
  across = with_margins(across);
  up = shows_difference ? with_margins(up) : across;
  int left = LEFT + shows_difference * PANEL_STEP;
  put_ticks(page, left, across, false);
  put_ticks(page, left, up, true);
  double equal_at = TOP + SIDE - (shows_difference ? share_of(up, 0) * SIDE : 0);
  fprintf(page, "<path d='M%d %.1fl%d %d' stroke='#8a93a6'/>\n", left, equal_at, SIDE,
          shows_difference ? 0 : -SIDE);
  bool *is_drawn = tool_allocate((size_t)CELLS * CELLS, sizeof *is_drawn);
  fprintf(page,
          "<path stroke='" BLUE
          "' stroke-opacity='.7' stroke-width='%d' stroke-linecap='round' d='",
          s->count > MAX_POINTS ? 3 : 5);
  for (size_t i = 0; i < s->count; i++) {
    if (!is_plotted(s, i)) continue;
    double y = s->actual[i] - (shows_difference ? s->expected[i] : 0);
    int column = (int)(share_of(across, s->expected[i]) * CELLS),
        row = (int)(share_of(up, y) * CELLS);
    if (is_drawn[row * CELLS + column]) continue;
    is_drawn[row * CELLS + column] = true;
    fprintf(page, "M%d %dh0", left + column * SIDE / CELLS + 1,
            TOP + SIDE - row * SIDE / CELLS - 1);
  }
  fprintf(page, "'/>\n<text x='%d' y='%d' text-anchor='middle'>%s</text>", left + SIDE / 2,
          TOP + SIDE + 34, other);
  fprintf(page, "<text transform='translate(%d %d) rotate(-90)' text-anchor='middle'>%s%s</text>\n",
          left - 58, TOP + SIDE / 2, shows_difference ? "actual minus " : "actual",
          shows_difference ? other : "");
}

void tool_plot_scatter(FILE *page, const plumb_diagnosis *d) {
  scatter s = {.actual = d->focus_actual->data,
               .expected = d->focus_expected->data,
               .count = tool_element_count(d->focus_actual),
               .limit = 1e300};
  double ordinary = 0;
  size_t masks = 0, plotted = 0;
  for (size_t i = 0; i < s.count; i++) {
    if (!is_plotted(&s, i)) continue;
    if (plumb_is_mask(s.actual[i]) && plumb_is_mask(s.expected[i])) masks++;
    else ordinary = fmax(ordinary, fmax(fabs(s.actual[i]), fabs(s.expected[i])));
  }
  if (masks && ordinary > 0) s.limit = fmin(s.limit, FAR_MASK * ordinary);
  for (size_t i = 0; i < s.count; i++) plotted += is_plotted(&s, i);
  if (plotted) {
    fputs("<p class=note>Each dot is an element. Equal values lie on the grey line.</p>\n", page);
    const char *other = d->focus_is_reference ? "reference" : "expected";
    fprintf(page, "<svg viewBox='0 0 %d %d' role=img>", WIDTH, TOP + SIDE + 40);
    put_panel(page, &s, false, other);
    put_panel(page, &s, true, other);
    fputs("</svg>\n", page);
  }
  if (plotted < s.count)
    fprintf(page,
            "<p class=note>Masks, infinities and NaNs are left out: %zu of %zu elements.</p>\n",
            s.count - plotted, s.count);
}

// ---- Errors along the graph, on a logarithmic scale ----

typedef struct log_scale {
  int low, high;            // Exponents of ten. What lies beyond them is drawn at the edge.
  const char *name_of_one;  // If set, the line at 1 is red and has this label.
} log_scale;

static double height_of(log_scale scale, double value) {
  double exponent = fmin(fmax(log10(value), scale.low), scale.high);
  return TOP + (scale.high - exponent) * PLOT_HEIGHT / (scale.high - scale.low);
}

static void begin_log_plot(FILE *page, log_scale scale) {
  fprintf(page, "<svg viewBox='0 0 %d %d' role=img>", WIDTH, TOP + PLOT_HEIGHT + 26);
  for (int exponent = scale.low; exponent <= scale.high; exponent++) {
    double y = height_of(scale, pow(10, exponent));
    bool is_named = !exponent && scale.name_of_one;
    fprintf(page, "<path d='M%d %.0fH%d' stroke='%s'/>", LEFT, y, WIDTH, is_named ? RED : GRID);
    const char *edge = exponent == scale.low    ? "&#8804; "
                       : exponent == scale.high ? "&#8805; "
                                                : "";
    fprintf(page, "<text x='%d' y='%.0f' text-anchor='end'>%s%s</text>\n", LEFT - 6, y + 4, edge,
            is_named ? scale.name_of_one : tool_format("%g", pow(10, exponent)));
  }
  int y = TOP + PLOT_HEIGHT + 20;
  fprintf(page,
          "<text x='%d' y='%d'>inputs</text><text x='%d' y='%d' text-anchor='end'>results</text>\n",
          LEFT, y, WIDTH, y);
}

static double position_of(size_t point, size_t points) {
  return LEFT + ((double)point + 0.5) * (WIDTH - LEFT) / (double)points;
}

// The caller ends the title, and the circle.
static void begin_point(FILE *page, double x, double y, double radius, const char *colour,
                        const char *name, const char *node) {
  fprintf(page, "<circle cx='%.1f' cy='%.1f' r='%g' fill='%s'>", x, y, radius, colour);
  tool_put_html(page, "<title>", name, "");
  tool_put_html(page, " (node ", node, ")");
}

typedef enum series { EMULATED, GOLDEN, ACTUAL, SERIES_COUNT } series;
static const char *const series_colours[] = {
    [EMULATED] = ORANGE, [GOLDEN] = "#7a3fb0", [ACTUAL] = BLUE};

static double drift_in(const plumb_value_drift *value, series s) {
  return s == ACTUAL ? value->actual : s == GOLDEN ? value->golden : value->emulated;
}

// If there are more values than points, each point is the worst of the values that it covers.
static bool put_series(FILE *page, const plumb_diagnosis *d, log_scale scale, series s) {
  size_t count = d->drift_count, points = count < MAX_POINTS ? count : MAX_POINTS, drawn = 0;
  for (size_t point = 0; point < points; point++) {
    const plumb_value_drift *worst = NULL;
    for (size_t i = point * count / points; i < (point + 1) * count / points; i++)
      if (drift_in(d->drift[i], s) > (worst ? drift_in(worst, s) : -1)) worst = d->drift[i];
    if (!worst) continue;
    begin_point(page, position_of(point, points), height_of(scale, drift_in(worst, s)),
                points > MAX_POINTS / 4 ? 1.8 : 3, series_colours[s], worst->name, worst->node);
    fprintf(page, ": %.2g</title></circle>\n", drift_in(worst, s));
    drawn++;
  }
  return drawn;
}

static void mark_node(FILE *page, const plumb_diagnosis *d) {
  for (size_t i = 0; d->node && i < d->drift_count; i++) {
    if (strcmp(d->drift[i]->node, d->node) != 0) continue;
    double x = position_of(i, d->drift_count);
    bool is_left = x < WIDTH / 2.0;
    fprintf(page, "<path d='M%.1f %dv%d' stroke='" RED "' stroke-dasharray='2 3'/>", x, TOP,
            PLOT_HEIGHT);
    fprintf(page, "<text x='%.1f' y='%d' text-anchor='%s'>", is_left ? x + 5 : x - 5, TOP + 14,
            is_left ? "start" : "end");
    tool_put_html(page, "", d->node, "</text>\n");
    return;
  }
}

// The relative error of the expected values, which are known only at the results. NaN if unknown.
static double expected_error(const plumb_diagnosis *d) {
  double error = NAN, size = NAN;
  for (size_t i = 0; i < d->figure_count; i++) {
    if (strcmp(d->figures[i]->name, "expected_rms_error") == 0) error = d->figures[i]->value;
    if (strcmp(d->figures[i]->name, "exact_rms") == 0) size = d->figures[i]->value;
  }
  return error / size;
}

void tool_plot_drift(FILE *page, const plumb_diagnosis *d) {
  log_scale scale = {.low = -9, .high = 1};
  begin_log_plot(page, scale);
  const char *labels[] = {
      [EMULATED] = d->emulation, [GOLDEN] = "the golden values", [ACTUAL] = "Plumb"};
  for (series s = 0; s < SERIES_COUNT; s++)
    if (!put_series(page, d, scale, s)) labels[s] = NULL;
  mark_node(page, d);
  double expected = expected_error(d);
  if (!isnan(expected))
    fprintf(page, "<path d='M%d %.1fH%d' stroke='#1c2330' stroke-dasharray='8 5'/>", LEFT,
            height_of(scale, expected), WIDTH);
  fputs("</svg>\n<p class=legend>", page);
  for (int s = SERIES_COUNT; s-- > 0;) {
    if (!labels[s]) continue;
    fprintf(page, "<span><b style='color:%s'>&#9679;</b> ", series_colours[s]);
    tool_put_html(page, "", labels[s], "</span>");
  }
  if (!isnan(expected))
    fprintf(page, "<span><b>- -</b> your expected output (%.2g)</span>", expected);
  fputs("</p>\n", page);
}

static double ratio_of(const plumb_judged_value *value) {
  if (value->error == 0) return 0;
  return value->bound > 0 ? value->error / value->bound : INFINITY;
}

// As with the drift, a point may stand for several values.
void tool_plot_bounds(FILE *page, const plumb_judged_value *const *values, size_t count) {
  log_scale scale = {.low = -6, .high = 3, .name_of_one = "bound"};
  begin_log_plot(page, scale);
  size_t points = count < MAX_POINTS ? count : MAX_POINTS;
  for (size_t point = 0; point < points; point++) {
    const plumb_judged_value *worst = values[point * count / points];
    for (size_t i = point * count / points; i < (point + 1) * count / points; i++)
      if (ratio_of(values[i]) > ratio_of(worst)) worst = values[i];
    begin_point(page, position_of(point, points), height_of(scale, ratio_of(worst)),
                worst->beyond ? 5 : 3, worst->beyond ? RED : BLUE, worst->name, worst->node);
    fprintf(page, ": error %.3g, bound %.3g</title></circle>\n", worst->error, worst->bound);
  }
  fputs("</svg>\n", page);
}

// ---- Where the errors lie ----

double tool_focus_error(const plumb_diagnosis *d, size_t index) {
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
    double error = tool_focus_error(d, i),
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

void tool_plot_heat_maps(FILE *page, const plumb_diagnosis *d) {
  const plumb_tensor *x = d->focus_actual;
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
}
