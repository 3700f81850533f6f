// bindings.h: the runtime's interface in terms that JavaScript can call: numbers and addresses.
// JavaScript knows the layout of no struct. An instance holds one model, so that is a global.
#ifndef PLUMB_WEB_BINDINGS_BINDINGS_H
#define PLUMB_WEB_BINDINGS_BINDINGS_H

#include <plumb/runtime.h>

#include "platform/web/host.h"

#define PLUMB_EXPORT(name) __attribute__((export_name(name)))

// Gives JavaScript the model's description, as `Description` in internal.d.ts has it.
void plumb_web_describe(const plumb_model_info *info);

#endif
