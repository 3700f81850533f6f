// The tables of instructions that the simulator knows. Anything else is an error at load.
#ifndef SIMULATOR_FORMS_H
#define SIMULATOR_FORMS_H

#include "machine.h"

typedef struct {
  // The name and then the modifiers, each a choice such as `rn|rz`, optional after `?`.
  const char *pattern;
  // A letter for each operand. Those after `?` are optional.
  //   results:  d of the first type, w twice as wide, r of 32 bits, q a predicate, D any register
  //   sources:  a of the first type, p a predicate, S any other, n a size, m an address, l a label
  // D and S are lists after a digit (of that length), `v` (the modifiers' length) or `*` (any).
  // After `|`, a result may be followed by a predicate, as in `d|p`.
  const char *operands;
  lanewise *compute[TYPE_COUNT];  // By the first type; the first entry serves all others.
  handler *run;
  void (*finish)(instruction *in, lanewise *const *compute);  // Chooses `run` and `compute`.
  uint8_t mode;
  flow flow;
  meeting meeting;
  unsigned architecture;  // The oldest that has it, if that is later than sm_75.
} form;

// Each ends with an empty row.
extern const form integer_forms[], float_forms[], conversion_forms[], comparison_forms[],
    memory_forms[], copy_forms[], warp_forms[], matrix_forms[];

#define BITS "b16|b32|b64"
#define SIGNED "s16|s32|s64"
#define INTEGER SIGNED "|u16|u32|u64"
#define HALF "f16|f16x2|bf16|bf16x2"
#define ROUNDING "rn|rz|rm|rp"

// Defines a lanewise function whose result has `size` bytes. The expression has the sources a, b
// and c of type T, which `read` makes of their bits, the low words b32, c32 and d32, and c64.
#define LANEWISE(name, source_type, read, size, ...)                                          \
  static void name(row *out, const row *ra, const row *rb, const row *rc, const row *rd,      \
                   uint32_t mode) {                                                           \
    typedef source_type T;                                                                    \
    enum { WIDTH = 8 * sizeof(T) };                                                           \
    row all[2];                                                                               \
    EVERY_LANE(lane) {                                                                        \
      T a = read(lane_bits(ra, lane, WIDTH > 32)), b = read(lane_bits(rb, lane, WIDTH > 32)); \
      T c = read(lane_bits(rc, lane, WIDTH > 32));                                            \
      uint32_t b32 = rb[0][lane], c32 = rc[0][lane], d32 = rd[0][lane];                       \
      uint64_t c64 = lane_bits(rc, lane, true);                                               \
      (void)a, (void)b, (void)c, (void)b32, (void)c32, (void)d32, (void)c64, (void)mode;      \
      set_lane(all, lane, (__VA_ARGS__));                                                     \
    }                                                                                         \
    memcpy(out, all, ((size) > 4 ? 2 : 1) * sizeof(row));                                     \
  }

// One function for each width or integer type, and their entries in a form.
#define INTEGER_OP(name, t, size, ...) LANEWISE(name, t, (T), size, __VA_ARGS__)
#define FOR_WIDTHS(name, size, ...)                   \
  INTEGER_OP(name##_u16, uint16_t, size, __VA_ARGS__) \
  INTEGER_OP(name##_u32, uint32_t, size, __VA_ARGS__) \
  INTEGER_OP(name##_u64, uint64_t, size, __VA_ARGS__)
#define FOR_INTEGERS(name, size, ...)                \
  FOR_WIDTHS(name, size, __VA_ARGS__)                \
  INTEGER_OP(name##_s16, int16_t, size, __VA_ARGS__) \
  INTEGER_OP(name##_s32, int32_t, size, __VA_ARGS__) \
  INTEGER_OP(name##_s64, int64_t, size, __VA_ARGS__)
#define BY_WIDTH(name)                                                                \
  [NO_TYPE] = name##_u32, [U16] = name##_u16, [S16] = name##_u16, [U64] = name##_u64, \
  [S64] = name##_u64, [F64] = name##_u64
#define BY_INTEGER(name)                                                          \
  [U16] = name##_u16, [U32] = name##_u32, [U64] = name##_u64, [S16] = name##_s16, \
  [S32] = name##_s32, [S64] = name##_s64

#endif
