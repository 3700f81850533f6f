// Usage: in_locale MODEL FORM OUT
//
// An application that takes its user's locale, and then compiles MODEL to OUT. If that is a module,
// whose input and result are 4xf32, it also runs and diagnoses it. Its own numbers follow the
// locale.
#include <locale.h>
#include <plumb/diagnose.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static plumb_error error;

static void check(plumb_status status) {
  if (status == PLUMB_OK) return;
  (void)fprintf(stderr, "%s\n", error.message);
  exit(2);
}

static void run_and_diagnose(const plumb_source *source, const char *path) {
  float x[] = {0.5f, 1.25f, -2, 3}, y[4];
  plumb_tensor input = {PLUMB_F32, 1, {4}, x, sizeof x}, result = {.data = y, .size = sizeof y};
  plumb_diagnose_request request = {sizeof request, .source = source, .inputs = &input,
                                    .input_count = 1};
  check(plumb_model_open(path, NULL, &request.model, &error));
  check(plumb_model_run(request.model, &input, 1, &result, 1, &error));
  plumb_diagnosis *diagnosis;
  check(plumb_diagnose(&request, &diagnosis, &error));
  printf("%s\n%.9g %.9g %.9g %.9g\n", diagnosis->explanation, y[0], y[1], y[2], y[3]);
  plumb_diagnosis_close(diagnosis);
  plumb_model_close(request.model);
}

int main(int argc, char **argv) {
  if (argc != 4 || !setlocale(LC_ALL, "")) return 3;
  plumb_source source = {sizeof source, argv[1]};
  plumb_compile_options options = {sizeof options, .cpu = "host", .emit = argv[2]};
  bool is_module = strcmp(argv[2], "module") == 0;
  if (is_module) options.target = "cpu,cuda,vulkan,metal";
  check(plumb_compile_to_file(&source, &options, argv[3], &error));
  if (is_module) run_and_diagnose(&source, argv[3]);
  return 0;
}
