// Writes JSON to a stream, indented. Start from `tool_json json = {.stream = stdout}`.
//
// `key` names the member inside an object, and is NULL in an array and at the top.
#ifndef PLUMB_TOOLS_CLI_JSON_H
#define PLUMB_TOOLS_CLI_JSON_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct tool_json {
  FILE *stream;
  int depth;
  bool has_members;  // Whether the innermost open object or array has any yet.
} tool_json;

void tool_json_begin_object(tool_json *json, const char *key);
void tool_json_end_object(tool_json *json);
void tool_json_begin_array(tool_json *json, const char *key);
void tool_json_end_array(tool_json *json);

// A null `text`, and a number that is not finite, are written as null.
void tool_json_string(tool_json *json, const char *key, const char *text);
void tool_json_strings(tool_json *json, const char *key, const char *const *items, size_t count);
void tool_json_number(tool_json *json, const char *key, double number);
void tool_json_integer(tool_json *json, const char *key, int64_t integer);
void tool_json_bool(tool_json *json, const char *key, bool truth);

#endif
