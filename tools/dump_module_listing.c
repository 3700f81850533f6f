// A program as lines of text.
#include <inttypes.h>

#include "dump_module.h"
#include "program/opcodes.h"

typedef struct listing {
  const plumb_module_description *contents;
  const plumb_module_variant *variant;
  const plumb_module_function *function;
  const plumb_module_program *program;
  const char **registers;  // How each one shows.
} listing;

// What a register that no instruction writes holds.
static const char *entry_value(const plumb_module_function *function, size_t index) {
  if (index < function->symbol_count) return function->symbols[index];
  index -= function->symbol_count;
  return index < function->state_symbol_count ? function->state_symbols[index] : "0";
}

static const char **register_names(const plumb_module_function *function,
                                   const plumb_module_program *program) {
  const char **names = (const char **)tool_allocate(program->register_count, sizeof *names);
  for (size_t n = 0; n < program->instruction_count; n++) {
    const plumb_instruction *i = &program->instructions[n];
    if (!plumb_writes_register(i)) continue;
    bool fixed =
        i->opcode == PLUMB_DO_CONSTANT && !names[i->a] && i->a >= plumb_all_symbol_count(function);
    names[i->a] = fixed ? tool_format("%" PRId64, plumb_instruction_constant(i))
                        : tool_format("r%" PRIu32, i->a);
  }
  for (size_t i = 0; i < program->register_count; i++)
    if (!names[i]) names[i] = entry_value(function, i);
  return names;
}

static const char *register_list(const listing *l, const uint32_t *registers, size_t first,
                                 size_t count) {
  tool_list words = {0};
  for (size_t i = 0; i < count; i++) tool_list_add(&words, l->registers[registers[first + i]]);
  return tool_format("(%s)", tool_join(words, ", "));
}

static const char *buffer_name(const listing *l, uint32_t index) {
  static const char *const kinds[] = {[PLUMB_BUFFER_INPUT] = "input",
                                      [PLUMB_BUFFER_RESULT] = "result",
                                      [PLUMB_BUFFER_WEIGHT] = "weight",
                                      [PLUMB_BUFFER_ARENA] = "arena",
                                      [PLUMB_BUFFER_SEED] = "seed",
                                      [PLUMB_BUFFER_STATE] = "state",
                                      [PLUMB_BUFFER_NEXT_STATE] = "next_state"};
  plumb_module_buffer buffer = l->program->buffers[index];
  return tool_format("%s%" PRIu32, kinds[buffer.kind], buffer.index);
}

static const char *launch_text(const listing *l, uint32_t index) {
  const plumb_module_launch *launch = &l->program->launches[index];
  tool_list bindings = {0};
  for (size_t i = 0; i < launch->binding_count; i++) {
    plumb_module_binding b = launch->bindings[i];
    tool_list_add(&bindings,
                  tool_format("%s%s[%s:%s]", b.written ? "out " : "", buffer_name(l, b.buffer),
                              l->registers[b.begin], l->registers[b.end]));
  }
  const char *text = tool_format(
      "%s(%s) work %s, scratch %s, integers %s", l->variant->kernels[launch->kernel].name,
      tool_join(bindings, ", "), l->registers[launch->work], l->registers[launch->scratch],
      register_list(l, launch->integers, 0, launch->integer_count));
  if (!l->program->provenance) return text;
  const plumb_module_provenance *row = &l->program->provenance[index];
  tool_list nodes = {(const char **)row->nodes, row->node_count};
  return nodes.count ? tool_format("%s  ; %s", text, tool_join(nodes, ", ")) : text;
}

static const char *operand_text(const listing *l, const plumb_instruction *i, int index) {
  const plumb_module_program *p = l->program;
  uint32_t x = plumb_instruction_operand(i, index);
  switch (plumb_opcode_forms[i->opcode].roles[index]) {
    case PLUMB_ROLE_UNUSED: return NULL;
    case PLUMB_ROLE_REGISTER: return l->registers[x];
    case PLUMB_ROLE_IMMEDIATE: return tool_format("%" PRId64, plumb_instruction_constant(i));
    case PLUMB_ROLE_MESSAGE:
      return tool_format("\"%s\" %s", p->messages[x].text,
                         register_list(l, p->messages[x].values, 0, p->messages[x].value_count));
    case PLUMB_ROLE_LAUNCH: return launch_text(l, x);
    case PLUMB_ROLE_TARGET: return tool_format("@%" PRIu32, x);
    case PLUMB_ROLE_SHAPE:
      return register_list(l, p->lists, x,
                           plumb_rank_of_buffer(l->contents, l->function, p->buffers[i->a]));
    default: return buffer_name(l, x);
  }
}

static const char *instruction_text(const listing *l, const plumb_instruction *i) {
  tool_list operands = {0};
  for (int index = plumb_writes_register(i); index < PLUMB_INSTRUCTION_OPERANDS; index++) {
    const char *text = operand_text(l, i, index);
    if (text) tool_list_add(&operands, text);
  }
  const char *target = plumb_writes_register(i) ? tool_format("r%" PRIu32 " = ", i->a) : "";
  return tool_format("%s%s%s%s", target, plumb_opcode_forms[i->opcode].name,
                     operands.count ? " " : "", tool_join(operands, ", "));
}

tool_list dump_listing(const plumb_module_description *contents,
                       const plumb_module_variant *variant, const plumb_module_function *function,
                       const plumb_module_program *program) {
  listing l = {contents, variant, function, program, register_names(function, program)};
  tool_list lines = {0};
  for (size_t i = 0; i < program->instruction_count; i++)
    tool_list_add(&lines, instruction_text(&l, &program->instructions[i]));
  return lines;
}
