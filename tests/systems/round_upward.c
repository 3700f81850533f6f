// Makes the program that it is linked into round upward, and fail if it no longer does at its end.
#include <fenv.h>
#include <stdlib.h>

__attribute__((constructor)) static void round_upward(void) { fesetround(FE_UPWARD); }

__attribute__((destructor)) static void check_rounding(void) {
  if (fegetround() != FE_UPWARD) abort();
}
