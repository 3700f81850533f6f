// Continues a sequence of token ids with a language model, by taking the likeliest token each time.
//
//   plumb-compile smollm2/model.onnx --state='past_key_values.*=present.*' --last-position=logits
//       -o smollm2/model.plumb
//   cc examples/generate/generate.c $(pkg-config --cflags --libs plumb-runtime) -o generate
//   ./generate smollm2/model.plumb 20 504 3575 282 4649 314
#include <plumb/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_INPUTS = 3, CHUNK = 256 };

typedef struct sequence {
  int64_t *ids, *ones, *positions;
  size_t length;
} sequence;

static void need(bool condition, const char *message) {
  if (condition) return;
  fprintf(stderr, "generate: %s\n", message);
  exit(2);
}

static plumb_tensor row(int64_t *data, size_t length) {
  return (plumb_tensor){.type = PLUMB_I64,
                        .rank = 2,
                        .shape = {1, (int64_t)length},
                        .data = data,
                        .size = length * sizeof *data};
}

// Feeds the tokens from `start` to `end`. The state has the keys and values of all those before.
static void feed(plumb_context *context, const sequence *s, size_t start, size_t end) {
  const plumb_function_info *function = plumb_context_function(context);
  need(function->input_count <= MAX_INPUTS, "the model was compiled without --state");
  plumb_tensor inputs[MAX_INPUTS];
  for (size_t i = 0; i < function->input_count; i++) {
    const char *name = function->inputs[i]->name;
    if (strcmp(name, "input_ids") == 0) inputs[i] = row(s->ids + start, end - start);
    else if (strcmp(name, "position_ids") == 0) inputs[i] = row(s->positions + start, end - start);
    else if (strcmp(name, "attention_mask") == 0) inputs[i] = row(s->ones, end);
    else need(false, "the model has an input that this program does not know");
  }
  plumb_error error;
  need(plumb_context_run(context, inputs, function->input_count, &error) == PLUMB_OK,
       error.message);
}

static int64_t likeliest(const plumb_tensor *logits) {
  need(logits && logits->type == PLUMB_F32 && logits->rank, "the model does not give f32 logits");
  int64_t vocabulary = logits->shape[logits->rank - 1], best = 0;
  const float *last = (const float *)logits->data + logits->size / sizeof(float) - vocabulary;
  for (int64_t i = 1; i < vocabulary; i++)
    if (last[i] > last[best]) best = i;
  return best;
}

static size_t number(const char *text) {
  char *end;
  long value = strtol(text, &end, 10);
  need(*text && !*end && value >= 0 && value <= INT32_MAX, "a count or an id is not a number");
  return (size_t)value;
}

int main(int argc, char **argv) {
  need(argc > 3, "usage: generate MODULE COUNT ID...");
  size_t prompt = (size_t)argc - 3, total = prompt + number(argv[2]);
  int64_t *rows = calloc(3 * total, sizeof *rows);
  need(rows != NULL, "the count is too large");
  sequence s = {rows, rows + total, rows + 2 * total, prompt};
  for (size_t i = 0; i < total; i++) {
    s.ids[i] = i < prompt ? (int64_t)number(argv[3 + i]) : 0;
    s.ones[i] = 1;
    s.positions[i] = (int64_t)i;
  }

  plumb_error error;
  plumb_model *model;
  plumb_context *context;
  plumb_state *state;
  need(plumb_model_open(argv[1], NULL, &model, &error) == PLUMB_OK, error.message);
  need(plumb_context_open(model, NULL, &context, &error) == PLUMB_OK, error.message);
  need(plumb_state_create(model, total, &state, &error) == PLUMB_OK, error.message);
  plumb_context_set_state(context, state);

  for (size_t fed = 0; s.length < total;) {
    // A long prompt goes in chunks, since the temporaries grow with the tokens of one run.
    size_t end = s.length - fed > CHUNK ? fed + CHUNK : s.length;
    feed(context, &s, fed, end);
    fed = end;
    if (fed < s.length) continue;
    s.ids[s.length] = likeliest(plumb_context_result(context, 0));
    printf("%lld ", (long long)s.ids[s.length++]);
    fflush(stdout);
  }
  printf("\n");

  plumb_context_close(context);
  plumb_state_destroy(state);
  plumb_model_close(model);
  free(rows);
  return 0;
}
