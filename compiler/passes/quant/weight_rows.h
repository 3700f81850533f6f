// weight_rows.h: a matrix of float weights, read one output channel at a time.
#ifndef PLUMB_PASSES_QUANT_WEIGHT_ROWS_H
#define PLUMB_PASSES_QUANT_WEIGHT_ROWS_H

#include <plumb/runtime.h>
#include <stdint.h>

// It has a row of `k` weights for each output channel. They are f32, f16 or bf16, and finite.
typedef struct plumb_weight_rows {
  plumb_type type;
  const void *data;
  int64_t rows, k;
} plumb_weight_rows;

// It gets a copy of the row's weights, which it may change.
typedef void plumb_row_visitor(void *user, int64_t row, float *weights, int64_t k);
// Visits the rows 0, `step`, 2 * `step` and so on, in order.
void plumb_visit_rows(plumb_weight_rows from, int64_t step, plumb_row_visitor *visit, void *user);
// Visits every row, in any order.
void plumb_visit_rows_on_all_cores(plumb_weight_rows from, plumb_row_visitor *visit, void *user);

#endif
