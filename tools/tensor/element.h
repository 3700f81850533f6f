// One element of a tensor: its type's facts, and its value as a number or as text.
#ifndef PLUMB_TOOLS_TENSOR_ELEMENT_H
#define PLUMB_TOOLS_TENSOR_ELEMENT_H

#include <plumb/runtime.h>

typedef struct tool_type_facts {
  char kind;          // NumPy's letter: b, i, u, f or c.
  int onnx_code;      // TensorProto.DataType.
  int mantissa_bits;  // Of a float, without the hidden one.
} tool_type_facts;

tool_type_facts tool_facts_of(plumb_type type);
bool tool_is_float(plumb_type type);
bool tool_is_integer(plumb_type type);  // Signed or unsigned, not bool.

// Each is PLUMB_NO_TYPE if there is no such type.
plumb_type tool_type_named(const char *name);  // MLIR's spelling; "si32" is "i32".
plumb_type tool_type_of_kind(char kind, size_t size);
plumb_type tool_type_of_onnx(uint64_t code);

// The real numbers in a tensor, which for a complex one are twice as many as its elements.
plumb_tensor tool_parts_of(const plumb_tensor *tensor);
size_t tool_parts_in(plumb_type type);  // 2 or 1.

// Real elements by their row-major index. Bits are those of the element's own width.
uint64_t tool_load_bits(const plumb_tensor *tensor, size_t index);
void tool_store_bits(plumb_tensor *tensor, size_t index, uint64_t bits);
int64_t tool_load_signed(const plumb_tensor *tensor, size_t index);
double tool_load(const plumb_tensor *tensor, size_t index);
void tool_store_float(plumb_tensor *tensor, size_t index, double value);  // To nearest, ties even.

// False if `text` is not, from end to end, a value that the element can hold.
bool tool_parse_element(plumb_tensor *tensor, size_t index, const char *text);

// The element as IREE prints it, a float with `digits` significant digits. A complex one is "1-2i".
enum { TOOL_IREE_DIGITS = 6 };
typedef struct tool_element_text {
  char text[64];
} tool_element_text;
tool_element_text tool_format_element(const plumb_tensor *tensor, size_t index, int digits);

#endif
