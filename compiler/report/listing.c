// listing.c: each dispatch of a program with its cost and its source nodes, and the memory plan.
#include <inttypes.h>
#include <string.h>

#include "ir/dispatch/stages.h"
#include "program/planning.h"
#include "report/facts.h"

enum { LONGEST_FORMULA = 80 };

static const char *formula_of(plumb_builder *b, plumb_dim x) {
  return plumb_printable_copy(b, plumb_dim_text(x));
}

// An example says more than a long formula.
static const char *count_text(plumb_builder *b, plumb_dim count) {
  const char *formula = formula_of(b, count);
  if (strlen(formula) <= LONGEST_FORMULA) return formula;
  return plumb_format(b->arena, "%.0f at the typical sizes", plumb_typical_value(count));
}

static void list_launch(plumb_builder *b, plumb_text *text, const plumb_launch_facts *facts) {
  MlirOperation op = facts->launch;
  plumb_print(text, "%-13s ->", plumb_get_kernel(op));
  for (size_t i = plumb_first_written(op); i < plumb_operand_count(op); i++) {
    MlirValue result = plumb_operand(op, i);
    plumb_print(text, "%s %s %s", i > plumb_first_written(op) ? "," : "",
                plumb_type_name(plumb_type_of(b, result)),
                plumb_printable_copy(b, plumb_shape_text(b->arena, plumb_shape_of(b, result))));
    if (plumb_is_temporary(result))
      plumb_print(text, " in slot %" PRId64, plumb_get_slot(plumb_producer(result)));
  }
  plumb_print(text, "\n     operations: %s; bytes: %s", formula_of(b, facts->operations),
              formula_of(b, facts->bytes));
  if (facts->tasks) plumb_print(text, "; work items: %s", count_text(b, facts->tasks));
  size_t count;
  const char *const *nodes = plumb_nodes_in(b, mlirOperationGetLocation(op), &count);
  for (size_t i = 0; i < count; i++)
    plumb_print(text, "%s%s", i ? ", " : "\n     nodes: ", plumb_printable_copy(b, nodes[i]));
  plumb_print(text, "\n");
}

static void list_segment(plumb_builder *b, plumb_text *text, MlirOperation allocate) {
  plumb_dims slots = plumb_get_slots(allocate);
  plumb_print(text, "  arena segment %" PRId64 ": %s bytes\n", plumb_get_segment(allocate),
              formula_of(b, plumb_slot_offsets(b, allocate)[slots.count]));
  for (size_t i = 0; i < slots.count; i++)
    plumb_print(text, "    slot %zu: %s\n", i, formula_of(b, slots.items[i]));
}

void plumb_print_listing(plumb_builder *b, plumb_text *text, const plumb_program_facts *facts) {
  plumb_print(text, "%zu dispatches of %zu kernels, %zu barriers\n", facts->launches.count,
              facts->kernel_count, facts->barrier_count);
  plumb_dim operations = plumb_dim_of(b, 0);
  for (size_t i = 0; i < facts->launches.count; i++) {
    plumb_print(text, "%4zu ", i);
    list_launch(b, text, &facts->launches.items[i]);
    if (facts->launches.items[i].repeats > 0)
      operations = plumb_dim_add(operations, facts->launches.items[i].operations);
  }
  plumb_print(text, "operations, counting a loop's once: %s\nmemory\n  weights: %s bytes\n",
              formula_of(b, operations), formula_of(b, facts->weight_bytes));
  for (size_t i = 0; i < facts->allocations.count; i++)
    list_segment(b, text, facts->allocations.items[i]);
  plumb_print(text, "  temporaries, if none shared a slot: %s bytes\n",
              formula_of(b, facts->temporary_bytes));
}
