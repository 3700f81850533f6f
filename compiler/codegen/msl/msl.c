// msl.c: the Metal variant, within the limits of Apple's GPUs.
#include "codegen/msl/msl.h"

#include <mlir-c/BuiltinTypes.h>
#include <stdlib.h>

#include "codegen/code.h"
#include "codegen/spirv/spirv.h"

enum { MAX_DESCRIPTORS = 30 };  // Metal has 31 buffers, and the arguments take one.

typedef struct generator {
  plumb_gpu_code code;
  uint32_t **descriptors;  // For each unit.
} generator;

static MlirWalkResult find_f64(MlirOperation op, void *found) {
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    *(bool *)found |= mlirTypeIsAF64(plumb_code_element(mlirOperationGetResult(op, i)));
  return MlirWalkResultAdvance;
}

// Refuses a kernel that Metal cannot run, and otherwise returns its descriptors.
static uint32_t *check_unit(plumb_builder *b, const plumb_gpu_unit *unit) {
  b->loc = unit->loc;
  bool has_f64 = false;
  mlirOperationWalk(mlirModuleGetOperation(unit->module), find_f64, &has_f64, MlirWalkPreOrder);
  if (has_f64)
    plumb_unsupported(b,
                      "it computes in f64, which Metal lacks; if the model's own types ask for "
                      "that, use --demote-f64");
  int count;
  uint32_t *descriptors = plumb_choose_descriptors(b->arena, unit, MAX_DESCRIPTORS, &count);
  if (count > MAX_DESCRIPTORS)
    plumb_unsupported(b, "its kernel needs %d buffers, and Metal has %d for tensors", count,
                      MAX_DESCRIPTORS);
  return descriptors;
}

static plumb_bytes translate(void *user, size_t number, plumb_llvm_tools *tools) {
  (void)tools;
  const generator *g = user;
  const plumb_gpu_unit *unit = &g->code.units.items[number];
  if (!mlirOperationVerify(mlirModuleGetOperation(unit->module))) return (plumb_bytes){0};
  plumb_bytes spirv = plumb_spirv_translate(
      (plumb_spirv_kernel){unit, g->descriptors[number], .is_for_metal = true, .has_int64 = true});
  plumb_bytes source = plumb_msl_from_spirv(spirv);
  free((void *)spirv.data);
  return source;
}

static plumb_bytes with_name(plumb_builder *b, const char *name, plumb_bytes source) {
  plumb_text listing = {.arena = b->arena};
  plumb_print(&listing, "// kernel %s\n%s", name, (const char *)source.data);
  return (plumb_bytes){listing.data, listing.length};
}

void plumb_generate_msl(plumb_builder *b, MlirModule dispatches, const plumb_gpu_capabilities *gpu,
                        bool is_listing, plumb_progress progress, plumb_variants *variants) {
  if (!plumb_has_spirv_cross)
    plumb_unsupported(b,
                      "this Plumb was built without SPIRV-Cross, which Metal needs; install "
                      "libspirv-cross-c-shared-dev, or Homebrew's spirv-cross, and build it again");
  generator g = {plumb_emit_gpu_kernels(b, dispatches, gpu)};
  const plumb_gpu_unit *units = g.code.units.items;
  g.descriptors = PLUMB_NEW(b->arena, uint32_t *, g.code.units.count);
  for (size_t i = 0; i < g.code.units.count; i++) g.descriptors[i] = check_unit(b, &units[i]);
  plumb_bytes *sources = plumb_translate_gpu_kernels(b, &g.code, translate, &g, progress);
  for (size_t i = 0; is_listing && i < g.code.units.count; i++)
    sources[i] = with_name(b, units[i].name, sources[i]);
  plumb_module_variant variant = {"metal", "metal", "msl2.3"};
  plumb_join_gpu_kernels(b, &g.code, sources, g.descriptors, &variant);
  PLUMB_PUSH(b->arena, *variants, (plumb_variant_code){variant, dispatches, g.code.calls});
}
