// Usage: plumb-time-calls MODULE...
//
// Times plumb_model_run on modules that share one pool: each by itself, and then all in turn. The
// inputs are zeros, and a dynamic dimension is 1.
#include <stdio.h>

#include "cli/process.h"
#include "tensor/tensor.h"

enum { TRIALS = 15, TRIAL_MS = 50 };

typedef struct call {
  plumb_model *model;
  plumb_tensor *inputs, *results;
  size_t input_count, result_count;
} call;

static plumb_error error;

static void check(plumb_status status) {
  if (status != PLUMB_OK) tool_fail("%s", error.message);
}

static plumb_tensor *zeros_like(const plumb_tensor_info *const *infos, size_t count) {
  plumb_tensor *tensors = tool_allocate(count, sizeof *tensors);
  for (size_t i = 0; i < count; i++) {
    tensors[i] = (plumb_tensor){infos[i]->type, infos[i]->rank};
    for (uint32_t k = 0; k < infos[i]->rank; k++)
      tensors[i].shape[k] = infos[i]->shape[k] < 0 ? 1 : infos[i]->shape[k];
    tool_tensor_allocate(&tensors[i], infos[i]->name);
  }
  return tensors;
}

static call open_call(const char *path, plumb_pool *pool) {
  plumb_model *model;
  check(plumb_model_open(path, &(plumb_options){sizeof(plumb_options), .pool = pool}, &model,
                         &error));
  const plumb_function_info *f = plumb_model_describe(model)->functions[0];
  return (call){model, zeros_like(f->inputs, f->input_count),
                zeros_like(f->results, f->result_count), f->input_count, f->result_count};
}

static double milliseconds_of(const call *calls, size_t count, size_t rounds) {
  double start = tool_now_ms();
  for (size_t i = 0; i < rounds; i++)
    for (const call *c = calls; c < calls + count; c++)
      check(plumb_model_run(c->model, c->inputs, c->input_count, c->results, c->result_count,
                            &error));
  return tool_now_ms() - start;
}

// The least over several trials, each of enough rounds to outweigh the clock.
static double microseconds_of(const call *calls, size_t count) {
  size_t rounds = 1;
  double least;
  while ((least = milliseconds_of(calls, count, rounds)) < TRIAL_MS) rounds *= 2;
  for (int i = 0; i < TRIALS; i++) {
    double time = milliseconds_of(calls, count, rounds);
    if (time < least) least = time;
  }
  return 1000 * least / (double)rounds;
}

int main(int argc, char **argv) {
  tool_start("plumb-time-calls");
  plumb_pool *pool;
  check(plumb_pool_open(NULL, &pool, &error));
  size_t count = (size_t)argc - 1;
  call *calls = tool_allocate(count, sizeof *calls);
  double sum = 0;
  for (size_t i = 0; i < count; i++) {
    calls[i] = open_call(argv[i + 1], pool);
    double time = microseconds_of(&calls[i], 1);
    printf("%s: %.3f us\n", argv[i + 1], time);
    sum += time;
  }
  if (count > 1) printf("sum: %.3f us\nin turn: %.3f us\n", sum, microseconds_of(calls, count));
  for (size_t i = 0; i < count; i++) plumb_model_close(calls[i].model);
  plumb_pool_close(pool);
  return tool_finish(TOOL_EXIT_SUCCESS);
}
