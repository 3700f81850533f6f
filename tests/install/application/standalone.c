// Checks that the standalone model negates.
#include "pair.h"

int main(void) {
  _Alignas(64) static char arena[PAIR_ARENA_SIZE + 1];
  float x[2] = {-2, 3}, y[2] = {0};
  return !(pair_run(arena, x, y) == 0 && y[0] == 2 && y[1] == -3);
}
