// machine.c: runs a dispatch on the calling thread. A GPU's thread is a fibre. Each SIMD-group runs
// alone as far as its next barrier, and the last goes first, so a missing barrier shows.
#include <fenv.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "simulator.h"

// The builtins are quicker, and no sanitizer intercepts them, but Clang has them only for x86.
#ifdef __x86_64__
#include <xmmintrin.h>
#define SAVE(place) __builtin_setjmp((void **)(place))
#define RESUME(place) __builtin_longjmp((void **)(place), 1)
static void flush_denormals(void) { _mm_setcsr(_mm_getcsr() | 0x8040); }
#else
#define SAVE(place) _setjmp(place)
#define RESUME(place) _longjmp(place, 1)
static void flush_denormals(void) {
  __asm__ volatile("mrs x9, fpcr; orr x9, x9, 1 << 24; msr fpcr, x9" ::: "x9");
}
#endif

// The odd size keeps the tops of the stacks out of each other's cache sets.
enum { STACK_BYTES = (64 << 10) + 448, POISON = 0xff };

typedef struct fibre {
  jmp_buf place;
  char *stack;
  enum sync_point where;
  unsigned value, mask, answer;
} fibre;

// The lock guards all the rest.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const struct compiled_kernel *kernel;
static struct invocation invocation;
static fibre fibres[MAX_THREADS];
static jmp_buf scheduler;
static sigjmp_buf escape;

__attribute__((noinline, noreturn)) static void resume(jmp_buf place) { RESUME(place); }

__attribute__((noinline)) static void pass(jmp_buf from, jmp_buf to) {
  if (!SAVE(from)) resume(to);
}

static unsigned synchronize(enum sync_point where, unsigned value, unsigned mask) {
  fibre *f = &fibres[invocation.index];
  f->where = where;
  f->value = value;
  f->mask = mask;
  pass(f->place, scheduler);
  return f->answer;
}

static void live(void) {
  for (;;) {
    synchronize(AT_END, 0, 0);
    kernel->run(&invocation);
  }
}

__attribute__((noinline)) static void start(unsigned index) {
  fibre *f = &fibres[invocation.index = index];
  if (!f->stack) f->stack = need(malloc(STACK_BYTES));
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = (stack_t){.ss_sp = f->stack, .ss_size = STACK_BYTES};
  context.uc_link = NULL;
  makecontext(&context, live, 0);
  if (!SAVE(scheduler)) setcontext(&context);
}

// Runs the threads from `begin` to `end` until they stop at something other than a shuffle.
static const char *run_simd_group(unsigned begin, unsigned end) {
  for (;;) {
    for (unsigned i = end; i-- > begin;) pass(scheduler, fibres[invocation.index = i].place);
    for (unsigned i = begin; i < end; i++)
      if (fibres[i].where != fibres[begin].where) return "the threads of a SIMD-group have parted";
    if (fibres[begin].where != AT_SHUFFLE) return NULL;
    for (unsigned i = begin; i < end; i++) {
      unsigned other = i ^ fibres[i].mask;
      fibres[i].answer = other >= begin && other < end ? fibres[other].value : ~0U;
    }
  }
}

static const char *run_in_fibres(unsigned threads) {
  do {
    for (unsigned end = threads, begin; end; end = begin) {
      begin = (end - 1) / SIMD_WIDTH * SIMD_WIDTH;
      const char *fault = run_simd_group(begin, end);
      if (fault) return fault;
      if (fibres[begin].where != fibres[threads - 1].where) return "some threads miss a barrier";
    }
  } while (fibres[0].where != AT_END);
  return NULL;
}

static const char *run_group(const library *code, unsigned threads) {
  size_t shared = (size_t)(kernel->threadgroup_end - kernel->threadgroup_begin);
  if (shared) memset(kernel->threadgroup_begin, POISON, shared);
  if (code->synchronizes) return run_in_fibres(threads);
  for (invocation.index = threads; invocation.index--;) kernel->run(&invocation);
  return NULL;
}

static const char *run_grid(const library *code, MTLSize groups, unsigned threads) {
  for (unsigned i = 0; code->synchronizes && i < threads; i++) start(i);
  const char *fault = NULL;
  for (NSUInteger i = groups.width * groups.height; !fault && i--;) {
    invocation.group[0] = (unsigned)(i % groups.width);
    invocation.group[1] = (unsigned)(i / groups.width);
    fault = run_group(code, threads);
  }
  return fault;
}

static void leave_kernel(int signal) { siglongjmp(escape, signal); }

static const char *run_guarded(const library *code, MTLSize groups, unsigned threads) {
  if (sigsetjmp(escape, true)) return "Caused GPU Address Fault Error";
  return run_grid(code, groups, threads);
}

// Apple's GPUs take denormals for 0.
const char *run_dispatch(const library *code, const unsigned long *buffers, MTLSize groups,
                         unsigned threads) {
  pthread_mutex_lock(&lock);
  kernel = code->kernel;
  invocation.synchronize = synchronize;
  memcpy(invocation.buffers, buffers, sizeof invocation.buffers);
  struct sigaction ours = {.sa_handler = leave_kernel}, theirs;
  fenv_t environment;
  sigaction(SIGSEGV, &ours, &theirs);
  fegetenv(&environment);
  fesetenv(FE_DFL_ENV);
  flush_denormals();
  const char *fault = run_guarded(code, groups, threads);
  fesetenv(&environment);
  sigaction(SIGSEGV, &theirs, NULL);
  pthread_mutex_unlock(&lock);
  return fault;
}
