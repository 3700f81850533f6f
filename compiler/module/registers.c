#include "module/registers.h"

typedef struct held {
  uint32_t number;
  const plumb_register_scope *scope;  // NULL for the whole program.
  size_t generation;
} held;

plumb_registers plumb_registers_begin(plumb_builder *b, size_t count, const plumb_dim *symbols) {
  plumb_registers r = {b, .dims = {.arena = b->arena}};
  for (size_t i = 0; i < count; i++) (void)plumb_register_of(&r, symbols[i]);
  return r;
}

size_t plumb_instruct(plumb_registers *r, plumb_instruction instruction) {
  PLUMB_PUSH(r->b->arena, r->code, instruction);
  return r->code.count - 1;
}

static uint32_t apply(plumb_registers *r, plumb_opcode opcode, plumb_dim x, plumb_dim y) {
  uint32_t left = plumb_register_of(r, x), right = plumb_register_of(r, y);
  (void)plumb_instruct(r, (plumb_instruction){opcode, r->count, left, right});
  return r->count++;
}

// Splits off the last term, or the last factor, so that dimensions which begin alike share work.
static uint32_t compute(plumb_registers *r, plumb_dim x) {
  static const plumb_opcode opcodes[] = {[PLUMB_ATOM_QUOTIENT] = PLUMB_DO_DIVIDE,
                                         [PLUMB_ATOM_MIN] = PLUMB_DO_MIN,
                                         [PLUMB_ATOM_MAX] = PLUMB_DO_MAX,
                                         [PLUMB_ATOM_BROADCAST] = PLUMB_DO_BROADCAST};
  const plumb_atom *atom = plumb_dim_as_atom(x);
  if (atom) return apply(r, opcodes[atom->kind], atom->left, atom->right);
  plumb_term term = x->terms[x->count - 1];
  if (x->count > 1) {
    plumb_dim last = plumb_dim_term(x->symbols, term);
    return apply(r, PLUMB_DO_ADD, plumb_dim_sub(x, last), last);
  }
  plumb_dim factor = plumb_dim_like(x, term.coefficient);
  if (term.coefficient == 1) factor = term.factors[--term.degree]->dim;
  term.coefficient = 1;
  return apply(r, PLUMB_DO_MULTIPLY, plumb_dim_term(x->symbols, term), factor);
}

uint32_t plumb_register_of(plumb_registers *r, plumb_dim x) {
  void **slot = plumb_table_at_pointer(&r->dims, x);
  const held *old = *slot;
  if (old && (!old->scope || (old->scope->open && old->generation == r->generation)))
    return old->number;
  const plumb_atom *atom = plumb_dim_as_atom(x);
  held fresh = {0};
  if (plumb_dim_is_static(x)) {
    uint64_t value = (uint64_t)plumb_dim_value(x);
    plumb_instruction load = {PLUMB_DO_CONSTANT, r->count, (uint32_t)value,
                              (uint32_t)(value >> 32)};
    PLUMB_PUSH(r->b->arena, r->constants, load);
  }
  if (plumb_dim_is_static(x) || (atom && atom->kind == PLUMB_ATOM_SYMBOL))
    fresh.number = r->count++;
  else fresh = (held){compute(r, x), r->scope, r->generation};
  *slot = plumb_arena_copy(r->b->arena, &fresh, sizeof fresh);
  return fresh.number;
}

const uint32_t *plumb_registers_of(plumb_registers *r, size_t count, const plumb_dim *dims) {
  uint32_t *numbers = PLUMB_NEW(r->b->arena, uint32_t, count);
  for (size_t i = 0; i < count; i++) numbers[i] = plumb_register_of(r, dims[i]);
  return numbers;
}

void plumb_share_register(plumb_registers *r, plumb_dim symbol, uint32_t number) {
  *PLUMB_RECORD_FOR(&r->dims, held, symbol) = (held){.number = number};
}

void plumb_forget_registers(plumb_registers *r) { r->generation++; }

void plumb_open_scope(plumb_registers *r) {
  plumb_register_scope scope = {r->scope, true};
  r->scope = plumb_arena_copy(r->b->arena, &scope, sizeof scope);
}

void plumb_close_scope(plumb_registers *r) {
  r->scope->open = false;
  r->scope = r->scope->outer;
}

const plumb_instruction *plumb_registers_finish(plumb_registers *r, size_t *count) {
  uint32_t start = (uint32_t)r->constants.count;
  for (size_t i = 0; i < r->code.count; i++) {
    plumb_instruction next = r->code.items[i];
    if (next.opcode == PLUMB_DO_JUMP || next.opcode == PLUMB_DO_JUMP_UNLESS_LESS) next.a += start;
    PLUMB_PUSH(r->b->arena, r->constants, next);
  }
  *count = r->constants.count;
  return r->constants.items;
}
