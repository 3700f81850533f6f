// A diagnosis as text, and as JSON.
#include <string.h>

#include "cli/json.h"
#include "cli/text.h"
#include "diagnose.h"

enum { WIDTH = 96 };

static void print_paragraph(FILE *stream, const char *text) {
  tool_list words = tool_split(tool_printable(text), " ");
  for (size_t i = 0, column = 0; i < words.count; i++) {
    size_t length = strlen(words.items[i]);
    if (column && column + length >= WIDTH) {
      fputc('\n', stream);
      column = 0;
    }
    fprintf(stream, "%s%s", column ? " " : "  ", words.items[i]);
    column += length + 1;
  }
  fputc('\n', stream);
}

void tool_print_diagnosis(FILE *stream, const plumb_diagnosis *d) {
  fprintf(stream, "verdict: %s", d->verdict_name);
  const char *qualifier = d->precision ? d->precision : d->cause;
  if (qualifier) fprintf(stream, " (%s)", qualifier);
  fputc('\n', stream);
  print_paragraph(stream, d->explanation);
  if (d->reproducer) print_paragraph(stream, d->reproducer->note);
}

static void put_index(tool_json *json, const char *key, int64_t index) {
  if (index < 0) tool_json_string(json, key, NULL);
  else tool_json_integer(json, key, index);
}

static void put_values(tool_json *json, const char *key, const plumb_judged_value *const *values,
                       size_t count) {
  tool_json_begin_array(json, key);
  for (size_t i = 0; i < count; i++) {
    const plumb_judged_value *value = values[i];
    tool_json_begin_object(json, NULL);
    tool_json_string(json, "name", value->name);
    tool_json_string(json, "node", value->node);
    put_index(json, "dispatch", value->dispatch);
    tool_json_number(json, "error", value->error);
    tool_json_number(json, "bound", value->bound);
    tool_json_integer(json, "elements", value->count);
    tool_json_integer(json, "beyond", value->beyond);
    tool_json_integer(json, "unbounded", value->unbounded);
    tool_json_end_object(json);
  }
  tool_json_end_array(json);
}

void tool_print_diagnosis_json(FILE *stream, const plumb_diagnosis *d) {
  tool_json json = {.stream = stream};
  tool_json_begin_object(&json, NULL);
  tool_json_string(&json, "verdict", d->verdict_name);
  tool_json_string(&json, "node", d->node);
  tool_json_string(&json, "explanation", d->explanation);
  tool_json_string(&json, "precision", d->precision);
  tool_json_string(&json, "cause", d->cause);
  if (d->tolerance > 0) tool_json_number(&json, "tolerance", d->tolerance);
  else tool_json_string(&json, "tolerance", NULL);
  tool_json_strings(&json, "nodes", d->nodes, d->node_count);
  put_index(&json, "dispatch", d->dispatch);
  tool_json_string(&json, "kernel", d->kernel);
  tool_json_string(&json, "golden_node", d->golden_node);
  tool_json_begin_object(&json, "evidence");
  for (size_t i = 0; i < d->figure_count; i++)
    tool_json_number(&json, d->figures[i]->name, d->figures[i]->value);
  tool_json_end_object(&json);
  if (d->reproducer) {
    tool_json_begin_object(&json, "reproducer");
    tool_json_bool(&json, "written", d->reproducer->model);
    tool_json_bool(&json, "confirmed", d->reproducer->confirmed);
    tool_json_string(&json, "note", d->reproducer->note);
    tool_json_end_object(&json);
  }
  put_values(&json, "values", d->values, d->value_count);
  put_values(&json, "golden_values", d->golden_values, d->golden_value_count);
  tool_json_end_object(&json);
}
