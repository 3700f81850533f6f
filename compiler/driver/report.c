#include "driver/report.h"

#include <inttypes.h>
#include <string.h>

#include "program/planning.h"
#include "schedule/dispatches.h"
#include "support/printable.h"

typedef struct kernel_facts {
  plumb_kernel_cost cost;
  plumb_dim work;
} kernel_facts;

typedef struct reporter {
  plumb_table kernels;
  plumb_text launches, memory;
  size_t launch_count, barrier_count;
  plumb_dim operations, weights, unshared;
} reporter;

enum { LONGEST_FORMULA = 80, EXAMPLE_SIZE = 16 };

static int64_t example_size(void *unused, const plumb_atom *symbol) {
  (void)unused;
  (void)symbol;
  return EXAMPLE_SIZE;
}

// For whatever holds a model's names, as a formula does.
static const char *printable(plumb_builder *b, const char *text) {
  return plumb_make_printable(plumb_format(b->arena, "%s", text));
}

static const char *formula_of(plumb_builder *b, plumb_dim x) {
  return printable(b, plumb_dim_text(x));
}

// An example says more than a long formula.
static const char *count_text(plumb_builder *b, plumb_dim count) {
  const char *formula = formula_of(b, count);
  if (strlen(formula) <= LONGEST_FORMULA) return formula;
  return plumb_format(b->arena, "%" PRId64 " if each dynamic size is %d",
                      plumb_dim_evaluate(count, example_size, NULL), EXAMPLE_SIZE);
}

static void report_launch(plumb_builder *b, reporter *r, MlirOperation op) {
  const kernel_facts *kernel = *plumb_table_at_pointer(&r->kernels, plumb_kernel_attr(op).ptr);
  MlirValue result = plumb_operand(op, plumb_operand_count(op) - 1);
  plumb_dim operations = plumb_in_launch(op, kernel->cost.operations);
  plumb_print(&r->launches, "%4zu %-13s -> %s %s", r->launch_count++, plumb_get_kernel(op),
              plumb_type_name(plumb_type_of(b, result)),
              printable(b, plumb_shape_text(b->arena, plumb_shape_of(b, result))));
  if (plumb_is_temporary(result))
    plumb_print(&r->launches, " in slot %" PRId64, plumb_get_slot(plumb_producer(result)));
  plumb_print(&r->launches, "\n     operations: %s; bytes: %s", formula_of(b, operations),
              formula_of(b, plumb_in_launch(op, kernel->cost.bytes)));
  if (kernel->work)
    plumb_print(&r->launches, "; work items: %s", count_text(b, plumb_in_launch(op, kernel->work)));
  size_t count;
  const char *const *nodes = plumb_nodes_in(b, mlirOperationGetLocation(op), &count);
  for (size_t i = 0; i < count; i++)
    plumb_print(&r->launches, "%s%s", i ? ", " : "\n     nodes: ", printable(b, nodes[i]));
  plumb_print(&r->launches, "\n");
  r->operations = plumb_dim_add(r->operations, operations);
}

static void report_segment(plumb_builder *b, reporter *r, MlirOperation op) {
  plumb_dims slots = plumb_get_slots(op);
  plumb_print(&r->memory, "  arena segment %" PRId64 ": %s bytes\n", plumb_get_segment(op),
              formula_of(b, plumb_slot_offsets(b, op)[slots.count]));
  for (size_t i = 0; i < slots.count; i++)
    plumb_print(&r->memory, "    slot %zu: %s\n", i, formula_of(b, slots.items[i]));
}

static void report_op(plumb_builder *b, MlirOperation op, void *user) {
  reporter *r = user;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_DISPATCH_LAUNCH) report_launch(b, r, op);
  if (kind == PLUMB_DISPATCH_ALLOCATE) report_segment(b, r, op);
  if (kind == PLUMB_DISPATCH_BARRIER) r->barrier_count++;
  if (kind != PLUMB_DISPATCH_BUFFER) return;
  plumb_dim bytes = plumb_bytes_of(b, plumb_result(op));
  if (plumb_is_temporary(plumb_result(op))) r->unshared = plumb_dim_add(r->unshared, bytes);
  if (plumb_has_value(op)) r->weights = plumb_dim_add(r->weights, bytes);
}

const char *plumb_report_dispatches(plumb_builder *b, MlirModule dispatches,
                                    const plumb_kernel_call *calls) {
  plumb_text text = {.arena = b->arena}, empty = text;
  plumb_table kernels = {.arena = b->arena};
  plumb_dim zero = plumb_dim_of(b, 0);
  size_t kernel_count = 0;
  PLUMB_EACH_OP(op, mlirModuleGetBody(dispatches)) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_KERNEL) {
      kernel_facts facts = {plumb_cost_of(b, op), calls ? calls[kernel_count].work : NULL};
      *plumb_table_at_pointer(&kernels, plumb_label_attr(op).ptr) =
          plumb_arena_copy(b->arena, &facts, sizeof facts);
      kernel_count++;
      continue;
    }
    reporter r = {kernels, empty, empty, 0, 0, zero, zero, zero};
    plumb_walk(b, op, report_op, &r);
    plumb_print(&text, "function %s%s: %zu dispatches of %zu kernels, %zu barriers\n%s",
                printable(b, plumb_get_label(op)),
                plumb_has_guard(op) ? ", a further version for other sizes" : "", r.launch_count,
                kernel_count, r.barrier_count, plumb_string(&r.launches));
    plumb_print(&text, "operations, counting a loop's once: %s\nmemory\n  weights: %s bytes\n%s",
                formula_of(b, r.operations), formula_of(b, r.weights), plumb_string(&r.memory));
    plumb_print(&text, "  temporaries, if none shared a slot: %s bytes\n",
                formula_of(b, r.unshared));
  }
  return plumb_string(&text);
}
