// Reads and prints IREE's notation for tensors.
#include "tensor/notation.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cli/text.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

bool tool_parse_shaped_type(const char *text, plumb_tensor *tensor, const char *what) {
  *tensor = (plumb_tensor){0};
  while (isdigit((unsigned char)*text)) {
    char *end;
    uint64_t extent = strtoull(text, &end, 10);
    if (*end != 'x') return false;
    tool_add_dimension(tensor, extent, what);
    text = end + 1;
  }
  tensor->type = tool_type_named(text);
  return tensor->type != PLUMB_NO_TYPE;
}

void tool_parse_elements(const char *text, plumb_tensor *tensor, const char *what) {
  tool_list words = tool_split(text, TOOL_VALUE_SEPARATORS);
  tool_tensor_allocate(tensor, what);
  size_t count = tool_element_count(tensor), size = plumb_type_size(tensor->type);
  if (words.count > 1 && words.count != count)
    tool_fail("%s has %zu values, but %s needs %zu (or one for all)", what, words.count,
              tool_describe(tensor), count);
  for (size_t i = 0; words.count && i < count; i++) {
    if (i >= words.count) memcpy((char *)tensor->data + i * size, tensor->data, size);
    else if (!tool_parse_element(tensor, i, words.items[i]))
      tool_fail("%s: '%s' is not a value of type %s", what, words.items[i],
                plumb_type_name(tensor->type));
  }
}

typedef struct printer {
  FILE *stream;
  const plumb_tensor *tensor;
  size_t limit, next;
} printer;

static void print_row(printer *p, size_t length) {
  size_t i = 0;
  for (; i < length && p->next < p->limit; i++)
    fprintf(p->stream, "%s%s", i ? " " : "",
            tool_format_element(p->tensor, p->next++, TOOL_IREE_DIGITS).text);
  if (i < length) fputs("...", p->stream);
}

static void print_axis(printer *p, uint32_t axis) {
  size_t extent = p->tensor->rank ? (size_t)p->tensor->shape[axis] : 1;
  if (axis + 1 >= p->tensor->rank) {
    print_row(p, extent);
    return;
  }
  for (size_t i = 0; i < extent && !ferror(p->stream); i++) {
    fputc('[', p->stream);
    print_axis(p, axis + 1);
    fputc(']', p->stream);
  }
}

void tool_print_tensor(FILE *stream, const plumb_tensor *tensor, size_t limit) {
  fprintf(stream, "%s=", tool_describe(tensor));
  if (tool_element_count(tensor)) print_axis(&(printer){stream, tensor, limit, 0}, 0);
  fputc('\n', stream);
}
