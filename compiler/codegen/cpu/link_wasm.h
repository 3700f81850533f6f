// link_wasm.h: joins the WebAssembly objects of kernels into an image.
#ifndef PLUMB_CODEGEN_CPU_LINK_WASM_H
#define PLUMB_CODEGEN_CPU_LINK_WASM_H

#include "module/description.h"
#include "support/text.h"

// Writes a WebAssembly binary that puts the kernels in its host's table, as docs/module-format.md
// describes, and sets each kernel's entry. Returns NULL, or a sentence if an object needs anything
// outside itself. The objects are LLVM's own output, and are trusted to be well formed.
const char *plumb_link_wasm(plumb_text *image, size_t count, const plumb_bytes *objects,
                            plumb_module_kernel *kernels);

#endif
