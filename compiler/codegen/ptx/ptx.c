// ptx.c: the CUDA variants. The driver assembles PTX, so the text for sm_80 runs on later GPUs too.
//
// The sm_90 variant adds programmatic dependent launch. It differs only in its `.target` and in one
// instruction, which the sm_80 text carries as a comment, so it is made by editing that text.
// Running LLVM's code generator again would add half to the compile time. Calling a device function
// that each variant defines would change the machine code that ptxas makes around it.
#include "codegen/ptx/ptx.h"

#include <llvm-c/Core.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_TO_OVERLAP = 90 };
enum { MANY_SHARED_WORDS = 4096 };

static void mark_as_kernel(LLVMValueRef function, const plumb_gpu_unit *unit) {
  char count[16];
  (void)snprintf(count, sizeof count, "%d", unit->threads);
  LLVMSetFunctionCallConv(function, LLVMPTXKernelCallConv);
  LLVMAddTargetDependentFunctionAttr(function, "nvvm.maxntid", count);
  // Otherwise ptxas spills registers to reach an occupancy that shared memory mostly rules out.
  int resident = unit->resident_workgroups;
  if (!resident && unit->shared_words >= MANY_SHARED_WORDS) resident = 1;
  (void)snprintf(count, sizeof count, "%d", resident);
  if (resident) LLVMAddTargetDependentFunctionAttr(function, "nvvm.minctasm", count);
}

typedef struct generator {
  plumb_gpu_code code;
  int arch;
  plumb_backend_form form;  // Always one of text.
} generator;

static plumb_bytes translate(void *user, size_t number, plumb_llvm_tools *tools) {
  static const plumb_llvm_machine sm_80 = {"nvptx64-nvidia-cuda", "sm_80", "+ptx80",
                                           LLVMCodeModelDefault};
  static const plumb_llvm_machine sm_75 = {"nvptx64-nvidia-cuda", "sm_75", "+ptx80",
                                           LLVMCodeModelDefault};
  const generator *g = user;
  const plumb_gpu_unit *unit = &g->code.units.items[number];
  plumb_lower_to_nvptx(unit, g->arch);
  LLVMModuleRef module =
      plumb_llvm_translate(tools, unit->module, g->arch < PLUMB_AMPERE_ARCH ? &sm_75 : &sm_80);
  if (!module) return (plumb_bytes){0};
  mark_as_kernel(plumb_llvm_function(module), unit);
  plumb_llvm_optimize(module, tools->target);
  return plumb_llvm_take_bytes(plumb_llvm_finish(module, tools->target, g->form));
}

static const char *replaced(plumb_builder *b, const char *source, const char *old,
                            const char *new) {
  plumb_text text = {.arena = b->arena};
  for (const char *found; (found = strstr(source, old)); source = found + strlen(old))
    plumb_print(&text, "%.*s%s", (int)(found - source), source, new);
  plumb_append(&text, source, strlen(source));
  return plumb_string(&text);
}

static plumb_module_variant variant_for(plumb_builder *b, const plumb_gpu_code *code,
                                        const plumb_bytes *texts, int arch, bool is_listing) {
  static const char *const overlap[] = {"overlap"};
  const char *name = plumb_format(b->arena, "sm_%d", arch);
  bool overlaps = arch >= FIRST_TO_OVERLAP;
  plumb_module_variant variant = {name, "cuda", name, overlap, overlaps};
  plumb_bytes *kernels = PLUMB_NEW(b->arena, plumb_bytes, code->units.count);
  for (size_t i = 0; i < code->units.count; i++) {
    const char *text = texts[i].data;
    // For Turing, ptxas would spend a whole core's registers on unrolling a matmul's main loop, and
    // then spill. LLVM cannot write the pragma that stops it for a whole kernel.
    if (arch < PLUMB_AMPERE_ARCH)
      text = replaced(b, text, ".minnctapersm 1\n", ".minnctapersm 1\n.pragma \"nounroll\";\n");
    if (overlaps)
      text = replaced(b, replaced(b, text, PLUMB_FROM_SM_90, ""), ".target sm_80", ".target sm_90");
    kernels[i] = (plumb_bytes){text, strlen(text) + !is_listing};
  }
  plumb_join_gpu_kernels(b, code, kernels, NULL, &variant);
  return variant;
}

void plumb_generate_ptx(plumb_builder *b, MlirModule dispatches, const plumb_ptx_request *request,
                        plumb_variants *variants) {
  bool is_listing = request->form != PLUMB_BACKEND_IMAGE;
  generator g = {plumb_emit_gpu_kernels(b, dispatches, &request->gpu), request->arch,
                 is_listing ? request->form : PLUMB_BACKEND_ASM};
  plumb_bytes *texts = plumb_translate_gpu_kernels(b, &g.code, translate, &g, request->progress);
  plumb_variant_code variant = {.dispatches = dispatches, g.code.calls};
  if (request->arch >= PLUMB_AMPERE_ARCH && request->arch < FIRST_TO_OVERLAP && !is_listing) {
    variant.variant = variant_for(b, &g.code, texts, FIRST_TO_OVERLAP, is_listing);
    PLUMB_PUSH(b->arena, *variants, variant);
  }
  variant.variant = variant_for(b, &g.code, texts, request->arch, is_listing);
  PLUMB_PUSH(b->arena, *variants, variant);
}
