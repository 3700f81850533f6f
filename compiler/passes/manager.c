#include "passes/manager.h"

#include <string.h>
#include <time.h>

#include "ir/module.h"
#include "ir/text/text.h"

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static bool is_listed(plumb_builder *b, const char *names, const plumb_pass_info *wanted) {
  for (const plumb_pass_info *pass; (pass = plumb_next_pass(b, &names));)
    if (pass == wanted) return true;
  return false;
}

static void write_log(const plumb_pass_manager *manager, const char *text) {
  plumb_builder *b = manager->b;
  plumb_sink log = manager->options->log;
  b->loc = mlirLocationUnknownGet(b->context);
  if (!log.write(log.user, text, strlen(text)))
    plumb_stop(b, PLUMB_IO_ERROR, "the log could not be written");
}

plumb_pass_manager plumb_begin_passes(plumb_builder *b, const plumb_compile_options *options) {
  const char *names = options->disable_passes;
  for (const plumb_pass_info *pass; (pass = plumb_next_pass(b, &names));)
    if (pass->is_required)
      plumb_stop(b, PLUMB_INVALID_ARGUMENT,
                 "the pass '%s' cannot be disabled, since no code can be generated without it",
                 pass->name);
  bool logs = options->flags & PLUMB_COMPILE_TIME_PASSES;
  for (names = options->print_after; plumb_next_pass(b, &names);) logs = true;
  if (logs && !options->log.write)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "printing or timing passes needs a log sink");
  return (plumb_pass_manager){
      .b = b, .options = options, .attention_limits = PLUMB_ANY_QUERY_TILE, .clock = now()};
}

void plumb_count_time(plumb_pass_manager *manager, const char *name) {
  size_t i = 0;
  while (i < manager->timings.count && strcmp(manager->timings.items[i].name, name) != 0) i++;
  if (i == manager->timings.count)
    PLUMB_PUSH(manager->b->arena, manager->timings, (plumb_timing){name});
  double start = manager->clock;
  manager->clock = now();
  manager->timings.items[i].seconds += manager->clock - start;
}

static MlirModule apply(plumb_pass_manager *manager, const plumb_pass_info *pass,
                        MlirModule module) {
  plumb_builder *b = manager->b;
  if (pass->stage == PLUMB_STAGE_DISPATCH)
    return plumb_form_dispatches(b, module, manager->attention_limits);
  if (pass->stage == PLUMB_STAGE_MODULE || pass->stage == PLUMB_STAGE_KERNELS) {
    if (pass->run) pass->run(b, mlirModuleGetOperation(module));
    else plumb_split_k(b, mlirModuleGetOperation(module), manager->split_k);
    return module;
  }
  plumb_op_kind kind =
      pass->stage == PLUMB_STAGE_PROGRAM ? PLUMB_DISPATCH_PROGRAM : PLUMB_OP_FUNCTION;
  PLUMB_EACH_OP(op, mlirModuleGetBody(module)) {
    if (plumb_kind_of(b, op) == kind) pass->run(b, op);
  }
  return module;
}

static void verify(plumb_pass_manager *manager, MlirModule module) {
  plumb_verify_module(manager->b, module);
  plumb_count_time(manager, "(verifying)");
}

MlirModule plumb_run_pass(plumb_pass_manager *manager, MlirModule module,
                          const plumb_pass_info *pass) {
  plumb_builder *b = manager->b;
  const plumb_compile_options *options = manager->options;
  if (is_listed(b, options->disable_passes, pass)) return module;
  module = apply(manager, pass, module);
  plumb_count_time(manager, pass->name);
  if (is_listed(b, options->print_after, pass)) {
    write_log(manager, plumb_format(b->arena, "// ----- After %s -----\n", pass->name));
    write_log(manager, plumb_print_ir(b, &(plumb_ir_file){.module = module},
                                      options->flags & PLUMB_COMPILE_WITH_WEIGHTS));
    plumb_count_time(manager, "(printing)");
  }
  if (manager->verifies_each) verify(manager, module);
  return module;
}

MlirModule plumb_run_passes(plumb_pass_manager *manager, MlirModule module, const char *names) {
  for (const plumb_pass_info *pass; (pass = plumb_next_pass(manager->b, &names));)
    module = plumb_run_pass(manager, module, pass);
  verify(manager, module);
  return module;
}

void plumb_end_passes(plumb_pass_manager *manager) {
  if (!(manager->options->flags & PLUMB_COMPILE_TIME_PASSES)) return;
  double total = 0;
  for (size_t i = 0; i < manager->timings.count; i++) total += manager->timings.items[i].seconds;
  plumb_text text = {.arena = manager->b->arena};
  plumb_print(&text, "%10s %6s  %s\n", "ms", "share", "pass");
  for (size_t i = 0; i < manager->timings.count; i++) {
    plumb_timing t = manager->timings.items[i];
    plumb_print(&text, "%10.2f %5.1f%%  %s\n", t.seconds * 1e3, 100 * t.seconds / total, t.name);
  }
  plumb_print(&text, "%10.2f %5.1f%%  (total)\n", total * 1e3, 100.0);
  write_log(manager, plumb_string(&text));
}
