// wire.c: a walk over the encoded message before protobuf-c sees it. protobuf-c would copy every
// weight, recurse without a limit, and not say why it failed, so it is given an outline: the same
// message, known to be complete and shallow, with a reference in place of each weight.
#include <string.h>

#include "import/onnx/read/proto.h"

enum { VARINT = 0, FIXED_64 = 1, LENGTH_PREFIXED = 2, FIXED_32 = 5 };
enum { FLOAT_DATA = 4, RAW_DATA = 9, DOUBLE_DATA = 10 };  // Fields of TensorProto.
enum { MAX_NESTING = 100, LENGTH_BYTES = 5 };

typedef struct cursor {
  plumb_builder *b;
  const uint8_t *at, *end;
  int depth;
} cursor;

typedef struct field {
  unsigned number, encoding;
  plumb_bytes whole, content;
} field;

static _Noreturn void refuse_damage(plumb_builder *b) {
  plumb_refuse(b, "the file is not an ONNX model, or is damaged");
}

static _Noreturn void refuse_overrun(const cursor *c) {
  if (c->depth) refuse_damage(c->b);
  plumb_refuse(c->b, "the ONNX file is truncated: it ends in the middle of a field");
}

static uint64_t read_varint(cursor *c) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    if (c->at == c->end) refuse_overrun(c);
    value |= (uint64_t)(*c->at & 127) << shift;
    if (*c->at++ < 128) return value;
  }
  refuse_damage(c->b);
}

static field read_field(cursor *c) {
  const uint8_t *start = c->at;
  uint64_t key = read_varint(c), length = 0;
  if (key < 8 || key > UINT32_MAX) refuse_damage(c->b);
  switch (key % 8) {
    case VARINT: read_varint(c); break;
    case FIXED_64: length = 8; break;
    case FIXED_32: length = 4; break;
    case LENGTH_PREFIXED: length = read_varint(c); break;
    default: refuse_damage(c->b);
  }
  if (length > (size_t)(c->end - c->at)) refuse_overrun(c);
  plumb_bytes content = {c->at, length};
  c->at += length;
  return (field){(unsigned)(key / 8), key % 8, {start, (size_t)(c->at - start)}, content};
}

static cursor inside(plumb_builder *b, plumb_bytes bytes, int depth) {
  if (depth > MAX_NESTING)
    plumb_unsupported(b, "the model's graphs are nested too deeply (the limit is %d messages)",
                      MAX_NESTING);
  return (cursor){b, bytes.data, (const uint8_t *)bytes.data + bytes.size, depth};
}

// A varint of a fixed width, so that a length can be filled in after its content.
static void put_padded(char *to, size_t value) {
  for (int i = 0; i < LENGTH_BYTES; i++, value >>= 7)
    to[i] = (char)((value & 127) | (i + 1 < LENGTH_BYTES ? 128 : 0));
}

// Returns where the content will begin.
static size_t begin_field(plumb_text *outline, unsigned number) {
  char header[2 * LENGTH_BYTES] = {0};
  put_padded(header, (size_t)number * 8 + LENGTH_PREFIXED);
  plumb_append(outline, header, sizeof header);
  return outline->length;
}

static void write_outline(cursor c, const ProtobufCMessageDescriptor *type, plumb_text *outline) {
  while (c.at < c.end) {
    field f = read_field(&c);
    const ProtobufCFieldDescriptor *known = protobuf_c_message_descriptor_get_field(type, f.number);
    bool weights = type == &onnx__tensor_proto__descriptor &&
                   (f.number == RAW_DATA || f.number == FLOAT_DATA || f.number == DOUBLE_DATA);
    bool message = known && known->type == PROTOBUF_C_TYPE_MESSAGE;
    if (f.encoding != LENGTH_PREFIXED && (message || (weights && f.number == RAW_DATA)))
      refuse_damage(c.b);
    if (f.encoding != LENGTH_PREFIXED || (!weights && !message)) {
      plumb_append(outline, f.whole.data, f.whole.size);
    } else if (message || f.content.size) {
      size_t start = begin_field(outline, weights ? RAW_DATA : f.number);
      if (weights) plumb_append(outline, &f.content, sizeof f.content);
      else write_outline(inside(c.b, f.content, c.depth + 1), known->descriptor, outline);
      put_padded(outline->data + start - LENGTH_BYTES, outline->length - start);
    }
  }
}

static void *allocate(void *arena, size_t size) { return plumb_arena_array(arena, size, 1); }
static void release(void *arena, void *memory) { (void)arena, (void)memory; }

static void *unpack(cursor c, const ProtobufCMessageDescriptor *type) {
  plumb_text outline = {.arena = c.b->arena};
  write_outline(c, type, &outline);
  ProtobufCAllocator allocator = {allocate, release, c.b->arena};
  void *message = protobuf_c_message_unpack(type, &allocator, outline.length,
                                            (const uint8_t *)plumb_string(&outline));
  if (!message) refuse_damage(c.b);
  return message;
}

const Onnx__ModelProto *plumb_unpack_onnx(plumb_builder *b, plumb_bytes file) {
  // Writers begin with the IR's version, field 1. Without it, running out is no sign of truncation.
  bool begins_as_onnx = *(const uint8_t *)file.data == 8 + VARINT;
  return unpack(inside(b, file, !begins_as_onnx), &onnx__model_proto__descriptor);
}

void *plumb_unpack_part(plumb_builder *b, const ProtobufCMessageDescriptor *type,
                        plumb_bytes part) {
  return unpack(inside(b, part, 1), type);
}

plumb_bytes plumb_newer_field(plumb_builder *b, const ProtobufCMessage *message, unsigned number,
                              size_t index) {
  for (unsigned i = 0; i < message->n_unknown_fields; i++) {
    const ProtobufCMessageUnknownField *unknown = &message->unknown_fields[i];
    if (unknown->tag != number || unknown->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED ||
        index--)
      continue;
    cursor c = inside(b, (plumb_bytes){unknown->data, unknown->len}, 1);
    size_t length = read_varint(&c);
    return (plumb_bytes){c.at, length};
  }
  return (plumb_bytes){0};
}
