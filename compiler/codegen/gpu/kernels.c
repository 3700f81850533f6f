// kernels.c: runs the emitter of each kernel, once for each of its alternatives.
#include <assert.h>
#include <string.h>

#include "codegen/gpu/emitters.h"
#include "codegen/index_limits.h"
#include "ir/module.h"

static const struct {
  const char *root;
  void (*emit)(plumb_gpu_kernel *k);
} emitters[] = {
    {"map", plumb_gpu_emit_map},
    {"halo", plumb_gpu_emit_margin},
    {"reduce", plumb_gpu_emit_reduce},
    {"contract", plumb_gpu_emit_matmul},
    {"scan", plumb_gpu_emit_scan},
    {"sort", plumb_gpu_emit_sort},
    {"fft", plumb_gpu_emit_fft},
    {"scatter", plumb_gpu_emit_scatter},
    {"staged_attention", plumb_gpu_emit_staged_attention},
    {"staged_rows", plumb_gpu_emit_staged_rows},
    {"flash_attention", plumb_gpu_emit_flash_attention},
};

// CUDA and Metal pass at most 4 KiB to a kernel, and each argument takes 8 bytes.
enum { MAX_ARGUMENTS = 512 };
// A launch of no more workgroups than this hardly fills a GPU, so dividing it would not shorten it.
enum { MAX_UNDIVIDED_WORKGROUPS = 128 };

typedef struct generator {
  plumb_builder *b;
  const plumb_gpu_capabilities *gpu;
  plumb_gpu_code code;
  PLUMB_LIST(plumb_dim) growing;
  plumb_table pointers;  // What holds for the pointers of each kernel, by its label.
  plumb_index_limits limits;
} generator;

static plumb_gpu_unit new_unit(generator *g, MlirOperation kernel, int alternative) {
  plumb_gpu_unit unit = {plumb_get_label(kernel), plumb_create_module(g->b),
                         mlirOperationGetLocation(kernel)};
  if (alternative) unit.name = plumb_format(g->b->arena, "%s_%d", unit.name, alternative);
  unit.pointers = *plumb_table_at_pointer(&g->pointers, plumb_label_attr(kernel).ptr);
  while (unit.pointers[unit.pointer_count].alignment) unit.pointer_count++;
  return unit;
}

// Adds a last integer to the workgroup's number, so that the runtime can divide a launch that would
// outlast a watchdog. CUDA and Metal have no way to start a grid at another number than 0.
static void take_first_workgroup(plumb_gpu_kernel *k) {
  MlirType index = plumb_code_index_type(k->c);
  MlirValue own = plumb_gpu_op(k, "workgroup_id", index, 0, NULL, NULL, 0);
  MlirValue first =
      plumb_gpu_op(k, "integer", index, 0, NULL, "index", (int64_t)k->call.integers.count);
  MlirValue steps[] = {own, first, plumb_code_add(k->c, own, first)};
  MlirOperation replaced = plumb_producer(k->workgroup);
  for (size_t i = 0; i < PLUMB_COUNT(steps); i++)
    mlirOperationMoveBefore(plumb_producer(steps[i]), replaced);
  mlirValueReplaceAllUsesOfWith(k->workgroup, steps[2]);
  mlirOperationDestroy(replaced);
  PLUMB_PUSH(k->b->arena, k->call.integers, plumb_dim_of(k->b, 0));
  k->unit.takes_first_workgroup = true;
}

static plumb_gpu_kernel *emit_alternative(generator *g, MlirOperation kernel, int alternative) {
  plumb_builder *b = g->b;
  plumb_gpu_kernel *k = PLUMB_NEW(b->arena, plumb_gpu_kernel, 1);
  *k = (plumb_gpu_kernel){
      .b = b, .c = &k->e.code, .gpu = *g->gpu, .growing = {g->growing.count, g->growing.items}};
  k->unit = new_unit(g, kernel, alternative);
  k->alternative = alternative;
  k->condition = plumb_dim_of(b, 1);
  k->e.code = (plumb_code){.context = b->context,
                           .loc = mlirLocationUnknownGet(b->context),
                           .block = mlirBlockCreate(0, NULL, NULL),
                           .has_fma = g->gpu->has_fma,
                           .has_rounding = g->gpu->has_rounding,
                           .has_f16_conversion = g->gpu->has_f16_conversion,
                           .has_approximate_math = g->gpu->has_approximate_math,
                           .narrow_indices = true};
  (void)plumb_add_kernel_function(k->unit.module, k->unit.name, k->c->block);
  plumb_gpu_set_callbacks(k);
  k->e.body = plumb_read_last_body(b, kernel);
  k->thread = plumb_gpu_op(k, "thread_id", plumb_code_index_type(k->c), 0, NULL, NULL, 0);
  k->workgroup = plumb_gpu_op(k, "workgroup_id", plumb_code_index_type(k->c), 0, NULL, NULL, 0);
  size_t row = 0;
  while (row < PLUMB_COUNT(emitters) && strcmp(emitters[row].root, plumb_get_root(kernel)) != 0)
    row++;
  assert(row < PLUMB_COUNT(emitters));
  emitters[row].emit(k);
  if (plumb_dim_range(k->call.work).high > MAX_UNDIVIDED_WORKGROUPS &&
      k->unit.pointer_count + k->call.integers.count < MAX_ARGUMENTS)
    take_first_workgroup(k);
  (void)plumb_code_op(k->c, "func.return", (MlirType){0}, 0, NULL);
  k->unit.integer_count = k->call.integers.count;
  size_t arguments = k->unit.pointer_count + k->unit.integer_count;
  if (arguments > MAX_ARGUMENTS)
    plumb_unsupported(b,
                      "a GPU kernel takes at most %d tensors and dynamic sizes, and this needs %zu",
                      MAX_ARGUMENTS, arguments);
  k->call.work = plumb_dim_mul(k->call.work, k->condition);
  k->call.scratch = plumb_dim_of(b, 0);
  return k;
}

static plumb_kernel_call emit_kernel(generator *g, MlirOperation kernel) {
  plumb_builder *b = g->b;
  b->loc = mlirOperationGetLocation(kernel);
  plumb_kernel_call head = {0}, *last = &head;
  for (int alternative = 0, more = true; more; alternative++) {
    plumb_gpu_kernel *k = emit_alternative(g, kernel, alternative);
    k->call.kernel = (uint32_t)g->code.units.count;
    PLUMB_PUSH(b->arena, g->code.units, k->unit);
    for (size_t i = 0; i < k->indices.count; i++)
      plumb_assume_index(&g->limits, kernel, k->indices.items[i]);
    last->alternative = &k->call;
    last = &k->call;
    more = k->has_alternative;
  }
  plumb_kernel_call call = *head.alternative;
  call.wants_estimates = true;
  return call;
}

// A buffer of 64-bit elements may be indexed by words.
static int64_t indices_per_element(plumb_type type) {
  return plumb_type_size(type) > PLUMB_WORD_BYTES ? 2 : 1;
}

plumb_gpu_code plumb_emit_gpu_kernels(plumb_builder *b, MlirModule dispatches,
                                      const plumb_gpu_capabilities *gpu) {
  generator g = {.b = b,
                 .gpu = gpu,
                 .pointers = plumb_analyze_pointers(b, dispatches),
                 .limits = {"a GPU kernel",
                            "elements",
                            "use smaller sizes, or the CPU",
                            indices_per_element,
                            {.arena = b->arena}}};
  PLUMB_EACH_OP(op, mlirModuleGetBody(dispatches)) {
    plumb_dims growing = plumb_get_growing(op);
    for (size_t i = 0; i < growing.count; i++) PLUMB_PUSH(b->arena, g.growing, growing.items[i]);
  }
  PLUMB_LIST(plumb_kernel_call) calls = {0};
  PLUMB_EACH_OP(op, mlirModuleGetBody(dispatches)) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_KERNEL)
      PLUMB_PUSH(b->arena, calls, emit_kernel(&g, op));
  }
  plumb_table *checks = plumb_check_indices(b, &g.limits, dispatches);
  for (size_t i = 0; i < calls.count; i++) calls.items[i].checks = checks;
  g.code.calls = calls.items;
  return g.code;
}
