// fft.c: Fourier transforms whose length is a dynamic power of two. Static ones are matmuls.
//
//   for each row                                     a team of threads takes each
//     copy it into the result, in bit-reversed order
//     for each size 2, 4, 8, ... n of transform
//       for each pair of elements half that size apart: a radix-2 butterfly, in place
//
// A row is one factor of the whole length, so it is short, and there are about as many as it is
// long.
#include "codegen/element/fft.h"

#include "codegen/gpu/emitters.h"

enum { THREADS = 128, TEAM_SIZE = 32 };

typedef struct row {
  plumb_gpu_kernel *k;
  plumb_fft_body fft;
  int axis;
  plumb_point start;
} row;

static plumb_complex load(const row *r, MlirValue position) {
  plumb_emitter *e = &r->k->e;
  plumb_point p = plumb_advance(e, &r->start, r->axis, position);
  MlirValue parts[PLUMB_COMPLEX_PARTS];
  for (int part = 0; part < PLUMB_COMPLEX_PARTS; part++) {
    int access = r->fft.first_store + part;
    parts[part] = e->load(e, &e->body.accesses.items[access], plumb_lanes_at(e, &p, access));
  }
  return (plumb_complex){parts[0], parts[1]};
}

static void store(const row *r, MlirValue position, plumb_complex x) {
  plumb_point p = plumb_advance(&r->k->e, &r->start, r->axis, position);
  plumb_store_spectrum(&r->k->e, &r->fft, &p, 0, x.real);
  plumb_store_spectrum(&r->k->e, &r->fft, &p, 1, x.imaginary);
}

static MlirValue reverse_bits(plumb_code *c, MlirValue position, MlirValue length) {
  enum { BIT, REVERSED, STATE_SIZE };
  MlirValue state[STATE_SIZE], zero = plumb_code_index(c, 0);
  state[BIT] = plumb_code_index(c, 1);
  state[REVERSED] = zero;
  plumb_scope bits = plumb_code_while(c, STATE_SIZE, state);
  plumb_code_do(c, &bits, plumb_code_less(c, state[BIT], length));
  MlirValue is_set =
      plumb_code_less(c, zero, plumb_code_binary(c, "arith.andi", position, state[BIT]));
  MlirValue shifted = plumb_code_times(c, state[REVERSED], 2);
  state[REVERSED] = plumb_code_select(c, is_set, plumb_code_plus(c, shifted, 1), shifted);
  state[BIT] = plumb_code_times(c, state[BIT], 2);
  plumb_code_end(c, &bits);
  return state[REVERSED];
}

// Butterfly number `pair` of the pass that joins transforms of `half` elements. The twiddle factors
// of that pass are every `step`th root.
static void butterfly(const row *r, MlirValue pair, MlirValue half, MlirValue step) {
  plumb_emitter *e = &r->k->e;
  plumb_code *c = r->k->c;
  MlirValue within = plumb_code_binary(c, "arith.andi", pair, plumb_code_plus(c, half, -1));
  MlirValue low = plumb_code_sub(c, plumb_code_times(c, pair, 2), within);
  MlirValue high = plumb_code_add(c, low, half);
  plumb_lanes power = {.offset = plumb_code_mul(c, within, step)};
  plumb_complex twiddle = {.real = e->load(e, &r->fft.roots[0], power)};
  twiddle.imaginary = e->load(e, &r->fft.roots[1], power);
  plumb_complex even = load(r, low), odd = plumb_complex_multiply(c, load(r, high), twiddle);
  store(r, low, plumb_complex_add(c, even, odd));
  store(r, high, plumb_complex_subtract(c, even, odd));
}

void plumb_gpu_emit_fft(plumb_gpu_kernel *k) {
  plumb_code *c = k->c;
  row r = {.k = k, .axis = (int)plumb_get_axis(plumb_root_of(&k->e.body)->op)};
  r.fft = plumb_enter_fft_body(&k->e);
  const plumb_fused *body = &k->e.body;
  plumb_axes rows = plumb_live_axes(body) & ~plumb_axis(r.axis);
  plumb_team team = plumb_gpu_launch_teams(k, THREADS, TEAM_SIZE, 1, plumb_count_along(body, rows));
  r.start = plumb_origin_point(&k->e);
  r.start = plumb_advance_flat(&k->e, &r.start, rows, team.number);
  MlirValue length = plumb_gpu_dim(k, body->space.dims[r.axis]), two = plumb_code_index(c, 2);
  MlirValue members = plumb_code_index(c, TEAM_SIZE);
  // A surplus team has no elements of its own, but it reaches every fence.
  MlirValue own = plumb_code_select(c, team.in_bounds, length, plumb_code_index(c, 0));
  plumb_gpu_wait_for_earlier_launches(k);

  plumb_scope loop = plumb_code_for(c, team.member, own, members, 0, NULL);
  plumb_point p = plumb_advance(&k->e, &r.start, r.axis, loop.index);
  plumb_complex x = {.real = plumb_value_at(&k->e, &p, r.fft.signal[0])};
  x.imaginary = plumb_value_at(&k->e, &p, r.fft.signal[1]);
  store(&r, reverse_bits(c, loop.index, length), x);
  plumb_code_end(c, &loop);

  MlirValue half = plumb_code_index(c, 1), pairs = plumb_code_quotient(c, own, two);
  plumb_scope passes = plumb_code_while(c, 1, &half);
  plumb_code_do(c, &passes, plumb_code_less(c, half, length));
  plumb_gpu_statement(k, "fence");
  MlirValue size = plumb_code_mul(c, half, two), step = plumb_code_quotient(c, length, size);
  loop = plumb_code_for(c, team.member, pairs, members, 0, NULL);
  butterfly(&r, loop.index, half, step);
  plumb_code_end(c, &loop);
  half = size;
  plumb_code_end(c, &passes);
}
