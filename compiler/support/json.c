#include "support/json.h"

void plumb_print_json_string(plumb_text *json, const char *string) {
  plumb_print(json, "\"");
  for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
    if (*c < ' ' || *c == '"' || *c == '\\') plumb_print(json, "\\u%04x", *c);
    else plumb_append(json, c, 1);
  }
  plumb_print(json, "\"");
}
