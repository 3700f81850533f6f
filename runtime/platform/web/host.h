// host.h: what the runtime imports from JavaScript, which is its operating system on the web.
// web/instance.js implements these. Each model has a WebAssembly instance of its own.
#ifndef PLUMB_PLATFORM_WEB_HOST_H
#define PLUMB_PLATFORM_WEB_HOST_H

#include <stdbool.h>
#include <stddef.h>

#define PLUMB_IMPORT(name) __attribute__((import_module("host"), import_name(name)))

// The only file is the module, which the loader has streamed into the instance's memory. Its size
// counts any bytes that arrived after the end that its header gives, though those were not kept.
PLUMB_IMPORT("moduleAddress") void *plumb_host_module_address(void);
PLUMB_IMPORT("moduleBytes") double plumb_host_module_bytes(void);

// The index in the table of functions at which the loader has put the module's first kernel.
PLUMB_IMPORT("firstKernel") void *plumb_host_first_kernel(void);
// `feature` is LLVM's name for a WebAssembly proposal.
PLUMB_IMPORT("hasFeature") bool plumb_host_has_feature(const char *feature);

PLUMB_IMPORT("fillRandom") void plumb_host_fill_random(void *to, size_t size);
PLUMB_IMPORT("milliseconds") double plumb_host_milliseconds(void);

#endif
