// bounds.c: interval arithmetic on a program's registers. It sizes the temporaries that grow with
// a KV cache, for which a standalone object has to reserve memory when it is compiled.
#include "object/standalone.h"
#include "program/opcodes.h"

static const plumb_range unbounded = {INT64_MIN, INT64_MAX};

static bool is_bounded(plumb_range x) { return x.low > INT64_MIN && x.high < INT64_MAX; }

static plumb_range hull(plumb_range x, plumb_range y) {
  return (plumb_range){x.low < y.low ? x.low : y.low, x.high > y.high ? x.high : y.high};
}

static plumb_range at_corner(plumb_opcode opcode, int64_t x, int64_t y) {
  int64_t z = 0;
  switch (opcode) {
    case PLUMB_DO_ADD:
      if (__builtin_add_overflow(x, y, &z)) return unbounded;
      break;
    case PLUMB_DO_MULTIPLY:
      if (__builtin_mul_overflow(x, y, &z)) return unbounded;
      break;
    case PLUMB_DO_DIVIDE: z = plumb_atom_apply(PLUMB_ATOM_QUOTIENT, x, y); break;
    default: z = plumb_atom_apply(opcode == PLUMB_DO_MIN ? PLUMB_ATOM_MIN : PLUMB_ATOM_MAX, x, y);
  }
  return (plumb_range){z, z};
}

// Each of these operations is monotonic in each operand, so its extremes lie at the corners. That
// holds for a quotient if the divisor is positive, and none is larger than its dividend.
static plumb_range apply(plumb_opcode opcode, plumb_range x, plumb_range y) {
  if (!is_bounded(x) || !is_bounded(y)) return unbounded;
  if (opcode == PLUMB_DO_BROADCAST) return hull(x, y);
  if (opcode == PLUMB_DO_DIVIDE && y.low < 1) {
    int64_t largest = x.high > -x.low ? x.high : -x.low;
    return (plumb_range){-largest, largest};
  }
  return hull(hull(at_corner(opcode, x.low, y.low), at_corner(opcode, x.low, y.high)),
              hull(at_corner(opcode, x.high, y.low), at_corner(opcode, x.high, y.high)));
}

const plumb_range *plumb_bound_registers(plumb_arena *arena, const plumb_routine *routine) {
  const plumb_module_program *p = routine->program;
  plumb_range *ranges = PLUMB_NEW(arena, plumb_range, p->register_count);
  size_t symbols = plumb_all_symbol_count(routine->function);
  int64_t capacity = routine->state->capacity;
  for (size_t i = 0; i < p->register_count; i++)
    ranges[i] = i < symbols ? (plumb_range){i + 1 < symbols ? 0 : capacity, capacity} : unbounded;
  // Only a register that is moved or read into is written more than once, and it stays unbounded.
  for (const plumb_instruction *i = p->instructions; i < p->instructions + p->instruction_count;
       i++)
    if (i->opcode == PLUMB_DO_CONSTANT)
      ranges[i->a] = (plumb_range){plumb_instruction_constant(i), plumb_instruction_constant(i)};
    else if (plumb_writes_register(i) && i->opcode != PLUMB_DO_MOVE && i->opcode != PLUMB_DO_READ)
      ranges[i->a] = apply((plumb_opcode)i->opcode, ranges[i->b], ranges[i->c]);
  return ranges;
}
