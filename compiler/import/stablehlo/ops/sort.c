// sort.c: sorting by a comparator, and the largest elements. Every sort is stable.
#include "import/formulas/indexing.h"
#include "import/stablehlo/body.h"

enum { MAX_KEY_DEPTH = 16 };

// A comparator takes each operand's left element and then its right one.
typedef struct comparator {
  const hlo_body *body;
  size_t *part;          // For each argument, the tensor that it is an element of,
  bool *is_right;        // and which of the two.
  plumb_table *mirrors;  // The pairs of terms found so far, since a key may use one many times.
} comparator;

typedef struct sort_key {
  const hlo_term *term;
  bool descending;
} sort_key;
typedef PLUMB_LIST(sort_key) sort_keys;

static comparator read_comparator(const mlir_node *node, size_t operands, size_t tensors) {
  plumb_arena *arena = node->b->arena;
  comparator c = {plumb_hlo_read_body(node, 0, 2 * tensors, 1),
                  PLUMB_NEW(arena, size_t, 2 * tensors), PLUMB_NEW(arena, bool, 2 * tensors),
                  PLUMB_NEW(arena, plumb_table, 1)};
  c.mirrors->arena = arena;
  for (size_t i = 0, first = 0; i < operands; i++) {
    size_t parts = node->operands[i].imaginary.ptr ? 2 : 1;
    for (size_t k = 0; k < 2 * parts; k++) {
      c.part[2 * first + k] = first + k % parts;
      c.is_right[2 * first + k] = k >= parts;
    }
    first += parts;
  }
  return c;
}

// Whether `left` is a function of the left elements, and `right` the same one of the right
// elements.
static bool are_mirrored(const comparator *c, const hlo_term *left, const hlo_term *right,
                         int depth) {
  if (!left || !right || left->outside.ptr || right->outside.ptr) return left == right;
  if (left->fn != right->fn || left->type != right->type || depth > MAX_KEY_DEPTH) return false;
  if (left->fn == PLUMB_FN_COUNT)
    return c->part[left->argument] == c->part[right->argument] && !c->is_right[left->argument] &&
           c->is_right[right->argument];
  void **mirror = plumb_table_at_pointer(c->mirrors, left);
  for (int i = 0; *mirror != right && i < 3; i++)
    if (!are_mirrored(c, left->operands[i], right->operands[i], depth + 1)) return false;
  *mirror = (void *)right;
  return true;
}

static bool is_tie_of(const hlo_term *tie, const hlo_term *less) {
  return tie->fn == PLUMB_EQUAL &&
         ((tie->operands[0] == less->operands[0] && tie->operands[1] == less->operands[1]) ||
          (tie->operands[0] == less->operands[1] && tie->operands[1] == less->operands[0]));
}

// Matches `key(left) < key(right)`, perhaps followed by `| key(left) == key(right) & more`.
static bool find_keys(const comparator *c, const hlo_term *term, sort_keys *keys) {
  const hlo_term *first = term->operands[0], *second = term->operands[1];
  if (term->fn == PLUMB_OR)
    return first->fn == PLUMB_LESS && second->fn == PLUMB_AND &&
           is_tie_of(second->operands[0], first) && find_keys(c, first, keys) &&
           find_keys(c, second->operands[1], keys);
  if (term->fn != PLUMB_LESS && term->fn != PLUMB_LESS_EQUAL) return false;
  bool descending = are_mirrored(c, second, first, 0);
  PLUMB_PUSH(c->body->b->arena, *keys, (sort_key){first, descending});
  return descending || are_mirrored(c, first, second, 0);
}

static const MlirValue *arguments_for(const comparator *c, const MlirValue *left,
                                      const MlirValue *right) {
  size_t count = c->body->arguments.count;
  MlirValue *arguments = PLUMB_NEW(c->body->b->arena, MlirValue, count);
  for (size_t i = 0; i < count; i++) arguments[i] = (c->is_right[i] ? right : left)[c->part[i]];
  return arguments;
}

static MlirValue permuted(plumb_builder *b, MlirValue x, MlirValue order) {
  return plumb_take_along_clamped(b, x, order, plumb_rank_of(b, x) - 1);
}

// The positions of the first `kept` elements in sorted order, or of all of them if it is NULL.
static MlirValue order_of(plumb_builder *b, MlirValue key, plumb_dim kept, bool descending) {
  if (!kept) return plumb_sort(b, key, descending);
  plumb_require_at_least(b, kept, 0, "k");
  plumb_require_at_most(b, kept, plumb_size_of(b, key, -1), "k");
  return plumb_topk(b, key, kept, descending);
}

// By the last key first, since each sort keeps the order of the one before among its ties.
static MlirValue order_by_keys(const comparator *c, sort_keys keys, const MlirValue *x,
                               plumb_dim kept) {
  plumb_builder *b = c->body->b;
  MlirValue order = {0};
  while (keys.count--) {
    MlirValue key =
        plumb_hlo_apply_term(c->body, keys.items[keys.count].term, arguments_for(c, x, x));
    if (plumb_type_of(b, key) == PLUMB_BOOL) key = plumb_cast(b, key, PLUMB_U8);
    if (order.ptr) key = permuted(b, key, order);
    MlirValue step = order_of(b, key, keys.count ? NULL : kept, keys.items[keys.count].descending);
    order = order.ptr ? permuted(b, order, step) : step;
  }
  return order;
}

// For any comparator: an element's position is the number of those that come before it.
static MlirValue order_by_counting(const comparator *c, mlir_tensors x, plumb_dim kept) {
  plumb_builder *b = c->body->b;
  int last = plumb_rank_of(b, x.items[0]) - 1;
  MlirValue *mine = PLUMB_NEW(b->arena, MlirValue, 2 * x.count), *other = mine + x.count, facts[4];
  for (size_t k = 0; k < x.count; k++) {
    mine[k] = plumb_insert_axes(b, x.items[k], last + 1, 1);
    other[k] = plumb_insert_axes(b, x.items[k], last, 1);
  }
  facts[0] = *plumb_hlo_apply(c->body, arguments_for(c, other, mine));
  facts[1] = *plumb_hlo_apply(c->body, arguments_for(c, mine, other));
  facts[2] = plumb_positions(b, facts[0], last);
  facts[3] = plumb_positions(b, facts[0], last + 1);
  MlirValue before =
      plumb_express(b, "below, above, i, k: i32(below == above ? k < i : below)", facts);
  plumb_axes others = plumb_axis(last + 1);
  return order_of(b, plumb_reduce_away(b, PLUMB_ADD, before, others), kept, false);
}

// The first `kept` elements, or all if it is NULL, of each of `count` operands in sorted order.
static MlirValue give_sorted(const mlir_node *node, size_t count, int axis, plumb_dim kept) {
  plumb_builder *b = node->b;
  mlir_tensors x = plumb_hlo_tensors(node, 0, count);
  plumb_hlo_expect_shapes(b, x, plumb_shape_of(b, node->in[0]), "an input");
  int last = plumb_rank_of(b, node->in[0]) - 1;
  for (size_t k = 0; k < x.count; k++) x.items[k] = plumb_move_axis(b, x.items[k], axis, last);
  comparator c = read_comparator(node, count, x.count);
  sort_keys keys = {0};
  MlirValue order = find_keys(&c, c.body->results.items[0], &keys)
                        ? order_by_keys(&c, keys, x.items, kept)
                        : order_by_counting(&c, x, kept);
  for (size_t k = 0; k < x.count; k++)
    x.items[k] = plumb_move_axis(b, permuted(b, x.items[k], order), last, axis);
  return plumb_hlo_give_tensors(node, x.count, x.items);
}

static MlirValue lower_sort(plumb_builder *b, const mlir_node *node) {
  int axis =
      plumb_wrap_axis(b, plumb_mlir_int(node, "dimension", -1), plumb_rank_of(b, node->in[0]));
  return give_sorted(node, node->input_count, axis, NULL);
}

// An attribute of the operation's, or of the composite or custom call that stands for it.
static MlirAttribute find_setting(const mlir_node *node, const char *name) {
  static const char *const holders[] = {"composite_attributes", "mhlo.attributes",
                                        "mhlo.backend_config"};
  MlirAttribute a = plumb_attribute_of(node->source, name);
  for (size_t i = 0; !a.ptr && i < PLUMB_COUNT(holders); i++)
    a = plumb_entry_of(plumb_attribute_of(node->source, holders[i]), name);
  return a;
}

static int64_t setting_of(const mlir_node *node, const char *name) {
  MlirAttribute a = find_setting(node, name);
  if (!plumb_is_integer(a)) plumb_refuse(node->b, "attribute '%s' must be an integer", name);
  return plumb_integer_of(a);
}

// The variant says whether the count is the last operand.
static plumb_dim read_count(const mlir_node *node, const char *name) {
  if (!node->op->variant) return plumb_dim_of(node->b, setting_of(node, name));
  return plumb_as_size(node->b, node->in[node->input_count - 1], "k");
}

// The exact answer is a valid approximation. The operands are the inputs, then as many unused ones.
static MlirValue lower_approximate_top_k(plumb_builder *b, const mlir_node *node) {
  int axis = plumb_wrap_axis(b, setting_of(node, "reduction_dim"), plumb_rank_of(b, node->in[0]));
  plumb_dim kept = read_count(node, "top_k");
  mlir_type declared = plumb_mlir_result_type(node, 0);
  if (axis < declared.rank && declared.sizes[axis] != PLUMB_UNKNOWN)
    kept = plumb_dim_of(b, declared.sizes[axis]);
  return give_sorted(node, node->input_count / 2, axis, kept);
}

static MlirValue lower_top_k(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0], key = x;
  if (plumb_is_float(plumb_type_of(b, x))) key = plumb_express(b, "x: total_order(x)", &x);
  bool largest = !find_setting(node, "largest").ptr || setting_of(node, "largest");
  plumb_dim count = read_count(node, "k");
  MlirValue order = order_of(b, key, count, largest);
  node->out[1].tensor = plumb_cast(b, order, plumb_mlir_result_element(node, 1));
  return permuted(b, x, order);
}

const mlir_op plumb_hlo_sort_ops[] = {
    {"sort", lower_sort, 1, MLIR_COMPLEX | MLIR_MORE},
    {"top_k", lower_top_k, 1},
    {"topk", lower_top_k, 1},
    {"custom_call @stablehlo.dynamic_top_k", lower_top_k, 2, .variant = true},
    {"custom_call @ApproxTopK", lower_approximate_top_k, 2, MLIR_MORE},
    {"custom_call @stablehlo.dynamic_approx_top_k", lower_approximate_top_k, 3, MLIR_MORE, true},
    {NULL},
};
