// compile.c: C++ to a shared library, by Clang. Results are kept on disk, by a hash of what made
// them, since many models share kernels.
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "simulator.h"

// Metal's constants are floats, and even without fast math it may fuse within a statement.
#define FLAGS                                                                                      \
  "-xc++", "-std=c++14", "-O1", "-march=native", "-ffp-contract=on", "-fno-math-errno",            \
      "-cl-single-precision-constant", "-fno-exceptions", "-fno-asynchronous-unwind-tables", "-w", \
      "-ferror-limit=1", "-nostdinc", "-c", "-fPIC", "-I", HEADER_FOLDER

static uint64_t hash(uint64_t sum, const char *text) {
  while (*text) sum = (sum ^ (unsigned char)*text++) * 0x100000001b3;
  return sum;
}

// Standard error goes to the file `log`.
static bool succeeds(const char *const *command, int log) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
  pid_t child = 0;
  int status = posix_spawnp(&child, *command, &actions, NULL, (char *const *)command, environ);
  posix_spawn_file_actions_destroy(&actions);
  require(!status, "%s cannot be run: %s", *command, strerror(status));
  return waitpid(child, &status, 0) == child && !status;
}

// Clang starts twice if it is to link as well.
static bool build(const char *text, const char *math, const char *path, char *log, size_t size) {
  char source[PATH_MAX], code[PATH_MAX + 8], draft[PATH_MAX + 8];
  snprintf(source, sizeof source, "%s/draft-XXXXXX", CACHE_FOLDER);
  mkdir(CACHE_FOLDER, 0777);
  int file = mkostemp(source, O_CLOEXEC);
  require(file >= 0 && dprintf(file, "%s", text) >= 0, "cannot write in %s", CACHE_FOLDER);
  snprintf(draft, sizeof draft, "%s.so", source);
  snprintf(code, sizeof code, "%s.o", source);
  FILE *said = need(tmpfile());
  bool built =
      succeeds((const char *[]){CLANG, math, FLAGS, source, "-o", code, NULL}, fileno(said)) &&
      succeeds((const char *[]){"ld", "-shared", code, "-o", draft, NULL}, fileno(said));
  ssize_t length = pread(fileno(said), log, size - 1, 0);
  log[length > 0 ? length : 0] = '\0';
  fclose(said);
  close(file);
  unlink(source);
  unlink(code);
  return built && !rename(draft, path);
}

void *compile(const char *text, bool fast_math, char *log, size_t size) {
  const char *math = fast_math ? "-ffast-math" : "-fno-fast-math";
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%016" PRIx64 ".so", CACHE_FOLDER,
           hash(hash(hash(0, RECIPE_HASH), math), text));
  if (access(path, R_OK) && !build(text, math, path, log, size)) return NULL;
  void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!handle) snprintf(log, size, "%s", dlerror());
  return handle;
}
