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

bool tool_is_signless(const char *shaped_type) {
  const char *last_x = strrchr(shaped_type, 'x');
  return *(last_x ? last_x + 1 : shaped_type) == 'i';
}

typedef struct parser {
  const char *next, *what;
  const plumb_tensor *tensor;
  tool_list values;
} parser;

static char peek(parser *p) { return *(p->next += strspn(p->next, " \t\r\n")); }

// The number of elements in a list that spans the tensor's last `axes` axes.
static size_t elements_in_last_axes(const plumb_tensor *tensor, uint32_t axes) {
  size_t count = 1;
  for (uint32_t axis = tensor->rank; axis-- > 0 && axes-- > 0;)
    count *= (size_t)tensor->shape[axis];
  return count;
}

static uint32_t parse_items(parser *p, uint32_t depth);

// Reads one list in brackets, and returns how many axes it spans.
static uint32_t parse_list(parser *p, uint32_t depth) {
  if (depth > PLUMB_MAX_RANK) tool_fail("%s has brackets that are nested too deeply", p->what);
  size_t first = p->values.count;
  p->next++;
  uint32_t axes = parse_items(p, depth + 1) + 1;
  if (*p->next++ != ']') tool_fail("%s has a '[' that is not closed", p->what);
  // One pair of brackets around all the values says nothing about the shape.
  bool is_flat = axes == 1 && depth == 0 && first == 0 && !peek(p);
  size_t count = p->values.count - first;
  size_t needed = elements_in_last_axes(p->tensor, is_flat ? PLUMB_MAX_RANK : axes);
  if (count != needed)
    tool_fail("%s has %zu values in a pair of brackets where %s needs %zu", p->what, count,
              tool_describe(p->tensor), needed);
  return axes;
}

// Reads values or lists up to a ']' or the end. Returns how many axes each spans: 0 for values.
static uint32_t parse_items(parser *p, uint32_t depth) {
  uint32_t axes = 0;
  for (bool is_first = true; peek(p) && *p->next != ']'; is_first = false) {
    if (!is_first && *p->next == ',') p->next++;
    uint32_t own_axes = 0;
    if (peek(p) == '[') {
      own_axes = parse_list(p, depth);
    } else {
      size_t length = strcspn(p->next, TOOL_VALUE_SEPARATORS);
      if (!length) tool_fail("%s has a comma that does not stand between two values", p->what);
      tool_list_add(&p->values, tool_copy_text(p->next, length));
      p->next += length;
    }
    if (!is_first && own_axes != axes)
      tool_fail("%s has values at different depths of brackets", p->what);
    axes = own_axes;
  }
  return axes;
}

static void parse_value(plumb_tensor *tensor, size_t index, const char *text, bool is_signless,
                        const char *what) {
  bool is_signed = !is_signless && tool_facts_of(tensor->type).kind == 'i';
  if (!tool_parse_element(tensor, index, text) ||
      (is_signed && *text != '-' && tool_load_signed(tensor, index) < 0))
    tool_fail("%s: '%s' is not a value of type %s%s", what, text, is_signed ? "s" : "",
              plumb_type_name(tensor->type));
}

void tool_parse_elements(const char *text, plumb_tensor *tensor, bool is_signless,
                         const char *what) {
  tool_tensor_allocate(tensor, what);
  parser p = {.next = text, .what = what, .tensor = tensor};
  (void)parse_items(&p, 0);
  if (*p.next) tool_fail("%s has a ']' that closes nothing", what);
  size_t count = tool_element_count(tensor), size = plumb_type_size(tensor->type);
  bool may_repeat = p.values.count <= 1 && !strchr(text, '[');
  if (!may_repeat && p.values.count != count)
    tool_fail("%s has %zu values, but %s needs %zu (or one for all)", what, p.values.count,
              tool_describe(tensor), count);
  for (size_t i = 0; p.values.count && i < count; i++) {
    if (i < p.values.count) parse_value(tensor, i, p.values.items[i], is_signless, what);
    else memcpy((char *)tensor->data + i * size, tensor->data, size);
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
