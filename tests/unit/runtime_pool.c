// runtime_pool.c: every item runs once, barriers hold, and nothing hangs.
#define _GNU_SOURCE  // For cpu_set_t.
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "platform/platform.h"
#include "support/draft.h"

enum { LONGEST = 500, PHASES = 24, MODULUS = 1021 };

// Each element depends on a far one, which another thread is likely to have written.
static float stirred(const float *from, int64_t i, int64_t length) {
  return (float)(((int)from[i] * 3 + (int)from[length - 1 - i] + i) % MODULUS);
}

static void stir(KERNEL_PARAMETERS) {
  *(int64_t *)scratch = begin;
  for (int64_t i = begin; i < end; i++)
    ((float *)pointers[0])[i] = stirred(pointers[1], i, integers[0]);
  if (*(volatile int64_t *)scratch != begin || (uintptr_t)scratch % 64) abort();
}

static void stir_whole(KERNEL_PARAMETERS) { stir(pointers, integers, 0, integers[0], scratch); }

// Shared phases, with runs of single-item ones among them.
static void stir_repeatedly(draft *d) {
  uint32_t one = constant(d, 1), eight = constant(d, 8);
  for (int i = 0; i < PHASES; i++) {
    bool whole = i % 7 == 0 || i % 7 == 6;
    uint32_t to = i % 2 ? Y : ARENA, from = i % 2 ? ARENA : Y;
    launch(d, whole ? stir_whole : stir, whole ? one : LENGTH, to, i ? from : X, LENGTH)->scratch =
        eight;
    barrier(d);
  }
}

static bool stirs_correctly(plumb_model *model, int length) {
  float x[LONGEST], y[LONGEST], expected[2][LONGEST];
  for (int i = 0; i < length; i++) x[i] = expected[0][i] = (float)(i + length);
  for (int phase = 0; phase < PHASES; phase++)
    for (int i = 0; i < length; i++)
      expected[!(phase % 2)][i] = stirred(expected[phase % 2], i, length);
  return run_floats(model, x, y, length, NULL) == PLUMB_OK &&
         !memcmp(y, expected[0], (size_t)length * sizeof *y);
}

static void barriers_hold_for_every_thread_count(void **state) {
  stir_repeatedly(*state);
  for (size_t threads = 1; threads <= 9; threads += threads < 4 ? 1 : 5) {
    plumb_model *model = open_draft(*state, threads);
    for (int run = 0; run < 200; run++) {
      if (run % 50 == 0) usleep(3000);  // Long enough for the workers to fall asleep.
      assert_true(stirs_correctly(model, run / 2 * 37 % LONGEST));
    }
    plumb_model_close(model);
  }
}

// Its queues take more than one word of bits, and most of its threads are asleep at any time.
static void barriers_hold_in_a_large_pool(void **state) {
  stir_repeatedly(*state);
  plumb_model *model = open_draft(*state, 70);
  for (int length = 1; length < LONGEST; length += 67) assert_true(stirs_correctly(model, length));
  plumb_model_close(model);
}

static _Atomic uint64_t item_count, item_sum;

// Two sums that an item lost, repeated or misplaced would change.
static void tally(KERNEL_PARAMETERS) {
  item_count += (uint64_t)(end - begin);
  item_sum +=
      ((uint64_t)end * (uint64_t)end - (uint64_t)begin * (uint64_t)begin) * (uint64_t)integers[0];
}

static void each_item_of_a_crowded_phase_runs_once(void **state) {
  draft *d = *state;
  static const int64_t works[] = {1, 5, 0, 1, 1000, 2, (1 << 24) + 1, ((int64_t)1 << 40) + 12345,
                                  3};
  uint64_t count = 0, sum = 0;
  for (uint64_t i = 0; i < 70; i++) {
    uint64_t work = (uint64_t)works[i % COUNT(works)];
    uint32_t factor = constant(d, (int64_t)i + 1);
    launch(d, tally, constant(d, (int64_t)work), ARENA, X, factor);
    count += work;
    sum += work * work * (i + 1);
  }
  plumb_model *model = open_draft(d, 3);
  for (int run = 0; run < 20; run++) {
    item_count = item_sum = 0;
    assert_int_equal(run_floats(model, NULL, NULL, 0, NULL), PLUMB_OK);
    assert_true(item_count == count && item_sum == sum);
  }
  plumb_model_close(model);
}

static atomic_int arrivals, absences;

// Waits until every item is running, each on a thread of its own. The last stays long enough
// for the others to fall asleep.
static void meet(KERNEL_PARAMETERS) {
  if (++arrivals == integers[0]) usleep(5000);
  for (int i = 0; i < 20000 && arrivals < integers[0]; i++) usleep(100);
  absences += arrivals < integers[0];
  volatile float one = 1, tiny = 0x1p-30F, smallest = 0x1p-126F;
  ((float *)pointers[0])[begin] = one + tiny == 1 && one - tiny == 1 && smallest / 2 > 0 ? 1 : 0;
}

static void all_threads_work_in_the_default_float_mode(void **state) {
  launch(*state, meet, LENGTH, Y, X, LENGTH);
  fesetround(FE_UPWARD);
  plumb_model *model = open_draft(*state, 4);
  for (int run = 0; run < 4; run++) {
    float x[4] = {0}, y[4] = {0};
    arrivals = 0;
    feclearexcept(FE_ALL_EXCEPT);
    assert_int_equal(run_floats(model, x, y, 4, NULL), PLUMB_OK);
    assert_int_equal(fetestexcept(FE_ALL_EXCEPT), 0);
    assert_memory_equal(y, ((float[]){1, 1, 1, 1}), sizeof y);
  }
  assert_true(absences < 4);  // The pool may let a thread sleep on, but not in every run.
  volatile float one = 1, tiny = 0x1p-30F;
  assert_true(one + tiny > 1);
  fesetround(FE_TONEAREST);
  plumb_model_close(model);
}

static void *stir_often(void *model) {
  for (int run = 0; run < 100; run++)
    if (!stirs_correctly(model, 100 + run % 3)) return NULL;
  return model;
}

typedef struct lent_call {
  void (*task)(void *);
  void *argument;
} lent_call;

static void *make_lent_call(void *call) {
  ((lent_call *)call)->task(((lent_call *)call)->argument);
  return NULL;
}

static atomic_int loans;

// Lends the caller and `*user` more threads, or if that is negative makes the calls in turn.
static void lend(void *user, size_t threads, void (*task)(void *), void *argument) {
  int more = *(int *)user;
  pthread_t lent[3];
  lent_call call = {task, argument};
  loans++;
  for (int i = 0; i < more; i++) pthread_create(&lent[i], NULL, make_lent_call, &call);
  for (size_t i = 0; i < (more < 0 ? threads : 1); i++) task(argument);
  for (int i = 0; i < more; i++) pthread_join(lent[i], NULL);
}

static void any_number_of_lent_threads_will_do(void **state) {
  draft *d = *state;
  stir_repeatedly(d);
  write_draft(d);
  for (int more = -1; more < 4; more++) {
    plumb_pool_options lending = {
        .size = sizeof lending, .threads = 4, .parallel = lend, .user = &more};
    plumb_options options = {.size = sizeof options};
    assert_int_equal(plumb_pool_open(&lending, &options.pool, NULL), PLUMB_OK);
    plumb_model *model;
    assert_int_equal(plumb_model_open_memory(d->file, d->file_size, &options, &model, NULL),
                     PLUMB_OK);
    loans = 0;
    for (int run = 0; run < 20; run++) assert_true(stirs_correctly(model, 100 + run * 17));
    assert_int_equal(loans, 20);
    plumb_model_close(model);
    plumb_pool_close(options.pool);
  }
}

static void callers_share_models_and_a_pool(void **state) {
  draft *d = *state;
  stir_repeatedly(d);
  write_draft(d);
  plumb_options options = {.size = sizeof options};
  assert_int_equal(plumb_pool_open(NULL, &options.pool, NULL), PLUMB_OK);
  plumb_model *models[2];
  pthread_t callers[6];
  for (int i = 0; i < 2; i++)
    assert_int_equal(plumb_model_open_memory(d->file, d->file_size, &options, &models[i], NULL),
                     PLUMB_OK);
  for (int i = 0; i < 6; i++)
    assert_int_equal(pthread_create(&callers[i], NULL, stir_often, models[i % 2]), 0);
  for (int i = 0; i < 6; i++) {
    void *outcome = NULL;
    pthread_join(callers[i], &outcome);
    assert_non_null(outcome);
  }
  for (int i = 0; i < 2; i++) plumb_model_close(models[i]);
  plumb_pool_close(options.pool);
}

static void child_of_a_fork_runs_and_closes(void **state) {
  stir_repeatedly(*state);
  plumb_model *model = open_draft(*state, 3);
  for (int round = 0; round < 6; round++) {
    assert_true(stirs_correctly(model, 300));
    if (round % 2) usleep(3000);
    pid_t child = fork();
    if (!child) {
      bool correct = stirs_correctly(model, 300) && stirs_correctly(model, 200);
      plumb_model_close(model);
      _exit(!correct);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
  }
  plumb_model_close(model);
}

static plumb_context *to_cancel;

static void cancel(KERNEL_PARAMETERS) { plumb_context_cancel(to_cancel); }

static void cancel_skips_later_launches_and_spares_the_context(void **state) {
  launch(*state, cancel, LENGTH, ARENA, X, ZERO);
  barrier(*state);
  launch(*state, affine, LENGTH, Y, X, ZERO);
  for (size_t threads = 1; threads <= 2; threads++) {
    plumb_model *model = open_draft(*state, threads);
    plumb_context *context = to_cancel = open_context(model, 0);
    float x[4] = {0}, y[4] = {0};
    plumb_tensor input = floats(x, 4), result = floats(y, 4);
    assert_int_equal(plumb_context_run_into(context, &input, 1, &result, 1, NULL), PLUMB_CANCELLED);
    assert_memory_equal(x, y, sizeof x);
    to_cancel = NULL;
    assert_int_equal(plumb_context_run_into(context, &input, 1, &result, 1, NULL), PLUMB_OK);
    assert_true(y[3] == 1);
    plumb_context_close(context);
    plumb_model_close(model);
  }
}

// A temporary folder. Each entry that fills it has a path, and a text unless it is a folder.
typedef struct mock_tree {
  char root[32], paths[16][96];
  size_t count;
} mock_tree;

static mock_tree make_tree(const char *const (*entries)[2], size_t count) {
  mock_tree mock = {.root = "/tmp/plumb-tree-XXXXXX", .count = count};
  assert_non_null(mkdtemp(mock.root));
  for (size_t i = 0; i < count; i++) {
    snprintf(mock.paths[i], sizeof mock.paths[i], "%.31s/%s", mock.root, entries[i][0]);
    if (entries[i][1]) save(mock.paths[i], "w", entries[i][1], strlen(entries[i][1]));
    else mkdir(mock.paths[i], 0700);
  }
  return mock;
}

static void remove_tree(const mock_tree *mock) {
  for (size_t i = mock->count; i--;) remove(mock->paths[i]);
  remove(mock->root);
}

static void quota_is_the_tightest_above_the_group(void **state) {
  (void)state;
  static const char *const tree[][2] = {
      {"a"},
      {"a/b"},
      {"cpu,cpuacct"},
      {"a/cpu.max", "250000 100000\n"},
      {"a/b/cpu.max", "max 100000\n"},
      {"cpu,cpuacct/cpu.cfs_quota_us", "200000\n"},
      {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
      {"v2", "0::/a/b\n"},
      {"v1", "5:memory:/a\n3:cpu,cpuacct:/docker/1f\n"},
      {"free", "0::/\n"},
  };
  mock_tree mock = make_tree(tree, COUNT(tree));
  assert_int_equal(plumb_os_quota(mock.paths[7], mock.root), 3);
  assert_int_equal(plumb_os_quota(mock.paths[8], mock.root), 2);
  assert_int_equal(plumb_os_quota(mock.paths[9], mock.root), SIZE_MAX);
  remove_tree(&mock);
}

#ifdef __linux__
// Bit i of `processors` allows logical processor i.
static size_t performance_cores(const mock_tree *mock, unsigned processors) {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  for (int i = 0; processors >> i; i++)
    if (processors >> i & 1) CPU_SET(i, &allowed);
  return plumb_os_performance_cores(mock->root, &allowed);
}

// Processors 0 and 1 share a core. 2 is a middle core, and 3 a little one. 4, 5 and 7 are Atoms.
static void efficiency_cores_count_only_when_alone(void **state) {
  (void)state;
  static const char *const tree[][2] = {
      {"cpu_atom"},
      {"cpu_atom/cpus", "4-5,7\n"},
      {"system"},
      {"system/cpu"},
      {"system/cpu/cpu1"},
      {"system/cpu/cpu1/topology"},
      {"system/cpu/cpu1/topology/thread_siblings_list", "0-1\n"},
      {"system/cpu/cpu2"},
      {"system/cpu/cpu2/cpu_capacity", "760\n"},
      {"system/cpu/cpu3"},
      {"system/cpu/cpu3/cpu_capacity", "280\n"},
  };
  mock_tree mock = make_tree(tree, COUNT(tree));
  assert_int_equal(performance_cores(&mock, 0xff), 3);
  assert_int_equal(performance_cores(&mock, 0x0e), 2);
  assert_int_equal(performance_cores(&mock, 0x08), 1);
  assert_int_equal(performance_cores(&mock, 0xb0), 3);
  remove_tree(&mock);
}
#endif

int main(void) {
  const struct CMUnitTest tests[] = {
      DRAFT_TEST(barriers_hold_for_every_thread_count),
      DRAFT_TEST(barriers_hold_in_a_large_pool),
      DRAFT_TEST(each_item_of_a_crowded_phase_runs_once),
      DRAFT_TEST(all_threads_work_in_the_default_float_mode),
      DRAFT_TEST(any_number_of_lent_threads_will_do),
      DRAFT_TEST(callers_share_models_and_a_pool),
      DRAFT_TEST(child_of_a_fork_runs_and_closes),
      DRAFT_TEST(cancel_skips_later_launches_and_spares_the_context),
      cmocka_unit_test(quota_is_the_tightest_above_the_group),
#ifdef __linux__
      cmocka_unit_test(efficiency_cores_count_only_when_alone),
#endif
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
