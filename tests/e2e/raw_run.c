// Usage: raw-run MODULE
//
// Runs a module whose inputs have static shapes. Their bytes come one after another on standard
// input. The variant's name, on a line, and the bytes of the results go to standard output. It
// needs only the runtime, so it can be built for another architecture.
#include <plumb/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_INPUTS = 64 };

static void need(int condition, const char *message) {
  if (condition) return;
  (void)fprintf(stderr, "%s\n", message);
  _Exit(2);
}

static plumb_tensor read_input(const plumb_tensor_info *info) {
  plumb_tensor x = {.type = info->type, .rank = info->rank};
  memcpy(x.shape, info->shape, sizeof x.shape);
  x.size = plumb_tensor_bytes(&x);
  x.data = malloc(x.size);
  need(x.data && fread(x.data, 1, x.size, stdin) == x.size, "an input is too short");
  return x;
}

int main(int argc, char **argv) {
  plumb_error error;
  plumb_model *model;
  plumb_context *context;
  need(argc == 2, "usage: raw-run MODULE");
  need(plumb_model_open(argv[1], NULL, &model, &error) == PLUMB_OK, error.message);
  need(plumb_context_open(model, NULL, &context, &error) == PLUMB_OK, error.message);
  const plumb_function_info *function = plumb_context_function(context);
  need(function->input_count <= MOST_INPUTS, "there are too many inputs");
  plumb_tensor inputs[MOST_INPUTS];
  for (size_t i = 0; i < function->input_count; i++) inputs[i] = read_input(function->inputs[i]);
  need(plumb_context_run(context, inputs, function->input_count, &error) == PLUMB_OK,
       error.message);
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
