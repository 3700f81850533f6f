// Integer and bit instructions, and moves.
#include "forms.h"

#define IS_SIGNED ((T) - 1 < 1)
#define ONES (UINT64_MAX >> (64 - WIDTH))

INLINE uint64_t low_ones(uint64_t count) { return count >= 64 ? UINT64_MAX : (1ull << count) - 1; }

INLINE uint64_t high_half(uint64_t a, uint64_t b, unsigned width, bool is_signed) {
  if (width < 64) return a * b >> width;
  return (is_signed ? (__uint128_t)((__int128_t)(int64_t)a * (int64_t)b) : (__uint128_t)a * b) >>
         64;
}

// Doubles divide 32-bit integers exactly, and unlike integers they do so in vectors.
INLINE uint64_t quotient(uint64_t a, uint64_t b, unsigned width, bool is_signed) {
  if (b == 0) return UINT64_MAX;
  if (width < 64) return (int64_t)((double)(int64_t)a / (double)(int64_t)b);
  if (!is_signed) return a / b;
  return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

INLINE uint64_t extract_field(uint64_t a, uint64_t start, uint64_t length, unsigned width,
                              bool is_signed) {
  if (width == 32) start &= 255, length &= 255;
  uint64_t inside = low_ones(start < width ? MIN(length, width - start) : 0);
  bool negative = is_signed && length && a >> MIN(start + length - 1, width - 1) & 1;
  return (a >> (start & 63) & inside) | (negative ? ~inside : 0);
}

INLINE uint64_t insert_field(uint64_t field, uint64_t into, uint32_t start, uint32_t length) {
  uint64_t place = start < 64 ? low_ones(length) << start : 0;
  return (into & ~place) | (field << (start & 63) & place);
}

INLINE uint32_t bit_length(uint64_t a) { return a ? 64 - __builtin_clzll(a) : 0; }

INLINE uint64_t reverse_bits(uint64_t a, unsigned width) {
  uint64_t reversed = 0;
  for (unsigned i = 0; i < width; i++) reversed = reversed << 1 | (a >> i & 1);
  return reversed;
}

INLINE uint32_t permute(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t bytes = 0;
  for (unsigned i = 0; i < 4; i++, selectors >>= 4) {
    uint32_t byte = (selectors & 4 ? b : a) >> 8 * (selectors & 3) & 255;
    bytes |= (selectors & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return bytes;
}

INLINE uint32_t look_up(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t bits = 0;
  for (unsigned i = 0; i < 8; i++)
    bits |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) & -(table >> i & 1);
  return bits;
}

enum { SIGNED_A = 1, SIGNED_B = 2, UPPER_B = 4, WRAP = 8, LARGER = 16 };

INLINE uint32_t funnel_count(uint32_t n, uint32_t mode) {
  return mode & WRAP ? n & 31 : MIN(n, 32);
}

INLINE uint32_t part(uint32_t word, unsigned i, unsigned width, bool is_signed) {
  uint32_t top = word << (32 - width * (i + 1));
  return is_signed ? (uint32_t)((int32_t)top >> (32 - width)) : top >> (32 - width);
}

INLINE uint32_t pick(uint32_t a, uint32_t b, unsigned half, uint32_t mode) {
  int32_t x = part(a, half, 16, mode & SIGNED_A), y = part(b, half, 16, mode & SIGNED_A);
  return (mode & LARGER ? MAX(x, y) : MIN(x, y)) & 0xFFFF;
}

INLINE uint32_t dot(uint32_t a, uint32_t b, unsigned count, uint32_t mode) {
  uint32_t sum = 0;
  for (unsigned i = 0; i < count; i++)
    sum += part(a, i, 32 / count, mode & SIGNED_A) *
           part(mode & UPPER_B ? b >> 16 : b, i, 8, mode & SIGNED_B);
  return sum;
}

// clang-format off
FOR_WIDTHS(move, sizeof(T), a)
FOR_WIDTHS(choose, sizeof(T), c32 & 1 ? a : b)
FOR_WIDTHS(add, sizeof(T), a + b)
FOR_WIDTHS(subtract, sizeof(T), a - b)
FOR_WIDTHS(negate, sizeof(T), -a)
FOR_WIDTHS(absolute, sizeof(T), a >> (WIDTH - 1) ? -a : a)
FOR_WIDTHS(multiply_add, sizeof(T), a * b + c)
FOR_INTEGERS(multiply_high, sizeof(T), high_half(a, b, WIDTH, IS_SIGNED) + c)
FOR_INTEGERS(multiply_wide, 2 * sizeof(T), (uint64_t)a * b + c64)
FOR_INTEGERS(divide, sizeof(T), quotient(a, b, WIDTH, IS_SIGNED))
FOR_INTEGERS(rest_of, sizeof(T), b ? a - b * quotient(a, b, WIDTH, IS_SIGNED) : UINT64_MAX)
FOR_INTEGERS(least, sizeof(T), MIN(a, b))
FOR_INTEGERS(greatest, sizeof(T), MAX(a, b))
FOR_WIDTHS(both, sizeof(T), a & b)
FOR_WIDTHS(either, sizeof(T), a | b)
FOR_WIDTHS(differ, sizeof(T), a ^ b)
FOR_WIDTHS(invert, sizeof(T), ~a)
FOR_WIDTHS(is_zero, sizeof(T), !a)
FOR_WIDTHS(shift_left, sizeof(T), b32 < WIDTH ? a << b32 : 0)
FOR_INTEGERS(shift_right, sizeof(T), b32 < WIDTH || IS_SIGNED ? a >> MIN(b32, WIDTH - 1) : 0)
FOR_INTEGERS(extract, sizeof(T), extract_field(a, b32, c32, WIDTH, IS_SIGNED))
FOR_WIDTHS(insert, sizeof(T), insert_field(a, b, c32 & 255, d32 & 255))
FOR_WIDTHS(count_ones, 4, __builtin_popcountll(a))
FOR_WIDTHS(count_zeros, 4, WIDTH - bit_length(a))
FOR_INTEGERS(find_top, 4, bit_length((IS_SIGNED && a >> (WIDTH - 1) ? ~a : a) & ONES) - 1)
FOR_WIDTHS(reverse, sizeof(T), reverse_bits(a, WIDTH))
INTEGER_OP(permute_bytes, uint32_t, 4, permute(a, b, c))
INTEGER_OP(shift_bytes, uint32_t, 4, ((uint64_t)b << 32 | a) >> 8 * (c & 3))
INTEGER_OP(add_pairs, uint32_t, 4, ((a + b) & 0xFFFF) | ((a >> 16) + (b >> 16)) << 16)
INTEGER_OP(pick_pairs, uint32_t, 4, pick(a, b, 0, mode) | pick(a, b, 1, mode) << 16)
INTEGER_OP(logic, uint32_t, 4, look_up(a, b, c, d32))
INTEGER_OP(funnel_left, uint32_t, 4, ((uint64_t)b << 32 | a) << funnel_count(c, mode) >> 32)
INTEGER_OP(funnel_right, uint32_t, 4, ((uint64_t)b << 32 | a) >> funnel_count(c, mode))
INTEGER_OP(dot_of_4, uint32_t, 4, dot(a, b, 4, mode) + c)
INTEGER_OP(dot_of_2, uint32_t, 4, dot(a, b, 2, mode) + c)
INTEGER_OP(size_extend, uint32_t, 4, extract_field(a, 0, funnel_count(b, mode), 32, mode & SIGNED_A))
// clang-format on

static void note_signs(instruction *in, lanewise *const *compute) {
  in->compute = compute[NO_TYPE];
  in->mode |= is_signed(in->types[0]) * SIGNED_A | is_signed(in->types[1]) * SIGNED_B;
}

enum { BORROWS = 1, TAKES_CARRY = 2 };
static void add_with_carry(warp *w, const instruction *in, uint32_t mask) {
  unsigned width = bits_of(in->types[0]);
  row out[2], carry;
  EVERY_LANE(lane) {
    __uint128_t a = lane_bits(operand(w, in, 1), lane, width > 32);
    __uint128_t b = lane_bits(operand(w, in, 2), lane, width > 32);
    b += in->mode & TAKES_CARRY ? w->carry[lane] : 0;
    __uint128_t sum = in->mode & BORROWS ? a - b : a + b;
    set_lane(out, lane, sum);
    carry[lane] = sum >> width & 1;
  }
  set_result(w, in, 0, mask, out);
  if (in->flags & CARRY) blend(w->carry, carry, mask);
}

static void pack(warp *w, const instruction *in, uint32_t mask) {
  unsigned count = in->operands - 1, width = bits_of(in->types[0]) / count;
  row out[2] = {0};
  for (unsigned i = 0, at = 0; i < count; i++, at += width) {
    const uint32_t *piece = *operand(w, in, 1 + i);
    EVERY_LANE(lane) out[at / 32][lane] |= (piece[lane] & (uint32_t)low_ones(width)) << at % 32;
  }
  set_result(w, in, 0, mask, out);
}

static void unpack(warp *w, const instruction *in, uint32_t mask) {
  unsigned width = bits_of(in->types[0]) / in->results;
  row whole[2], out[2] = {0};
  memcpy(whole, operand(w, in, in->results), sizeof whole);
  for (unsigned i = 0, at = 0; i < in->results; i++, at += width) {
    EVERY_LANE(lane) out[0][lane] = whole[at / 32][lane] >> at % 32;
    set_result(w, in, i, mask, out);
  }
}

#define LONG "u32|u64|s32|s64"
#define WIDENS "u16|u32|s16|s32"
#define ANY BITS "|" INTEGER "|f32|f64"

// A source that is left out reads as zero, so each `mul` is a `mad`.
const form integer_forms[] = {
    {"mov." ANY "|pred", "da", {BY_WIDTH(move)}},
    {"mov." BITS, "d*S", .run = pack},
    {"mov." BITS, "*Da", .run = unpack},
    {"selp." ANY, "daap", {BY_WIDTH(choose)}},
    {"add." INTEGER, "daa", {BY_WIDTH(add)}},
    {"sub." INTEGER, "daa", {BY_WIDTH(subtract)}},
    {"add.cc." LONG, "daa", .run = add_with_carry},
    {"sub.cc." LONG, "daa", .run = add_with_carry, .mode = BORROWS},
    {"addc.?cc." LONG, "daa", .run = add_with_carry, .mode = TAKES_CARRY},
    {"subc.?cc." LONG, "daa", .run = add_with_carry, .mode = BORROWS | TAKES_CARRY},
    {"neg." SIGNED, "da", {BY_WIDTH(negate)}},
    {"abs." SIGNED, "da", {BY_WIDTH(absolute)}},
    {"mul.lo." INTEGER, "daa", {BY_WIDTH(multiply_add)}},
    {"mad.lo." INTEGER, "daaa", {BY_WIDTH(multiply_add)}},
    {"mul.hi." INTEGER, "daa", {BY_INTEGER(multiply_high)}},
    {"mad.hi." INTEGER, "daaa", {BY_INTEGER(multiply_high)}},
    {"mul.wide." WIDENS, "waa", {BY_INTEGER(multiply_wide)}},
    {"mad.wide." WIDENS, "waaS", {BY_INTEGER(multiply_wide)}},
    {"div." INTEGER, "daa", {BY_INTEGER(divide)}},
    {"rem." INTEGER, "daa", {BY_INTEGER(rest_of)}},
    {"min." INTEGER, "daa", {BY_INTEGER(least)}},
    {"max." INTEGER, "daa", {BY_INTEGER(greatest)}},
    {"add.u16x2|s16x2", "rSS", {add_pairs}, .architecture = 90},
    {"min.u16x2", "rSS", {pick_pairs}, .architecture = 90},
    {"min.s16x2", "rSS", {pick_pairs}, .mode = SIGNED_A, .architecture = 90},
    {"max.u16x2", "rSS", {pick_pairs}, .mode = LARGER, .architecture = 90},
    {"max.s16x2", "rSS", {pick_pairs}, .mode = LARGER | SIGNED_A, .architecture = 90},
    {"and.pred|" BITS, "daa", {BY_WIDTH(both)}},
    {"or.pred|" BITS, "daa", {BY_WIDTH(either)}},
    {"xor.pred|" BITS, "daa", {BY_WIDTH(differ)}},
    {"not.pred|" BITS, "da", {BY_WIDTH(invert)}},
    {"cnot." BITS, "da", {BY_WIDTH(is_zero)}},
    {"shl." BITS, "daS", {BY_WIDTH(shift_left)}},
    {"shr." BITS "|" INTEGER, "daS", {BY_INTEGER(shift_right)}},
    {"bfe." LONG, "daSS", {BY_INTEGER(extract)}},
    {"bfi.b32|b64", "daaSS", {BY_WIDTH(insert)}},
    {"popc.b32|b64", "ra", {BY_WIDTH(count_ones)}},
    {"clz.b32|b64", "ra", {BY_WIDTH(count_zeros)}},
    {"bfind." LONG, "ra", {BY_INTEGER(find_top)}},
    {"brev.b32|b64", "da", {BY_WIDTH(reverse)}},
    {"prmt.b32", "daaa", {permute_bytes}},
    {"prmt.f4e.b32", "daaa", {shift_bytes}},
    {"lop3.b32", "daaaa", {logic}},
    {"shf.l.clamp.b32", "daaa", {funnel_left}},
    {"shf.l.wrap.b32", "daaa", {funnel_left}, .mode = WRAP},
    {"shf.r.clamp.b32", "daaa", {funnel_right}},
    {"shf.r.wrap.b32", "daaa", {funnel_right}, .mode = WRAP},
    {"szext.clamp.u32|s32", "daa", {size_extend}, .finish = note_signs},
    {"szext.wrap.u32|s32", "daa", {size_extend}, .finish = note_signs, .mode = WRAP},
    {"dp4a.u32|s32.u32|s32", "daaa", {dot_of_4}, .finish = note_signs},
    {"dp2a.lo.u32|s32.u32|s32", "daaa", {dot_of_2}, .finish = note_signs},
    {"dp2a.hi.u32|s32.u32|s32", "daaa", {dot_of_2}, .finish = note_signs, .mode = UPPER_B},
    {0},
};
