// The forms in which plumb-diagnose gives a diagnosis.
#ifndef PLUMB_TOOLS_DIAGNOSE_H
#define PLUMB_TOOLS_DIAGNOSE_H

#include <plumb/diagnose.h>
#include <stdio.h>

// What follows the verdict in parentheses, or NULL.
static inline const char *tool_verdict_qualifier(const plumb_diagnosis *d) {
  return d->precision ? d->precision : d->cause;
}

void tool_print_diagnosis(FILE *stream, const plumb_diagnosis *d);
void tool_print_diagnosis_json(FILE *stream, const plumb_diagnosis *d);
// One page that needs no other file and runs no script.
void tool_print_diagnosis_html(FILE *page, const plumb_diagnosis *d, const char *model);

#endif
