// Runs the standalone object that HEADER declares. TENSORS is "INPUT(0),...,RESULT(0),...". The
// bytes of the inputs come on standard input, and those of the results go to standard output.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <fcntl.h>
#endif

#include HEADER

enum { MOST_TENSORS = 64, POISON = 0xff, GUARD_BYTES = 4097 };

static void *inputs[MOST_TENSORS], *results[MOST_TENSORS];
static size_t result_sizes[MOST_TENSORS];
static unsigned char memory[GUARD_BYTES + MODEL_ARENA_SIZE + GUARD_BYTES];

static size_t size_of(size_t count, const char *type) {
  size_t bits = strtoul(type + strcspn(type, "123456789"), NULL, 10);
  return count * ((bits + 7) / 8);
}

static void read_input(size_t index, size_t size) {
  inputs[index] = malloc(size + 1);
  if (fread(inputs[index], 1, size, stdin) != size) exit(2);
}

static void make_result(size_t index, size_t size) {
  results[index] = memset(malloc(size + 1), POISON, size);
  result_sizes[index] = size;
}

static void prepare(void) {
#define INPUT(i) read_input(i, size_of(MODEL_INPUT_##i##_COUNT, MODEL_INPUT_##i##_TYPE))
#define RESULT(i) make_result(i, size_of(MODEL_RESULT_##i##_COUNT, MODEL_RESULT_##i##_TYPE))
  TENSORS;
#undef INPUT
#undef RESULT
}

// The arena is misaligned and full of NaN, and nothing around it may change.
static int run(void) {
#define INPUT(i) inputs[i]
#define RESULT(i) results[i]
  memset(memory, POISON, sizeof memory);
  int status = model_run(memory + GUARD_BYTES, TENSORS);
  for (size_t i = 0; i < GUARD_BYTES; i++)
    if (memory[i] != POISON || memory[sizeof memory - 1 - i] != POISON) abort();
  return status;
}

int main(void) {
#ifdef _WIN32
  _setmode(0, _O_BINARY);
  _setmode(1, _O_BINARY);
#endif
  prepare();
#ifdef SEED
  model_seed(SEED);
#endif
  int status = run();
  char sentence[1024];
  model_explain(status, memory + GUARD_BYTES, sentence, sizeof sentence);
  if (status) fprintf(stderr, "%d %s\n", status, sentence);
  for (size_t i = 0; results[i]; i++) fwrite(results[i], 1, result_sizes[i], stdout);
  return status != 0;
}
