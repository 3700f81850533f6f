// tasks.h: translates kernels on all cores. No result depends on which thread made it.
#ifndef PLUMB_CODEGEN_TASKS_H
#define PLUMB_CODEGEN_TASKS_H

#include "codegen/llvm.h"
#include "codegen/variant.h"

// Calls run side by side, each with its thread's tools, so it must neither refuse nor use the
// arena. It returns memory from malloc, or NULL if it failed.
typedef plumb_bytes plumb_translator(void *user, size_t task, plumb_llvm_tools *tools);

typedef struct plumb_tasks {
  size_t count;
  // Optional. Calls come one at a time and in order, though from any thread, so it may use the
  // arena. False means that it failed.
  bool (*prepare)(void *user, size_t task);
  plumb_translator *translate;
  void *user;
  plumb_progress progress;  // May be empty.
} plumb_tasks;

// The translations, which the arena takes over. No task begins once one has failed, so the first
// that is NULL is one that did.
plumb_bytes *plumb_run_tasks(plumb_arena *arena, const plumb_tasks *tasks);

#endif
