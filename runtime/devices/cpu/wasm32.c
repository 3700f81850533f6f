// wasm32.c: features from the JavaScript engine. WebAssembly has only IEEE 754's default mode.
#include "devices/cpu/processor.h"

#ifdef __wasm32__
#include "platform/web/host.h"

plumb_processor plumb_processor_detect(void) { return (plumb_processor){0}; }

bool plumb_processor_has(const plumb_processor *processor, const char *feature) {
  (void)processor;
  return plumb_host_has_feature(feature);
}

plumb_float_mode plumb_float_mode_enter(void) { return (plumb_float_mode){0}; }
void plumb_float_mode_restore(plumb_float_mode mode) { (void)mode; }
#endif
