// Register allocation: assigns rows to each value. LLVM names a new register for nearly every
// result, thousands in an unrolled loop, so those that live within one basic block share rows, to
// fit the cache.
#include "parser.h"

typedef struct {
  uint32_t row;    // 0 until it has one.
  uint32_t block;  // The basic block that first sets it, counted from 1.
  uint32_t last;   // The last instruction that names it.
  bool escapes;    // It may be live outside that block.
} live_range;

typedef struct {
  parser *parser;
  live_range *live_ranges;
  indices spare[2];  // Free single rows and pairs.
} allocator;

static void note_use(live_range *l, uint32_t block, uint32_t at, bool overwrites) {
  if (!l->block && overwrites) l->block = block;
  if (l->block != block) l->escapes = true;
  l->last = at;
}

// A block ends where a branch may enter. A branch out of its middle ends the life of its values.
static bool *find_entries(const kernel *k) {
  bool *is_entry = zeroed(k->code.count);
  EACH(in, k->code) {
    if (in->flow == BRANCH) is_entry[in->target] = true;
    if (in->flow != BRANCH_TABLE) continue;
    const uint32_t *table = k->jumps.items + in->target;
    for (uint32_t i = 1; i <= table[0]; i++) is_entry[table[i]] = true;
  }
  return is_entry;
}

static void find_live_ranges(const kernel *k, live_range *live_ranges) {
  bool *is_entry = find_entries(k);
  for (uint32_t at = 0, block = 1; at < k->code.count; at++) {
    const instruction *in = &k->code.items[at];
    block += is_entry[at];
    note_use(&live_ranges[in->guard], block, at, false);
    for (unsigned i = in->operands; i--;)
      note_use(&live_ranges[in->operand[i]], block, at, i < in->results && !in->guard);
  }
  free(is_entry);
}

static bool takes_two_rows(value v) { return v.width == 64 || !v.width; }

static uint32_t row_of(allocator *a, uint32_t number) {
  live_range *l = &a->live_ranges[number];
  if (number < FIRST_FREE_ROW) return number;
  if (l->row) return l->row;
  kernel *k = a->parser->kernel;
  value v = a->parser->values.items[number];
  indices *spare = &a->spare[takes_two_rows(v)];
  if (!l->escapes && spare->count) return l->row = spare->items[--spare->count];
  l->row = k->rows;
  k->rows += 1 + takes_two_rows(v);
  if (v.is_constant) APPEND(k->constants, (constant){l->row, v.bits});
  return l->row;
}

static void release(allocator *a, uint32_t number, uint32_t at) {
  live_range *l = &a->live_ranges[number];
  if (l->escapes || l->last != at) return;
  APPEND(a->spare[takes_two_rows(a->parser->values.items[number])], l->row);
  l->escapes = true;  // An instruction may name it twice.
}

void assign_rows(parser *p) {
  kernel *k = p->kernel;
  allocator a = {p, zeroed(p->values.count * sizeof(live_range))};
  find_live_ranges(k, a.live_ranges);
  k->rows = FIRST_FREE_ROW;
  for (uint32_t at = 0; at < k->code.count; at++) {
    instruction *in = &k->code.items[at], named = *in;
    in->guard = row_of(&a, named.guard);
    for (unsigned i = 0; i < in->operands; i++) in->operand[i] = row_of(&a, named.operand[i]);
    release(&a, named.guard, at);
    for (unsigned i = 0; i < in->operands; i++) release(&a, named.operand[i], at);
  }
  free(a.live_ranges);
  free(a.spare[0].items);
  free(a.spare[1].items);
}
