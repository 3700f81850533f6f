// Reads a drawn digit with a model that is linked in whole: no Plumb runtime, no file and no heap.
//
//   plumb-compile examples/digits/model.onnx --dim=batch=1 --emit=standalone -o digits.o
//   cc -I. examples/standalone/standalone.c digits.o -o standalone
#include <stdio.h>

#include "digits.h"

static const char drawing[DIGITS_INPUT_0_COUNT + 1] =
    "..####.."
    ".....#.."
    "....##.."
    "...##..."
    "....##.."
    ".....##."
    "..#..##."
    "..####..";

int main(void) {
  static char arena[DIGITS_ARENA_SIZE];
  float image[DIGITS_INPUT_0_COUNT], probabilities[DIGITS_RESULT_0_COUNT];
  for (int i = 0; i < DIGITS_INPUT_0_COUNT; i++) image[i] = drawing[i] == '#';
  if (digits_run(arena, image, probabilities) != 0) return 1;
  int best = 0;
  for (int i = 1; i < DIGITS_RESULT_0_COUNT; i++)
    if (probabilities[i] > probabilities[best]) best = i;
  printf("%d, with probability %.2f\n", best, probabilities[best]);
  return 0;
}
