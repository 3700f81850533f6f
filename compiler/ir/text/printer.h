// printer.h: what the files that print IR share.
#ifndef PLUMB_IR_TEXT_PRINTER_H
#define PLUMB_IR_TEXT_PRINTER_H

#include "ir/ops.h"
#include "ir/tensor/constants.h"

typedef struct plumb_printer {
  plumb_builder *b;
  plumb_text text;
  bool in_full;
  plumb_table atoms;   // What print_symbols.c has noted of each.
  plumb_table groups;  // The symbols of each generation.
  plumb_table values;  // Their numbers.
  size_t value_count;
} plumb_printer;

// print.c: in quotes, with each byte that is not printable ASCII as a backslash and two hex digits.
void plumb_print_quoted(plumb_text *text, const char *string);

// print_symbols.c
// Notes the symbols of the whole module, before any of it is printed.
void plumb_collect_symbols(plumb_printer *p, MlirModule module);
// Declares each group of symbols that `op` is the first to use.
void plumb_declare_symbols(plumb_printer *p, MlirOperation op);
void plumb_print_dim(plumb_printer *p, plumb_dim x);

// print_data.c
void plumb_print_data(plumb_printer *p, const plumb_blob *blob);
void plumb_print_elements(plumb_printer *p, const plumb_blob *blob);  // With commas between.

#endif
