// Reads a drawn digit on a Cortex-M4, with no heap and no libc. CMakeLists.txt has the commands.
#include "digits.h"
#include "semihosting.h"

static const char drawing[DIGITS_INPUT_0_COUNT + 1] =
    "..####.."
    ".....#.."
    ".....#.."
    "...####."
    "....#..."
    "....#..."
    "...#...."
    "...#....";

int main(void) {
  static char arena[DIGITS_ARENA_SIZE], answer[] = "It is a ?.\n";
  static float image[DIGITS_INPUT_0_COUNT], probabilities[DIGITS_RESULT_0_COUNT];
  for (int i = 0; i < DIGITS_INPUT_0_COUNT; i++) image[i] = drawing[i] == '#';
  if (digits_run(arena, image, probabilities) != 0) return 1;
  int best = 0;
  for (int i = 1; i < DIGITS_RESULT_0_COUNT; i++)
    if (probabilities[i] > probabilities[best]) best = i;
  answer[sizeof "It is a"] = (char)('0' + best);
  semihost(SYS_WRITE0, answer);
  return 0;
}
