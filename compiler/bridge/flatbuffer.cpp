// flatbuffer.cpp: calls into the generated builder, and nothing else.
#include "bridge/flatbuffer.h"

#include <cassert>
#include <utility>

#include "module_generated.h"

namespace schema = plumb::schema;
using flatbuffers::FlatBufferBuilder;
using flatbuffers::Offset;

struct plumb_flatbuffer {
  FlatBufferBuilder builder;
};

namespace {

template <typename Table, typename... Fields, size_t... Index>
uint32_t create(Offset<Table> (*function)(FlatBufferBuilder &, Fields...),
                FlatBufferBuilder &builder, const uint64_t *fields, std::index_sequence<Index...>) {
  return function(builder, static_cast<Fields>(fields[Index])...).o;
}

template <typename Table, typename... Fields>
uint32_t create(Offset<Table> (*function)(FlatBufferBuilder &, Fields...),
                FlatBufferBuilder &builder, const uint64_t *fields, [[maybe_unused]] size_t count) {
  assert(count == sizeof...(Fields) && "layout.c and the schema must list the same fields");
  return create(function, builder, fields, std::index_sequence_for<Fields...>());
}

}  // namespace

plumb_flatbuffer *plumb_flatbuffer_create(void) { return new plumb_flatbuffer; }
void plumb_flatbuffer_destroy(plumb_flatbuffer *buffer) { delete buffer; }

uint32_t plumb_flatbuffer_string(plumb_flatbuffer *buffer, const char *text) {
  return buffer->builder.CreateString(text).o;
}

uint32_t plumb_flatbuffer_words(plumb_flatbuffer *buffer, const void *data, size_t count,
                                size_t size) {
  if (size == sizeof(uint32_t))
    return buffer->builder.CreateVector(static_cast<const uint32_t *>(data), count).o;
  assert(size == sizeof(schema::Instruction));
  return buffer->builder
      .CreateVectorOfStructs(static_cast<const schema::Instruction *>(data), count)
      .o;
}

uint32_t plumb_flatbuffer_references(plumb_flatbuffer *buffer, const uint32_t *references,
                                     size_t count) {
  return buffer->builder.CreateVector(std::vector<Offset<void>>(references, references + count)).o;
}

uint32_t plumb_flatbuffer_table(plumb_flatbuffer *buffer, plumb_schema_table table,
                                const uint64_t *fields, size_t count) {
  auto call = [&](auto function) { return create(function, buffer->builder, fields, count); };
  switch (table) {
#define CREATE(enumerator, name) \
  case enumerator: return call(schema::Create##name);
    PLUMB_EACH_SCHEMA_TABLE(CREATE)
    case PLUMB_SCHEMA_TABLE_COUNT: break;
  }
  return 0;
}

const void *plumb_flatbuffer_finish(plumb_flatbuffer *buffer, uint32_t module, size_t *size) {
  schema::FinishModuleBuffer(buffer->builder, Offset<schema::Module>(module));
  *size = buffer->builder.GetSize();
  return buffer->builder.GetBufferPointer();
}
