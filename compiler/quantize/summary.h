// summary.h: what --max-error tells the user about the choice for one function.
#ifndef PLUMB_QUANTIZE_SUMMARY_H
#define PLUMB_QUANTIZE_SUMMARY_H

#include "quantize/search.h"

// One result over the samples that confirmed the choice.
typedef struct plumb_confirmed_result {
  double sum, worst;  // Of its errors.
  size_t samples, rows, same_top;
} plumb_confirmed_result;

void plumb_summarize_choice(plumb_text *text, const plumb_search *s, plumb_layers layers,
                            const plumb_confirmed_result *results);

#endif
