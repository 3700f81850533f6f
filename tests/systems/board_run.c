// Runs the standalone object that HEADER declares on QEMU's Cortex-M board, once for each set of
// inputs in the file `inputs`. TENSORS is "INPUT(0),...,RESULT(0),...". After each run, the file
// `results` gets the bytes of the results, and then a `report`.
#include HEADER
#include "semihosting.h"

enum { MOST_TENSORS = 64, POISON = 0xff, GUARD_BYTES = 257, PAINTED_STACK = 1 << 18 };
enum { READ_BINARY = 1, WRITE_BINARY = 5, BROKE_GUARD = 71 };

typedef struct report {
  int32_t status, ticks, stack_bytes;
} report;

typedef struct tensor {
  unsigned char *data;
  size_t size;
} tensor;

static tensor inputs[MOST_TENSORS], results[MOST_TENSORS];
static unsigned char memory[GUARD_BYTES + MODEL_ARENA_SIZE + GUARD_BYTES];
extern unsigned char bss_end[];

#ifdef MODEL_STATE_CAPACITY
static model_state state;
#define LEADING memory + GUARD_BYTES, &state
#else
#define LEADING memory + GUARD_BYTES
#endif

// A tensor is aligned to its elements and no further, since the processor faults on some accesses.
static tensor allocate(size_t count, const char *type) {
  static unsigned char *next = bss_end;
  size_t bits = 0;
  for (; *type; type++)
    if (*type >= '0' && *type <= '9') bits = 10 * bits + (size_t)(*type - '0');
  size_t width = bits ? (bits + 7) / 8 : 1;
  tensor made = {next + (0 - (uintptr_t)next) % 16 + width, count * width};
  next = made.data + made.size;
  return made;
}

static intptr_t open_file(const char *name, size_t length, int mode) {
  return semihost(SYS_OPEN, (intptr_t[]){(intptr_t)name, mode, (intptr_t)length});
}

// Returns whether it moved all the bytes.
static int transfer(int service, intptr_t file, void *data, size_t size) {
  return semihost(service, (intptr_t[]){file, (intptr_t)data, (intptr_t)size}) == 0;
}

static void poison(volatile unsigned char *start, size_t size) {
  for (size_t i = 0; i < size; i++) start[i] = POISON;
}

// SysTick counts down the processor's clock.
static report run(void) {
  volatile uint32_t *systick = (volatile uint32_t *)0xE000E010;
  enum { CONTROL, RELOAD, CURRENT, ON_PROCESSOR_CLOCK = 5, LONGEST = 0xFFFFFF };
  const uint32_t paint = 0xC0DEFACE;
  uint32_t *top;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  volatile uint32_t *lowest = top - PAINTED_STACK / sizeof paint;
  for (volatile uint32_t *word = lowest; word < top; word++) *word = paint;
  systick[RELOAD] = LONGEST;
  systick[CONTROL] = ON_PROCESSOR_CLOCK;
  uint32_t before = systick[CURRENT];
#define INPUT(i) (void *)inputs[i].data
#define RESULT(i) (void *)results[i].data
  int status = model_run(LEADING, TENSORS);
#undef INPUT
#undef RESULT
  uint32_t ticks = (before - systick[CURRENT]) & LONGEST;
  while (lowest < top && *lowest == paint) lowest++;
  return (report){status, (int32_t)ticks, (int32_t)sizeof paint * (top - lowest)};
}

int main(void) {
#define INPUT(i) inputs[i] = allocate(MODEL_INPUT_##i##_COUNT, MODEL_INPUT_##i##_TYPE)
#define RESULT(i) results[i] = allocate(MODEL_RESULT_##i##_COUNT, MODEL_RESULT_##i##_TYPE)
  TENSORS;
  intptr_t from = open_file("inputs", sizeof "inputs" - 1, READ_BINARY);
  intptr_t to = open_file("results", sizeof "results" - 1, WRITE_BINARY);
  for (int runs = 0; runs < RUNS; runs++) {
    for (tensor *x = inputs; x->data; x++)
      if (!transfer(SYS_READ, from, x->data, x->size)) return 1;
    poison(memory, sizeof memory);
    for (tensor *y = results; y->data; y++) poison(y->data, y->size);
    report done = run();
    for (size_t i = 0; i < GUARD_BYTES; i++)
      if (memory[i] != POISON || memory[sizeof memory - 1 - i] != POISON) return BROKE_GUARD;
    for (tensor *y = results; y->data; y++) transfer(SYS_WRITE, to, y->data, y->size);
    transfer(SYS_WRITE, to, &done, sizeof done);
  }
  return 0;
}
