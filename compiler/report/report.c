// report.c: gathers the facts of each program, and puts the parts of the report in order.
#include "report/report.h"

#include <math.h>

#include "program/planning.h"
#include "report/facts.h"
#include "schedule/dispatches.h"
#include "support/printable.h"

// A roofline: a launch takes as long as its arithmetic or its memory traffic, whichever is longer.
// A core with AVX2 does about this many operations in the time that it streams one byte.
enum { OPERATIONS_PER_BYTE = 8 };

typedef struct kernel_facts {
  MlirOperation op;
  plumb_kernel_cost cost;
  plumb_dim tasks;
  MlirOperation last_user;  // The last program that was seen to launch it.
} kernel_facts;

typedef struct gatherer {
  plumb_table *kernels;
  plumb_program_facts facts;
} gatherer;

double plumb_typical_value(plumb_dim x) { return fmax((double)plumb_dim_estimate(x), 0); }

const char *plumb_printable_copy(plumb_builder *b, const char *text) {
  return plumb_make_printable(plumb_format(b->arena, "%s", text));
}

// A loop that a condition ends has no useful bound, and counts once.
static double repeats_of(plumb_builder *b, MlirOperation op) {
  double repeats = 1;
  for (; op.ptr; op = mlirOperationGetParentOperation(op)) {
    if (plumb_kind_of(b, op) != PLUMB_DISPATCH_LOOP) continue;
    double trips = plumb_typical_value(plumb_get_trips(op));
    PLUMB_EACH_OP(inner, plumb_body(op, 0)) {
      if (plumb_kind_of(b, inner) == PLUMB_DISPATCH_WHILE) trips = 1;
    }
    repeats *= trips;
  }
  return repeats;
}

// Whether op lies on the side of a branch that the typical sizes do not take, as one of the two
// forms of a split matmul does. A branch in a loop, or after a read of data, may go either way.
static bool is_bypassed(plumb_builder *b, const gatherer *g, MlirOperation op) {
  MlirOperation branch = mlirOperationGetParentOperation(op);
  if (g->facts.reads.count || plumb_kind_of(b, branch) != PLUMB_DISPATCH_IF ||
      mlirOperationGetParentOperation(branch).ptr != g->facts.program.ptr)
    return false;
  int taken = plumb_dim_estimate(plumb_get_condition(branch)) ? 0 : 1;
  return mlirOperationGetBlock(op).ptr != plumb_body(branch, taken).ptr;
}

static void gather_launch(plumb_builder *b, gatherer *g, MlirOperation op) {
  kernel_facts *kernel = PLUMB_RECORD_FOR(g->kernels, kernel_facts, plumb_kernel_attr(op).ptr);
  g->facts.kernel_count += kernel->last_user.ptr != g->facts.program.ptr;
  kernel->last_user = g->facts.program;
  plumb_launch_facts launch = {.launch = op, .kernel = kernel->op, .repeats = repeats_of(b, op)};
  if (is_bypassed(b, g, op)) launch.repeats = 0;
  launch.operations = plumb_in_launch(op, kernel->cost.operations);
  launch.bytes = plumb_in_launch(op, kernel->cost.bytes);
  launch.tasks = kernel->tasks ? plumb_in_launch(op, kernel->tasks) : NULL;
  launch.time = launch.repeats * fmax(plumb_typical_value(launch.operations),
                                      OPERATIONS_PER_BYTE * plumb_typical_value(launch.bytes));
  g->facts.time += launch.time;
  PLUMB_PUSH(b->arena, g->facts.launches, launch);
}

static void gather(plumb_builder *b, MlirOperation op, void *user) {
  gatherer *g = user;
  plumb_program_facts *facts = &g->facts;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_DISPATCH_LAUNCH) gather_launch(b, g, op);
  if (kind == PLUMB_DISPATCH_ALLOCATE) PLUMB_PUSH(b->arena, facts->allocations, op);
  if (kind == PLUMB_DISPATCH_READ) PLUMB_PUSH(b->arena, facts->reads, op);
  if (kind == PLUMB_DISPATCH_BARRIER) facts->barrier_count++;
  if (kind != PLUMB_DISPATCH_BUFFER) return;
  plumb_dim *total = plumb_is_temporary(plumb_result(op)) ? &facts->temporary_bytes
                     : plumb_get_buffer_kind(plumb_result(op)) == PLUMB_BUFFER_WEIGHT
                         ? &facts->weight_bytes
                         : &facts->port_bytes;
  *total = plumb_dim_add(*total, plumb_bytes_of(b, plumb_result(op)));
}

const char *plumb_report_dispatches(plumb_builder *b, MlirModule dispatches, const char *target,
                                    const plumb_kernel_call *calls) {
  plumb_text summaries = {.arena = b->arena}, listings = summaries;
  plumb_table kernels = {.arena = b->arena};
  plumb_dim zero = plumb_dim_of(b, 0);
  size_t kernel_count = 0;
  PLUMB_EACH_OP(op, mlirModuleGetBody(dispatches)) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_KERNEL) {
      *PLUMB_RECORD_FOR(&kernels, kernel_facts, plumb_label_attr(op).ptr) = (kernel_facts){
          .op = op, .cost = plumb_cost_of(b, op), .tasks = calls ? calls[kernel_count].work : NULL};
      kernel_count++;
      continue;
    }
    if (plumb_has_prepares(op)) continue;  // An initialiser is no part of a run.
    gatherer g = {
        &kernels,
        {.program = op, .weight_bytes = zero, .port_bytes = zero, .temporary_bytes = zero}};
    plumb_walk(b, op, gather, &g);
    const char *name =
        plumb_format(b->arena, "%s%s", plumb_printable_copy(b, plumb_get_label(op)),
                     plumb_has_guard(op) ? ", a further version for other sizes" : "");
    if (!plumb_has_guard(op)) {
      plumb_print(&summaries, "Summary of %s on %s\n", name, target);
      plumb_print_summary(b, &summaries, &g.facts);
      plumb_print_slow_paths(b, &summaries, &g.facts);
      plumb_print(&summaries, "\n");
    }
    plumb_print(&listings, "function %s: ", name);
    plumb_print_listing(b, &listings, &g.facts);
  }
  plumb_print(&summaries, "%s", plumb_string(&listings));
  return plumb_string(&summaries);
}
