// armv7.c: 32-bit Arm with NEON.
#include "codegen/cpu/architectures/architecture.h"

enum { R_ARM_REL32 = 3, R_ARM_THM_CALL = 10, R_ARM_CALL = 28, R_ARM_JUMP24 = 29 };
enum { R_ARM_THM_JUMP24 = 30 };

// The addend lies in the word. That of a call only undoes how far ahead the PC reads.
enum { ARM_PC_AHEAD = 8, THUMB_PC_AHEAD = 4 };

static bool relocate_arm_call(int64_t offset, uint32_t *word) {
  *word = plumb_bit_field(*word, 31, 24) << 24 | plumb_bit_field(offset, 25, 2);
  return plumb_fits_signed(offset, 26);
}

// Thumb's BL and B.W are the halfwords 11110:S:imm10 and 1:x:J1:1:J2:imm11, where J1 and J2 say
// whether bits 23 and 22 of the offset equal its sign.
static bool relocate_thumb_call(int64_t offset, uint32_t *word) {
  uint32_t sign = offset < 0, opcode = *word & 0xD000F800;
  uint32_t j1 = plumb_bit_field(offset, 23, 23) == sign;
  uint32_t j2 = plumb_bit_field(offset, 22, 22) == sign;
  uint32_t first = sign << 10 | plumb_bit_field(offset, 21, 12);
  uint32_t second = j1 << 13 | j2 << 11 | plumb_bit_field(offset, 11, 1);
  *word = opcode | second << 16 | first;
  return plumb_fits_signed(offset, 25);
}

// An image is all in one instruction set, so no call has to change between them.
bool plumb_relocate_arm(const plumb_relocation *r, uint32_t *word) {
  switch (r->type) {
    case R_ARM_REL32: *word += (uint32_t)r->distance; return true;
    case R_ARM_CALL:
    case R_ARM_JUMP24: return relocate_arm_call(r->distance - ARM_PC_AHEAD, word);
    case R_ARM_THM_CALL:
    case R_ARM_THM_JUMP24: return relocate_thumb_call(r->distance - THUMB_PC_AHEAD, word);
    default: return false;
  }
}

const plumb_architecture plumb_armv7 = {
    .name = "armv7",
    .aliases = {"arm", "armv7a", "armv7l", "armv8l"},
    // No float is ever an argument, so the same kernels serve Debian's float ABI and Android's.
    .triple = "armv7-unknown-none-eabi",
    .baseline = "generic",
    .model = LLVMCodeModelSmall,
    .pointer_bytes = 4,
    // The first is for every core from the Cortex-A7 and A15 on, and the second for the A8 and A9.
    .portable = {{"generic", "+vfp4,+hwdiv-arm", "+vfp4"}, {"generic", "", ""}},
    .required = "neon",
    .family = "aclass",
    .tuning_features = "",
    .abi_features = "+neon",
    // NEON implies VFPv3. Its name tells this architecture's microkernels from AArch64's.
    .usable = {"neon", "vfp3", "vfp4", "hwdiv-arm"},
    .tiles = {{NULL, PLUMB_TILES_SSE}},
    .int8_a_type = PLUMB_I8,
    .fma = "vfp4",
    .nan_min_max = "neon",
    .soft_float_changes = "",
    .relocate = plumb_relocate_arm,
};
