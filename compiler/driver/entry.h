// entry.h: what the library's entry points share.
#ifndef PLUMB_DRIVER_ENTRY_H
#define PLUMB_DRIVER_ENTRY_H

#include "import/import.h"

// Calls `work` with a new builder, and frees all that it made. A refusal unwinds to here, and its
// sentence begins with `*subject`, if `work` has set that to the file that it is about.
plumb_status plumb_with_builder(void (*work)(plumb_builder *b, void *user, const char **subject),
                                void *user, plumb_error *error);
// Reads the model, if it is a file. The request has no options yet.
plumb_import_request plumb_open_source(plumb_builder *b, const plumb_source *source);
// `subject` is the file that the refusal is about, or NULL.
void plumb_explain_refusal(plumb_error *error, const char *subject, const char *refusal);

#endif
