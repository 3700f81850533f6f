// kernels.c: wraps each emitter's loops in a function, and hands the functions to the backend.
#include "codegen/cpu/kernels.h"

#include <assert.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Dialect/LLVM.h>
#include <string.h>

#include "codegen/cpu/emitters.h"
#include "codegen/index_limits.h"
#include "ir/encoding/balanced_blocks.h"
#include "ir/encoding/scaled_blocks.h"

static const struct {
  const char *root;
  void (*emit)(plumb_cpu_kernel *k);
  void (*emit_fast)(plumb_cpu_kernel *k);  // With the fast inner product.
} emitters[] = {
    {"map", plumb_emit_map},
    {"halo", plumb_emit_halo},
    {"reduce", plumb_emit_reduce},
    {"contract", plumb_emit_matmul, plumb_emit_fast_product},
    {"quantize", plumb_emit_quantize},
    {"scale_blocks", plumb_emit_scale_blocks},
    {"balance", plumb_emit_balance},
    {"scan", plumb_emit_scan},
    {"sort", plumb_emit_sort},
    {"topk", plumb_emit_sort},
    {"fft", plumb_emit_fft},
    {"scatter", plumb_emit_scatter},
    {"winograd", plumb_emit_transform},
    {"staged_attention", plumb_emit_staged_attention},
    {"staged_rows", plumb_emit_staged_rows},
    {"staged_loop", plumb_emit_staged_rows},
    {"flash_attention", plumb_emit_flash_attention, plumb_emit_fast_flash_attention},
};

static MlirValue dim(plumb_emitter *e, plumb_dim x) {
  return plumb_cpu_dim((plumb_cpu_kernel *)e, x);
}

static MlirValue number(plumb_emitter *e, plumb_dim x) {
  return plumb_cpu_number((plumb_cpu_kernel *)e, x);
}

static MlirValue load(plumb_emitter *e, const plumb_access *access, plumb_lanes lanes) {
  plumb_cpu_kernel *k = (plumb_cpu_kernel *)e;
  return plumb_cpu_load(k, plumb_cpu_pointer(k, access->pointer), access->type, lanes);
}

static void store(plumb_emitter *e, const plumb_access *access, plumb_lanes lanes,
                  MlirValue value) {
  plumb_cpu_kernel *k = (plumb_cpu_kernel *)e;
  plumb_cpu_store(k, plumb_cpu_pointer(k, access->pointer), access->type, lanes, value);
}

// The function has two blocks. The first is a prologue, to which a load is added whenever the
// second needs another argument.
static MlirBlock begin_function(plumb_cpu_kernel *k, MlirModule module, const char *name) {
  MlirContext context = k->b->context;
  MlirType pointer = mlirLLVMPointerTypeGet(context, 0), i64 = mlirIntegerTypeGet(context, 64);
  MlirType types[] = {pointer, pointer, i64, i64, pointer};
  MlirValue *arguments[] = {&k->pointer_list, &k->integer_list, &k->begin, &k->end, &k->scratch};
  k->prologue = mlirBlockCreate(0, NULL, NULL);
  for (size_t i = 0; i < PLUMB_COUNT(types); i++)
    *arguments[i] = mlirBlockAddArgument(k->prologue, types[i], k->c->loc);
  k->begin = plumb_cpu_narrow(k, k->begin);
  k->end = plumb_cpu_narrow(k, k->end);
  MlirBlock body = mlirBlockCreate(0, NULL, NULL);
  MlirOperation function = plumb_add_kernel_function(module, name, k->prologue);
  mlirRegionAppendOwnedBlock(mlirOperationGetRegion(function, 0), body);
  return body;
}

static void end_function(plumb_cpu_kernel *k) {
  (void)plumb_code_op(k->c, "func.return", (MlirType){0}, 0, NULL);
  MlirOperationState state = mlirOperationStateGet(plumb_ref("cf.br"), k->c->loc);
  mlirOperationStateAddSuccessors(&state, 1, &k->c->block);
  mlirBlockAppendOwnedOperation(k->prologue, mlirOperationCreate(&state));
}

// One function of an image. Each kernel of the dispatch module has one. After those, a kernel that
// allows the fast inner product has a second.
typedef struct function {
  MlirOperation kernel;
  const char *name;
  bool is_fast_product;
  size_t plain;  // For such a second function, the number of the first.
} function;

static bool needs_add_pipes(const function *f) {
  return f->is_fast_product || strcmp(plumb_get_root(f->kernel), "balance") == 0;
}

static plumb_kernel_call emit_kernel(plumb_builder *b, const function *f,
                                     const plumb_machine *machine, plumb_index_limits *limits,
                                     MlirModule module) {
  MlirOperation kernel = f->kernel;
  plumb_code code = plumb_backend_code(machine, b->context, mlirLocationUnknownGet(b->context));
  plumb_cpu_kernel k = {
      {code, plumb_read_last_body(b, kernel), dim, number, load, store, plumb_cpu_look_up}, b};
  k.c = &k.e.code;
  k.facts = machine->facts;
  k.call = (plumb_kernel_call){plumb_dim_of(b, 1), plumb_dim_of(b, 0)};
  k.arguments.arena = b->arena;
  k.c->block = begin_function(&k, module, f->name);
  size_t row = 0;
  while (row < PLUMB_COUNT(emitters) && strcmp(emitters[row].root, plumb_get_root(kernel)) != 0)
    row++;
  assert(row < PLUMB_COUNT(emitters));
  if (machine->add_pipes != PLUMB_ADD_PIPES_ABSENT || !needs_add_pipes(f))
    (f->is_fast_product ? emitters[row].emit_fast : emitters[row].emit)(&k);
  end_function(&k);
  if (!code.narrow_indices) return k.call;
  for (size_t i = 0; i < k.indices.count; i++)
    plumb_assume_index(limits, kernel, k.indices.items[i]);
  plumb_assume_index(limits, kernel, k.call.work);
  plumb_assume_index(limits, kernel, k.call.scratch);
  return k.call;
}

typedef struct generator {
  plumb_builder *b;
  const plumb_cpu_request *request;
  PLUMB_LIST(function) functions;
  size_t kernel_count;            // The functions that are the first of their kernels.
  const plumb_machine *machines;  // With the features that the code needs.
  plumb_kernel_call *calls;       // Machine by machine.
  plumb_index_limits limits;
  jmp_buf escape;
  bool refused;
} generator;

static bool emit_or_refuse(generator *g, size_t machine, size_t kernel, MlirModule module) {
  g->b->refusal.escape = &g->escape;
  if (setjmp(g->escape)) return false;
  g->b->loc = mlirOperationGetLocation(g->functions.items[kernel].kernel);
  plumb_kernel_call *call = &g->calls[machine * g->functions.count + kernel];
  *call = emit_kernel(g->b, &g->functions.items[kernel], &g->machines[machine], &g->limits, module);
  call->kernel = (uint32_t)kernel;
  return true;
}

// This runs on the backend's threads, which a refusal must not unwind.
static MlirModule emit(void *user, size_t machine, size_t kernel) {
  generator *g = user;
  MlirModule module = mlirModuleCreateEmpty(mlirLocationUnknownGet(g->b->context));
  if (emit_or_refuse(g, machine, kernel, module)) return module;
  g->refused = true;
  mlirModuleDestroy(module);
  return (MlirModule){0};
}

typedef struct microkernel_census {
  const plumb_cpu_request *request;
  plumb_microkernel_set *used;  // For each machine.
} microkernel_census;

static bool is_int16_attention(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_ATTENTION &&
         plumb_type_of(b, plumb_operand(op, 0)) == PLUMB_I16;
}

static void note_microkernels(plumb_builder *b, MlirOperation op, void *user) {
  const microkernel_census *census = user;
  if (plumb_kind_of(b, op) != PLUMB_OP_CONTRACT && !is_int16_attention(b, op)) return;
  for (size_t i = 0; i < census->request->machine_count; i++) {
    plumb_machine_facts facts = census->request->machines[i].facts;
    const plumb_microkernel *row =
        is_int16_attention(b, op) ? plumb_choose_scaled_microkernel(facts.microkernels, PLUMB_I16)
                                  : plumb_microkernel_for(b, op, facts);
    census->used[i] |= plumb_microkernel_bit(row);
  }
}

// Gives each machine the features that this module's matmuls use. Returns how many still differ.
static size_t choose_machines(generator *g, MlirModule dispatches) {
  plumb_arena *arena = g->b->arena;
  size_t count = g->request->machine_count;
  microkernel_census census = {g->request, PLUMB_NEW(arena, plumb_microkernel_set, count)};
  plumb_walk(g->b, mlirModuleGetOperation(dispatches), note_microkernels, &census);
  plumb_machine *machines = plumb_arena_copy(arena, g->request->machines, count * sizeof *machines);
  g->machines = machines;
  return plumb_require_microkernels(arena, machines, count, census.used);
}

static bool has_fast_product(plumb_builder *b, MlirOperation op) {
  return plumb_allows_fast_product(b, op) || is_int16_attention(b, op) ||
         (plumb_multiplies_scaled_blocks(b, op) &&
          plumb_type_of(b, plumb_operand(op, 0)) == PLUMB_I16);
}

static void list_functions(generator *g, MlirModule dispatches) {
  plumb_builder *b = g->b;
  PLUMB_EACH_OP(op, mlirModuleGetBody(dispatches)) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_KERNEL)
      PLUMB_PUSH(b->arena, g->functions, (function){op, plumb_get_label(op)});
  }
  g->kernel_count = g->functions.count;
  for (size_t i = 0; i < g->kernel_count; i++) {
    function plain = g->functions.items[i];
    PLUMB_EACH_OP(op, plumb_body(plain.kernel, 0)) {
      if (!has_fast_product(b, op)) continue;
      function fast = {plain.kernel, plumb_format(b->arena, "%s_fast", plain.name), true, i};
      PLUMB_PUSH(b->arena, g->functions, fast);
    }
  }
}

// Turns a copy of one machine's calls into those of a variant. With add pipes, a matmul launches
// its fast function if that has work, and else its plain one. Without them, nothing is balanced.
static plumb_kernel_call *calls_of(generator *g, size_t machine, bool has_add_pipes) {
  const plumb_kernel_call *emitted = g->calls + machine * g->functions.count;
  plumb_kernel_call *calls =
      plumb_arena_copy(g->b->arena, emitted, g->functions.count * sizeof *calls);
  plumb_dim none = plumb_dim_of(g->b, 0);
  for (size_t i = 0; i < g->functions.count; i++) {
    const function *f = &g->functions.items[i];
    if (!has_add_pipes && needs_add_pipes(f)) calls[i].work = none;
    if (!has_add_pipes || !f->is_fast_product) continue;
    plumb_kernel_call *plain = &calls[i];
    *plain = emitted[f->plain];
    plain->work = plumb_dim_mul(plain->work, plumb_dim_equal(emitted[i].work, none));
    calls[f->plain] = emitted[i];
    if (!plumb_dim_is(plain->work, 0)) calls[f->plain].alternative = plain;
  }
  return calls;
}

static plumb_variant_code variant_of(generator *g, const plumb_machine *machine, size_t number,
                                     const plumb_image *image, MlirModule dispatches) {
  plumb_module_variant variant = {.name = machine->name,
                                  .target = "cpu",
                                  .architecture = machine->architecture->name,
                                  .features = machine->features,
                                  .feature_count = machine->feature_count,
                                  .image = image->bytes,
                                  .kernels = image->kernels,
                                  .kernel_count = g->functions.count};
  bool has_add_pipes = machine->add_pipes == PLUMB_ADD_PIPES_PRESENT;
  return (plumb_variant_code){variant, dispatches, calls_of(g, number, has_add_pipes)};
}

static int64_t bytes_per_element(plumb_type type) { return (int64_t)plumb_type_size(type); }

static void limit_sizes(generator *g, size_t machine_count, MlirModule dispatches) {
  plumb_table *checks = plumb_check_indices(g->b, &g->limits, dispatches);
  for (size_t i = 0; i < machine_count * g->functions.count; i++) g->calls[i].checks = checks;
}

void plumb_generate_cpu_code(plumb_builder *b, MlirModule dispatches,
                             const plumb_cpu_request *request, plumb_variants *variants) {
  generator g = {b, request,
                 .limits = {"a kernel for a 32-bit processor",
                            "bytes or elements",
                            "use smaller sizes, or a 64-bit processor",
                            bytes_per_element,
                            {.arena = b->arena}}};
  size_t count = choose_machines(&g, dispatches);
  list_functions(&g, dispatches);
  PLUMB_LIST(const char *) names = {0};
  for (size_t i = 0; i < g.functions.count; i++)
    PLUMB_PUSH(b->arena, names, g.functions.items[i].name);
  g.calls = PLUMB_NEW(b->arena, plumb_kernel_call, count * names.count);
  plumb_backend_job job = {g.machines,    count, names.count, names.items,
                           request->form, emit,  &g,          request->progress};
  plumb_image *images = PLUMB_NEW(b->arena, plumb_image, count);
  jmp_buf *escape = b->refusal.escape;
  const char *failure = plumb_backend_run(b->arena, &job, images);
  b->refusal.escape = escape;
  b->loc = mlirLocationUnknownGet(b->context);
  if (g.refused) longjmp(*escape, 1);
  if (failure) plumb_stop(b, PLUMB_INTERNAL, "internal error: %s", failure);
  if (g.machines->architecture->pointer_bytes < 8) limit_sizes(&g, count, dispatches);
  // The variant for Zen has the same image as its plain twin, and a module stores that once.
  bool has_fast_products = g.functions.count > g.kernel_count;
  for (size_t i = 0; i < count; i++) {
    const plumb_machine *machine = &g.machines[i];
    if (has_fast_products && machine->add_pipes == PLUMB_ADD_PIPES_POSSIBLE &&
        request->form == PLUMB_BACKEND_IMAGE) {
      plumb_machine zen = plumb_with_add_pipes(b->arena, *machine);
      PLUMB_PUSH(b->arena, *variants, variant_of(&g, &zen, i, &images[i], dispatches));
    }
    PLUMB_PUSH(b->arena, *variants, variant_of(&g, machine, i, &images[i], dispatches));
  }
}
