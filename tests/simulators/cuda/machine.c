// Runs a kernel: blocks one after another, and each warp of a block up to the next barrier.
// Lanes that have diverged run in groups, the group at the earliest instruction first, which
// brings them together again where their paths join.
#include "machine.h"

#include <fenv.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>

void fault(const warp *w, const instruction *in, uint32_t lane, result code, const char *format,
           ...) {
  char what[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(what, sizeof what, format, arguments);
  va_end(arguments);
  block *b = w->block;
  report("kernel %s, line %u, block (%u, %u, %u), thread %u: %s", b->kernel->name, in->line,
         b->index[0], b->index[1], b->index[2], w->first_thread + lane, what);
  longjmp(b->escape, code);
}

INLINE void compute(const warp *w, const instruction *in, row *out) {
  in->compute(out, operand(w, in, 1), operand(w, in, 2), operand(w, in, 3), operand(w, in, 4),
              in->mode);
}

static void execute(warp *w, const instruction *in, uint32_t mask) {
  if (in->rounding != FE_TONEAREST) fesetround(in->rounding);
  if (in->run) {
    in->run(w, in, mask);
  } else if (in->compute) {
    row out[2];
    compute(w, in, out);
    set_result(w, in, 0, mask, out);
  }
  if (in->rounding != FE_TONEAREST) fesetround(FE_TONEAREST);
}

static void send(warp *w, uint32_t mask, uint32_t to) {
  EVERY_LANE(lane) w->next[lane] = mask & 1u << lane ? to : w->next[lane];
}

// The earliest next instruction of the lanes in `mask` that is `from` or later.
static uint32_t earliest(const warp *w, uint32_t mask, uint32_t from) {
  uint32_t least = UINT32_MAX;
  EVERY_LANE(lane) {
    uint32_t next = mask & 1u << lane && w->next[lane] >= from ? w->next[lane] : UINT32_MAX;
    least = MIN(least, next);
  }
  return least;
}

static uint32_t lanes_at(const warp *w, uint32_t at) {
  uint32_t mask = 0;
  EVERY_LANE(lane) mask |= (uint32_t)(w->next[lane] == at) << lane;
  return mask & w->live;
}

static bool all_have_arrived(const warp *w, const instruction *in, uint32_t mask) {
  if (in->meeting == ALONE || mask == w->live) return true;
  if (in->meeting == WHOLE_WARP) return false;
  uint32_t members = 0;
  LANES_IN(lane, mask) members |= (*operand(w, in, in->operands - 1))[lane];
  return !(members & w->live & ~mask);
}

static void branch_by_table(warp *w, const instruction *in, uint32_t mask) {
  const uint32_t *table = w->block->kernel->jumps.items + in->target;
  LANES_IN(lane, mask) {
    uint32_t index = (*operand(w, in, 0))[lane];
    if (index >= table[0])
      fault(w, in, lane, ERROR_LAUNCH_FAILED, "branch to target %u of %u", index, table[0]);
    w->next[lane] = table[1 + index];
  }
}

// Takes the lanes in `mask` out of their group. Returns whether they have come to a barrier.
static bool divert(warp *w, const instruction *in, uint32_t at, uint32_t mask) {
  if (!all_have_arrived(w, in, mask)) {
    send(w, mask, at);
    w->blocked |= mask;
    return false;
  }
  if (in->flow == BRANCH) send(w, mask, in->target);
  if (in->flow == BRANCH_TABLE) branch_by_table(w, in, mask);
  if (in->flow == EXIT) {
    w->live &= ~mask;
    w->blocked = 0;  // They may have waited for these lanes.
  }
  return in->flow == BARRIER;
}

// Runs the earliest group until it splits, stops or meets another. Returns as `divert` does.
static bool run_group(warp *w) {
  const instruction *code = w->block->kernel->code.items;
  uint32_t at = earliest(w, w->live & ~w->blocked, 0), group = lanes_at(w, at);
  uint32_t end = earliest(w, w->live, at + 1);
  w->blocked &= ~group;
  while (at != end) {
    const instruction *in = &code[at++];
    if (in->is_direct && group == ALL_LANES) {
      compute(w, in, operand(w, in, 0));
      continue;
    }
    uint32_t mask = group;
    if (in->guard) mask &= true_lanes(w->registers[in->guard]) ^ -(uint32_t)in->guard_negated;
    if (!mask) continue;
    if (in->flow == ONWARD && all_have_arrived(w, in, mask)) {
      execute(w, in, mask);
    } else if (in->flow == BRANCH && mask == w->live) {
      at = in->target;
    } else {
      send(w, group, at);
      return divert(w, in, at - 1, mask);
    }
  }
  send(w, group, at);
  return false;
}

static void run_to_barrier(warp *w) {
  note_warp_start(w->block);
  while (w->live & ~w->blocked)
    if (run_group(w)) return;
  LANES_IN(lane, w->live)
    fault(w, &w->block->kernel->code.items[w->next[lane]], lane, ERROR_LAUNCH_FAILED,
          "deadlock: it waits for threads of its warp that wait elsewhere");
  finish_copies(w, ALL_LANES, -1);
}

static void fill(row r, uint32_t value) {
  EVERY_LANE(lane) r[lane] = value;
}

static uint32_t threads_of(const geometry *g) { return g->block[0] * g->block[1] * g->block[2]; }

static void restart_warp(warp *w) {
  const block *b = w->block;
  uint32_t threads = threads_of(b->geometry) - w->first_thread;
  w->live = threads >= LANES ? ALL_LANES : (1u << threads) - 1;
  w->early = b->starts_early ? ALL_LANES : 0;
  fill(w->next, 0);
  for (int axis = 0; axis < 3; axis++) fill(w->registers[CTAID + axis], b->index[axis]);
  memset(w->local, POISON, (size_t)LANES * b->kernel->bytes[LOCAL]);
}

static void run_block(block *b, warp *warps, uint32_t count) {
  memset(b->shared, POISON, b->shared_bytes);
  for (uint32_t i = 0; i < count; i++) restart_warp(&warps[i]);
  for (uint32_t live = ALL_LANES; live;) {
    note_barrier(b);
    live = 0;
    for (warp *w = warps; w < warps + count; w++) {
      if (w->live) run_to_barrier(w);
      live |= w->live;
    }
  }
}

static result run_grid(block *b, warp *warps, uint32_t count) {
  switch (setjmp(b->escape)) {
    case SUCCESS: break;
    case ERROR_ILLEGAL_ADDRESS: return ERROR_ILLEGAL_ADDRESS;
    case ERROR_MISALIGNED_ADDRESS: return ERROR_MISALIGNED_ADDRESS;
    default: return ERROR_LAUNCH_FAILED;
  }
  const uint32_t *grid = b->geometry->grid;
  for (b->index[2] = 0; b->index[2] < grid[2]; b->index[2]++)
    for (b->index[1] = 0; b->index[1] < grid[1]; b->index[1]++)
      for (b->index[0] = 0; b->index[0] < grid[0]; b->index[0]++) run_block(b, warps, count);
  return SUCCESS;
}

static void fill_special_registers(row *r, const geometry *g, uint32_t first_thread) {
  memset(r, 0, TID * sizeof(row));
  for (uint32_t axis = 0, stride = 1; axis < 3; stride *= g->block[axis++]) {
    EVERY_LANE(lane) r[TID + axis][lane] = (first_thread + lane) / stride % g->block[axis];
    fill(r[NTID + axis], g->block[axis]);
    fill(r[NCTAID + axis], g->grid[axis]);
  }
  EVERY_LANE(lane) r[LANEID][lane] = lane;
  fill(r[WARPID], first_thread / LANES);
  fill(r[DYNAMIC_SMEM_SIZE], g->dynamic_shared);
}

static warp new_warp(block *b, uint32_t first_thread) {
  const kernel *k = b->kernel;
  size_t size = (k->rows + 1) * sizeof(row);  // The last register can be read as a wide one.
  row *r = memalign(sizeof(row), size);
  if (!r) abort();
  memset(r, POISON, size);
  fill_special_registers(r, b->geometry, first_thread);
  EACH(c, k->constants)
    EVERY_LANE(lane) set_lane(r + c->row, lane, c->bits);
  return (warp){r, b, zeroed((size_t)LANES * k->bytes[LOCAL]), first_thread};
}

result run_kernel(const kernel *k, const geometry *g, uint8_t *parameters, bool starts_early) {
  block b = {k, g, starts_early, .parameters = parameters,
             .shared_bytes = k->bytes[SHARED] + g->dynamic_shared};
  b.shared = zeroed(b.shared_bytes);
  open_history(&b);
  uint32_t count = round_up(threads_of(g), LANES) / LANES;
  warp warps[MAX_THREADS / LANES];
  for (uint32_t i = 0; i < count; i++) warps[i] = new_warp(&b, i * LANES);
  result outcome = run_grid(&b, warps, count);
  for (warp *w = warps; w < warps + count; w++) {
    free(w->registers);
    free(w->local);
    free(w->copies.items);
  }
  close_history(&b);
  free(b.shared);
  return outcome;
}
