// pipeline.c: the order of the stages, which no other file knows.
#include "driver/pipeline.h"

#include <llvm-c/blake3.h>
#include <string.h>

#include "codegen/cpu/kernels.h"
#include "dispatch/dispatch.h"
#include "driver/report.h"
#include "ir/module.h"
#include "module/describe.h"
#include "tensor/passes.h"

static plumb_pass *const simplify[] = {
    plumb_merge_duplicates,
    plumb_skip_unread_rows,
    plumb_sink_views,
    plumb_use_integer_products,
    plumb_merge_duplicates,
    plumb_fold_without_widening,
    plumb_sink_views,
    plumb_fold_normalization,
    plumb_fold_requantization,
    plumb_fold_without_widening,
    NULL,
};

static void report_progress(const plumb_settings *settings, const char *stage, size_t done,
                            size_t total) {
  const plumb_compile_options *options = &settings->options;
  if (options->progress) options->progress(options->progress_user, stage, done, total);
}

static void report_kernels(void *settings, size_t done, size_t total) {
  report_progress(settings, "compiling kernels", done, total);
}

static void run_passes(plumb_builder *b, MlirModule module, plumb_pass *const *passes) {
  for (; *passes; passes++) {
    PLUMB_EACH_OP(function, mlirModuleGetBody(module)) { (*passes)(b, function); }
  }
  plumb_verify_module(b, module);
}

// All variants share the weights, so the best processor decides how they are packed.
static void prepare_for_cpu(plumb_builder *b, const plumb_settings *settings, MlirModule tensors) {
  static plumb_pass *const lay_out[] = {plumb_use_winograd,     plumb_expand_convolutions,
                                        plumb_merge_duplicates, plumb_fold_without_widening,
                                        plumb_sink_views,       NULL};
  static plumb_pass *const pack[] = {plumb_pack_contractions, plumb_merge_duplicates,
                                     plumb_fold_constants,    plumb_merge_duplicates,
                                     plumb_arrange_weights,   NULL};
  plumb_pass *narrow[3] = {0}, **next = narrow;
  if (strcmp(settings->options.precision, "bf16") == 0) *next++ = plumb_multiply_in_bf16;
  if (strcmp(settings->machines->architecture, "aarch64") == 0) *next = plumb_multiply_signed_bytes;
  else if (settings->machines->facts.dot_bytes) *next = plumb_multiply_unsigned_bytes;
  run_passes(b, tensors, lay_out);
  run_passes(b, tensors, narrow);
  run_passes(b, tensors, pack);
}

static MlirModule dispatch(plumb_builder *b, MlirModule tensors) {
  MlirModule dispatches = plumb_form_dispatches(b, tensors);
  PLUMB_EACH_OP(program, mlirModuleGetBody(dispatches)) {
    if (plumb_kind_of(b, program) != PLUMB_DISPATCH_PROGRAM) continue;
    plumb_plan_memory(b, program);
    plumb_insert_barriers(b, program);
    const char *hazard = plumb_check_hazards(b, program);
    b->loc = mlirLocationUnknownGet(b->context);
    if (hazard) plumb_stop(b, PLUMB_INTERNAL, "internal error: %s", hazard);
  }
  plumb_verify_module(b, dispatches);
  return dispatches;
}

static plumb_variants generate(plumb_builder *b, const plumb_settings *settings,
                               MlirModule dispatches) {
  plumb_cpu_request request = {settings->machines,
                               settings->machine_count,
                               PLUMB_BACKEND_IMAGE,
                               {report_kernels, (void *)settings}};
  if (settings->emit == PLUMB_EMIT_LLVM) request.form = PLUMB_BACKEND_LLVM;
  if (settings->emit == PLUMB_EMIT_ASM) request.form = PLUMB_BACKEND_ASM;
  plumb_variants variants = {0};
  plumb_generate_cpu_code(b, dispatches, &request, &variants);
  return variants;
}

static const char *listing(plumb_builder *b, const plumb_settings *settings, plumb_variants code) {
  plumb_text text = {.arena = b->arena};
  for (size_t i = 0; i < code.count; i++) {
    const plumb_module_variant *variant = &code.items[i].variant;
    plumb_print(&text, "%s variant %s\n", settings->emit == PLUMB_EMIT_LLVM ? ";" : "//",
                variant->name);
    plumb_append(&text, variant->image.data, variant->image.size);
  }
  return plumb_string(&text);
}

static const char *hash_of(plumb_builder *b, plumb_bytes model) {
  llvm_blake3_hasher hasher;
  uint8_t hash[LLVM_BLAKE3_OUT_LEN];
  llvm_blake3_hasher_init(&hasher);
  llvm_blake3_hasher_update(&hasher, model.data, model.size);
  llvm_blake3_hasher_finalize(&hasher, hash, sizeof hash);
  plumb_text text = {.arena = b->arena};
  plumb_print(&text, "blake3:");
  for (size_t i = 0; i < sizeof hash; i++) plumb_print(&text, "%02x", hash[i]);
  return plumb_string(&text);
}

static void send_report(plumb_builder *b, const plumb_settings *settings, MlirModule dispatches,
                        const plumb_variant_code *code) {
  plumb_sink sink = settings->options.report;
  if (!sink.write) return;
  const char *report = plumb_report_dispatches(b, dispatches, code ? code->calls : NULL);
  b->loc = mlirLocationUnknownGet(b->context);
  if (!sink.write(sink.user, report, strlen(report)))
    plumb_stop(b, PLUMB_IO_ERROR, "the report could not be written");
}

plumb_product plumb_run_pipeline(plumb_builder *b, const plumb_settings *settings,
                                 const plumb_import_request *request, const char *name) {
  report_progress(settings, "importing", 0, 0);
  const char *hash = hash_of(b, request->model);
  plumb_imported imported = plumb_import(b, request);
  MlirModule tensors = imported.module;
  plumb_verify_module(b, tensors);
  if (settings->emit == PLUMB_EMIT_IMPORTED)
    return (plumb_product){.text = plumb_module_text(b, tensors)};

  report_progress(settings, "simplifying", 0, 0);
  run_passes(b, tensors, simplify);
  if (settings->emit == PLUMB_EMIT_TENSOR)
    return (plumb_product){.text = plumb_module_text(b, tensors)};

  report_progress(settings, "packing weights", 0, 0);
  prepare_for_cpu(b, settings, tensors);
  MlirModule dispatches = dispatch(b, tensors);
  plumb_variants code = {0};
  if (settings->emit > PLUMB_EMIT_DISPATCH) code = generate(b, settings, dispatches);
  send_report(b, settings, dispatches, code.items);
  if (!code.count) return (plumb_product){.text = plumb_module_text(b, dispatches)};
  if (settings->emit != PLUMB_EMIT_MODULE)
    return (plumb_product){.text = listing(b, settings, code)};

  report_progress(settings, "writing", 0, 0);
  plumb_module_source source = {tensors, code, settings->options.flags & PLUMB_COMPILE_STRIP};
  plumb_module_description module = plumb_describe_module(b, &source);
  module.compiler_version = PLUMB_VERSION;
  module.compiler_flags = plumb_settings_text(b, settings);
  module.precision = settings->options.precision;
  module.source_name = name;
  module.source_hash = hash;
  module.metadata = imported.metadata.items;
  module.metadata_count = imported.metadata.count;
  return (plumb_product){module};
}
