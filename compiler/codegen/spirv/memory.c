// memory.c: a kernel's arguments, its buffers and its shared memory, all of which hold words.
//
// SPIR-V cannot cast a pointer, so a descriptor is declared once for each size in which it is
// accessed. A vector then moves in one instruction, whatever a driver can prove of its address.
#include <assert.h>
#include <mlir-c/BuiltinAttributes.h>

#include "codegen/spirv/translation.h"

enum {
  WORD_BYTES = 4,
  MAX_ACCESS_BYTES = 16,
  MAX_WORDS = 2 * MAX_LANES,
  MAX_PUSH_CONSTANT_WORDS = 32
};

typedef struct plumb_spirv_view {
  uint32_t descriptor, bytes;  // Of an element.
  bool is_written;
  uint32_t variable;
} view;

static plumb_spirv_type type_of_size(uint32_t bytes) {
  static const plumb_spirv_type types[] = {
      [1] = BYTE, [2] = SHORT, [4] = WORD, [8] = WORDS_2, [16] = WORDS_4};
  return types[bytes];
}

static uint32_t constant_id(plumb_spirv_writer *w, uint32_t value) {
  return plumb_spirv_id(constant(w, WORD, value));
}

static void decorate(plumb_spirv_writer *w, size_t count, const uint32_t *words) {
  plumb_spirv_write(w, DECORATIONS, SpvOpDecorate, count, words);
}

// A `length` of 0 makes it a runtime array.
static uint32_t array_of(plumb_spirv_writer *w, uint32_t bytes, uint32_t length) {
  uint32_t element = plumb_spirv_type_id(w, type_of_size(bytes));
  if (!length) return plumb_spirv_new_type(w, SpvOpTypeRuntimeArray, WORDS(element));
  return plumb_spirv_new_type(w, SpvOpTypeArray, WORDS(element, constant_id(w, length)));
}

// A variable whose only member is an array.
static uint32_t declare_block(plumb_spirv_writer *w, SpvStorageClass storage, uint32_t bytes,
                              uint32_t length, bool is_read_only) {
  uint32_t array = array_of(w, bytes, length);
  uint32_t block = plumb_spirv_new_type(w, SpvOpTypeStruct, WORDS(array));
  decorate(w, WORDS(array, SpvDecorationArrayStride, bytes));
  decorate(w, WORDS(block, SpvDecorationBlock));
  plumb_spirv_write(w, DECORATIONS, SpvOpMemberDecorate, WORDS(block, 0, SpvDecorationOffset, 0));
  if (is_read_only)
    plumb_spirv_write(w, DECORATIONS, SpvOpMemberDecorate,
                      WORDS(block, 0, SpvDecorationNonWritable));
  return plumb_spirv_variable(w, storage, block);
}

static void bind(plumb_spirv_writer *w, uint32_t variable, uint32_t binding) {
  decorate(w, WORDS(variable, SpvDecorationDescriptorSet, 0));
  decorate(w, WORDS(variable, SpvDecorationBinding, binding));
}

// The second index may be NULL.
static uint32_t pointer_into(uint32_t variable, SpvStorageClass storage, plumb_spirv_type type,
                             expression first, expression second) {
  plumb_spirv_writer *w = first->writer;
  uint32_t words[3] = {variable, plumb_spirv_id(first)};
  if (second) words[2] = plumb_spirv_id(second);
  uint32_t pointer = plumb_spirv_pointer_to(w, storage, plumb_spirv_type_id(w, type));
  return plumb_spirv_compute(w, SpvOpAccessChain, pointer, second ? 3 : 2, words);
}

static void split(expression vector, uint32_t count, expression *words) {
  for (uint32_t i = 0; i < count; i++) words[i] = count > 1 ? component(vector, i) : vector;
}

static expression join(uint32_t count, const expression *words) {
  struct plumb_spirv_expression all = {words[0]->writer, SpvOpCompositeConstruct,
                                       type_of_size(count * WORD_BYTES)};
  for (uint32_t i = 0; i < count; i++) all.operands[i] = words[i];
  return count > 1 ? plumb_spirv_new_expression(all) : words[0];
}

// The arguments are words: the workgroup count, a byte offset for each pointer, and two for each
// integer. They are push constants if they fit, and otherwise a uniform buffer.
static void read_arguments(plumb_spirv_translation *t) {
  plumb_spirv_writer *w = &t->w;
  const plumb_gpu_unit *unit = t->kernel.unit;
  uint32_t count = (uint32_t)(1 + unit->pointer_count + 2 * unit->integer_count);
  uint32_t lanes =
               count > MAX_PUSH_CONSTANT_WORDS || t->kernel.has_uniform_arguments ? MAX_LANES : 1,
           length = (count - 1) / lanes + 1;
  SpvStorageClass storage = lanes > 1 ? SpvStorageClassUniform : SpvStorageClassPushConstant;
  uint32_t variable = declare_block(w, storage, lanes * WORD_BYTES, length, false);
  if (lanes > 1) bind(w, variable, 0);
  t->arguments = PLUMB_NEW(w->arena, expression, (size_t)length * lanes);
  plumb_spirv_type type = type_of_size(lanes * WORD_BYTES);
  for (uint32_t i = 0; i < length; i++) {
    uint32_t at = pointer_into(variable, storage, type, constant(w, WORD, 0), constant(w, WORD, i));
    split(plumb_spirv_load(w, type, at), lanes, t->arguments + (size_t)i * lanes);
  }
  for (uint32_t i = 0; i < count; i++) (void)plumb_spirv_id(t->arguments[i]);
}

void plumb_spirv_begin_memory(plumb_spirv_translation *t) {
  read_arguments(t);
  uint32_t lanes = (uint32_t)t->shared_lanes, words = (uint32_t)t->kernel.unit->shared_words;
  if (!lanes) return;
  uint32_t array = array_of(&t->w, lanes * WORD_BYTES, (words - 1) / lanes + 1);
  t->shared = plumb_spirv_variable(&t->w, SpvStorageClassWorkgroup, array);
}

void plumb_spirv_end_memory(plumb_spirv_translation *t) {
  // Vulkan's memory model has no Coherent, and no kernel that multiplies matrices needs it.
  assert(!t->has_fence || !t->kernel.unit->has_cooperative_matrices);
  size_t written = 0;
  for (size_t i = 0; i < t->views.count; i++) written += t->views.items[i].is_written;
  for (const view *v = t->views.items; written && v < t->views.items + t->views.count; v++) {
    if (v->is_written && written > 1) decorate(&t->w, WORDS(v->variable, SpvDecorationAliased));
    if (v->is_written && t->has_fence) decorate(&t->w, WORDS(v->variable, SpvDecorationCoherent));
  }
}

static size_t attribute(MlirOperation op, const char *name) {
  return (size_t)mlirIntegerAttrGetValueInt(plumb_get(op, name));
}

void plumb_spirv_integer(plumb_spirv_translation *t, MlirOperation op) {
  expression *halves =
      t->arguments + 1 + t->kernel.unit->pointer_count + 2 * attribute(op, "index");
  bool is_wide = plumb_spirv_format_of(plumb_result(op)).width == 64;
  *plumb_spirv_lanes(t, plumb_result(op)) = (scalar){halves[0], is_wide ? halves[1] : NULL};
}

// Buffers.

static uint32_t view_of(plumb_spirv_translation *t, size_t pointer, uint32_t descriptor,
                        uint32_t bytes) {
  const plumb_gpu_unit *unit = t->kernel.unit;
  view wanted = {descriptor, bytes, unit->pointers[pointer].is_written};
  // In Metal, all views of a descriptor are one argument, which is constant or not.
  for (size_t i = 0; t->kernel.is_for_metal && i < unit->pointer_count; i++)
    wanted.is_written |=
        unit->pointers[i].is_written && t->kernel.descriptors[i] == wanted.descriptor;
  for (size_t i = 0; i < t->views.count; i++) {
    view v = t->views.items[i];
    if (v.descriptor == wanted.descriptor && v.bytes == bytes && v.is_written == wanted.is_written)
      return v.variable;
  }
  wanted.variable =
      declare_block(&t->w, SpvStorageClassStorageBuffer, bytes, 0, !wanted.is_written);
  bind(&t->w, wanted.variable, wanted.descriptor + 1);
  PLUMB_PUSH(t->w.arena, t->views, wanted);
  return wanted.variable;
}

// Windows are numbered after the pointers' own descriptors.
static uint32_t first_window(const plumb_spirv_translation *t) {
  uint32_t last = 0;
  for (size_t i = 0; i < t->kernel.unit->pointer_count; i++)
    if (t->kernel.descriptors[i] > last) last = t->kernel.descriptors[i];
  return last + 1;
}

uint32_t plumb_spirv_guard_word(plumb_spirv_translation *t) {
  uint32_t variable = declare_block(&t->w, SpvStorageClassStorageBuffer, WORD_BYTES, 1, false);
  bind(&t->w, variable, first_window(t) + (uint32_t)t->kernel.unit->windows.count + 1);
  expression zero = constant(&t->w, WORD, 0);
  return pointer_into(variable, SpvStorageClassStorageBuffer, WORD, zero, zero);
}

typedef struct access {
  plumb_spirv_translation *t;
  size_t pointer;
  format format;
  uint32_t width, lanes, bytes;  // `bytes` counts all lanes.
  expression address;            // In bytes, from the start of the descriptor.
  uint32_t descriptor;
} access;

static access access_of(plumb_spirv_translation *t, MlirOperation op, MlirValue value,
                        MlirValue offset) {
  access a = {t, attribute(op, "pointer"), plumb_spirv_format_of(value)};
  a.descriptor = t->kernel.descriptors[a.pointer];
  a.width = (uint32_t)a.format.width;
  a.lanes = (uint32_t)plumb_spirv_lane_count(value);
  a.bytes = a.lanes * a.width / 8;
  a.address = binary(SpvOpIAdd, t->arguments[1 + a.pointer],
                     binary_imm(SpvOpIMul, plumb_spirv_lanes(t, offset)->low, a.width / 8));
  return a;
}

static access advanced(access a, uint32_t bytes) {
  if (bytes) a.address = binary_imm(SpvOpIAdd, a.address, bytes);
  return a;
}

// The element of `bytes` that holds the address.
static uint32_t element_at(const access *a, uint32_t bytes) {
  return pointer_into(
      view_of(a->t, a->pointer, a->descriptor, bytes), SpvStorageClassStorageBuffer,
      type_of_size(bytes), word(a->address, 0),
      binary_imm(SpvOpShiftRightLogical, a->address, (uint32_t)__builtin_ctz(bytes)));
}

// The descriptors of the windows on an access's buffer, and their number.
static uint32_t windows_of(const access *a, uint32_t descriptors[PLUMB_MAX_WINDOWS]) {
  const plumb_gpu_unit *unit = a->t->kernel.unit;
  uint32_t count = 0;
  descriptors[count++] = a->descriptor;
  for (uint32_t i = 0; i < unit->windows.count; i++)
    if (unit->windows.items[i] == a->descriptor) descriptors[count++] = first_window(a->t) + i;
  return count;
}

// Writes `move` once for each window, under a branch that picks the one with the address. The last
// takes all that lies beyond the others. No chunk lies in two, since both are aligned.
static void in_its_window(const access *a, void (*move)(const access *a, void *data), void *data) {
  uint32_t descriptors[PLUMB_MAX_WINDOWS], count = windows_of(a, descriptors);
  if (count == 1) {
    move(a, data);
    return;
  }
  expression window =
      binary_imm(SpvOpShiftRightLogical, a->address, (uint32_t)__builtin_ctz(PLUMB_WINDOW_BYTES));
  for (uint32_t i = 0; i < count; i++) {
    SpvOp test = i + 1 < count ? SpvOpIEqual : SpvOpUGreaterThanEqual;
    uint32_t branch = plumb_spirv_begin_if(compare(test, window, word(window, i)));
    access inside = advanced(*a, -i * PLUMB_WINDOW_BYTES);
    inside.descriptor = descriptors[i];
    move(&inside, data);
    plumb_spirv_end_if(&a->t->w, branch);
  }
}

static uint32_t chunk_bytes(const access *a) {
  if (a->bytes < WORD_BYTES) return WORD_BYTES;
  return a->bytes < MAX_ACCESS_BYTES ? a->bytes : MAX_ACCESS_BYTES;
}

static expression bit_in_word(const access *a) {
  return binary_imm(SpvOpIMul, binary_imm(SpvOpBitwiseAnd, a->address, WORD_BYTES - 1), 8);
}

static scalar lane_of(const access *a, const expression *words, uint32_t lane) {
  const expression *first = words + lane * a->width / 32;
  if (a->width >= 32) return (scalar){first[0], a->width > 32 ? first[1] : NULL};
  expression low = binary_imm(SpvOpShiftRightLogical, *first, lane * a->width % 32);
  return (scalar){binary_imm(SpvOpBitwiseAnd, low, (1U << a->width) - 1)};
}

static expression load_chunk(const access *a) {
  return plumb_spirv_load(&a->t->w, type_of_size(chunk_bytes(a)), element_at(a, chunk_bytes(a)));
}

static void load_into(const access *a, void *variable) {
  plumb_spirv_store(*(uint32_t *)variable, load_chunk(a));
}

static expression load_through_windows(access a) {
  uint32_t descriptors[PLUMB_MAX_WINDOWS];
  if (windows_of(&a, descriptors) == 1) return load_chunk(&a);
  plumb_spirv_writer *w = &a.t->w;
  plumb_spirv_type type = type_of_size(chunk_bytes(&a));
  uint32_t variable =
      plumb_spirv_variable(w, SpvStorageClassFunction, plumb_spirv_type_id(w, type));
  in_its_window(&a, load_into, &variable);
  return plumb_spirv_load(w, type, variable);
}

void plumb_spirv_load_buffer(plumb_spirv_translation *t, MlirOperation op) {
  access a = access_of(t, op, plumb_result(op), plumb_operand(op, 0));
  expression words[MAX_WORDS] = {0};
  uint32_t chunk = chunk_bytes(&a);
  for (uint32_t offset = 0; offset < a.bytes; offset += chunk)
    split(load_through_windows(advanced(a, offset)), chunk / WORD_BYTES,
          words + offset / WORD_BYTES);
  assert(words[0]);
  if (a.bytes < WORD_BYTES) words[0] = binary(SpvOpShiftRightLogical, words[0], bit_in_word(&a));
  for (uint32_t lane = 0; lane < a.lanes; lane++)
    plumb_spirv_lanes(t, plumb_result(op))[lane] =
        plumb_spirv_from_bits(a.format, lane_of(&a, words, lane));
}

static void atomic_update(SpvOp op, uint32_t pointer, expression x) {
  plumb_spirv_writer *w = x->writer;
  uint32_t scope = constant_id(w, SpvScopeDevice);
  uint32_t semantics = constant_id(w, SpvMemorySemanticsMaskNone), value = plumb_spirv_id(x);
  (void)plumb_spirv_compute(w, op, plumb_spirv_type_id(w, WORD),
                            WORDS(pointer, scope, semantics, value));
}

// Stores 8 or 16 bits. Another thread may be storing the rest of the word, so a device without
// narrow stores needs atomics.
static void store_part_of_word(const access *a, expression bits) {
  plumb_spirv_writer *w = &a->t->w;
  if (a->t->kernel.has_no_features) {
    uint32_t pointer = element_at(a, WORD_BYTES);
    expression shift = bit_in_word(a), ones = word(bits, (1U << 8 * a->bytes) - 1);
    atomic_update(SpvOpAtomicAnd, pointer,
                  convert(SpvOpNot, WORD, binary(SpvOpShiftLeftLogical, ones, shift)));
    atomic_update(SpvOpAtomicOr, pointer, binary(SpvOpShiftLeftLogical, bits, shift));
    return;
  }
  if (a->t->kernel.is_for_metal && a->bytes == 2) {  // In C++, only bytes may alias words.
    access byte = *a;
    byte.bytes = 1;
    store_part_of_word(&byte, bits);
    byte = advanced(byte, 1);
    store_part_of_word(&byte, binary_imm(SpvOpShiftRightLogical, bits, 8));
    return;
  }
  if (a->bytes == 1) plumb_spirv_use_extension(w, "SPV_KHR_8bit_storage");
  plumb_spirv_require(w, a->bytes == 1 ? SpvCapabilityStorageBuffer8BitAccess
                                       : SpvCapabilityStorageBuffer16BitAccess);
  plumb_spirv_store(element_at(a, a->bytes), convert(SpvOpUConvert, type_of_size(a->bytes), bits));
}

static void store_chunk(const access *a, void *value) {
  if (a->bytes < WORD_BYTES) store_part_of_word(a, value);
  else plumb_spirv_store(element_at(a, chunk_bytes(a)), value);
}

void plumb_spirv_store_buffer(plumb_spirv_translation *t, MlirOperation op) {
  access a = access_of(t, op, plumb_operand(op, 0), plumb_operand(op, 1));
  expression words[MAX_WORDS] = {0};
  for (uint32_t lane = 0; lane < a.lanes; lane++) {
    scalar bits = plumb_spirv_to_bits(plumb_spirv_lanes(t, plumb_operand(op, 0))[lane]);
    expression *first = words + lane * a.width / 32;
    uint32_t shift = lane * a.width % 32;
    if (bits.high) first[1] = bits.high;
    *first =
        shift ? binary(SpvOpBitwiseOr, *first, binary_imm(SpvOpShiftLeftLogical, bits.low, shift))
              : bits.low;
  }
  assert(words[0]);
  uint32_t chunk = chunk_bytes(&a);
  for (uint32_t offset = 0; offset < a.bytes; offset += chunk) {
    expression value = join(chunk / WORD_BYTES, words + offset / WORD_BYTES);
    (void)plumb_spirv_id(value);  // Here it dominates the branch of every window.
    access part = advanced(a, offset);
    in_its_window(&part, store_chunk, value);
  }
}

// Shared memory is an array of the widest vector in which it is accessed. Anything narrower goes
// word by word, to components. Matrices may narrow the elements, and a wider vector is then
// several.

// The element or the component at `offset + skip`. A constant addend is kept separate, so that it
// can become the instruction's immediate offset.
static uint32_t in_shared(plumb_spirv_translation *t, MlirValue offset, uint32_t skip,
                          plumb_spirv_type type) {
  MlirValue rest;
  int64_t addend;
  if (plumb_code_adds_constant(offset, &rest, &addend) && addend >= 0)
    return in_shared(t, rest, skip + (uint32_t)addend, type);
  uint32_t lanes = (uint32_t)t->shared_lanes;
  expression start = plumb_spirv_lanes(t, offset)->low;
  if (skip % lanes) start = binary_imm(SpvOpIAdd, start, skip % lanes);
  expression element = binary_imm(SpvOpShiftRightArithmetic, start, (uint32_t)__builtin_ctz(lanes));
  bool is_whole = type == type_of_size(lanes * WORD_BYTES);
  return pointer_into(t->shared, SpvStorageClassWorkgroup, type,
                      binary_imm(SpvOpIAdd, element, skip / lanes),
                      is_whole ? NULL : binary_imm(SpvOpBitwiseAnd, start, lanes - 1));
}

uint32_t plumb_spirv_shared_element(plumb_spirv_translation *t, MlirValue offset) {
  return in_shared(t, offset, 0, type_of_size((uint32_t)t->shared_lanes * WORD_BYTES));
}

// In Vulkan's memory model, a barrier orders only the accesses that are marked as not private.
uint32_t plumb_spirv_shared_access(const plumb_spirv_translation *t) {
  return t->kernel.unit->has_cooperative_matrices ? SpvMemoryAccessNonPrivatePointerMask : 0;
}

static uint32_t shared_chunk_lanes(const plumb_spirv_translation *t, uint32_t lanes) {
  return lanes >= (uint32_t)t->shared_lanes ? (uint32_t)t->shared_lanes : 1;
}

void plumb_spirv_load_shared(plumb_spirv_translation *t, MlirOperation op) {
  uint32_t lanes = (uint32_t)plumb_spirv_lane_count(plumb_result(op));
  uint32_t chunk = shared_chunk_lanes(t, lanes), mask = plumb_spirv_shared_access(t);
  plumb_spirv_type type = type_of_size(chunk * WORD_BYTES);
  expression words[MAX_LANES] = {0};
  for (uint32_t i = 0; i < lanes; i += chunk) {
    uint32_t operands[] = {in_shared(t, plumb_operand(op, 0), i, type), mask};
    uint32_t id = plumb_spirv_compute(&t->w, SpvOpLoad, plumb_spirv_type_id(&t->w, type),
                                      mask ? 2 : 1, operands);
    split(plumb_spirv_written(&t->w, type, id), chunk, words + i);
  }
  for (uint32_t i = 0; i < lanes; i++) plumb_spirv_lanes(t, plumb_result(op))[i].low = words[i];
}

void plumb_spirv_store_shared(plumb_spirv_translation *t, MlirOperation op) {
  uint32_t lanes = (uint32_t)plumb_spirv_lane_count(plumb_operand(op, 0));
  uint32_t chunk = shared_chunk_lanes(t, lanes), mask = plumb_spirv_shared_access(t);
  expression words[MAX_LANES] = {0};
  for (uint32_t i = 0; i < lanes; i++) words[i] = plumb_spirv_lanes(t, plumb_operand(op, 0))[i].low;
  for (uint32_t i = 0; i < lanes; i += chunk) {
    expression value = join(chunk, words + i);
    uint32_t pointer = in_shared(t, plumb_operand(op, 1), i, value->type);
    plumb_spirv_write(&t->w, CODE, SpvOpStore, mask ? 3 : 2,
                      (uint32_t[]){pointer, plumb_spirv_id(value), mask});
  }
}
