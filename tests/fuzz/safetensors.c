// The index of a parameter file in the safetensors format.
//
// Seeds: safetensors
#include "parameter_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  return fuzz_parameter_file(data, size, 4, (plumb_bytes){"\0\0\0\0{", 5});
}
