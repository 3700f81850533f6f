// Usage: plumb-promises MODULE CHECK...
//
// Holds the runtime to its promises on a real module, through the public interface alone. Each
// caller has its own size for every dynamic dimension. Integer inputs are 0 or 1.
#include <plumb/runtime.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CALLERS = 8, ROUNDS = 12, POOL_THREADS = 3, MOST_INPUTS = 16, PATIENCE_SECONDS = 120 };

typedef struct caller {
  plumb_model *model;
  plumb_tensor inputs[MOST_INPUTS], expected, result;
  size_t input_count;
} caller;

static const char *path;
static caller callers[CALLERS];

static void need(bool condition, const char *message) {
  if (condition) return;
  fprintf(stderr, "%s\n", message);
  _exit(1);
}

static plumb_model *open_with(plumb_options options) {
  plumb_error error;
  plumb_model *model;
  options.size = sizeof options;
  need(plumb_model_open(path, &options, &model, &error) == PLUMB_OK, error.message);
  return model;
}

static plumb_tensor input_like(const plumb_tensor_info *info, int64_t size) {
  plumb_tensor x = {.type = info->type, .rank = info->rank};
  for (uint32_t i = 0; i < x.rank; i++) x.shape[i] = info->shape[i] < 0 ? size : info->shape[i];
  x.size = plumb_tensor_bytes(&x);
  x.data = calloc(1, x.size);
  size_t width = plumb_type_size(x.type);
  for (size_t i = 0; i < x.size / width; i++) {
    if (x.type == PLUMB_F32) ((float *)x.data)[i] = (float)(i * 37 % 101) / 101;
    else ((char *)x.data)[i * width] = (char)(i % 3 != 1);
  }
  return x;
}

// What is expected comes from one caller on one thread.
static void prepare(caller *c, plumb_model *alone, int64_t size) {
  plumb_error error;
  plumb_context *context;
  need(plumb_context_open(alone, NULL, &context, &error) == PLUMB_OK, error.message);
  const plumb_function_info *function = plumb_context_function(context);
  c->input_count = function->input_count;
  need(c->input_count <= MOST_INPUTS && function->result_count == 1, "the model does not suit");
  for (size_t i = 0; i < c->input_count; i++) c->inputs[i] = input_like(function->inputs[i], size);
  need(plumb_context_run(context, c->inputs, c->input_count, &error) == PLUMB_OK, error.message);
  c->expected = c->result = *plumb_context_result(context, 0);
  c->expected.data = memcpy(malloc(c->expected.size), c->expected.data, c->expected.size);
  c->result.data = malloc(c->result.size);
  plumb_context_close(context);
}

static plumb_status try_run(caller *c, plumb_model *model, plumb_error *error) {
  memset(c->result.data, 0xff, c->result.size);
  plumb_status status = plumb_model_run(model, c->inputs, c->input_count, &c->result, 1, error);
  need(status != PLUMB_OK || memcmp(c->result.data, c->expected.data, c->result.size) == 0,
       "the bits differ from those of one thread");
  return status;
}

static void run(caller *c, plumb_model *model) {
  plumb_error error;
  need(try_run(c, model, &error) == PLUMB_OK, error.message);
}

static void *run_rounds(void *c) {
  for (int i = 0; i < ROUNDS; i++) run(c, ((caller *)c)->model);
  return NULL;
}

static void run_at_once(plumb_model **models, size_t count) {
  pthread_t threads[CALLERS];
  for (size_t i = 0; i < CALLERS; i++) {
    callers[i].model = models[i % count];
    need(!pthread_create(&threads[i], NULL, run_rounds, &callers[i]), "no thread starts");
  }
  for (size_t i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
}

static void threads_share_a_model(void) {
  plumb_model *model = open_with((plumb_options){.threads = POOL_THREADS});
  run_at_once(&model, 1);
  plumb_model_close(model);
}

static void models_share_a_pool(void) {
  plumb_pool *pool;
  plumb_pool_options options = {sizeof options, POOL_THREADS};
  need(plumb_pool_open(&options, &pool, NULL) == PLUMB_OK, "no pool opens");
  plumb_model *models[3];
  for (size_t i = 0; i < 3; i++) models[i] = open_with((plumb_options){.pool = pool});
  for (size_t i = 0; i < CALLERS; i++) run(&callers[i], models[i % 3]);
  run_at_once(models, 3);
  for (size_t i = 0; i < 3; i++) plumb_model_close(models[i]);
  plumb_pool_close(pool);
}

// Another thread is running, so the forks find the pool in any state.
static void children_run(void) {
  plumb_model *model = callers[CALLERS - 1].model =
      open_with((plumb_options){.threads = POOL_THREADS});
  pthread_t thread;
  for (size_t i = 0; i < CALLERS; i++) run(&callers[i], model);
  need(!pthread_create(&thread, NULL, run_rounds, &callers[CALLERS - 1]), "no thread starts");
  for (size_t i = 0; i + 1 < CALLERS; i++) {
    pid_t child = fork();
    if (!child) {
      alarm(PATIENCE_SECONDS);
      run(&callers[i], model);
      plumb_model_close(model);
      _exit(0);
    }
    int status = 0;
    need(waitpid(child, &status, 0) == child && status == 0, "a forked child failed");
  }
  pthread_join(thread, NULL);
  plumb_model_close(model);
}

static atomic_size_t allocations, failing_allocation, bytes_held;

static void *allocate(void *user, size_t size, size_t alignment) {
  (void)user;
  if (++allocations == failing_allocation) return NULL;
  bytes_held += size;
  return aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
}

static void release(void *user, void *memory, size_t size) {
  (void)user;
  bytes_held -= size;
  free(memory);
}

static const plumb_options counted = {sizeof counted, .threads = POOL_THREADS,
                                      .allocator = {allocate, release}};

static void repeated_runs_allocate_nothing(void) {
  plumb_model *model = open_with(counted);
  for (size_t i = 0; i < CALLERS; i++) run(&callers[i], model);
  size_t before = allocations;
  for (size_t i = 0; i < 2 * CALLERS; i++) run(&callers[i * 3 % CALLERS], model);
  need(before && allocations == before, "a repeated run allocates");
  plumb_model_close(model);
}

// A run that has found no memory must leave the model fit for the next.
static plumb_status open_run_and_close(void) {
  plumb_error error = {0};
  plumb_model *model;
  plumb_status status = plumb_model_open(path, &counted, &model, &error);
  for (size_t i = 0; status == PLUMB_OK && i < CALLERS; i += CALLERS - 1)
    status = try_run(&callers[i], model, &error);
  need(status == PLUMB_OK || (status == PLUMB_OUT_OF_MEMORY && *error.message), error.message);
  if (model) run(&callers[1], model);
  plumb_model_close(model);
  need(bytes_held == 0, "memory leaks");
  return status;
}

static void each_allocation_may_fail(void) {
  for (failing_allocation = 1;; failing_allocation++) {
    allocations = 0;
    if (open_run_and_close() == PLUMB_OK) break;
  }
  need(allocations < failing_allocation, "a failed allocation went unreported");
  printf("%zu allocations failed in turn\n", (size_t)allocations);
  failing_allocation = 0;
}

static const struct {
  const char *name;
  void (*check)(void);
} checks[] = {{"threads", threads_share_a_model},
              {"pool", models_share_a_pool},
              {"fork", children_run},
              {"repeat", repeated_runs_allocate_nothing},
              {"failures", each_allocation_may_fail},
              {0}};

int main(int argc, char **argv) {
  need(argc > 2, "usage: plumb-promises MODULE CHECK...");
  path = argv[1];
  plumb_model *alone = open_with((plumb_options){.threads = 1});
  for (size_t i = 0; i < CALLERS; i++) prepare(&callers[i], alone, 1 + 2 * (int64_t)i);
  plumb_model_close(alone);
  for (int word = 2; word < argc; word++) {
    size_t i = 0;
    while (checks[i].name && strcmp(checks[i].name, argv[word]) != 0) i++;
    need(checks[i].name != NULL, "there is no such check");
    checks[i].check();
  }
  return 0;
}
