// What the driver says about itself, its errors and its one device, which resembles an H100.
#include <stdio.h>

#include "driver.h"

#define RESULT_ROW(name, code, text) {name, text},
static const struct {
  result code;
  const char *text;
} results[] = {RESULTS(RESULT_ROW)};

API cuGetErrorString(result code, const char **out) {
  *out = NULL;
  for (size_t i = 0; i < COUNT(results); i++)
    if (results[i].code == code) *out = results[i].text;
  return *out ? SUCCESS : ERROR_INVALID_VALUE;
}

API cuDeviceGetCount(int *out) {
  ENTER(DRIVER);
  *out = 1;
  return SUCCESS;
}

API cuDeviceGet(int *out, int ordinal) {
  ENTER(DRIVER);
  *out = 0;
  return ordinal ? ERROR_INVALID_DEVICE : SUCCESS;
}

API cuDeviceGetName(char *out, int size, int device) {
  ENTER(DRIVER);
  if (size <= 0) return ERROR_INVALID_VALUE;
  snprintf(out, size, "Plumb CUDA simulator");
  return device ? ERROR_INVALID_DEVICE : SUCCESS;
}

API cuDeviceGetAttribute(int *out, int attribute, int device) {
  ENTER(DRIVER);
  const int known[][2] = {
      {75, architecture() / 10},  // Compute capability.
      {76, architecture() % 10},
      {97, shared_limit()},
  };
  if (device) return ERROR_INVALID_DEVICE;
  for (size_t i = 0; i < COUNT(known); i++) {
    if (known[i][0] != attribute) continue;
    *out = known[i][1];
    return SUCCESS;
  }
  report("device attribute %d is not simulated", attribute);
  return ERROR_INVALID_VALUE;
}
