// slow_paths.c: what in a program runs much slower than it might, and why.
//
// There are two sources. A pass that declines a rewrite leaves a remark (ir/remarks.h), which
// concerns the launches that compute its nodes. Other slow paths show in the program itself,
// whichever passes led to them.
#include <stdlib.h>
#include <string.h>

#include "ir/dispatch/stages.h"
#include "report/facts.h"

enum {
  // A copy or a serial kernel of fewer bytes takes some microseconds, and is not worth a line.
  NOTABLE_BYTES = 256 << 10,
  // A depthwise convolution of 15 by 15 taps has 56. Only a reduction that reuses both of its
  // operands, as a matmul does, has more.
  MATMUL_OPERATIONS_PER_BYTE = 64,
  MOST_NODES_SHOWN = 3,
};

typedef struct slow_path {
  const char *sentence;
  const void *latest;  // The operation that was last counted.
  double time;
  PLUMB_LIST(const char *) nodes;
  plumb_table has_node;
} slow_path;

typedef struct finder {
  plumb_builder *b;
  PLUMB_LIST(slow_path) paths;
  plumb_table writers;  // For each buffer, the facts of the last launch that wrote it.
} finder;

static void note(finder *f, const char *sentence, MlirOperation op, double time, const char *node) {
  size_t i = 0;
  while (i < f->paths.count && strcmp(f->paths.items[i].sentence, sentence) != 0) i++;
  if (i == f->paths.count)
    PLUMB_PUSH(f->b->arena, f->paths,
               (slow_path){.sentence = sentence, .has_node.arena = f->b->arena});
  slow_path *path = &f->paths.items[i];
  if (path->latest != op.ptr) path->time += time;
  path->latest = op.ptr;
  if (!node || *plumb_table_at_string(&path->has_node, node)) return;
  *plumb_table_at_string(&path->has_node, node) = f;
  PLUMB_PUSH(f->b->arena, path->nodes, node);
}

// The first node stands for all that were fused with it.
static void note_op(finder *f, const char *sentence, MlirOperation op, double time) {
  size_t count;
  const char *const *nodes = plumb_nodes_in(f->b, mlirOperationGetLocation(op), &count);
  note(f, sentence, op, time, count ? nodes[0] : NULL);
}

static void note_launch(finder *f, const char *sentence, const plumb_launch_facts *launch) {
  note_op(f, sentence, launch->launch, launch->time);
}

static bool has_root(const plumb_launch_facts *launch, const char *root) {
  return launch && strcmp(plumb_get_root(launch->kernel), root) == 0;
}

static bool is_notable(const plumb_launch_facts *launch) {
  return launch->repeats * plumb_typical_value(launch->bytes) >= NOTABLE_BYTES;
}

// The first operation of that kind in the launch's kernel; of a `map`, the first that applies `fn`.
static MlirOperation find_op(plumb_builder *b, const plumb_launch_facts *launch, plumb_op_kind kind,
                             plumb_fn fn) {
  PLUMB_EACH_OP(op, plumb_body(launch->kernel, 0)) {
    if (plumb_kind_of(b, op) == kind && (kind != PLUMB_OP_MAP || plumb_get_fn(b, op) == fn))
      return op;
  }
  return (MlirOperation){0};
}

static const plumb_launch_facts *writer_of(finder *f, MlirValue buffer) {
  return *plumb_table_at_pointer(&f->writers, buffer.ptr);
}

// The launch that wrote what an operand of a kernel's operation loads, or NULL.
static const plumb_launch_facts *source_of(finder *f, const plumb_launch_facts *launch,
                                           MlirValue x) {
  MlirOperation load = plumb_producer(x);
  if (plumb_kind_of(f->b, load) != PLUMB_DISPATCH_LOAD || !plumb_has_pointer(load)) return NULL;
  return writer_of(f, plumb_operand(launch->launch, (size_t)plumb_get_pointer(load)));
}

static bool is_copy(plumb_builder *b, const plumb_launch_facts *launch) {
  return has_root(launch, "map") && plumb_dim_is(launch->operations, 0) &&
         !find_op(b, launch, PLUMB_OP_GATHER, PLUMB_FN_COUNT).ptr &&
         plumb_operand_count(launch->launch) == 2;
}

// `has_remark` says that a pass has already given the reason why this matmul is slow.
static void examine_matmul(finder *f, const plumb_launch_facts *launch, bool has_remark) {
  plumb_builder *b = f->b;
  MlirOperation matmul = find_op(b, launch, PLUMB_OP_CONTRACT, PLUMB_FN_COUNT);
  plumb_type type = plumb_type_of(b, plumb_operand(matmul, 0));
  if (!plumb_is_float(type) && plumb_type_size(type) >= 4)
    note_launch(f,
                "An integer matmul uses no dot-product instruction, since its operands are not "
                "known to fit 16 bits.",
                launch);
  const plumb_launch_facts *left = source_of(f, launch, plumb_operand(matmul, 0));
  if (!has_remark && has_root(left, "reduce") && is_notable(left) &&
      find_op(b, left, PLUMB_OP_MAP, PLUMB_EXP).ptr)
    note_launch(f,
                "A softmax stores its whole matrix for the next matmul, since it is not part of a "
                "fused attention kernel.",
                left);
}

// A copy is explained by the launch that needs it.
static void examine_sources(finder *f, const plumb_launch_facts *launch) {
  bool multiplies = has_root(launch, "contract") || has_root(launch, "staged_attention") ||
                    has_root(launch, "flash_attention");
  for (size_t i = 0; i < plumb_first_written(launch->launch); i++) {
    const plumb_launch_facts *source = writer_of(f, plumb_operand(launch->launch, i));
    if (!is_copy(f->b, source) || !is_notable(source)) continue;
    *plumb_table_at_pointer(&f->writers, plumb_operand(launch->launch, i).ptr) = NULL;
    note_launch(f,
                multiplies ? "An operand of a matmul is packed or padded by a copy in each run, "
                             "since it is not a constant and no kernel writes it in that layout."
                           : "A tensor is copied in each run, since no kernel writes it in the "
                             "layout that the next one reads.",
                source);
  }
}

static void examine(finder *f, const plumb_launch_facts *launch, bool has_remark) {
  double operations = plumb_typical_value(launch->operations),
         bytes = plumb_typical_value(launch->bytes);
  if (has_root(launch, "contract")) examine_matmul(f, launch, has_remark);
  examine_sources(f, launch);
  if (!is_notable(launch)) return;
  if (has_root(launch, "reduce") && operations > MATMUL_OPERATIONS_PER_BYTE * bytes)
    note_launch(f,
                "A reduction reads its operands many times over with no tiling, since it is not "
                "written as a matmul or a convolution.",
                launch);
  if (!launch->tasks || !plumb_dim_is(launch->tasks, 1) || bytes < NOTABLE_BYTES) return;
  if (has_root(launch, "scatter"))
    note_launch(f,
                "A scatter runs on one thread, since any two of its updates may go to one place.",
                launch);
  if (has_root(launch, "sort") || has_root(launch, "topk") || has_root(launch, "scan"))
    note_launch(f, "A sort or a scan runs on one thread, since it has only one row.", launch);
}

typedef PLUMB_LIST(const char *) sentence_list;

static sentence_list *remarks_on(plumb_table *remarks, const char *node) {
  return plumb_table_record(remarks, node, strlen(node), sizeof(sentence_list));
}

static plumb_table remarks_by_node(plumb_builder *b) {
  plumb_table remarks = {.arena = b->arena};
  for (size_t i = 0; i < b->remarks.count; i++) {
    size_t count;
    const char *const *nodes = plumb_nodes_in(b, b->remarks.items[i].loc, &count);
    if (count) PLUMB_PUSH(b->arena, *remarks_on(&remarks, nodes[0]), b->remarks.items[i].sentence);
  }
  return remarks;
}

// Returns whether there were any.
static bool note_remarks(finder *f, plumb_table *remarks, const plumb_launch_facts *launch) {
  bool has_remark = false;
  size_t count;
  const char *const *nodes = plumb_nodes_in(f->b, mlirOperationGetLocation(launch->launch), &count);
  for (size_t i = 0; i < count; i++) {
    const sentence_list *sentences = remarks_on(remarks, nodes[i]);
    for (size_t k = 0; k < sentences->count; k++)
      note(f, sentences->items[k], launch->launch, launch->time, nodes[i]);
    has_remark |= sentences->count > 0;
  }
  return has_remark;
}

static int longest_first(const void *first, const void *second) {
  const slow_path *x = first, *y = second;
  return x->time == y->time ? strcmp(x->sentence, y->sentence) : x->time < y->time ? 1 : -1;
}

static void print_path(plumb_builder *b, plumb_text *text, const slow_path *path, double total) {
  plumb_print(text, "  - %s\n   ", path->sentence);
  if (path->time > 0) plumb_print(text, " About %.1f%% of the time.", 100 * path->time / total);
  for (size_t i = 0; i < path->nodes.count && i < MOST_NODES_SHOWN; i++)
    plumb_print(text, "%s%s", i ? ", " : " Nodes: ", plumb_printable_copy(b, path->nodes.items[i]));
  if (path->nodes.count > MOST_NODES_SHOWN)
    plumb_print(text, " and %zu more", path->nodes.count - MOST_NODES_SHOWN);
  plumb_print(text, "\n");
}

void plumb_print_slow_paths(plumb_builder *b, plumb_text *text, const plumb_program_facts *facts) {
  finder f = {.b = b, .writers.arena = b->arena};
  plumb_table remarks = remarks_by_node(b);
  for (size_t i = 0; i < facts->launches.count; i++) {
    plumb_launch_facts *launch = &facts->launches.items[i];
    examine(&f, launch, note_remarks(&f, &remarks, launch));
    MlirOperation op = launch->launch;
    for (size_t k = plumb_first_written(op); k < plumb_operand_count(op); k++)
      *plumb_table_at_pointer(&f.writers, plumb_operand(op, k).ptr) = launch;
  }
  for (size_t i = 0; i < facts->reads.count; i++)
    note_op(&f,
            "The program waits for its kernels and plans again in each run, since a size or a "
            "branch depends on data.",
            facts->reads.items[i], 0);
  plumb_print(text, "  Slow paths:%s\n", f.paths.count ? "" : " none found");
  if (f.paths.count) qsort(f.paths.items, f.paths.count, sizeof *f.paths.items, longest_first);
  for (size_t i = 0; i < f.paths.count; i++) print_path(b, text, &f.paths.items[i], facts->time);
}
