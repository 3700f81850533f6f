// checksum.c: XXH64, from its specification.
#include "support/checksum.h"

#include <string.h>

static const uint64_t prime1 = 0x9E3779B185EBCA87, prime2 = 0xC2B2AE3D27D4EB4F,
                      prime3 = 0x165667B19E3779F9, prime4 = 0x85EBCA77C2B2AE63,
                      prime5 = 0x27D4EB2F165667C5;
enum { STRIPE = 32 };

static uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }
static uint64_t mix(uint64_t lane, uint64_t x) { return rotate(lane + x * prime2, 31) * prime1; }

static uint64_t load(const unsigned char *bytes, size_t size) {
  uint64_t x = 0;
  memcpy(&x, bytes, size);
  return x;
}

static void add_stripes(uint64_t lanes[4], const unsigned char *bytes, size_t count) {
  uint64_t a = lanes[0], b = lanes[1], c = lanes[2], d = lanes[3];
  for (; count; count--, bytes += STRIPE) {
    a = mix(a, load(bytes, 8));
    b = mix(b, load(bytes + 8, 8));
    c = mix(c, load(bytes + 16, 8));
    d = mix(d, load(bytes + 24, 8));
  }
  memcpy(lanes, (uint64_t[]){a, b, c, d}, STRIPE);
}

plumb_checksum plumb_checksum_begin(void) {
  return (plumb_checksum){.lanes = {prime1 + prime2, prime2, 0, 0 - prime1}};
}

void plumb_checksum_add(plumb_checksum *sum, const void *data, size_t size) {
  if (!size) return;
  const unsigned char *bytes = data;
  size_t device_copy = sum->length % STRIPE;
  sum->length += size;
  if (device_copy) {
    size_t taken = size < STRIPE - device_copy ? size : STRIPE - device_copy;
    memcpy(sum->tail + device_copy, bytes, taken);
    if (device_copy + taken < STRIPE) return;
    add_stripes(sum->lanes, sum->tail, 1);
    bytes += taken;
    size -= taken;
  }
  add_stripes(sum->lanes, bytes, size / STRIPE);
  memcpy(sum->tail, bytes + size - size % STRIPE, size % STRIPE);
}

static uint64_t merge(const uint64_t lanes[4]) {
  uint64_t h =
      rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
  for (int i = 0; i < 4; i++) h = (h ^ mix(0, lanes[i])) * prime1 + prime4;
  return h;
}

uint64_t plumb_checksum_end(const plumb_checksum *sum) {
  uint64_t h = (sum->length < STRIPE ? prime5 : merge(sum->lanes)) + sum->length;
  const unsigned char *at = sum->tail, *end = at + sum->length % STRIPE;
  for (; end - at >= 8; at += 8) h = rotate(h ^ mix(0, load(at, 8)), 27) * prime1 + prime4;
  for (; end - at >= 4; at += 4) h = rotate(h ^ load(at, 4) * prime1, 23) * prime2 + prime3;
  for (; at < end; at++) h = rotate(h ^ *at * prime5, 11) * prime1;
  h = (h ^ h >> 33) * prime2;
  h = (h ^ h >> 29) * prime3;
  return h ^ h >> 32;
}

uint64_t plumb_checksum_of(const void *data, size_t size) {
  plumb_checksum sum = plumb_checksum_begin();
  plumb_checksum_add(&sum, data, size);
  return plumb_checksum_end(&sum);
}
