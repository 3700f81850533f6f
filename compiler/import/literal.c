#include "import/literal.h"

#include <inttypes.h>

#include "import/named_weights.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"

size_t plumb_literal_count(plumb_builder *b, const plumb_literal *literal) {
  if (literal->rank > PLUMB_RANK_LIMIT)
    plumb_unsupported(b, "a constant has rank %d, and the limit is %d", literal->rank,
                      PLUMB_RANK_LIMIT);
  int64_t count = 1;  // Apart from axes of size 0.
  bool empty = false;
  for (int axis = 0; axis < literal->rank; axis++) {
    int64_t size = literal->sizes[axis];
    if (size < 0) plumb_refuse(b, "a constant has a dimension of %" PRId64, size);
    if (size > PLUMB_MAX_DIMENSION / count)
      plumb_refuse(b, "a constant has more than 2^40 elements");
    if (size) count *= size;
    else empty = true;
  }
  return empty ? 0 : (size_t)count;
}

// Any byte but 0 is true in a file, and only 1 is in Plumb.
static const void *booleans(plumb_builder *b, const unsigned char *bytes, size_t count) {
  size_t good = 0;
  while (good < count && bytes[good] <= 1) good++;
  if (good == count) return bytes;
  bool *values = PLUMB_NEW(b->arena, bool, count);
  for (size_t i = 0; i < count; i++) values[i] = bytes[i];
  return values;
}

MlirValue plumb_literal_value(plumb_builder *b, const plumb_literal *literal) {
  size_t count = plumb_literal_count(b, literal);
  plumb_shape shape = plumb_static_shape(b, literal->rank, literal->sizes);
  if (literal->name && count && b->named_weights) literal = plumb_resolve_weight(b, literal);
  if (literal->scope && count)
    return plumb_parameter(b, literal->scope, literal->name, literal->type, &shape);
  const void *data = literal->scope ? "" : literal->data;
  if (literal->type == PLUMB_BOOL) data = booleans(b, data, literal->splat ? 1 : count);
  if (!literal->splat) return plumb_constant(b, literal->type, &shape, data);
  return plumb_broadcast(b, plumb_constant(b, literal->type, &(plumb_shape){0}, data), &shape);
}
