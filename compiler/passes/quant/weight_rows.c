#include "passes/quant/weight_rows.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "ir/tensor/number.h"
#include "support/fatal.h"
#include "support/parallel.h"

enum { TASK_ELEMENTS = 1 << 15 };  // A task of this size repays starting a thread.

typedef struct row_job {
  plumb_weight_rows from;
  plumb_row_visitor *visit;
  void *user;
  int64_t rows_per_task;
  _Atomic int64_t next_row;
} row_job;

static void visit_range(const row_job *job, int64_t first, int64_t end, int64_t step) {
  plumb_weight_rows from = job->from;
  size_t bytes = (size_t)from.k * sizeof(float);
  float *weights = plumb_need(malloc(bytes));
  for (int64_t row = first; row < end && row < from.rows; row += step) {
    if (from.type == PLUMB_F32)
      memcpy(weights, (const char *)from.data + (size_t)row * bytes, bytes);
    else
      for (int64_t i = 0; i < from.k; i++)
        weights[i] = (float)plumb_number_load(from.type, from.data, row * from.k + i).real;
    job->visit(job->user, row, weights, from.k);
  }
  free(weights);
}

void plumb_visit_rows(plumb_weight_rows from, int64_t step, plumb_row_visitor *visit, void *user) {
  visit_range(&(row_job){.from = from, .visit = visit, .user = user}, 0, from.rows, step);
}

static void *take_tasks(void *shared) {
  row_job *job = shared;
  for (int64_t row; (row = atomic_fetch_add(&job->next_row, job->rows_per_task)) < job->from.rows;)
    visit_range(job, row, row + job->rows_per_task, 1);
  return NULL;
}

void plumb_visit_rows_on_all_cores(plumb_weight_rows from, plumb_row_visitor *visit, void *user) {
  row_job job = {
      .from = from, .visit = visit, .user = user, .rows_per_task = TASK_ELEMENTS / from.k + 1};
  plumb_work_on_all_cores(take_tasks, &job, (size_t)(from.rows / job.rows_per_task));
}
