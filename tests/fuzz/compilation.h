// compilation.h: compiles a fuzzer's input as far as its dispatches. A refusal is fine; a crash, an
// internal error, or much time or memory is not.
#ifndef PLUMB_FUZZ_COMPILATION_H
#define PLUMB_FUZZ_COMPILATION_H

#include <plumb/compiler.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// The compiler calls this when LLVM fails, and libFuzzer would not keep the input.
void _exit(int status) {
  (void)status;
  abort();
}

static _Noreturn void report_finding(const char *finding) {
  (void)fprintf(stderr, "%s\n", finding);
  abort();
}

static bool discard(void *user, const void *data, size_t size) {
  (void)user, (void)data, (void)size;
  return true;
}

// `options` may give flags and a target. Without a target, it is one CPU whatever the host is.
static void compile_to_dispatches(const uint8_t *data, size_t size, plumb_compile_options options) {
  plumb_source source = {sizeof source, .data = data, .length = size};
  options.size = sizeof options;
  if (!options.target) {
    options.triple = "x86_64-linux-gnu";
    options.cpu = "x86-64-v4";
  }
  options.emit = "dispatch";
  plumb_error error;
  if (plumb_compile(&source, &options, (plumb_sink){discard}, &error) == PLUMB_INTERNAL)
    report_finding(error.message);
}

#endif
