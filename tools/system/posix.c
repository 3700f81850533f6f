// system.h on POSIX systems.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/text.h"
#include "system/system.h"

static void (*end_process)(const char *message);

static const struct {
  int number;
  const char *message;
  bool is_interrupt;
} fatal_signals[] = {
    {SIGINT, "interrupted", true},
    {SIGQUIT, "interrupted", true},
    {SIGTERM, "terminated", true},
    {SIGHUP, "the terminal was closed", true},
    {SIGALRM, "the time limit was reached", true},
    {SIGXCPU, "the processor time limit was reached", true},
    {SIGBUS, "internal error, or a file was shortened while it was being read (SIGBUS)"},
    {SIGSEGV, "internal error (SIGSEGV); this is a bug in Plumb"},
    {SIGILL, "internal error (SIGILL); this is a bug in Plumb"},
    {SIGFPE, "internal error (SIGFPE); this is a bug in Plumb"},
    {SIGTRAP, "internal error (SIGTRAP); this is a bug in Plumb"},
    {SIGABRT, "internal error (SIGABRT); this is a bug in Plumb"},
};

// MLIR does not check every allocation, and nor can a stack that has to grow.
static bool has_run_out_of_memory(void) {
  enum { PROBE_BYTES = 1 << 18 };
  return errno == ENOMEM || mmap(NULL, PROBE_BYTES, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
}

static void end_on_signal(int number) {
  if ((number == SIGSEGV || number == SIGABRT) && has_run_out_of_memory())
    end_process("out of memory");
  for (size_t i = 0; i < TOOL_COUNT(fatal_signals); i++)
    if (fatal_signals[i].number == number) end_process(fatal_signals[i].message);
}

// The handler has a stack of its own, so that it also runs when the fault is a stack overflow.
static void provide_signal_stack(void) {
  static char memory[1 << 16];
  stack_t stack;
  if (sigaltstack(NULL, &stack) != 0 || !(stack.ss_flags & SS_DISABLE)) return;
  sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = sizeof memory}, NULL);
}

// Otherwise an output file would take a closed stream's number, and receive what is printed. The
// stand-in is open in the wrong direction, so using it still fails.
static void fill_closed_streams(void) {
  for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
    if (fcntl(descriptor, F_GETFD) < 0)
      open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

void tool_system_start(void (*end)(const char *message)) {
  end_process = end;
  fill_closed_streams();
  // Ignored, these two become write errors, which can name the file.
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  provide_signal_stack();
  struct sigaction action = {.sa_handler = end_on_signal, .sa_flags = SA_ONSTACK};
  sigfillset(&action.sa_mask);
  for (size_t i = 0; i < TOOL_COUNT(fatal_signals); i++) {
    struct sigaction previous;
    sigaction(fatal_signals[i].number, NULL, &previous);
    // What nohup ignores stays ignored, and a sanitizer reports a fault better than we do.
    if (previous.sa_handler == SIG_DFL) sigaction(fatal_signals[i].number, &action, NULL);
  }
}

void tool_ignore_interrupts(void) {
  for (size_t i = 0; i < TOOL_COUNT(fatal_signals); i++)
    if (fatal_signals[i].is_interrupt) signal(fatal_signals[i].number, SIG_IGN);
}

bool tool_map_file(int descriptor, tool_bytes *bytes) {
  struct stat status;
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) return false;
  if ((uint64_t)status.st_size > PTRDIFF_MAX) return false;
  void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  *bytes = (tool_bytes){data, (size_t)status.st_size};
  return data != MAP_FAILED;
}

void tool_drop_pages(const void *data, size_t length) {
  size_t into_page = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
  madvise((char *)data - into_page, length + into_page, MADV_DONTNEED);
}

bool tool_is_same_name(const char *first, const char *second) {
#ifdef __APPLE__
  return strcasecmp(first, second) == 0;
#else
  return strcmp(first, second) == 0;
#endif
}

// A symbolic link is written through, not replaced.
const char *tool_real_path(const char *path) {
  char resolved[PATH_MAX];
  if (realpath(path, resolved)) return tool_format("%s", resolved);
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  const char *folder = tool_format("%.*s.", (int)(name - path), path);
  return realpath(folder, resolved) ? tool_format("%s/%s", resolved, name) : path;
}

bool tool_is_same_file(const char *first, const char *second) {
  struct stat a, b;
  return stat(first, &a) == 0 && stat(second, &b) == 0 && S_ISREG(a.st_mode) &&
         a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static mode_t permissions_for(const char *path) {
  struct stat status;
  if (stat(path, &status) == 0) return status.st_mode & 0777;
  mode_t mask = umask(0);
  umask(mask);
  return 0666 & ~mask;
}

FILE *tool_create_file(const char *path, const char *destination) {
  FILE *stream = fopen(path, "wbx");
  if (stream) fchmod(fileno(stream), permissions_for(destination));
  return stream;
}

bool tool_replace_file(const char *path, const char *destination) {
  return rename(path, destination) == 0;
}

bool tool_create_folder(const char *path) { return mkdir(path, 0777) == 0 || errno == EEXIST; }

// Linux's getrusage also counts the process that started this one, from before the exec.
int64_t tool_peak_rss_bytes(void) {
#ifdef __linux__
  if (access("/proc/self/status", R_OK) != 0) return 0;
  tool_bytes status = tool_read_file("/proc/self/status");
  const char *peak = strstr(tool_copy_text(status.data, status.length), "VmHWM:");
  return peak ? 1024 * strtoll(peak + strlen("VmHWM:"), NULL, 10) : 0;
#else
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
#endif
}
