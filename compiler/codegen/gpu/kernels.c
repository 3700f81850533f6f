// kernels.c: has the emitters write each kernel, once for each of its alternatives.
#include <assert.h>
#include <string.h>

#include "codegen/gpu/emitters.h"
#include "ir/module.h"

static const struct {
  const char *root;
  void (*emit)(plumb_gpu_kernel *k);
} emitters[] = {
    {"map", plumb_gpu_emit_map},         {"margin", plumb_gpu_emit_margin},
    {"reduce", plumb_gpu_emit_reduce},   {"contract", plumb_gpu_emit_matmul},
    {"scan", plumb_gpu_emit_scan},       {"sort", plumb_gpu_emit_sort},
    {"scatter", plumb_gpu_emit_scatter}, {"attention", plumb_gpu_emit_attention},
};

// Of 8 bytes each, they fill the 4 KiB that CUDA and Metal pass to a kernel.
enum { MOST_ARGUMENTS = 512 };

typedef PLUMB_LIST(plumb_dim) dim_list;

typedef struct generator {
  plumb_builder *b;
  const plumb_gpu_capabilities *gpu;
  plumb_gpu_code code;
  plumb_table pointers;  // By the label of a kernel,
  plumb_table indices;   // and likewise a list of what it takes to fit in an index.
  plumb_table checked;   // By dimension and block.
} generator;

static plumb_gpu_unit new_unit(generator *g, MlirOperation kernel, int alternative) {
  plumb_gpu_unit unit = {plumb_get_label(kernel), plumb_create_module(g->b),
                         mlirOperationGetLocation(kernel)};
  if (alternative) unit.name = plumb_format(g->b->arena, "%s_%d", unit.name, alternative);
  unit.pointers = *plumb_table_at_pointer(&g->pointers, plumb_label_attr(kernel).ptr);
  while (unit.pointers[unit.pointer_count].alignment) unit.pointer_count++;
  return unit;
}

static plumb_gpu_kernel *emit_alternative(generator *g, MlirOperation kernel, int alternative) {
  plumb_builder *b = g->b;
  plumb_gpu_kernel *k = PLUMB_NEW(b->arena, plumb_gpu_kernel, 1);
  *k = (plumb_gpu_kernel){.b = b, .c = &k->e.code, .gpu = *g->gpu};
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
  (void)plumb_code_op(k->c, "func.return", (MlirType){0}, 0, NULL);
  k->unit.integer_count = k->call.integers.count;
  size_t arguments = k->unit.pointer_count + k->unit.integer_count;
  if (arguments > MOST_ARGUMENTS)
    plumb_unsupported(b,
                      "a GPU kernel takes at most %d tensors and dynamic sizes, and this needs %zu",
                      MOST_ARGUMENTS, arguments);
  k->call.work = plumb_dim_mul(k->call.work, k->condition);
  k->call.scratch = plumb_dim_of(b, 0);
  return k;
}

// Positions in an iota are indices too, though they lie in no buffer.
static void note_iotas(plumb_builder *b, MlirOperation op, void *indices) {
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_INDEX) return;
  plumb_view view = plumb_get_view(b, op);
  plumb_dim span = plumb_dim_of(b, 0);
  for (int i = 0; i < view.shape.rank; i++) {
    plumb_dim stride = view.strides[i], back = plumb_dim_times(stride, -1);
    plumb_dim steps = plumb_dim_plus(view.shape.dims[i], -1);
    span = plumb_dim_add(span, plumb_dim_mul(plumb_dim_max(stride, back), steps));
  }
  PLUMB_PUSH(b->arena, *(dim_list *)indices, span);
}

static plumb_kernel_call emit_kernel(generator *g, MlirOperation kernel) {
  plumb_builder *b = g->b;
  dim_list *indices = PLUMB_NEW(b->arena, dim_list, 1);
  *plumb_table_at_pointer(&g->indices, plumb_label_attr(kernel).ptr) = indices;
  plumb_walk(b, kernel, note_iotas, indices);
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
  return *head.alternative;
}

static void check_index(generator *g, plumb_dim size) {
  plumb_builder *b = g->b;
  const void *key[] = {size, b->block.ptr};
  void **checked = plumb_table_at(&g->checked, (const void *)key, sizeof key);
  if (*checked || plumb_dim_range(size).high <= PLUMB_GPU_MAX_INDEX) return;
  *checked = g;
  if (plumb_dim_is_static(size))
    plumb_unsupported(b, "a GPU kernel takes at most %d elements, and this needs %s",
                      PLUMB_GPU_MAX_INDEX, plumb_dim_text(size));
  MlirOperation check = plumb_create_statement(b, PLUMB_DISPATCH_CHECK, 0, NULL);
  plumb_set_margin(b, check, plumb_dim_sub(plumb_dim_of(b, PLUMB_GPU_MAX_INDEX), size));
  plumb_set_claim(check, "");
  plumb_set_message(
      check, plumb_format(b->arena, "a GPU kernel takes at most %d elements, and one needs {}",
                          PLUMB_GPU_MAX_INDEX));
  plumb_set_values(b, check, 1, &size);
}

static void check_indices(plumb_builder *b, MlirOperation op, void *user) {
  generator *g = user;
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_LAUNCH) return;
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    MlirValue buffer = plumb_operand(op, i);
    bool is_wide = plumb_type_size(plumb_type_of(b, buffer)) > PLUMB_WORD_BYTES;  // Read as words.
    check_index(g, plumb_dim_times(plumb_count_of(b, buffer), is_wide ? 2 : 1));
  }
  const dim_list *indices = *plumb_table_at_pointer(&g->indices, plumb_kernel_attr(op).ptr);
  for (size_t i = 0; i < indices->count; i++)
    check_index(g, plumb_in_launch(op, indices->items[i]));
}

plumb_gpu_code plumb_emit_gpu_kernels(plumb_builder *b, MlirModule dispatches,
                                      const plumb_gpu_capabilities *gpu) {
  plumb_table empty = {.arena = b->arena};
  generator g = {b, gpu, .pointers = plumb_analyze_pointers(b, dispatches), empty, empty};
  PLUMB_LIST(plumb_kernel_call) calls = {0};
  PLUMB_EACH_OP(op, mlirModuleGetBody(dispatches)) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_KERNEL)
      PLUMB_PUSH(b->arena, calls, emit_kernel(&g, op));
  }
  plumb_walk(b, mlirModuleGetOperation(dispatches), check_indices, &g);
  g.code.calls = calls.items;
  return g.code;
}
