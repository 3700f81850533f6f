#include "support/symbols.h"

#include <stdlib.h>

#include "support/elements.h"
#include "support/fatal.h"

static void give_up(void *unused) {
  (void)unused;
  abort();
}

int test_open_symbols(void **state) {
  test_symbols *t = *state = plumb_need(calloc(1, sizeof *t));
  plumb_symbols_init(&t->symbols, &t->arena);
  t->symbols.too_complex = give_up;
  t->seed = 1;
  t->dims[0] = plumb_dim_symbol(&t->symbols, "n", (plumb_range){0, PLUMB_MAX_DIMENSION});
  t->dims[1] = plumb_dim_symbol(&t->symbols, "m", (plumb_range){1, PLUMB_MAX_DIMENSION});
  t->dims[2] = plumb_dim_symbol(&t->symbols, "k", (plumb_range){-3, 3});
  t->dims[3] = plumb_dim_counter(t->dims[1], "step");
  return 0;
}

int test_close_symbols(void **state) {
  plumb_arena_free(&((test_symbols *)*state)->arena);
  free(*state);
  return 0;
}

int test_below(test_symbols *t, size_t end) {
  return (int)((element_random(&t->seed) >> 16) % end);
}

static int64_t listed(void *values, const plumb_atom *symbol) {
  return ((const int64_t *)values)[symbol->number];
}

int64_t test_value_at(plumb_dim x, int point) {
  static const int64_t n[] = {0, 1, 2, 3, 4, 7}, m[] = {1, 2, 3, 6}, k[] = {-3, -1, 0, 1, 3};
  int64_t values[TEST_SYMBOLS] = {n[point % 6], m[point / 6 % 4], k[point / 24 % 5]};
  values[3] = point / 120 * (values[1] - 1);
  return plumb_dim_evaluate(x, listed, values);
}
