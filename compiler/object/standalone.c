// standalone.c: decides whether a module can be compiled as a standalone object, and makes it.
// Control flow may depend on data, but no size may: the caller reserves the arena
// when it is compiled. Only the lengths of caches and of their masks may vary, up to a capacity.
#include "object/standalone.h"

#include <inttypes.h>
#include <string.h>

#include "ir/ops.h"
#include "module/header.h"
#include "program/opcodes.h"
#include "support/heap.h"

// Code reaches the weights by 32-bit distances, and the application needs some of that range too.
enum { MAX_WEIGHT_BYTES = 2000 * 1000 * 1000 };

static bool is_growing(const plumb_module_function *function, plumb_module_dimension dimension) {
  for (size_t i = 0; function && i < function->growing_symbol_count; i++)
    if ((int32_t)function->growing_symbols[i] == dimension.symbol) return true;
  return false;
}

// The first one that does not grow with the caches of `function`, which may be NULL.
static const char *dynamic_dimension(const plumb_module_function *function,
                                     const plumb_module_tensor *tensor) {
  for (size_t i = 0; i < tensor->rank; i++)
    if (tensor->dimensions[i].value < 0 && !is_growing(function, tensor->dimensions[i]))
      return tensor->dimensions[i].expression;
  return NULL;
}

_Noreturn void plumb_refuse_varying_size(plumb_builder *b, const char *what) {
  plumb_unsupported(b, "--emit=standalone needs static shapes, but %s is known only at run time",
                    what);
}

static void require_static_signature(plumb_builder *b, const plumb_module_function *function) {
  for (size_t i = 0; i < function->input_count; i++) {
    const char *dimension = dynamic_dimension(function, &function->inputs[i]);
    if (dimension)
      plumb_unsupported(b,
                        "--emit=standalone needs static shapes, but input '%s' has the dynamic "
                        "dimension '%s'; fix it with --dim or --input-shape",
                        function->inputs[i].name, dimension);
  }
  for (size_t i = 0; i < function->result_count; i++)
    if (dynamic_dimension(NULL, &function->results[i]))
      plumb_refuse_varying_size(
          b, plumb_format(b->arena, "the size of result '%s'", function->results[i].name));
}

// The assembler loads each constant once, into a register that nothing else writes.
static void survey_program(plumb_builder *b, plumb_routine *r) {
  const plumb_module_program *p = r->program;
  r->constants = PLUMB_NEW(b->arena, const plumb_instruction *, p->register_count);
  for (const plumb_instruction *i = p->instructions; i < p->instructions + p->instruction_count;
       i++)
    if (i->opcode == PLUMB_DO_CONSTANT) r->constants[i->a] = i;
  for (size_t i = 0; i < p->buffer_count; i++)
    r->has_seed |= p->buffers[i].kind == PLUMB_BUFFER_SEED;
}

static MlirOperation function_named(MlirModule tensors, const char *name) {
  MlirOperation op = mlirBlockGetFirstOperation(mlirModuleGetBody(tensors));
  while (strcmp(plumb_get_label(op), name) != 0) op = mlirOperationGetNextInBlock(op);
  return op;
}

static uint64_t bytes_of_variable(plumb_builder *b, const plumb_module_variable *variable,
                                  int64_t capacity) {
  plumb_tensor stored = {.type = variable->type, .rank = (uint32_t)variable->rank};
  for (size_t i = 0; i < variable->rank; i++) {
    bool is_length = variable->is_cache && i == variable->cache_axis;
    stored.shape[i] = is_length ? capacity : variable->dimensions[i].value;
    if (stored.shape[i] < 0)
      plumb_unsupported(b,
                        "--emit=standalone needs static shapes, but the variable '%s' has the "
                        "dynamic dimension '%s'; fix it with --dim",
                        variable->name, variable->dimensions[i].expression);
  }
  if (plumb_tensor_bytes(&stored) > (uint64_t)PLUMB_MAX_DIMENSION)
    plumb_unsupported(b, "the variable '%s' would be larger than 2^40 bytes", variable->name);
  return plumb_heap_round(plumb_tensor_bytes(&stored), sizeof(int64_t));
}

static plumb_state_layout lay_out_state(plumb_builder *b, const plumb_module_description *module,
                                        size_t capacity) {
  size_t count = module->variable_count;
  plumb_state_layout state = {.capacity = capacity ? (int64_t)capacity : PLUMB_DEFAULT_CAPACITY,
                              .offsets = PLUMB_NEW(b->arena, uint64_t, count),
                              .sizes = PLUMB_NEW(b->arena, uint64_t, count),
                              .size = count * sizeof(int64_t)};
  for (size_t i = 0; i < count; i++) {
    state.offsets[i] = state.size;
    state.size += state.sizes[i] = bytes_of_variable(b, &module->variables[i], state.capacity);
  }
  return state;
}

static void require_reachable_weights(plumb_builder *b, const plumb_module_description *module) {
  size_t size = 0;
  for (size_t i = 0; i < module->weight_count; i++) size += module->weights[i].size;
  if (size > MAX_WEIGHT_BYTES)
    plumb_unsupported(b, "--emit=standalone can link %d bytes of weights, and the model has %zu",
                      MAX_WEIGHT_BYTES, size);
}

plumb_bytes plumb_make_standalone(plumb_builder *b, const plumb_object_request *request,
                                  const plumb_module_description *module, MlirModule tensors,
                                  const char **header) {
  for (size_t i = 0; i < module->parameter_count; i++)
    if (!module->parameters[i].is_embedded)
      plumb_unsupported(b,
                        "a standalone object holds all its weights, and '%s' is a parameter; embed "
                        "it with --parameters and without --external-weights, or use --emit=object",
                        module->parameters[i].name);
  plumb_routine *routines = PLUMB_NEW(b->arena, plumb_routine, module->function_count);
  size_t launch_count = 0;
  plumb_state_layout state = lay_out_state(b, module, request->state_capacity);
  for (size_t i = 0; i < module->function_count; i++) {
    const char *prefix = i ? plumb_format(b->arena, "%s_%zu", request->name, i) : request->name;
    routines[i] =
        (plumb_routine){prefix, &module->functions[i], &module->variants->programs[i], &state};
    require_static_signature(b, routines[i].function);
    routines[i].source = function_named(tensors, module->functions[i].name);
    routines[i].alignment = plumb_object_alignment(request);
    survey_program(b, &routines[i]);
    plumb_lay_out_arena(b, &routines[i]);
    if (routines[i].arena_size > INT32_MAX && request->machine->architecture->pointer_bytes < 8)
      plumb_unsupported(b,
                        "the arena would take %" PRIu64 " bytes, too many for a 32-bit processor",
                        routines[i].arena_size);
    launch_count += routines[i].program->launch_count;
  }
  require_reachable_weights(b, module);
  *header = plumb_declare_routines(b, module, routines);

  plumb_standalone object = {plumb_object_begin(b->arena, request, launch_count), module,
                             .weights = {.arena = b->arena}};
  object.code = plumb_object_code(&object.file, module->variants->image);
  for (size_t i = 0; i < module->function_count; i++) plumb_define_routine(&object, &routines[i]);
  return plumb_object_end(&object.file);
}
