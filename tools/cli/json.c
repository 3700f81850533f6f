// Writes JSON. The output is valid whatever bytes the names in a model hold.
#include "cli/json.h"

#include <inttypes.h>
#include <math.h>

#include "support/printable.h"

// JSON has no way to write a byte that is not UTF-8, so each becomes the replacement character.
static void write_string(FILE *stream, const char *text) {
  fputc('"', stream);
  while (*text) {
    size_t length = plumb_utf8_length(text);
    if (*text == '"' || *text == '\\') fputc('\\', stream);
    if (!length) fputs("\\ufffd", stream);
    else if (plumb_printable_length(text)) fwrite(text, 1, length, stream);
    else fprintf(stream, "\\u%04x", (unsigned char)text[length - 1]);  // A control, below U+00A0.
    text += length ? length : 1;
  }
  fputc('"', stream);
}

static void begin_value(tool_json *json, const char *key) {
  if (json->depth)
    fprintf(json->stream, "%s\n%*s", json->has_members ? "," : "", 2 * json->depth, "");
  json->has_members = true;
  if (!key) return;
  write_string(json->stream, key);
  fputs(": ", json->stream);
}

static void begin(tool_json *json, const char *key, char bracket) {
  begin_value(json, key);
  fputc(bracket, json->stream);
  json->depth++;
  json->has_members = false;
}

static void end(tool_json *json, char bracket) {
  json->depth--;
  if (json->has_members) fprintf(json->stream, "\n%*s", 2 * json->depth, "");
  fprintf(json->stream, "%c%s", bracket, json->depth ? "" : "\n");
  json->has_members = true;
}

void tool_json_begin_object(tool_json *json, const char *key) { begin(json, key, '{'); }
void tool_json_end_object(tool_json *json) { end(json, '}'); }
void tool_json_begin_array(tool_json *json, const char *key) { begin(json, key, '['); }
void tool_json_end_array(tool_json *json) { end(json, ']'); }

void tool_json_string(tool_json *json, const char *key, const char *text) {
  begin_value(json, key);
  if (text) write_string(json->stream, text);
  else fputs("null", json->stream);
}

void tool_json_strings(tool_json *json, const char *key, const char *const *items, size_t count) {
  tool_json_begin_array(json, key);
  for (size_t i = 0; i < count; i++) tool_json_string(json, NULL, items[i]);
  tool_json_end_array(json);
}

void tool_json_number(tool_json *json, const char *key, double number) {
  begin_value(json, key);
  if (isfinite(number)) fprintf(json->stream, "%.12g", number);
  else fputs("null", json->stream);
}

void tool_json_integer(tool_json *json, const char *key, int64_t integer) {
  begin_value(json, key);
  fprintf(json->stream, "%" PRId64, integer);
}

void tool_json_bool(tool_json *json, const char *key, bool truth) {
  begin_value(json, key);
  fputs(truth ? "true" : "false", json->stream);
}
