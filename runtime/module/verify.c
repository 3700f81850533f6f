// verify.c: proves that every index in a module is in range, so that nothing later has to check
// one. Byte ranges depend on shapes, and are checked when a program runs.
#include <string.h>

#include "module/module.h"
#include "program/opcodes.h"

// These bound what a context allocates for a program.
enum { MOST_REGISTERS = 1 << 24, MOST_ARENA_SEGMENTS = 1 << 16 };

static bool valid_dimension(plumb_module_dimension dimension, size_t symbol_count, bool input) {
  if (dimension.value >= 0) return true;
  return dimension.symbol >= 0 ? (size_t)dimension.symbol < symbol_count : !input;
}

static bool valid_tensors(const plumb_module_tensor *tensors, size_t count, size_t symbol_count,
                          bool input) {
  for (size_t i = 0; i < count; i++) {
    if (!plumb_type_size(tensors[i].type) || tensors[i].rank > PLUMB_MAX_RANK) return false;
    for (size_t j = 0; j < tensors[i].rank; j++)
      if (!valid_dimension(tensors[i].dimensions[j], symbol_count, input)) return false;
  }
  return true;
}

static bool inputs_bind(const plumb_module_function *function, size_t symbol) {
  for (size_t i = 0; i < function->input_count; i++)
    for (size_t j = 0; j < function->inputs[i].rank; j++) {
      plumb_module_dimension dimension = function->inputs[i].dimensions[j];
      if (dimension.value < 0 && (size_t)dimension.symbol == symbol) return true;
    }
  return false;
}

static bool valid_variable(const plumb_module_variable *v) {
  plumb_module_tensor tensor = plumb_variable_tensor(v);
  if (!valid_tensors(&tensor, 1, 0, false)) return false;
  return !v->is_cache || (v->cache_axis < v->rank && !v->initial_word_count);
}

static bool valid_state_input(const plumb_module_description *contents,
                              const plumb_module_function *f,
                              const plumb_module_state_input *input) {
  if (!f->state_symbol_count || input->variable >= contents->variable_count ||
      input->rank != contents->variables[input->variable].rank ||
      input->initial_rank != input->rank)
    return false;
  for (size_t i = 0; i < input->rank; i++)
    if (!valid_dimension(input->dimensions[i], plumb_all_symbol_count(f), true) ||
        !valid_dimension(input->initial_dimensions[i], f->symbol_count, true))
      return false;
  return true;
}

static bool valid_function(const plumb_module_description *contents,
                           const plumb_module_function *f) {
  for (size_t i = 0; i < f->symbol_count; i++)
    if (!inputs_bind(f, i)) return false;
  for (size_t i = 0; i < f->state_input_count; i++)
    if (!valid_state_input(contents, f, &f->state_inputs[i])) return false;
  for (size_t i = 0; i < f->state_result_count; i++)
    if (f->state_results[i].variable >= contents->variable_count) return false;
  for (size_t i = 0; i < f->growing_symbol_count; i++)
    if (!f->state_symbol_count || f->growing_symbols[i] >= plumb_all_symbol_count(f)) return false;
  return valid_tensors(f->inputs, f->input_count, f->symbol_count, true) &&
         valid_tensors(f->results, f->result_count, f->symbol_count, false);
}

static bool valid_segment(plumb_module_segment segment, uint64_t section_size) {
  return segment.offset % PLUMB_SEGMENT_ALIGNMENT == 0 && segment.offset <= section_size &&
         segment.size <= section_size - segment.offset;
}

// Of a variant this asks only where its image lies, so that one of a newer kind can be passed over.
const char *plumb_verify_contents(const plumb_loaded_module *module) {
  const plumb_module_description *contents = &module->contents;
  const plumb_module_header *header = &module->header;
  if (!contents->function_count) return "functions";
  if (!contents->variant_count) return "variants";
  for (size_t i = 0; i < contents->variable_count; i++)
    if (!valid_variable(&contents->variables[i])) return "variables";
  for (size_t i = 0; i < contents->function_count; i++)
    if (!valid_function(contents, &contents->functions[i])) return "signatures";
  for (size_t i = 0; i < contents->parameter_count; i++) {
    plumb_module_tensor tensor = plumb_tensor_of_parameter(&contents->parameters[i]);
    if (!valid_tensors(&tensor, 1, 0, true)) return "parameters";
  }
  for (size_t i = 0; i < contents->weight_count; i++)
    if (!valid_segment(contents->weight_segments[i], header->size - header->weight_offset))
      return "weights";
  for (size_t i = 0; i < contents->variant_count; i++)
    if (!valid_segment(contents->variants[i].image_segment,
                       header->weight_offset - header->code_offset))
      return "code";
  return NULL;
}

typedef struct scope {
  const plumb_module_program *program;
  const plumb_module_function *function;
  const plumb_module_description *contents;
  size_t kernel_count;
} scope;

static bool valid_registers(const scope *s, const uint32_t *registers, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (registers[i] >= s->program->register_count) return false;
  return true;
}

static bool reads_variable(const plumb_module_function *function, uint32_t variable) {
  for (size_t i = 0; i < function->state_input_count; i++)
    if (function->state_inputs[i].variable == variable) return true;
  return false;
}

static bool valid_buffer(const scope *s, plumb_module_buffer buffer) {
  if (buffer.kind == PLUMB_BUFFER_STATE) return reads_variable(s->function, buffer.index);
  size_t variables = s->function->state_symbol_count ? s->contents->variable_count : 0;
  const size_t counts[] = {[PLUMB_BUFFER_INPUT] = s->function->input_count,
                           [PLUMB_BUFFER_RESULT] = s->function->result_count,
                           [PLUMB_BUFFER_WEIGHT] = s->contents->weight_count,
                           [PLUMB_BUFFER_ARENA] = MOST_ARENA_SEGMENTS,
                           [PLUMB_BUFFER_SEED] = 1,
                           [PLUMB_BUFFER_NEXT_STATE] = variables};
  return (size_t)buffer.kind < sizeof counts / sizeof *counts && buffer.index < counts[buffer.kind];
}

static bool is_kind(const scope *s, uint32_t buffer, plumb_buffer_kind kind) {
  return buffer < s->program->buffer_count && s->program->buffers[buffer].kind == kind;
}

// Whether the buffer outlasts the run that writes it.
static bool is_output(const scope *s, uint32_t buffer) {
  if (is_kind(s, buffer, PLUMB_BUFFER_STATE))
    return s->contents->variables[s->program->buffers[buffer].index].is_cache;
  return is_kind(s, buffer, PLUMB_BUFFER_RESULT) || is_kind(s, buffer, PLUMB_BUFFER_NEXT_STATE);
}

static bool is_writable(const scope *s, uint32_t buffer) {
  return is_output(s, buffer) || is_kind(s, buffer, PLUMB_BUFFER_ARENA);
}

static bool valid_launch(const scope *s, const plumb_module_launch *launch) {
  for (size_t i = 0; i < launch->binding_count; i++) {
    plumb_module_binding b = launch->bindings[i];
    if (b.written ? !is_writable(s, b.buffer) : b.buffer >= s->program->buffer_count) return false;
    if (!valid_registers(s, (uint32_t[]){b.offset, b.begin, b.end}, 3)) return false;
  }
  return launch->kernel < s->kernel_count &&
         valid_registers(s, (uint32_t[]){launch->work, launch->scratch}, 2) &&
         valid_registers(s, launch->integers, launch->integer_count) &&
         valid_registers(s, launch->estimates, launch->estimate_count);
}

static bool valid_value(const scope *s, const plumb_module_value *value) {
  return valid_registers(s, value->shape, value->rank) &&
         valid_registers(s, value->view, value->view_length) &&
         (!value->view_length || value->view_length % 2);  // An offset, and pairs.
}

static bool valid_provenance(const scope *s, const plumb_module_provenance *row, size_t bindings) {
  for (size_t i = 0; i < row->value_count; i++)
    if (!valid_value(s, &row->values[i])) return false;
  return (!row->value_count || row->value_count == bindings) &&
         valid_registers(s, (uint32_t[]){row->operations, row->bytes}, 2);
}

static bool valid_message(const scope *s, const plumb_module_message *message) {
  return *message->text && valid_registers(s, message->values, message->value_count);
}

static bool valid_operand(const scope *s, const plumb_instruction *instruction, int index) {
  const plumb_module_program *p = s->program;
  uint32_t x = plumb_instruction_operand(instruction, index);
  switch (plumb_opcode_forms[instruction->opcode].roles[index]) {
    case PLUMB_ROLE_REGISTER: return x < p->register_count;
    case PLUMB_ROLE_MESSAGE: return x < p->message_count;
    case PLUMB_ROLE_LAUNCH: return x < p->launch_count;
    case PLUMB_ROLE_TARGET: return x <= p->instruction_count;
    case PLUMB_ROLE_SHAPE:
      return (uint64_t)x +
                 plumb_rank_of_buffer(s->contents, s->function, p->buffers[instruction->a]) <=
             p->list_length;
    case PLUMB_ROLE_BUFFER: return x < p->buffer_count;
    case PLUMB_ROLE_WRITTEN_BUFFER: return is_writable(s, x);
    case PLUMB_ROLE_ARENA_BUFFER: return is_kind(s, x, PLUMB_BUFFER_ARENA);
    case PLUMB_ROLE_RESULT_BUFFER: return is_output(s, x);
    default: return true;
  }
}

static bool valid_instruction(const scope *s, const plumb_instruction *instruction) {
  if (instruction->opcode >= PLUMB_DO_COUNT) return false;
  for (int i = 0; i < PLUMB_INSTRUCTION_OPERANDS; i++)
    if (!valid_operand(s, instruction, i)) return false;
  return true;
}

static const char *verify_program(const scope *s) {
  const plumb_module_program *p = s->program;
  if (p->register_count < plumb_all_symbol_count(s->function) || p->register_count > MOST_REGISTERS)
    return "registers";
  if (!valid_registers(s, p->lists, p->list_length)) return "lists";
  for (size_t i = 0; i < p->buffer_count; i++)
    if (!valid_buffer(s, p->buffers[i])) return "buffers";
  for (size_t i = 0; i < p->launch_count; i++)
    if (!valid_launch(s, &p->launches[i])) return "launches";
  if (p->provenance_count && p->provenance_count != p->launch_count) return "value table";
  for (size_t i = 0; i < p->provenance_count; i++)
    if (!valid_provenance(s, &p->provenance[i], p->launches[i].binding_count)) return "value table";
  for (size_t i = 0; i < p->message_count; i++)
    if (!valid_message(s, &p->messages[i])) return "messages";
  for (size_t i = 0; i < p->instruction_count; i++)
    if (!valid_instruction(s, &p->instructions[i])) return "instructions";
  return NULL;
}

static bool valid_kernels(const plumb_module_variant *variant) {
  uint64_t size = variant->image.size;
  // The CPU device checks the entries of linked kernels, which only it has.
  if (*variant->linked_symbol) return strcmp(variant->target, "cpu") == 0 && !size;
  for (size_t i = 0; i < variant->kernel_count; i++) {
    const plumb_module_kernel *kernel = &variant->kernels[i];
    if (kernel->entry >= size || kernel->size > size - kernel->entry) return false;
  }
  return true;
}

const char *plumb_verify_variant(const plumb_module_description *contents,
                                 const plumb_module_variant *variant) {
  if (!valid_kernels(variant)) return "kernels";
  const char *problem = variant->program_count == contents->function_count ? NULL : "programs";
  for (size_t i = 0; !problem && i < variant->program_count; i++)
    problem = verify_program(
        &(scope){&variant->programs[i], &contents->functions[i], contents, variant->kernel_count});
  return problem;
}
