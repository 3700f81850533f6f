#include "codegen/cpu/pairs.h"

// A row's plain product follows its pair by this many rows, so that it does not wait for that.
enum { PLAIN_LAG = 4 };
enum { LANES = PLUMB_BALANCED_UNIT };

// The plain products are mixed with the pairs, so that all four pipes have work.
void plumb_emit_period(plumb_code *c, const plumb_period *p, MlirValue *acc) {
  const plumb_microkernel *row = p->microkernel;
  for (int r = 0; r < p->mr + PLAIN_LAG; r++) {
    if (r >= PLAIN_LAG) {
      MlirValue a2 = p->load_a(p->user, r - PLAIN_LAG, 2);
      MlirValue *sums = &acc[(ptrdiff_t)(r - PLAIN_LAG) * p->vectors];
      for (int v = 0; v < p->vectors; v++) sums[v] = row->emit(c, row, sums[v], a2, p->b[2][v]);
    }
    if (r >= p->mr) continue;
    MlirValue a0 = p->load_a(p->user, r, 0), a1 = p->load_a(p->user, r, 1);
    MlirValue *sums = &acc[(ptrdiff_t)r * p->vectors];
    for (int v = 0; v < p->vectors; v++) {
      MlirValue left = plumb_code_add(c, a0, p->b[1][v]), right = plumb_code_add(c, a1, p->b[0][v]);
      sums[v] = row->emit(c, row, sums[v], left, right);
    }
  }
}

MlirValue plumb_pair_partners(plumb_code *c, MlirValue x, MlirValue next, int64_t first,
                              int64_t length) {
  int64_t neighbours[LANES], partners[LANES];
  for (int lane = 0; lane < LANES; lane++) {
    int64_t position = first + lane;
    bool begins_pair = position % PLUMB_PAIR_PERIOD == 0 && position + PLUMB_PAIR_PERIOD <= length;
    neighbours[lane] = lane + 1;
    partners[lane] = begins_pair ? lane : LANES + lane;
  }
  MlirValue shifted = plumb_code_shuffle(c, x, next, LANES, neighbours);
  MlirValue zeros = plumb_code_integer(c, mlirValueGetType(x), 0);
  return plumb_code_shuffle(c, shifted, zeros, LANES, partners);
}
