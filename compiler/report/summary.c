// summary.c: a program's work by kind of kernel, and its memory, at the typical sizes.
#include <stdlib.h>
#include <string.h>

#include "program/planning.h"
#include "report/facts.h"

typedef struct kind_total {
  const char *name;
  double launches, operations, bytes, time;
} kind_total;

static const char *kind_of(MlirOperation kernel) {
  const char *root = plumb_get_root(kernel);
  if (strcmp(root, "contract") == 0 || strcmp(root, "balance") == 0)
    return "matmul and convolution";
  if (strcmp(root, "map") == 0) return "elementwise and copies";
  if (strcmp(root, "reduce") == 0) return "reduction";
  if (strcmp(root, "winograd") == 0) return "Winograd transform";
  if (strcmp(root, "staged_rows") == 0) return "staged rows";
  if (strcmp(root, "staged_loop") == 0) return "staged loops";
  return strstr(root, "attention") ? "attention" : root;
}

static int longest_first(const void *first, const void *second) {
  const kind_total *x = first, *y = second;
  return x->time == y->time ? strcmp(x->name, y->name) : x->time < y->time ? 1 : -1;
}

// Names each symbol that a figure of the summary depends on.
static void print_sizes(plumb_builder *b, plumb_text *text, const plumb_program_facts *facts) {
  enum { MOST_SHOWN = 8 };
  plumb_table seen = {.arena = b->arena};
  for (size_t i = 0; i <= facts->launches.count; i++) {
    plumb_symbol_list symbols =
        plumb_dim_symbols_in(i ? facts->launches.items[i - 1].bytes : facts->port_bytes);
    for (size_t k = 0; k < symbols.count; k++) {
      const plumb_atom *symbol = symbols.items[k];
      size_t before = seen.count;
      (void)plumb_table_at_pointer(&seen, symbol);
      if (seen.count == before || before >= MOST_SHOWN) continue;
      plumb_print(text, "%s%s = %.0f",
                  before ? ", " : "  Sizes: ", plumb_printable_copy(b, symbol->name),
                  plumb_typical_value(symbol->dim));
    }
  }
  if (seen.count > MOST_SHOWN) plumb_print(text, " and %zu more", seen.count - MOST_SHOWN);
  if (seen.count) plumb_print(text, "; --typical-dim=NAME=N sets one\n");
}

static void print_work(plumb_builder *b, plumb_text *text, const plumb_program_facts *facts) {
  PLUMB_LIST(kind_total) kinds = {0};
  for (size_t i = 0; i < facts->launches.count; i++) {
    const plumb_launch_facts *launch = &facts->launches.items[i];
    const char *name = kind_of(launch->kernel);
    size_t k = 0;
    while (k < kinds.count && strcmp(kinds.items[k].name, name) != 0) k++;
    if (k == kinds.count) PLUMB_PUSH(b->arena, kinds, (kind_total){.name = name});
    kinds.items[k].launches += launch->repeats;
    kinds.items[k].operations += launch->repeats * plumb_typical_value(launch->operations);
    kinds.items[k].bytes += launch->repeats * plumb_typical_value(launch->bytes);
    kinds.items[k].time += launch->time;
  }
  if (!kinds.count) return;
  qsort(kinds.items, kinds.count, sizeof *kinds.items, longest_first);
  plumb_print(text, "  %-22s %9s %10s %10s %15s\n", "Kernels", "launches", "GFLOP", "MB moved",
              "estimated time");
  for (const kind_total *kind = kinds.items; kind < kinds.items + kinds.count; kind++)
    plumb_print(text, "  %-22s %9.0f %10.4f %10.3f %14.0f%%\n", kind->name, kind->launches,
                kind->operations / 1e9, kind->bytes / 1e6,
                facts->time > 0 ? 100 * kind->time / facts->time : 0);
}

void plumb_print_summary(plumb_builder *b, plumb_text *text, const plumb_program_facts *facts) {
  print_sizes(b, text, facts);
  print_work(b, text, facts);
  double arena = 0;
  for (size_t i = 0; i < facts->allocations.count; i++) {
    MlirOperation allocate = facts->allocations.items[i];
    arena += plumb_typical_value(plumb_slot_offsets(b, allocate)[plumb_get_slots(allocate).count]);
  }
  plumb_print(text, "  Memory: weights %.4g MB, arena %.4g MB, inputs and results %.4g MB\n",
              plumb_typical_value(facts->weight_bytes) / 1e6, arena / 1e6,
              plumb_typical_value(facts->port_bytes) / 1e6);
}
