#include "driver/targets.h"

#include <string.h>

#include "codegen/cpu/kernels.h"
#include "codegen/msl/msl.h"
#include "codegen/ptx/ptx.h"
#include "codegen/spirv/spirv.h"
#include "dispatch/dispatch.h"
#include "ir/module.h"

void plumb_run_passes(plumb_builder *b, MlirModule module, plumb_pass *const *passes) {
  for (; *passes; passes++) {
    PLUMB_EACH_OP(function, mlirModuleGetBody(module)) { (*passes)(b, function); }
  }
  plumb_verify_module(b, module);
}

static bool has_precision(const plumb_settings *settings, const char *name) {
  return strcmp(settings->options.precision, name) == 0;
}

static plumb_backend_form form_of(const plumb_settings *settings) {
  if (settings->emit >= PLUMB_EMIT_MODULE) return PLUMB_BACKEND_IMAGE;
  return settings->emit == PLUMB_EMIT_LLVM ? PLUMB_BACKEND_LLVM : PLUMB_BACKEND_ASM;
}

static MlirModule dispatch_for_cpu(plumb_builder *b, const plumb_settings *settings,
                                   MlirModule tensors) {
  bool is_arm = strcmp(settings->machines->architecture, "aarch64") == 0;
  plumb_pass *const passes[] = {
      plumb_make_taps_columns,
      plumb_use_winograd,
      plumb_expand_convolutions,
      plumb_merge_duplicates,
      plumb_fold_without_widening,
      plumb_sink_views,
      plumb_split_lone_rows,
      plumb_keep_weights_quantized,
      is_arm ? plumb_multiply_signed_bytes : plumb_multiply_unsigned_bytes,
      has_precision(settings, "bf16") ? plumb_pack_in_bf16 : plumb_pack_contractions,
      plumb_merge_duplicates,
      plumb_fold_constants,
      plumb_merge_duplicates,
      plumb_arrange_weights,
      plumb_pack_before_loops,
      plumb_share_tied_weights,
      NULL};
  plumb_run_passes(b, tensors, passes);
  return plumb_form_dispatches(b, tensors, PLUMB_ANY_BAND);
}

static void generate_for_cpu(plumb_builder *b, const plumb_settings *settings,
                             MlirModule dispatches, plumb_progress progress,
                             plumb_variants *variants) {
  plumb_cpu_request request = {settings->machines, settings->machine_count, form_of(settings),
                               progress};
  plumb_generate_cpu_code(b, dispatches, &request, variants);
}

static MlirModule dispatch_for_gpu(plumb_builder *b, MlirModule tensors, plumb_gpu_facts facts,
                                   plumb_pass *line_up) {
  static plumb_pass *const lay_out[] = {plumb_expand_convolutions,
                                        plumb_merge_duplicates,
                                        plumb_fold_without_widening,
                                        plumb_sink_views,
                                        plumb_join_sibling_products,
                                        plumb_split_long_rows,
                                        NULL};
  plumb_pass *const pack[] = {plumb_multiply_stored_bytes,
                              line_up,
                              plumb_merge_duplicates,
                              plumb_fold_constants,
                              plumb_merge_duplicates,
                              plumb_arrange_weights,
                              NULL};
  plumb_run_passes(b, tensors, lay_out);
  plumb_run_passes(b, tensors, pack);
  plumb_band_limits shared_words = {plumb_gpu_longest_scores(&facts), sizeof(uint32_t)};
  MlirModule dispatches = plumb_form_dispatches(b, tensors, shared_words);
  plumb_fill_margins_early(b, dispatches);
  return dispatches;
}

static MlirModule dispatch_for_cuda(plumb_builder *b, const plumb_settings *settings,
                                    MlirModule tensors) {
  plumb_pass *line_up = plumb_line_up_contractions;
  if (has_precision(settings, "f16")) line_up = plumb_line_up_in_f16;
  if (has_precision(settings, "bf16")) line_up = plumb_line_up_in_bf16;
  return dispatch_for_gpu(b, tensors, plumb_ptx_facts(&(plumb_ptx_request){0}), line_up);
}

static void generate_for_cuda(plumb_builder *b, const plumb_settings *settings,
                              MlirModule dispatches, plumb_progress progress,
                              plumb_variants *variants) {
  plumb_ptx_request request = {settings->cuda_arch, has_precision(settings, "tf32"),
                               form_of(settings), progress};
  plumb_generate_ptx(b, dispatches, &request, variants);
}

static MlirModule dispatch_for_vulkan(plumb_builder *b, const plumb_settings *settings,
                                      MlirModule tensors) {
  plumb_gpu_facts facts = plumb_spirv_facts(&(plumb_spirv_request){settings->is_vulkan_baseline});
  return dispatch_for_gpu(b, tensors, facts, plumb_line_up_contractions);
}

static void generate_for_vulkan(plumb_builder *b, const plumb_settings *settings,
                                MlirModule dispatches, plumb_progress progress,
                                plumb_variants *variants) {
  plumb_spirv_request request = {settings->is_vulkan_baseline, settings->emit < PLUMB_EMIT_MODULE,
                                 progress};
  plumb_generate_spirv(b, dispatches, &request, variants);
}

static MlirModule dispatch_for_metal(plumb_builder *b, const plumb_settings *settings,
                                     MlirModule tensors) {
  (void)settings;
  return dispatch_for_gpu(b, tensors, plumb_msl_facts, plumb_line_up_contractions);
}

static void generate_for_metal(plumb_builder *b, const plumb_settings *settings,
                               MlirModule dispatches, plumb_progress progress,
                               plumb_variants *variants) {
  plumb_generate_msl(b, dispatches, settings->emit < PLUMB_EMIT_MODULE, progress, variants);
}

const plumb_target_stages plumb_stages_of[PLUMB_TARGET_COUNT] = {
    [PLUMB_TARGET_CPU] = {dispatch_for_cpu, generate_for_cpu, "//"},
    [PLUMB_TARGET_CUDA] = {dispatch_for_cuda, generate_for_cuda, "//"},
    [PLUMB_TARGET_VULKAN] = {dispatch_for_vulkan, generate_for_vulkan, ";"},
    [PLUMB_TARGET_METAL] = {dispatch_for_metal, generate_for_metal, "//"},
};
