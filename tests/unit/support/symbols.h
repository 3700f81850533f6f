// symbols.h: four symbols, a grid of points that gives each a value, and seeded choices.
//
// The symbols are n >= 0, m >= 1, one that lies in [-3, 3], and a counter below m.
#ifndef PLUMB_TESTS_SUPPORT_SYMBOLS_H
#define PLUMB_TESTS_SUPPORT_SYMBOLS_H

#include "ir/shape/dim.h"

enum { TEST_SYMBOLS = 4, TEST_POINTS = 6 * 4 * 5 * 2 };

typedef struct test_symbols {
  plumb_arena arena;
  plumb_symbols symbols;
  plumb_dim dims[TEST_SYMBOLS];
  uint64_t seed;
} test_symbols;

// A cmocka group's setup and teardown.
int test_open_symbols(void **state);
int test_close_symbols(void **state);

int test_below(test_symbols *t, size_t end);  // The next choice from 0 to end - 1.
int64_t test_value_at(plumb_dim x, int point);

#endif
