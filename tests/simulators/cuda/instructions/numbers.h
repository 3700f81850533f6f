// Converts between the bits of PTX's types and C's numbers, without branches that would keep a
// loop over lanes from being vectorised.
#ifndef SIMULATOR_NUMBERS_H
#define SIMULATOR_NUMBERS_H

#include <float.h>
#include <math.h>

#include "machine.h"

INLINE float as_f32(uint32_t bits) {
  return (union {
           uint32_t bits;
           float x;
         }){bits}
      .x;
}
INLINE double as_f64(uint64_t bits) {
  return (union {
           uint64_t bits;
           double x;
         }){bits}
      .x;
}
INLINE uint32_t raw_f32(float x) {
  return (union {
           float x;
           uint32_t bits;
         }){x}
      .bits;
}
INLINE uint64_t raw_f64(double x) {
  return (union {
           double x;
           uint64_t bits;
         }){x}
      .bits;
}

// The hardware's arithmetic gives only one NaN of this type.
INLINE uint32_t result_f32(float x) { return isnan(x) ? 0x7FFFFFFF : raw_f32(x); }

INLINE uint64_t extend(uint64_t bits, type t) {
  unsigned spare = 64 - bits_of(t);
  return is_signed(t) ? (uint64_t)((int64_t)(bits << spare) >> spare) : bits << spare >> spare;
}

INLINE int exponent_of(double x) { return (int)(raw_f64(x) >> 52 & 0x7FF) - 1023; }
INLINE double power_of_two(int exponent) { return as_f64((uint64_t)(exponent + 1023) << 52); }

// The type of each half of a pair, or `t` itself.
INLINE type element_of(type t) { return t == F16X2 ? F16 : t == BF16X2 ? BF16 : t; }
INLINE int least_exponent(type t) { return t == F16 ? -14 : t == F64 ? -1022 : -126; }

// All lanes of a register, or of its part from bit `shift`, as doubles, and back. `flags` are the
// instruction's. Narrowing rounds in the current mode, and gives the canonical NaN but for f64.
void widen(double out[LANES], const row *r, unsigned shift, type t, unsigned flags);
void narrow(row *out, const double x[LANES], type t, unsigned flags);

#endif
