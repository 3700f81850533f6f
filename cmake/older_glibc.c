// older_glibc.c: stands in for the two functions that would make a self-contained build need a
// newer glibc than 2.34. The linker's --wrap sends their calls here.
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

// LLVM and libstdc++ call this where they were built on glibc 2.36, which added it.
uint32_t __wrap_arc4random(void) {
  uint32_t number;
  if (getentropy(&number, sizeof number) != 0) abort();
  return number;
}

// glibc 2.35 gave hypot a new symbol version, only to drop SVID's matherr. In any one glibc both
// versions compute the same number.
#if defined(__x86_64__)
__asm__(".symver first_hypot, hypot@GLIBC_2.2.5");
#elif defined(__aarch64__)
__asm__(".symver first_hypot, hypot@GLIBC_2.17");
#else
#define first_hypot __real_hypot
#endif
double first_hypot(double x, double y);

double __wrap_hypot(double x, double y) { return first_hypot(x, y); }
