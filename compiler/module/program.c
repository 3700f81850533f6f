// program.c: a program of the dispatch dialect as instructions for the runtime's machine.
#include "ir/dispatch/stages.h"
#include "module/describe.h"
#include "program/planning.h"

typedef PLUMB_LIST(size_t) jump_list;

typedef struct assembler {
  plumb_builder *b;
  const plumb_program_source *source;
  plumb_registers r;
  plumb_table buffer_numbers, slot_offsets;
  uint32_t segment_count;
  PLUMB_LIST(plumb_module_buffer) buffers;
  PLUMB_LIST(plumb_module_launch) launches;
  PLUMB_LIST(plumb_module_provenance) provenance;
  PLUMB_LIST(plumb_module_message) messages;
  PLUMB_LIST(uint32_t) lists;
  jump_list *exits;  // Of the innermost loop.
} assembler;

static uint32_t reg(assembler *a, plumb_dim x) { return plumb_register_of(&a->r, x); }

static size_t instruct(assembler *a, plumb_opcode opcode, uint32_t x, uint32_t y, uint32_t z) {
  return plumb_instruct(&a->r, (plumb_instruction){opcode, x, y, z});
}

static uint32_t buffer_number(assembler *a, plumb_buffer_kind kind, int64_t index) {
  if (kind == PLUMB_BUFFER_WEIGHT)
    index = a->source->originals[a->source->first_weight + (size_t)index];
  int64_t key[] = {kind, index};
  uint32_t **known = (uint32_t **)plumb_table_at(&a->buffer_numbers, key, sizeof key);
  if (*known) return **known;
  plumb_module_buffer buffer = {kind, (uint32_t)index};
  if (kind == PLUMB_BUFFER_ARENA) buffer.index = a->segment_count++;
  PLUMB_PUSH(a->b->arena, a->buffers, buffer);
  *known = PLUMB_NEW(a->b->arena, uint32_t, 1);
  return **known = (uint32_t)a->buffers.count - 1;
}

static uint32_t number_of(assembler *a, MlirValue buffer) {
  return buffer_number(a, plumb_get_buffer_kind(buffer), plumb_get_number(plumb_producer(buffer)));
}

// Where a buffer begins in its segment, in bytes.
static plumb_dim start_of(assembler *a, MlirValue buffer) {
  if (!plumb_is_temporary(buffer)) return plumb_dim_of(a->b, 0);
  MlirOperation op = plumb_producer(buffer);
  const plumb_dim *offsets =
      (const plumb_dim *)*plumb_table_at_pointer(&a->slot_offsets, plumb_number_attr(op).ptr);
  return offsets[plumb_get_slot(op)];
}

static plumb_dim element_at(assembler *a, MlirValue buffer, plumb_dim offset) {
  int64_t width = (int64_t)plumb_type_size(plumb_type_of(a->b, buffer));
  return plumb_dim_add(start_of(a, buffer), plumb_dim_times(offset, width));
}

static void allocate(assembler *a, MlirOperation op) {
  const plumb_dim *offsets = plumb_slot_offsets(a->b, op);
  *plumb_table_at_pointer(&a->slot_offsets, plumb_segment_attr(op).ptr) = (void *)offsets;
  uint32_t size = reg(a, offsets[plumb_get_slots(op).count]);
  uint32_t buffer = buffer_number(a, PLUMB_BUFFER_ARENA, plumb_get_segment(op));
  (void)instruct(a, PLUMB_DO_ALLOCATE, buffer, size, 0);
}

static void declare_result(assembler *a, MlirOperation op) {
  const plumb_shape *shape = plumb_shape_of(a->b, plumb_operand(op, 0));
  const plumb_dim *sizes = plumb_has_sizes(op) ? plumb_get_sizes(op).items : shape->dims;
  uint32_t first = (uint32_t)a->lists.count;
  for (int i = 0; i < shape->rank; i++) PLUMB_PUSH(a->b->arena, a->lists, reg(a, sizes[i]));
  (void)instruct(a, PLUMB_DO_RESULT, number_of(a, plumb_operand(op, 0)), first, 0);
}

static plumb_module_binding bind(assembler *a, MlirOperation launch, size_t index) {
  MlirValue buffer = plumb_operand(launch, index);
  plumb_module_binding binding = {number_of(a, buffer)};
  binding.offset = reg(a, element_at(a, buffer, plumb_get_offsets(launch).items[index]));
  binding.begin = reg(a, start_of(a, buffer));
  binding.end = reg(a, element_at(a, buffer, plumb_count_of(a->b, buffer)));
  binding.written = index >= plumb_first_written(launch);
  return binding;
}

static void fail_if_negative(assembler *a, plumb_dim margin, const char *text, plumb_dims values) {
  plumb_module_message message = {text, plumb_registers_of(&a->r, values.count, values.items),
                                  values.count};
  (void)instruct(a, PLUMB_DO_CHECK, reg(a, margin), (uint32_t)a->messages.count, 0);
  PLUMB_PUSH(a->b->arena, a->messages, message);
}

static void check_launch(assembler *a, MlirOperation launch, const plumb_kernel_call *call) {
  if (!call->checks) return;
  const plumb_launch_checks *checks = *plumb_table_at_pointer(call->checks, launch.ptr);
  for (size_t i = 0; i < checks->count; i++) {
    plumb_launch_check check = checks->items[i];
    fail_if_negative(a, check.slack, check.message, (plumb_dims){1, &check.size});
  }
}

static void launch(assembler *a, MlirOperation op) {
  const plumb_kernel_facts *kernel =
      *plumb_table_at_pointer(a->source->kernels, plumb_kernel_attr(op).ptr);
  check_launch(a, op, kernel->call);
  size_t count = plumb_operand_count(op);
  plumb_module_binding *bindings = PLUMB_NEW(a->b->arena, plumb_module_binding, count);
  for (size_t i = 0; i < count; i++) bindings[i] = bind(a, op, i);
  plumb_module_provenance row = {0};
  if (!a->source->strip) row = plumb_describe_launch(&a->r, op, kernel->cost);
  plumb_dim costs[] = {[PLUMB_ESTIMATE_OPERATIONS] = plumb_in_launch(op, kernel->cost.operations),
                       [PLUMB_ESTIMATE_BYTES] = plumb_in_launch(op, kernel->cost.bytes)};
  size_t estimate_count = kernel->call->wants_estimates ? PLUMB_ESTIMATES : 0;
  const uint32_t *estimates = plumb_registers_of(&a->r, estimate_count, costs);
  for (const plumb_kernel_call *call = kernel->call; call; call = call->alternative) {
    plumb_module_launch entry = {call->kernel,           .bindings = bindings,
                                 .binding_count = count, .algorithm = kernel->algorithm,
                                 .estimates = estimates, .estimate_count = estimate_count};
    entry.work = reg(a, plumb_in_launch(op, call->work));
    entry.scratch = reg(a, plumb_in_launch(op, call->scratch));
    entry.integer_count = call->integers.count;
    uint32_t *integers = PLUMB_NEW(a->b->arena, uint32_t, entry.integer_count);
    for (size_t i = 0; i < entry.integer_count; i++)
      integers[i] = reg(a, plumb_in_launch(op, call->integers.items[i]));
    entry.integers = integers;
    (void)instruct(a, PLUMB_DO_LAUNCH, (uint32_t)a->launches.count, 0, 0);
    PLUMB_PUSH(a->b->arena, a->launches, entry);
    if (!a->source->strip) PLUMB_PUSH(a->b->arena, a->provenance, row);
  }
}

static void barrier(assembler *a, MlirOperation op) {
  (void)op;
  (void)instruct(a, PLUMB_DO_BARRIER, 0, 0, 0);
}

static void read_back(assembler *a, MlirOperation op) {
  MlirValue buffer = plumb_operand(op, 0);
  uint32_t offset = reg(a, element_at(a, buffer, plumb_get_offset(op)));
  uint32_t earlier_registers = a->r.count, symbol = reg(a, plumb_get_symbol(op));
  (void)instruct(a, PLUMB_DO_READ, symbol, number_of(a, buffer), offset);
  // An earlier launch may have described a buffer by a value that is stored in it only later. What
  // was computed from the symbol then is stale.
  if (symbol < earlier_registers) plumb_forget_registers(&a->r);
}

static void assign(assembler *a, MlirOperation op) {
  uint32_t value = reg(a, plumb_get_size(op));
  (void)instruct(a, PLUMB_DO_MOVE, reg(a, plumb_get_symbol(op)), value, 0);
  plumb_forget_registers(&a->r);
}

static void check(assembler *a, MlirOperation op) {
  fail_if_negative(a, plumb_get_margin(op), plumb_get_message(op), plumb_get_values(op));
}

static void assertion(assembler *a, MlirOperation op) {
  MlirValue buffer = plumb_operand(op, 0);
  plumb_instruction i = {.opcode = PLUMB_DO_ASSERT, .e = (uint32_t)a->messages.count};
  i.a = number_of(a, buffer);
  i.b = reg(a, element_at(a, buffer, plumb_get_offset(op)));
  i.c = reg(a, plumb_get_min(op));
  i.d = reg(a, plumb_get_max(op));
  (void)plumb_instruct(&a->r, i);
  PLUMB_PUSH(a->b->arena, a->messages, (plumb_module_message){plumb_get_message(op)});
}

static void assemble_block(assembler *a, MlirBlock block);

static size_t jump_unless_positive(assembler *a, MlirOperation op) {
  uint32_t zero = reg(a, plumb_dim_of(a->b, 0));
  return instruct(a, PLUMB_DO_JUMP_UNLESS_LESS, 0, zero, reg(a, plumb_get_condition(op)));
}

static void land(assembler *a, size_t jump) { a->r.code.items[jump].a = (uint32_t)a->r.code.count; }

static void branch(assembler *a, MlirOperation op) {
  size_t to_otherwise = jump_unless_positive(a, op);
  assemble_block(a, plumb_body(op, 0));
  size_t to_end = instruct(a, PLUMB_DO_JUMP, 0, 0, 0);
  land(a, to_otherwise);
  assemble_block(a, plumb_body(op, 1));
  land(a, to_end);
}

// Whether the block may give a symbol another value. A nested region is assumed to, so that it
// need not be searched.
static bool may_assign(plumb_builder *b, MlirBlock block) {
  PLUMB_EACH_OP(op, block) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_ASSIGN || plumb_region_count(op)) return true;
  }
  return false;
}

static void loop(assembler *a, MlirOperation op) {
  uint32_t counter = reg(a, plumb_get_counter(op)), trips = reg(a, plumb_get_trips(op));
  (void)instruct(a, PLUMB_DO_MOVE, counter, reg(a, plumb_dim_of(a->b, 0)), 0);
  jump_list exits = {0}, *outer = a->exits;
  size_t test = instruct(a, PLUMB_DO_JUMP_UNLESS_LESS, 0, counter, trips);
  a->exits = &exits;
  // What was computed before the loop stays valid, unless the body assigns a symbol and runs again.
  if (may_assign(a->b, plumb_body(op, 0))) plumb_forget_registers(&a->r);
  assemble_block(a, plumb_body(op, 0));
  a->exits = outer;
  (void)instruct(a, PLUMB_DO_ADD, counter, counter, reg(a, plumb_dim_of(a->b, 1)));
  (void)instruct(a, PLUMB_DO_JUMP, (uint32_t)test, 0, 0);
  land(a, test);
  for (size_t i = 0; i < exits.count; i++) land(a, exits.items[i]);
}

static void leave_unless(assembler *a, MlirOperation op) {
  PLUMB_PUSH(a->b->arena, *a->exits, jump_unless_positive(a, op));
}

static void (*const assemblers[PLUMB_OP_KIND_COUNT])(assembler *, MlirOperation) = {
    [PLUMB_DISPATCH_ALLOCATE] = allocate, [PLUMB_DISPATCH_RESULT] = declare_result,
    [PLUMB_DISPATCH_LAUNCH] = launch,     [PLUMB_DISPATCH_BARRIER] = barrier,
    [PLUMB_DISPATCH_READ] = read_back,    [PLUMB_DISPATCH_ASSIGN] = assign,
    [PLUMB_DISPATCH_CHECK] = check,       [PLUMB_DISPATCH_IF] = branch,
    [PLUMB_DISPATCH_LOOP] = loop,         [PLUMB_DISPATCH_WHILE] = leave_unless,
    [PLUMB_DISPATCH_ASSERT] = assertion,
};

static void assemble_block(assembler *a, MlirBlock block) {
  plumb_open_scope(&a->r);
  PLUMB_EACH_OP(op, block) {
    plumb_op_kind kind = plumb_kind_of(a->b, op);
    if (assemblers[kind]) assemblers[kind](a, op);
  }
  plumb_close_scope(&a->r);
}

// Requires the signature's `symbol` to equal `size`, which a version has in its place.
static void check_symbol(assembler *a, plumb_dim symbol, plumb_dim size) {
  const char *name = plumb_dim_text(symbol);
  const char *text =
      plumb_format(a->b->arena, "%s is {}, but must be {} (the model needs %s == %s)", name, name,
                   plumb_dim_text(size));
  fail_if_negative(a, plumb_dim_plus(plumb_dim_equal(symbol, size), -1), text,
                   (plumb_dims){2, (plumb_dim[]){symbol, size}});
}

// A version's own symbols live in the registers of the signature's.
static void assemble_version(assembler *a, size_t version) {
  const plumb_entry_point *entry = a->source->entry;
  plumb_table holders = {.arena = a->b->arena};
  plumb_open_scope(&a->r);
  for (size_t i = 0; i < entry->symbols.count; i++) {
    plumb_dim symbol = entry->symbols.items[i];
    plumb_dim size = entry->axes[version].items[symbol->latest->number].size;
    plumb_dim *holder = (plumb_dim *)plumb_table_at_pointer(&holders, size);
    if (plumb_dim_is_static(size)) *holder = plumb_dim_like(symbol, plumb_dim_value(size));
    if (*holder) {
      check_symbol(a, symbol, *holder);
    } else {
      *holder = symbol;
      plumb_share_register(&a->r, size, (uint32_t)i);
    }
  }
  MlirOperation program = a->source->programs[version];
  if (plumb_has_capacity(program))
    plumb_share_register(&a->r, plumb_get_capacity(program), (uint32_t)entry->symbols.count);
  assemble_block(a, plumb_body(program, 0));
  plumb_close_scope(&a->r);
}

static void assemble_versions(assembler *a) {
  const plumb_entry_point *entry = a->source->entry;
  for (size_t i = 0; i < entry->axes[0].count; i++) {
    plumb_axis_size axis = entry->axes[0].items[i];
    if (entry->symbol_of_axis[i] >= 0)
      plumb_share_register(&a->r, axis.symbol, (uint32_t)entry->symbol_of_axis[i]);
    else if (entry->versions.count > 1) plumb_share_register(&a->r, axis.symbol, reg(a, axis.size));
  }
  jump_list to_end = {0};
  for (size_t i = entry->versions.count - 1; i > 0; i--) {
    uint32_t below_zero = reg(a, plumb_dim_of(a->b, -1));
    uint32_t guard = reg(a, plumb_get_guard(entry->versions.items[i]));
    size_t to_next = instruct(a, PLUMB_DO_JUMP_UNLESS_LESS, 0, below_zero, guard);
    assemble_version(a, i);
    PLUMB_PUSH(a->b->arena, to_end, instruct(a, PLUMB_DO_JUMP, 0, 0, 0));
    land(a, to_next);
  }
  assemble_version(a, 0);
  for (size_t i = 0; i < to_end.count; i++) land(a, to_end.items[i]);
}

plumb_module_program plumb_describe_program(plumb_builder *b, const plumb_program_source *source) {
  plumb_table empty = {.arena = b->arena};
  const plumb_entry_point *entry = source->entry;
  assembler a = {b, source, plumb_registers_begin(b, entry->symbols.count, entry->symbols.items),
                 empty, empty};
  if (entry->state.count) a.r.count++;  // The register after the symbols holds the capacity.
  assemble_versions(&a);
  plumb_module_program program = {.register_count = a.r.count,
                                  .buffers = a.buffers.items,
                                  .buffer_count = a.buffers.count,
                                  .launches = a.launches.items,
                                  .provenance = a.provenance.items,
                                  .launch_count = a.launches.count,
                                  .messages = a.messages.items,
                                  .message_count = a.messages.count,
                                  .lists = a.lists.items,
                                  .list_length = a.lists.count};
  program.instructions = plumb_registers_finish(&a.r, &program.instruction_count);
  return program;
}
