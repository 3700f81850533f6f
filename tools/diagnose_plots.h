// The plots of a diagnosis's page, as inline SVG.
#ifndef PLUMB_TOOLS_DIAGNOSE_PLOTS_H
#define PLUMB_TOOLS_DIAGNOSE_PLOTS_H

#include <plumb/diagnose.h>
#include <stdio.h>

// Writes `text` escaped, between two pieces of markup. Every string of a diagnosis goes through it.
void tool_put_html(FILE *page, const char *before, const char *text, const char *after);

// The focus against what it was compared with, and beside that their difference.
void tool_plot_scatter(FILE *page, const plumb_diagnosis *d);
void tool_plot_drift(FILE *page, const plumb_diagnosis *d);
// Each value's worst error over its bound.
void tool_plot_bounds(FILE *page, const plumb_judged_value *const *values, size_t count);
// The focus's largest error at each index of each axis, and over its last two axes.
void tool_plot_heat_maps(FILE *page, const plumb_diagnosis *d);
double tool_focus_error(const plumb_diagnosis *d, size_t index);

#endif
