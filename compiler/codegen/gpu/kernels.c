// kernels.c: runs the emitter of each kernel, once for each of its alternatives, and works out the
// checks that keep every index within 32 bits.
#include <assert.h>
#include <string.h>

#include "codegen/gpu/emitters.h"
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

typedef PLUMB_LIST(plumb_dim) dim_list;

typedef struct generator {
  plumb_builder *b;
  const plumb_gpu_capabilities *gpu;
  plumb_gpu_code code;
  dim_list growing;
  // These two are keyed by a kernel's label.
  plumb_table pointers;  // What holds for its pointers.
  plumb_table indices;   // A dim_list of the sizes that it assumes to fit in an index.
  plumb_table checked;   // The sizes that have been checked, each with the scope of its check.
  size_t assignments;    // The assignments to symbols so far. Each one ends all those scopes.
  plumb_table *checks;   // As in plumb_kernel_call.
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

static plumb_dim span_of(plumb_builder *b, plumb_dims strides, const plumb_dim *sizes) {
  plumb_dim span = plumb_dim_of(b, 0);
  for (size_t i = 0; i < strides.count; i++) {
    plumb_dim stride = strides.items[i], back = plumb_dim_times(stride, -1);
    span = plumb_dim_add(span,
                         plumb_dim_mul(plumb_dim_max(stride, back), plumb_dim_plus(sizes[i], -1)));
  }
  return span;
}

// An iota has no buffer, but its values are computed as indices too.
static void collect_iota_spans(plumb_builder *b, MlirOperation op, void *indices) {
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_INDEX) return;
  plumb_dim span = span_of(b, plumb_get_strides(op), plumb_shape_of(b, plumb_result(op))->dims);
  const plumb_dim *rows = plumb_get_rows(mlirOperationGetParentOperation(op)).items;
  span = plumb_dim_add(span, span_of(b, plumb_get_row_strides(op), rows));
  PLUMB_PUSH(b->arena, *(dim_list *)indices, span);
}

static plumb_kernel_call emit_kernel(generator *g, MlirOperation kernel) {
  plumb_builder *b = g->b;
  dim_list *indices = PLUMB_NEW(b->arena, dim_list, 1);
  *plumb_table_at_pointer(&g->indices, plumb_label_attr(kernel).ptr) = indices;
  plumb_walk(b, kernel, collect_iota_spans, indices);
  b->loc = mlirOperationGetLocation(kernel);
  plumb_kernel_call head = {0}, *last = &head;
  for (int alternative = 0, more = true; more; alternative++) {
    plumb_gpu_kernel *k = emit_alternative(g, kernel, alternative);
    k->call.kernel = (uint32_t)g->code.units.count;
    PLUMB_PUSH(b->arena, g->code.units, k->unit);
    for (size_t i = 0; i < k->indices.count; i++)
      PLUMB_PUSH(b->arena, *indices, k->indices.items[i]);
    last->alternative = &k->call;
    last = &k->call;
    more = k->has_alternative;
  }
  plumb_kernel_call call = *head.alternative;
  call.wants_estimates = true;
  call.checks = g->checks;
  return call;
}

// Refuses a static size that does not fit in an index, and has a dynamic one checked at run time.
static void check_index(generator *g, plumb_launch_checks *checks, plumb_dim size) {
  plumb_builder *b = g->b;
  if (plumb_dim_range(size).high <= PLUMB_GPU_MAX_INDEX) return;
  if (plumb_dim_is_static(size))
    plumb_unsupported(b, "a GPU kernel takes at most %d elements, and this needs %s",
                      PLUMB_GPU_MAX_INDEX, plumb_dim_text(size));
  uintptr_t key[] = {(uintptr_t)size, (uintptr_t)b->block.ptr, g->assignments};
  void **checked = plumb_table_at(&g->checked, key, sizeof key);
  if (*checked) return;
  *checked = g;
  plumb_launch_check check = {
      .size = size,
      .slack = plumb_dim_sub(plumb_dim_of(b, PLUMB_GPU_MAX_INDEX), size),
      .message = plumb_format(b->arena, "a GPU kernel takes at most %d elements, and one needs {}",
                              PLUMB_GPU_MAX_INDEX)};
  PLUMB_PUSH(b->arena, *checks, check);
}

static void check_launch(plumb_builder *b, MlirOperation op, void *user) {
  generator *g = user;
  g->assignments += plumb_kind_of(b, op) == PLUMB_DISPATCH_ASSIGN;
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_LAUNCH) return;
  plumb_launch_checks *checks = PLUMB_RECORD_FOR(g->checks, plumb_launch_checks, op.ptr);
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    // A buffer of 64-bit elements may be indexed by words.
    MlirValue buffer = plumb_operand(op, i);
    int words = plumb_type_size(plumb_type_of(b, buffer)) > PLUMB_WORD_BYTES ? 2 : 1;
    check_index(g, checks, plumb_dim_times(plumb_count_of(b, buffer), words));
  }
  const dim_list *indices = *plumb_table_at_pointer(&g->indices, plumb_kernel_attr(op).ptr);
  for (size_t i = 0; i < indices->count; i++)
    check_index(g, checks, plumb_in_launch(op, indices->items[i]));
}

plumb_gpu_code plumb_emit_gpu_kernels(plumb_builder *b, MlirModule dispatches,
                                      const plumb_gpu_capabilities *gpu) {
  plumb_table empty = {.arena = b->arena};
  generator g = {.b = b,
                 .gpu = gpu,
                 .pointers = plumb_analyze_pointers(b, dispatches),
                 .indices = empty,
                 .checked = empty,
                 .checks = PLUMB_NEW(b->arena, plumb_table, 1)};
  *g.checks = empty;
  PLUMB_EACH_OP(op, mlirModuleGetBody(dispatches)) {
    plumb_dims growing = plumb_get_growing(op);
    for (size_t i = 0; i < growing.count; i++) PLUMB_PUSH(b->arena, g.growing, growing.items[i]);
  }
  PLUMB_LIST(plumb_kernel_call) calls = {0};
  PLUMB_EACH_OP(op, mlirModuleGetBody(dispatches)) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_KERNEL)
      PLUMB_PUSH(b->arena, calls, emit_kernel(&g, op));
  }
  plumb_walk(b, mlirModuleGetOperation(dispatches), check_launch, &g);
  g.code.calls = calls.items;
  return g.code;
}
