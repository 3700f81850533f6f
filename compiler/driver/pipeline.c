// pipeline.c: the order of the stages. What each target puts in them is in ../targets.
#include "driver/pipeline.h"

#include <string.h>

#include "codegen/llvm.h"
#include "driver/models.h"
#include "import/last_position.h"
#include "import/named_weights.h"
#include "import/state.h"
#include "ir/module.h"
#include "module/describe.h"
#include "object/object.h"
#include "passes/manager.h"
#include "program/planning.h"
#include "report/report.h"
#include "targets/split_k_policy.h"

// The passes that suit every target.
static const char simplifications[] =
    "find-caches,unroll-loops,raise-quantization,cse,integer-matmuls,fold-requantization,"
    "cancel-quantize-pairs,narrow-rescales,decompose-quantize,fuse-lookup-tables,cse,raise-topk,"
    "skip-unread-rows,drop-padding-taps,sink-views,cse,sink-dequantize,fit-weights-to-blocks,"
    "fold-constants,sink-views,fold-normalization,fold-constants";

MlirModule plumb_simplify(plumb_pass_manager *passes, MlirModule imported) {
  return plumb_run_passes(passes, imported, simplifications);
}

plumb_split_k_policy plumb_default_split_k_policy(plumb_builder *b) {
  plumb_compile_options options = {.size = sizeof options};
  plumb_settings settings = plumb_read_options(b, &options);
  return plumb_split_k_policy_for(b, &plumb_cuda_target, &settings.target_options);
}

static void report_progress(const plumb_settings *settings, const char *stage, size_t done,
                            size_t total) {
  const plumb_compile_options *options = &settings->options;
  if (options->progress) options->progress(options->progress_user, stage, done, total);
}

static void report_kernels(void *settings, size_t done, size_t total) {
  report_progress(settings, "compiling kernels", done, total);
}

static void limit_kernels(plumb_builder *b, MlirModule dispatches) {
  size_t count = 0;
  PLUMB_EACH_OP(op, mlirModuleGetBody(dispatches)) {
    count += plumb_kind_of(b, op) == PLUMB_DISPATCH_KERNEL;
  }
  b->loc = mlirLocationUnknownGet(b->context);
  plumb_require_kernels(b, count);
}

static void check_hazards(plumb_builder *b, MlirModule dispatches) {
  PLUMB_EACH_OP(program, mlirModuleGetBody(dispatches)) {
    if (plumb_kind_of(b, program) != PLUMB_DISPATCH_PROGRAM) continue;
    const char *hazard = plumb_check_hazards(b, program);
    b->loc = mlirLocationUnknownGet(b->context);
    if (hazard) plumb_stop(b, PLUMB_INTERNAL, "internal error: %s", hazard);
  }
}

static const char *ir_text(plumb_builder *b, const plumb_settings *settings, MlirModule module,
                           plumb_metadata metadata) {
  bool in_full = settings->options.flags & PLUMB_COMPILE_WITH_WEIGHTS;
  return plumb_print_ir(b, &(plumb_ir_file){module, in_full ? metadata : (plumb_metadata){0}},
                        in_full);
}

static void list(plumb_text *text, const char *comment, const plumb_module_variant *variant) {
  plumb_print(text, "%s variant %s\n", comment, variant->name);
  plumb_append(text, variant->image.data, variant->image.size);
}

static void send_report(plumb_builder *b, const plumb_settings *settings, MlirModule dispatches,
                        const char *target, const plumb_kernel_call *calls) {
  plumb_sink sink = settings->options.report;
  if (!sink.write) return;
  const char *report = plumb_report_dispatches(b, dispatches, target, calls);
  b->loc = mlirLocationUnknownGet(b->context);
  if (!sink.write(sink.user, report, strlen(report)))
    plumb_stop(b, PLUMB_IO_ERROR, "the report could not be written");
}

static MlirModule run_steps(plumb_pass_manager *passes, MlirModule module,
                            const plumb_pipeline_step *steps, const plumb_target_options *options) {
  plumb_text names = {.arena = passes->b->arena};
  for (const plumb_pipeline_step *step = steps; step->pass; step++)
    if (!step->applies || step->applies(options))
      plumb_print(&names, "%s%s", names.length ? "," : "", step->pass);
  return plumb_run_passes(passes, module, plumb_string(&names));
}

// On a GPU, the scores of a staged attention lie in shared memory, as words. A CPU's scratch has no
// limit.
static plumb_query_tile_limits attention_limits(const plumb_target *target,
                                                const plumb_target_options *options) {
  if (!target->gpu_capabilities) return PLUMB_ANY_QUERY_TILE;
  plumb_gpu_capabilities gpu = target->gpu_capabilities(options);
  return (plumb_query_tile_limits){.row_length = plumb_gpu_longest_scores(&gpu),
                                   .element_bytes = sizeof(uint32_t)};
}

// Consumes `tensors`, and appends the target's variants, and their text if that is what is wanted.
static void compile_for(plumb_pass_manager *passes, const plumb_settings *settings,
                        const plumb_target *target, MlirModule tensors, plumb_variants *code,
                        plumb_text *text) {
  plumb_builder *b = passes->b;
  size_t shared_remarks = b->remarks.count;  // The next target does not inherit this one's.
  plumb_target_options options = settings->target_options;
  if (!target->has_precision[options.precision]) options.precision = PLUMB_PRECISION_STRICT;
  options.needs_signed_bytes = target->needs_signed_bytes;
  options.progress = (plumb_progress){report_kernels, (void *)settings};
  options.attends_on_tensor_cores = target->attends_on_tensor_cores;
  report_progress(settings, "packing weights", 0, 0);
  passes->attention_limits = attention_limits(target, &options);
  if (target->gpu_capabilities) passes->split_k = plumb_split_k_policy_for(b, target, &options);
  tensors = run_steps(passes, tensors, target->tensor_passes, &options);
  MlirModule dispatches = run_steps(passes, tensors, target->dispatch_passes, &options);
  limit_kernels(b, dispatches);
  check_hazards(b, dispatches);
  plumb_count_time(passes, "(verifying)");
  size_t first = code->count;
  if (settings->emit == PLUMB_EMIT_DISPATCH)
    plumb_print(text, "%s", ir_text(b, settings, dispatches, (plumb_metadata){0}));
  else target->generate(b, &options, dispatches, code);
  plumb_count_time(passes, "(generating code)");
  const char *comment = settings->emit == PLUMB_EMIT_LLVM ? ";" : target->comment;
  for (size_t i = first; settings->emit < PLUMB_EMIT_MODULE && i < code->count; i++)
    list(text, comment, &code->items[i].variant);
  send_report(b, settings, dispatches, target->name, code->count ? code->items[first].calls : NULL);
  b->remarks.count = shared_remarks;
}

static plumb_artifact artifact_of(plumb_builder *b, const plumb_settings *settings,
                                  plumb_module_description module, MlirModule tensors) {
  plumb_artifact artifact = {module};
  plumb_object_request request = {.name = settings->options.name,
                                  .machine = settings->target_options.machines,
                                  .triple = settings->options.triple,
                                  .state_capacity = settings->options.state_capacity};
  b->loc = mlirLocationUnknownGet(b->context);
  if (settings->emit == PLUMB_EMIT_OBJECT)
    artifact.object = plumb_extract_kernels(b, &request, &artifact.module);
  if (settings->emit == PLUMB_EMIT_STANDALONE)
    artifact.object = plumb_make_standalone(b, &request, &module, tensors, &artifact.text);
  return artifact;
}

// Consumes `tensors`. Unless a module is wanted, the description is empty, and `text` gets the
// code.
static plumb_module_description compile_all(plumb_pass_manager *passes,
                                            const plumb_settings *settings, MlirModule tensors,
                                            plumb_text *text) {
  plumb_builder *b = passes->b;
  plumb_variants code = {0};
  if (settings->emit > PLUMB_EMIT_DISPATCH) plumb_prepare_lowering(b->context);
  for (size_t i = 0; i < settings->targets.count; i++) {
    MlirModule own = i + 1 < settings->targets.count ? plumb_copy_module(b, tensors) : tensors;
    compile_for(passes, settings, settings->targets.items[i], own, &code, text);
  }
  if (settings->emit < PLUMB_EMIT_MODULE) return (plumb_module_description){0};
  report_progress(settings, "writing", 0, 0);
  plumb_weight_values named = plumb_end_named_weights(b);
  plumb_module_source compiled = {tensors, code, settings->options.flags & PLUMB_COMPILE_STRIP,
                                  named.parameters, named.count};
  return plumb_describe_module(b, &compiled);
}

plumb_module_description plumb_compile_tensors(plumb_builder *b, const plumb_settings *settings,
                                               MlirModule tensors) {
  plumb_pass_manager passes = plumb_begin_passes(b, &settings->options);
  return compile_all(&passes, settings, tensors, &(plumb_text){.arena = b->arena});
}

static plumb_artifact run_stages(plumb_pass_manager *passes, const plumb_settings *settings,
                                 const plumb_source *source, const char **subject,
                                 plumb_precisions *precisions) {
  plumb_builder *b = passes->b;
  report_progress(settings, "importing", 0, 0);
  bool is_module = settings->emit >= PLUMB_EMIT_MODULE;
  plumb_models imported = plumb_import_models(b, source, &settings->options, is_module, subject);
  MlirModule tensors = imported.module;
  (void)plumb_end_named_weights(b);
  plumb_apply_state_options(b, &settings->options, tensors);
  plumb_check_last_positions(b, &settings->options, tensors);
  if (settings->emit == PLUMB_EMIT_IMPORTED)
    return (plumb_artifact){.text = ir_text(b, settings, tensors, imported.metadata)};

  plumb_count_time(passes, "(importing)");
  report_progress(settings, "simplifying", 0, 0);
  tensors = plumb_simplify(passes, tensors);
  *precisions = plumb_settle_precisions(b, settings, tensors);
  if (precisions->plan) plumb_count_time(passes, "(choosing precisions)");
  tensors = plumb_run_passes(passes, tensors, settings->weight_passes);
  if (settings->emit == PLUMB_EMIT_TENSOR)
    return (plumb_artifact){.text = ir_text(b, settings, tensors, imported.metadata)};

  plumb_text text = {.arena = b->arena};
  plumb_module_description module = compile_all(passes, settings, tensors, &text);
  if (!is_module) return (plumb_artifact){.text = plumb_string(&text)};
  module.compiler_version = PLUMB_VERSION;
  module.compiler_flags = plumb_settings_text(b, settings);
  module.precision = precisions->plan ? "mixed" : settings->options.precision;
  module.precision_plan = precisions->plan;
  module.source_name = imported.file_names;
  module.source_hash = imported.source_hashes;
  module.graph_hash = imported.graph_hashes;
  module.metadata = imported.metadata.items;
  module.metadata_count = imported.metadata.count;
  return artifact_of(b, settings, module, tensors);
}

plumb_artifact plumb_run_pipeline(plumb_builder *b, const plumb_settings *settings,
                                  const plumb_source *source, const char **subject) {
  plumb_pass_manager passes = plumb_begin_passes(b, &settings->options);
  plumb_precisions precisions = {0};
  plumb_artifact artifact = run_stages(&passes, settings, source, subject, &precisions);
  artifact.precisions = precisions;
  plumb_count_time(&passes, "(assembling)");
  plumb_end_passes(&passes);
  return artifact;
}
