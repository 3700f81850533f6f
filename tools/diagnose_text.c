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
  if (tool_verdict_qualifier(d)) fprintf(stream, " (%s)", tool_verdict_qualifier(d));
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

static void put_similarity(tool_json *json, const plumb_similarity *s) {
  if (!s) {
    tool_json_string(json, "similarity", NULL);
    return;
  }
  tool_json_begin_object(json, "similarity");
  tool_json_string(json, "result", s->result);
  tool_json_number(json, "cosine", s->cosine);
  tool_json_number(json, "relative_error", s->relative_error);
  tool_json_number(json, "sqnr", s->sqnr);
  tool_json_number(json, "top1", s->top1);
  tool_json_number(json, "top5", s->top5);
  tool_json_end_object(json);
}

static void put_ruled_out(tool_json *json, const plumb_diagnosis *d) {
  tool_json_begin_array(json, "ruled_out");
  for (size_t i = 0; i < d->ruled_out_count; i++) {
    tool_json_begin_object(json, NULL);
    tool_json_string(json, "cause", d->ruled_out[i]->cause);
    tool_json_string(json, "reason", d->ruled_out[i]->reason);
    tool_json_end_object(json);
  }
  tool_json_end_array(json);
}

static void put_layers(tool_json *json, const plumb_diagnosis *d) {
  tool_json_begin_array(json, "layers");
  for (size_t i = 0; i < d->layer_count; i++) {
    const plumb_layer_error *layer = d->layers[i];
    tool_json_begin_object(json, NULL);
    tool_json_string(json, "node", layer->node);
    tool_json_string(json, "quantizer", layer->quantizer);
    tool_json_number(json, "error", layer->error);
    tool_json_number(json, "weights", layer->weights);
    tool_json_number(json, "activations", layer->activations);
    tool_json_number(json, "saturated", layer->saturated);
    tool_json_end_object(json);
  }
  tool_json_end_array(json);
}

static void put_drift(tool_json *json, const plumb_diagnosis *d) {
  tool_json_string(json, "emulation", d->emulation);
  tool_json_begin_array(json, "drift");
  for (size_t i = 0; i < d->drift_count; i++) {
    const plumb_value_drift *value = d->drift[i];
    tool_json_begin_object(json, NULL);
    tool_json_string(json, "name", value->name);
    tool_json_string(json, "node", value->node);
    tool_json_number(json, "actual", value->actual);
    tool_json_number(json, "golden", value->golden);
    tool_json_number(json, "emulated", value->emulated);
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
  put_similarity(&json, d->similarity);
  put_ruled_out(&json, d);
  put_layers(&json, d);
  put_drift(&json, d);
  put_values(&json, "values", d->values, d->value_count);
  put_values(&json, "golden_values", d->golden_values, d->golden_value_count);
  tool_json_end_object(&json);
}
