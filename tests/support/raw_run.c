// Usage: raw-run MODULE [SIZE...]
//
// Runs a module. The sizes are every dimension of its inputs, and may be left out if all are
// static. The inputs' bytes come one after another on standard input. The variant's name, on a
// line, and the bytes of the results go to standard output. It needs only the runtime, so it can be
// built for another system. KERNELS, if defined, names the module's linked kernels.
#include <plumb/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef _WIN32
#include <fcntl.h>
#include <windows.h>
#endif

#ifdef KERNELS
extern const plumb_kernels KERNELS;
static const plumb_options options = {sizeof options, .kernels = &KERNELS};
#else
static const plumb_options options = {sizeof options};
#endif

enum { MOST_INPUTS = 64 };

static void need(int condition, const char *message) {
  if (condition) return;
  (void)fprintf(stderr, "%s\n", message);
  _Exit(2);
}

static size_t executable_bytes(void) {
  size_t bytes = 0;
#ifdef _WIN32
  MEMORY_BASIC_INFORMATION part;
  for (char *at = NULL; VirtualQuery(at, &part, sizeof part); at += part.RegionSize)
    if (part.Protect & (PAGE_EXECUTE_READ | PAGE_EXECUTE_READWRITE)) bytes += part.RegionSize;
#else
  FILE *maps = fopen("/proc/self/maps", "r");
  need(maps != NULL, "the mappings cannot be read");
  char access[5];
  for (size_t begin, end; fscanf(maps, "%zx-%zx %4s%*[^\n]", &begin, &end, access) == 3;)
    if (access[2] == 'x') bytes += end - begin;
  fclose(maps);
#endif
  return bytes;
}

static plumb_tensor read_input(const plumb_tensor_info *info, char ***sizes) {
  plumb_tensor x = {.type = info->type, .rank = info->rank};
  for (uint32_t i = 0; i < x.rank; i++)
    x.shape[i] = **sizes ? strtol(*(*sizes)++, NULL, 10) : info->shape[i];
  x.size = plumb_tensor_bytes(&x);
  x.data = malloc(x.size);
  need(x.data && fread(x.data, 1, x.size, stdin) == x.size, "an input is too short");
  return x;
}

int main(int argc, char **argv) {
#ifdef _WIN32
  for (int stream = 0; stream < 3; stream++) _setmode(stream, _O_BINARY);
#endif
  size_t executable_before = executable_bytes();
  plumb_error error;
  plumb_model *model;
  plumb_context *context;
  need(argc >= 2, "usage: raw-run MODULE [SIZE...]");
  need(plumb_model_open(argv[1], &options, &model, &error) == PLUMB_OK, error.message);
  need(plumb_context_open(model, NULL, &context, &error) == PLUMB_OK, error.message);
  const plumb_function_info *function = plumb_context_function(context);
  need(function->input_count <= MOST_INPUTS, "there are too many inputs");
  plumb_tensor inputs[MOST_INPUTS];
  char **sizes = argv + 2;
  for (size_t i = 0; i < function->input_count; i++)
    inputs[i] = read_input(function->inputs[i], &sizes);
  need(plumb_context_run(context, inputs, function->input_count, &error) == PLUMB_OK,
       error.message);
  fprintf(stderr, "%zu bytes became executable\n", executable_bytes() - executable_before);
  puts(plumb_model_describe(model)->variant);
  for (size_t i = 0; i < function->result_count; i++) {
    const plumb_tensor *y = plumb_context_result(context, i);
    need(fwrite(y->data, 1, y->size, stdout) == y->size, "a result cannot be written");
  }
  for (size_t i = 0; i < function->input_count; i++) free(inputs[i].data);
  plumb_context_close(context);
  plumb_model_close(model);
  return 0;
}
