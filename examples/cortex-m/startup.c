// What a Cortex-M needs before main: its vectors, its FPU switched on, and its variables set.
#include "semihosting.h"

enum { APPLICATION_EXIT = 0x20026, FAULT_STATUS = 70 };

extern char data_start[], data_end[], data_in_flash[], bss_start[], bss_end[], stack_top[];
int main(void);

static void stop(int status) {
  const intptr_t reason[] = {APPLICATION_EXIT, status};
  for (;;) semihost(SYS_EXIT_EXTENDED, reason);
}

static void fault(void) {
  semihost(SYS_WRITE0, "The processor took a fault.\n");
  stop(FAULT_STATUS);
}

void reset(void) {
#ifdef __ARM_FP
  *(volatile uint32_t *)0xE000ED88 |= 0xF << 20;  // CPACR: full access to coprocessors 10 and 11.
  __asm__ volatile("dsb\n isb");
#endif
  // The stores are volatile, so that the loops do not become calls of libc.
  const char *from = data_in_flash;
  for (volatile char *to = data_start; to != data_end; to++) *to = *from++;
  for (volatile char *to = bss_start; to != bss_end; to++) *to = 0;
  stop(main());
}

__attribute__((section(".vectors"), used)) static const struct {
  char *stack;
  void (*reset)(void), (*non_maskable)(void), (*hard_fault)(void);
} vectors = {stack_top, reset, fault, fault};
