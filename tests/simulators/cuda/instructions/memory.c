// Loads, stores and atomics.
#include "addresses.h"
#include "forms.h"
#include "numbers.h"

static void locate_operand(warp *w, const instruction *in, uint32_t mask, access_kind kind,
                           places *out) {
  static const char *const names[] = {[READ] = "load", [WRITE] = "store", [ATOMIC] = "atomic"};
  request r = {names[kind],   in->space, in->results,
               in->offset[0], in->bytes, .writes = kind != READ};
  locate(w, in, mask, &r, out);
}

INLINE uint64_t read_bytes(const uint8_t *at, unsigned size) {
  uint64_t bits = 0;
  memcpy(&bits, at, size);
  return bits;
}

// Copying each lane's bytes side by side first is faster than gathering each element.
INLINE void load_vector(warp *w, const instruction *in, uint32_t mask, const places *p,
                        unsigned size, unsigned count) {
  uint8_t packed[LANES * 16];
  EVERY_LANE(lane) memcpy(packed + lane * count * size, p->at[lane], count * size);
  type t = in->types[0];
  for (unsigned i = 0; i < count; i++) {
    row out[2];
    EVERY_LANE(lane) set_lane(out, lane, read_bytes(packed + (lane * count + i) * size, size));
    if (is_signed(t))
      EVERY_LANE(lane) set_lane(out, lane, extend(lane_bits(out, lane, true), t));
    set_result(w, in, i, mask, out);
  }
}

INLINE void load_elements(warp *w, const instruction *in, uint32_t mask, const places *p,
                          unsigned size) {
  if (in->vector == 1) load_vector(w, in, mask, p, size, 1);
  else if (in->vector == 2) load_vector(w, in, mask, p, size, 2);
  else if (size < 8) load_vector(w, in, mask, p, size, 4);
}

static void load(warp *w, const instruction *in, uint32_t mask) {
  places p;
  locate_operand(w, in, mask, READ, &p);
  if (p.shared) note_access(w, in, READ, p.shared, p.offset, in->bytes, 0);
  switch (bits_of(in->types[0])) {
    case 8: load_elements(w, in, mask, &p, 1); break;
    case 16: load_elements(w, in, mask, &p, 2); break;
    case 32: load_elements(w, in, mask, &p, 4); break;
    default: load_elements(w, in, mask, &p, 8);
  }
}

// Returns the lanes that changed nothing.
INLINE uint32_t store_elements(warp *w, const instruction *in, const places *p, type t) {
  unsigned size = bits_of(t) / 8;
  uint32_t changed = 0;
  for (unsigned i = 0; i < in->vector; i++) {
    const row *value = operand(w, in, 1 + i);
    EVERY_LANE(lane) {
      uint64_t bits = extend(lane_bits(value, lane, size > 4), t);
      if (p->shared)
        changed |= (uint32_t)(read_bytes(p->at[lane] + i * size, size) != bits) << lane;
      memcpy(p->at[lane] + i * size, &bits, size);
    }
  }
  return ~changed;
}

static void store(warp *w, const instruction *in, uint32_t mask) {
  places p;
  locate_operand(w, in, mask, WRITE, &p);
  uint32_t unchanged;
  switch (bits_of(in->types[0])) {
    case 8: unchanged = store_elements(w, in, &p, U8); break;
    case 16: unchanged = store_elements(w, in, &p, U16); break;
    case 32: unchanged = store_elements(w, in, &p, U32); break;
    default: unchanged = store_elements(w, in, &p, U64);
  }
  if (p.shared) note_access(w, in, WRITE, p.shared, p.offset, in->bytes, unchanged);
}

static uint64_t add_floats(uint64_t a, uint64_t b, type pair_or_single, unsigned flags) {
  type t = element_of(pair_or_single);
  row terms[2] = {0}, out[2] = {0};
  set_lane(terms, 0, a);
  set_lane(terms, 1, b);
  uint64_t sum = 0;
  for (unsigned shift = 0; shift < bits_of(pair_or_single); shift += bits_of(t)) {
    double x[LANES];
    widen(x, terms, shift, t, flags);
    x[0] += x[1];
    narrow(out, x, t, flags);
    sum |= lane_bits(out, 0, t == F64) << shift;
  }
  return sum;
}

typedef enum { ADD, LEAST, GREATEST, AND, OR, XOR, INCREMENT, DECREMENT, EXCHANGE, CAS } update;

static uint64_t updated(const instruction *in, uint64_t old, uint64_t b, uint64_t c, bool shared) {
  type t = in->types[0];
  bool b_is_less = is_signed(t) ? (int64_t)b < (int64_t)old : b < old;
  switch ((update)in->mode) {
    // PTX: an atomic f32 sum flushes subnormals in global memory, and keeps them in shared.
    case ADD: return is_float(t) ? add_floats(old, b, t, t == F32 && !shared ? FTZ : 0) : old + b;
    case LEAST: return b_is_less ? b : old;
    case GREATEST: return b_is_less ? old : b;
    case AND: return old & b;
    case OR: return old | b;
    case XOR: return old ^ b;
    case INCREMENT: return old >= b ? 0 : old + 1;
    case DECREMENT: return old == 0 || old > b ? b : old - 1;
    case CAS: return old == b ? c : old;
    default: return b;
  }
}

static void atomic(warp *w, const instruction *in, uint32_t mask) {
  places p;
  locate_operand(w, in, mask, ATOMIC, &p);
  if (p.shared) note_access(w, in, ATOMIC, p.shared, p.offset, in->bytes, 0);
  type t = in->types[0];
  row out[2] = {0};
  LANES_IN(lane, mask) {
    uint64_t old = extend(read_bytes(p.at[lane], in->bytes), t);
    uint64_t b = extend(lane_bits(operand(w, in, in->results + 1), lane, true), t);
    uint64_t c = lane_bits(operand(w, in, in->results + 2), lane, true);
    uint64_t bits = updated(in, old, b, c, p.shared >> lane & 1);
    memcpy(p.at[lane], &bits, in->bytes);
    set_lane(out, lane, old);
  }
  if (in->results) set_result(w, in, 0, mask, out);
}

// clang-format off
INTEGER_OP(to_generic, uint64_t, 8, a + window_of(mode))
INTEGER_OP(from_generic, uint64_t, 8, a - window_of(mode))
// clang-format on

static void note_space(instruction *in, lanewise *const *compute) {
  in->compute = compute[NO_TYPE];
  in->mode = in->space;
}

static void note_size(instruction *in, lanewise *const *compute) {
  (void)compute;
  in->bytes = in->vector * bits_of(in->types[0]) / 8;
}

#define SCOPE "cta|gpu|sys"
#define STORED "b8|u8|s8|" BITS "|" INTEGER "|f32|f64"
#define HINTS \
  ".?L1::evict_normal|L1::evict_first|L1::evict_last|L1::no_allocate.?L2::64B|L2::128B|L2::256B"
#define ACCESS(function) .run = (function), .finish = note_size
#define ORDERED ".?relaxed|acquire|release|acq_rel.?" SCOPE ".?global|shared|shared::cta."
#define UPDATE(name, types, kind)                                        \
  {"atom." name ORDERED types, "dma", ACCESS(atomic), .mode = (kind)}, { \
    "red." name ORDERED types, "ma", ACCESS(atomic), .mode = (kind)      \
  }

// One warp runs at a time, so fences and hints have nothing to do.
const form memory_forms[] = {
    {"ld.?weak|volatile|relaxed|acquire.?" SCOPE ".?global|const|shared|shared::cta|local|param"
     ".?ca|cg|cs|lu|cv.?nc" HINTS ".?v2|v4." STORED,
     "vDm", ACCESS(load)},
    {"ldu.?global.?v2|v4." STORED, "vDm", ACCESS(load)},
    {"st.?weak|volatile|relaxed|release.?" SCOPE ".?global|shared|shared::cta|local"
     ".?wb|cg|cs|wt" HINTS ".?v2|v4." STORED,
     "mvS", ACCESS(store)},
    UPDATE("add", "u32|s32|u64|f32|f64", ADD),
    UPDATE("add.noftz", HALF, ADD),
    UPDATE("min", "u32|s32|u64|s64", LEAST),
    UPDATE("max", "u32|s32|u64|s64", GREATEST),
    UPDATE("and", "b32|b64", AND),
    UPDATE("or", "b32|b64", OR),
    UPDATE("xor", "b32|b64", XOR),
    UPDATE("inc", "u32", INCREMENT),
    UPDATE("dec", "u32", DECREMENT),
    {"atom.exch" ORDERED "b32|b64", "dma", ACCESS(atomic), .mode = EXCHANGE},
    {"atom.cas" ORDERED BITS, "dmaa", ACCESS(atomic), .mode = CAS},
    {"cvta.global|const|shared|local|param.u64", "da", {to_generic}, .finish = note_space},
    {"cvta.to.global|const|shared|local|param.u64", "da", {from_generic}, .finish = note_space},
    {"prefetch.?global|local.L1|L2|L2::evict_last|L2::evict_normal", "m"},
    {"prefetchu.L1", "m"},
    {"fence.?sc|acq_rel." SCOPE, ""},
    {"membar.cta|gl|sys", ""},
    {0},
};
