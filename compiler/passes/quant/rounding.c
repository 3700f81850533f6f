#include "passes/quant/rounding.h"

#include <float.h>
#include <math.h>

#include "ir/tensor/number.h"

typedef struct halves {
  plumb_type type;
  uint16_t *bits;
} halves;

static void round_row(void *user, int64_t row, float *weights, int64_t k) {
  const halves *to = user;
  uint16_t *bits = to->bits + row * k;
  for (int64_t i = 0; i < k; i++)
    bits[i] = (uint16_t)plumb_number_bits(to->type, (plumb_number){.real = weights[i]});
}

void plumb_round_to_halves(plumb_weight_rows from, plumb_type type, uint16_t *bits) {
  plumb_visit_rows_on_all_cores(from, round_row, &(halves){.type = type, .bits = bits});
}

// The whole number from `low` to `high` that is nearest to x. Adding the constant leaves no bits
// for a fraction, and unlike rintf it is vectorised for any processor.
static inline float nearest_level(float x, float low, float high) {
  const float shift = 0x1.8p23F;
  x = x > low ? x : low;
  x = x < high ? x : high;
  return x + shift - shift;
}

// The weight of the greatest magnitude, with its sign.
static float extreme_of(const float *weights, int64_t count) {
  float low = 0, high = 0;
  for (int64_t i = 0; i < count; i++) {
    low = weights[i] < low ? weights[i] : low;
    high = weights[i] > high ? weights[i] : high;
  }
  return high > -low ? high : low;
}

// Four bits hold -8 to 7, so the scale takes the sign that puts the extreme weight near -8. Each
// candidate puts it at another level there, and rounds the block to values q. The scale with the
// least squared error for those is Σ w q / Σ q², and it leaves an error of Σ w² - (Σ w q)² / Σ q².
static double best_int4_scale(const float *weights, int64_t count, float extreme) {
  enum { CANDIDATES = 8 };
  static const float levels[CANDIDATES] = {-7.0F, -7.3F,  -7.6F, -7.85F,
                                           -8.1F, -8.35F, -8.6F, -8.9F};
  float products[CANDIDATES] = {0}, squares[CANDIDATES] = {0}, inverse = 1 / extreme;
  for (int64_t i = 0; i < count; i++) {
    float w = weights[i] * inverse;
    for (int c = 0; c < CANDIDATES; c++) {
      float q = nearest_level(w * levels[c], -8, 7);
      products[c] += w * q;
      squares[c] += q * q;
    }
  }
  int best = 0;
  for (int c = 1; c < CANDIDATES; c++)
    if (products[c] * products[c] * squares[best] > products[best] * products[best] * squares[c])
      best = c;
  return (double)extreme * products[best] / squares[best];
}

// With eight bits, clipping any weight costs more than a finer step gains. So the scale is raised
// by as much as rounding it to bf16 may take off.
static double int8_scale(float extreme) { return fabs((double)extreme) / INT8_MAX * (1 + 0x1p-8); }

typedef struct quantized {
  plumb_block_quantizer quantizer;
  int8_t *values;
  float *scales;
} quantized;

static float scale_of_block(const float *weights, int64_t count, int bits) {
  float extreme = extreme_of(weights, count);
  // A smaller one would have a subnormal scale, which some devices take for zero.
  if (fabsf(extreme) < FLT_MIN * INT8_MAX) return 0;
  plumb_number scale = {.real = bits == 4 ? best_int4_scale(weights, count, extreme)
                                          : int8_scale(extreme)};
  return (float)plumb_number_round(PLUMB_BF16, scale).real;
}

static void quantize_row(void *user, int64_t row, float *weights, int64_t k) {
  const quantized *to = user;
  plumb_block_quantizer q = to->quantizer;
  if (q.equalizer) plumb_equalize_row(q.equalizer, weights, k);
  float high = (float)((1 << (q.bits - 1)) - 1), low = -high - 1;
  float error = 0;  // The sum of the row's errors so far.
  float *scales = to->scales + row * ((k + q.block - 1) / q.block);
  int8_t *values = to->values + row * k;
  for (int64_t first = 0; first < k; first += q.block) {
    int64_t end = first + q.block < k ? first + q.block : k;
    float scale = *scales++ = scale_of_block(weights + first, end - first, q.bits);
    float inverse = scale != 0 ? 1 / scale : 0;
    if (!q.cancels_errors) {
      for (int64_t i = first; i < end; i++)
        values[i] = (int8_t)nearest_level(weights[i] * inverse, low, high);
      continue;
    }
    // Each weight shares that sum equally with those that follow it. That is GPTQ's update for
    // activations that are independent but for a common mean.
    for (int64_t i = first; i < end; i++) {
      float share = 1 / (float)(k - i + 1);
      float value = nearest_level((weights[i] - error * share) * inverse, low, high);
      error += value * scale - weights[i];
      values[i] = (int8_t)value;
    }
  }
}

void plumb_quantize_weight_blocks(plumb_weight_rows from, plumb_block_quantizer quantizer,
                                  int8_t *values, float *scales) {
  quantized to = {.quantizer = quantizer, .values = values, .scales = scales};
  plumb_visit_rows_on_all_cores(from, quantize_row, &to);
}
