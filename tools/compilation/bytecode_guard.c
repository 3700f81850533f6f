// MLIR's bytecode reader trusts its input. One flipped bit can give a constant a type that has no
// width, which crashes it, or make two attributes refer to each other, which it follows for ever.
// So while it runs, a crash, a failed allocation and a processor time limit all blame the file.
#include "compilation/bytecode_guard.h"

#include <signal.h>
#include <sys/time.h>

#include "cli/process.h"
#include "cli/text.h"
#include "support/fatal.h"
#include "support/printable.h"

// The limit counts processor time, so a busy machine does not reach it sooner. On a Zen 3 core, a
// sound graph of 200,000 operations takes half a second, and weights are read at hundreds of MB/s.
enum { MIN_SECONDS = 3, BYTES_PER_SECOND = 32 << 20 };

static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT, SIGPROF};
static struct sigaction usual_actions[TOOL_COUNT(signals)];
static const char *crashed, *hung, *exhausted;

static void end_on_signal(int number) { tool_end_early(number == SIGPROF ? hung : crashed); }

static void end_on_lack_of_memory(const char *usual_message) {
  (void)usual_message;
  tool_end_early(exhausted);
}

static void limit_processor_time(time_t seconds) {
  setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = seconds}, NULL);
}

static void begin(size_t bytes) {
  struct sigaction action = {.sa_handler = end_on_signal, .sa_flags = SA_ONSTACK};
  sigfillset(&action.sa_mask);
  for (size_t i = 0; i < TOOL_COUNT(signals); i++)
    sigaction(signals[i], &action, &usual_actions[i]);
  plumb_on_fatal(end_on_lack_of_memory);
  limit_processor_time((time_t)(MIN_SECONDS + bytes / BYTES_PER_SECOND));
}

static void end(void) {
  limit_processor_time(0);
  plumb_on_fatal(tool_end_early);
  for (size_t i = 0; i < TOOL_COUNT(signals); i++) sigaction(signals[i], &usual_actions[i], NULL);
}

// A signal handler cannot format a message, so each is made beforehand.
static const char *damage_message(const char *name, const char *symptom) {
  return plumb_make_printable(
      tool_format("%s: the file is damaged%s; fetch or export it again", name, symptom));
}

void tool_guard_bytecode(const char *name) {
  static const plumb_reader_guard guard = {begin, end};
  crashed = damage_message(name, ": MLIR's bytecode reader fails on it");
  hung = damage_message(name, ": MLIR's bytecode reader does not finish reading it");
  exhausted = damage_message(name, ", or else is too large for this machine's memory");
  plumb_set_reader_guard(&guard);
}
