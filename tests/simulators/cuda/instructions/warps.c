// Control flow, barriers, and the instructions by which lanes exchange values.
#include "forms.h"

enum { UP, DOWN, BUTTERFLY, INDEXED };

static uint32_t members_of(warp *w, const instruction *in, uint32_t lane) {
  uint32_t members = (*operand(w, in, in->operands - 1))[lane];
  if (!(members >> lane & 1))
    fault(w, in, lane, ERROR_LAUNCH_FAILED, "it is not in its member mask 0x%08x", members);
  return members;
}

// A value from a lane that does not take part is undefined, so it is poison.
static void shuffle(warp *w, const instruction *in, uint32_t mask) {
  const uint32_t *value = *operand(w, in, in->results), *b = *operand(w, in, in->results + 1);
  const uint32_t *c = *operand(w, in, in->results + 2);
  row out[3] = {0};
  LANES_IN(lane, mask) {
    int32_t self = lane, step = b[lane] & 31, segment = c[lane] >> 8 & 31;
    int32_t first = self & segment, bound = first | (c[lane] & 31 & ~segment);
    int32_t sources[] = {self - step, self + step, self ^ step, first | (step & ~segment)};
    int32_t source = sources[in->mode];
    out[1][lane] = in->mode == UP ? source >= bound : source <= bound;
    if (!out[1][lane]) source = self;
    out[0][lane] = (mask & members_of(w, in, lane)) >> source & 1 ? value[source] : UINT32_MAX;
  }
  for (unsigned i = 0; i < in->results; i++) set_result(w, in, i, mask, &out[i]);
}

enum { BALLOT, ALL, ANY, UNIFORM };

static void vote(warp *w, const instruction *in, uint32_t mask) {
  uint32_t ayes = true_lanes(*operand(w, in, 1)) ^ (in->flags & NEGATED ? ALL_LANES : 0);
  row out[2] = {0};
  LANES_IN(lane, mask) {
    uint32_t voters = mask & members_of(w, in, lane), ballot = ayes & voters;
    uint32_t outcomes[] = {ballot, ballot == voters, ballot != 0, !ballot || ballot == voters};
    out[0][lane] = outcomes[in->mode];
  }
  set_result(w, in, 0, mask, out);
}

enum { SUM, LEAST, GREATEST, AND, OR, XOR };

static uint32_t combine(const instruction *in, uint32_t a, uint32_t b) {
  bool less = is_signed(in->types[0]) ? (int32_t)a < (int32_t)b : a < b;
  return (uint32_t[]){a + b, less ? a : b, less ? b : a, a & b, a | b, a ^ b}[in->mode];
}

static void reduce(warp *w, const instruction *in, uint32_t mask) {
  const uint32_t *value = *operand(w, in, 1);
  row out[2] = {0};
  for (uint32_t waiting = mask; waiting;) {
    uint32_t first = __builtin_ctz(waiting), members = waiting & members_of(w, in, first);
    uint32_t total = value[first];
    LANES_IN(lane, members & ~(1u << first)) total = combine(in, total, value[lane]);
    LANES_IN(lane, members) out[0][lane] = total;
    waiting &= ~members;
  }
  set_result(w, in, 0, mask, out);
}

static void active_mask(warp *w, const instruction *in, uint32_t mask) {
  LANES_IN(lane, mask) (*operand(w, in, 0))[lane] = mask;
}

static void warp_barrier(warp *w, const instruction *in, uint32_t mask) {
  LANES_IN(lane, mask) members_of(w, in, lane);
  note_warp_barrier(w->block);
}

static void wait_for_kernels(warp *w, const instruction *in, uint32_t mask) {
  (void)in;
  w->early &= ~mask;
}

static void trap(warp *w, const instruction *in, uint32_t mask) {
  fault(w, in, __builtin_ctz(mask), ERROR_LAUNCH_FAILED, "trap");
}

#define AMONG_MEMBERS(function, kind) .run = (function), .mode = (kind), .meeting = MEMBERS

const form warp_forms[] = {
    {"bra.?uni", "l", .flow = BRANCH},
    {"brx.idx.?uni", "Sl", .flow = BRANCH_TABLE},
    {"ret.?uni", "", .flow = EXIT},
    {"exit", "", .flow = EXIT},
    {"trap", "", .run = trap},
    {"bar.?cta.sync", "S", .flow = BARRIER, .meeting = WHOLE_WARP},
    {"barrier.?cta.sync.?aligned", "S", .flow = BARRIER, .meeting = WHOLE_WARP},
    {"bar.warp.sync", "S", AMONG_MEMBERS(warp_barrier, 0)},
    {"shfl.sync.up.b32", "|daSSS", AMONG_MEMBERS(shuffle, UP)},
    {"shfl.sync.down.b32", "|daSSS", AMONG_MEMBERS(shuffle, DOWN)},
    {"shfl.sync.bfly.b32", "|daSSS", AMONG_MEMBERS(shuffle, BUTTERFLY)},
    {"shfl.sync.idx.b32", "|daSSS", AMONG_MEMBERS(shuffle, INDEXED)},
    {"vote.sync.ballot.b32", "dpS", AMONG_MEMBERS(vote, BALLOT)},
    {"vote.sync.all.pred", "dpS", AMONG_MEMBERS(vote, ALL)},
    {"vote.sync.any.pred", "dpS", AMONG_MEMBERS(vote, ANY)},
    {"vote.sync.uni.pred", "dpS", AMONG_MEMBERS(vote, UNIFORM)},
    {"redux.sync.add.u32|s32", "daS", AMONG_MEMBERS(reduce, SUM), .architecture = 80},
    {"redux.sync.min.u32|s32", "daS", AMONG_MEMBERS(reduce, LEAST), .architecture = 80},
    {"redux.sync.max.u32|s32", "daS", AMONG_MEMBERS(reduce, GREATEST), .architecture = 80},
    {"redux.sync.and.b32", "daS", AMONG_MEMBERS(reduce, AND), .architecture = 80},
    {"redux.sync.or.b32", "daS", AMONG_MEMBERS(reduce, OR), .architecture = 80},
    {"redux.sync.xor.b32", "daS", AMONG_MEMBERS(reduce, XOR), .architecture = 80},
    {"activemask.b32", "d", .run = active_mask},
    {"griddepcontrol.wait", "", .run = wait_for_kernels, .architecture = 90},
    {"griddepcontrol.launch_dependents", "", .architecture = 90},
    {"nanosleep.u32", "a"},
    {0},
};
