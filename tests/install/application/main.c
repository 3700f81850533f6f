// Usage: main MODULE [MODEL]. Checks that MODULE negates; built WITH_COMPILER, first compiles it.
#include <plumb/runtime.h>
#include <stdio.h>
#ifdef WITH_COMPILER
#include <plumb/compiler.h>
#endif

int main(int argc, char **argv) {
  float x[2] = {-2, 3}, y[2] = {0};
  plumb_tensor input = {.type = PLUMB_F32, .rank = 1, .shape = {2}, .data = x, .size = sizeof x};
  plumb_tensor output = {.data = y, .size = sizeof y};
  plumb_error error = {"no module is named"};
  plumb_options options = {.size = sizeof options};
  plumb_model *model = NULL;
  plumb_status status = argc > 1 ? PLUMB_OK : PLUMB_INVALID_ARGUMENT;
#ifdef KERNELS
  extern const plumb_kernels KERNELS;
  options.kernels = &KERNELS;
#endif
#ifdef WITH_COMPILER
  if (status == PLUMB_OK)
    status = plumb_compile_to_file(&(plumb_source){sizeof(plumb_source), argv[2]}, NULL, argv[1],
                                   &error);
#endif
  if (status == PLUMB_OK) status = plumb_model_open(argv[1], &options, &model, &error);
  if (status == PLUMB_OK) status = plumb_model_run(model, &input, 1, &output, 1, &error);
  if (status != PLUMB_OK) fprintf(stderr, "%s\n", error.message);
  plumb_model_close(model);
  return !(y[0] == 2 && y[1] == -3);
}
