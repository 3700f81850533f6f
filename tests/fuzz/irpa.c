// The index of a parameter file in the IRPA format.
//
// Seeds: irpa
#include "parameter_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  return fuzz_parameter_file(data, size, 0, (plumb_bytes){"IRPA", 4});
}
