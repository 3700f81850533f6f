#include "driver/precisions.h"

#include <stdlib.h>
#include <string.h>

#include "driver/pipeline.h"
#include "ir/tensor/constants.h"
#include "module/writer.h"
#include "quantize/budget.h"
#include "quantize/plan.h"
#include "support/fatal.h"

static void refuse_if(plumb_builder *b, bool is_wrong, const char *sentence) {
  if (is_wrong) plumb_stop(b, PLUMB_INVALID_ARGUMENT, "%s", sentence);
}

void plumb_check_precision_options(plumb_builder *b, const plumb_settings *settings) {
  const plumb_compile_options *o = &settings->options;
  bool chooses = o->max_error != 0;
  refuse_if(b, chooses && !(o->max_error > 0 && o->max_error < 1),
            "--max-error is a relative RMS error between 0 and 1, such as 1e-3");
  refuse_if(b, o->sample_count && !o->samples, "the options' samples are missing");
  refuse_if(b, chooses && o->precision_plan,
            "--max-error chooses a precision plan, and --precision-plan gives one; keep one flag");
  refuse_if(
      b, chooses && !o->sample_count,
      "--max-error needs --samples=DIR, a folder with one .npz of real inputs for each sample");
  refuse_if(b, !chooses && o->sample_count,
            "--samples does nothing without a --max-error above 0, such as 1e-3");
  refuse_if(b, !chooses && !o->precision_plan && o->saved_precision_plan.write,
            "--save-precision-plan does nothing without --max-error");
  if (!chooses && !o->precision_plan) return;
  // Each of these would add an error that was not measured, or take away what is quantised.
  const char *other = settings->target_options.precision != PLUMB_PRECISION_STRICT ? "--precision"
                      : o->external_weights.write ? "--external-weights"
                                                  : NULL;
  const char *flag = chooses ? "--max-error" : "--precision-plan";
  if (other)
    plumb_stop(
        b, PLUMB_INVALID_ARGUMENT,
        "%s gives each layer its own precision and weights, so it cannot be combined with %s", flag,
        other);
  if (settings->emit == PLUMB_EMIT_IMPORTED)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "%s does nothing for --emit=imported; use --emit=tensor",
               flag);
}

typedef struct host {
  plumb_builder *b;
  plumb_settings settings;
} host;

static bool count_bytes(void *total, const void *data, size_t length) {
  (void)data;
  *(size_t *)total += length;
  return true;
}

static bool copy_bytes(void *end, const void *data, size_t length) {
  if (length) memcpy(*(char **)end, data, length);
  *(char **)end += length;
  return true;
}

static void close_model(void *model) { plumb_model_close(model); }

static plumb_model *open_on_host(void *user, MlirModule tensors, plumb_arena *owner) {
  enum { ALIGNMENT = 64 };  // The runtime borrows a module that has this.
  host *h = user;
  plumb_builder *b = h->b;
  plumb_module_description module = plumb_compile_tensors(b, &h->settings, tensors);
  size_t size = 0;
  if (!plumb_write_module(&module, (plumb_sink){count_bytes, &size})) plumb_out_of_memory();
  char *bytes = plumb_need(aligned_alloc(ALIGNMENT, size - size % ALIGNMENT + ALIGNMENT));
  plumb_arena_defer(owner, free, bytes);
  if (!plumb_write_module(&module, (plumb_sink){copy_bytes, (void *)&(char *){bytes}}))
    plumb_out_of_memory();
  plumb_release_constants_in(b, mlirModuleGetOperation(tensors));

  plumb_model *model;
  plumb_error error;
  plumb_options options = {.size = sizeof options, .flags = PLUMB_OPEN_MAP};
  plumb_status status = plumb_model_open_memory(bytes, size, &options, &model, &error);
  b->loc = mlirLocationUnknownGet(b->context);
  if (status != PLUMB_OK)
    plumb_stop(b, status, "--max-error must run the model: %s", error.message);
  plumb_arena_defer(owner, close_model, model);
  return model;
}

// Precisions are chosen for the CPU if the module has it, and else for the first target that has a
// narrow one. A portable module is for every processor, of which this machine's is the likeliest.
static plumb_layer_speeds speeds_for(const plumb_settings *settings, const plumb_settings *here) {
  const plumb_target *chosen = NULL;
  for (size_t i = 0; i < settings->targets.count; i++) {
    const plumb_target *target = settings->targets.items[i];
    if (target == &plumb_cpu_target || (!chosen && target->layer_speeds)) chosen = target;
  }
  if (!chosen) return (plumb_layer_speeds){0};
  const plumb_compile_options *o = &settings->options;
  bool is_portable = (!o->cpu || !*o->cpu || strcmp(o->cpu, "portable") == 0) && !o->cpu_features &&
                     !o->tile_class;
  bool runs_here = settings->target_options.machines->architecture ==
                   here->target_options.machines->architecture;
  return chosen->layer_speeds(is_portable && runs_here ? &here->target_options
                                                       : &settings->target_options);
}

static const char *choose(plumb_builder *b, const plumb_settings *settings, MlirModule tensors) {
  const plumb_compile_options *o = &settings->options;
  plumb_compile_options for_host = {.size = sizeof for_host,
                                    .flags = PLUMB_COMPILE_STRIP,
                                    .cpu = "host",
                                    .disable_passes = o->disable_passes,
                                    .progress = o->progress,
                                    .progress_user = o->progress_user};
  host h = {b, plumb_read_options(b, &for_host)};
  plumb_budget_request request = {o, speeds_for(settings, &h.settings), open_on_host, &h};
  return plumb_spend_error_budget(b, tensors, &request);
}

plumb_precisions plumb_settle_precisions(plumb_builder *b, const plumb_settings *settings,
                                         MlirModule tensors) {
  const plumb_compile_options *o = &settings->options;
  plumb_precisions settled = {.max_error = o->max_error};
  if (o->max_error > 0) settled.summary = choose(b, settings, tensors);
  if (o->precision_plan) {
    plumb_precision_plan plan = plumb_parse_plan(b, o->precision_plan);
    plumb_apply_plan(b, &plan, tensors);
    settled.max_error = plan.max_error;
  }
  settled.plan = plumb_print_plan(b, tensors, settled.max_error);
  return settled;
}
