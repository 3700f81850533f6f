// header.h: the first 64 bytes of a module, which give the offsets and checksums of its sections:
//   header | table of contents (a FlatBuffer) | code | weights
// It starts as a FlatBuffer does, so FlatBuffers' own tools read a whole module.
#ifndef PLUMB_MODULE_HEADER_H
#define PLUMB_MODULE_HEADER_H

#include <stdint.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Modules are little-endian, and are used in place."
#endif

#define PLUMB_MODULE_IDENTIFIER "PLMB"
enum { PLUMB_FORMAT_VERSION = 1, PLUMB_SEGMENT_ALIGNMENT = 64 };

// Offsets count from the module's first byte. Checksums are XXH64 with seed 0.
typedef struct plumb_module_header {
  uint32_t root;  // The offset of the Module table.
  char identifier[4];
  uint32_t version, reserved;
  uint64_t code_offset, weight_offset, size;
  uint64_t body_checksum;    // From the header's end to weight_offset.
  uint64_t weight_checksum;  // From weight_offset to size.
  uint64_t header_checksum;  // The bytes before this field.
} plumb_module_header;
_Static_assert(sizeof(plumb_module_header) == 64, "the header has no padding");

// What the object file from --emit=object defines, for a module that leaves its code to it.
#define PLUMB_KERNELS_IDENTIFIER "PLMBKRN1"
struct plumb_kernels {
  char identifier[8];
  uint64_t checksum, size;  // Of the code.
  const void *code;
};

#endif
