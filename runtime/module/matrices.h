// matrices.h: what a Vulkan kernel with cooperative matrices and the runtime agree on.
//
// Devices differ in the shape that they multiply, so a kernel takes it as specialisation constants.
// M and N are each 8 or 16, and the subgroups must have M * N / 8 threads. K is 8 or 16 for f16,
// and 8, 16 or 32 for i8.
#ifndef PLUMB_MODULE_MATRICES_H
#define PLUMB_MODULE_MATRICES_H

// The ids of the constants.
typedef enum plumb_matrix_size {
  PLUMB_MATRIX_M,
  PLUMB_MATRIX_N,
  PLUMB_MATRIX_F16_K,
  PLUMB_MATRIX_I8_K,
  PLUMB_MATRIX_SIZES
} plumb_matrix_size;

// SPV_KHR_cooperative_matrix's capability, which only such a kernel declares.
enum { PLUMB_MATRIX_CAPABILITY = 6022 };

#endif
