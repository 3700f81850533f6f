// json.h: strings in JSON.
#ifndef PLUMB_SUPPORT_JSON_H
#define PLUMB_SUPPORT_JSON_H

#include "support/text.h"

void plumb_print_json_string(plumb_text *json, const char *string);

#endif
