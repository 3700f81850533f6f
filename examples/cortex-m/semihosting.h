// Arm's semihosting: a breakpoint that asks the debugger, or QEMU, for a service of its host.
#ifndef SEMIHOSTING_H
#define SEMIHOSTING_H

#include <stdint.h>

enum { SYS_OPEN = 1, SYS_WRITE0 = 4, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT_EXTENDED = 0x20 };

static inline intptr_t semihost(intptr_t service, const void *argument) {
  register intptr_t result __asm__("r0") = service;
  register const void *block __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(block) : "memory");
  return result;
}

#endif
