// Gives each value its rows. LLVM names a new register for nearly every result, thousands in an
// unrolled loop, so those that live within one straight run of code share rows, to fit the cache.
#include "parser.h"

typedef struct {
  uint32_t row;      // 0 until it has one.
  uint32_t stretch;  // The run of code that sets it first, counted from 1.
  uint32_t last;     // The last instruction that names it.
  bool is_lasting;   // Its contents may matter outside that run.
} life;

typedef struct {
  parser *parser;
  life *lives;
  indices spare[2];  // Free single rows and pairs.
} allocator;

static void note_use(life *l, uint32_t stretch, uint32_t at, bool overwrites) {
  if (!l->stretch && overwrites) l->stretch = stretch;
  if (l->stretch != stretch) l->is_lasting = true;
  l->last = at;
}

// A run ends where a branch may enter. One that leaves in the middle abandons the run's values.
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

static void find_lives(const kernel *k, life *lives) {
  bool *is_entry = find_entries(k);
  for (uint32_t at = 0, stretch = 1; at < k->code.count; at++) {
    const instruction *in = &k->code.items[at];
    stretch += is_entry[at];
    note_use(&lives[in->guard], stretch, at, false);
    for (unsigned i = in->operands; i--;)
      note_use(&lives[in->operand[i]], stretch, at, i < in->results && !in->guard);
  }
  free(is_entry);
}

static bool takes_two_rows(value v) { return v.width == 64 || !v.width; }

static uint32_t row_of(allocator *a, uint32_t number) {
  life *l = &a->lives[number];
  if (number < FIRST_FREE_ROW) return number;
  if (l->row) return l->row;
  kernel *k = a->parser->kernel;
  value v = a->parser->values.items[number];
  indices *spare = &a->spare[takes_two_rows(v)];
  if (!l->is_lasting && spare->count) return l->row = spare->items[--spare->count];
  l->row = k->rows;
  k->rows += 1 + takes_two_rows(v);
  if (v.is_constant) APPEND(k->constants, (constant){l->row, v.bits});
  return l->row;
}

static void release(allocator *a, uint32_t number, uint32_t at) {
  life *l = &a->lives[number];
  if (l->is_lasting || l->last != at) return;
  APPEND(a->spare[takes_two_rows(a->parser->values.items[number])], l->row);
  l->is_lasting = true;  // An instruction may name it twice.
}

void assign_rows(parser *p) {
  kernel *k = p->kernel;
  allocator a = {p, zeroed(p->values.count * sizeof(life))};
  find_lives(k, a.lives);
  k->rows = FIRST_FREE_ROW;
  for (uint32_t at = 0; at < k->code.count; at++) {
    instruction *in = &k->code.items[at], named = *in;
    in->guard = row_of(&a, named.guard);
    for (unsigned i = 0; i < in->operands; i++) in->operand[i] = row_of(&a, named.operand[i]);
    release(&a, named.guard, at);
    for (unsigned i = 0; i < in->operands; i++) release(&a, named.operand[i], at);
  }
  free(a.lives);
  free(a.spare[0].items);
  free(a.spare[1].items);
}
