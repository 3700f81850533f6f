#include "ir/shape/namesakes.h"

#include "ir/ops.h"
#include "ir/shape/guards.h"
#include "ir/shape/inputs.h"

static bool has_unbound_namesakes(plumb_builder *b) {
  for (size_t i = 0; i < b->inference.inputs->axes.count; i++) {
    const plumb_input_axis *axis = &b->inference.inputs->axes.items[i];
    if (axis->size != b->inference.inputs->axes.items[axis->namesake].size) return true;
  }
  return false;
}

// Binding is for speed, so further versions keep what the first has bound, and add nothing.
static bool may_bind(plumb_builder *b) {
  return b->inference.restart && !b->inference.guards->given.count && has_unbound_namesakes(b);
}

// The earlier axis that `axis` is bound to in `branch`, plus 1. It is 0 if there is none.
static size_t *binding_in(plumb_builder *b, MlirBlock branch, size_t axis) {
  plumb_branch_key name = plumb_key_of_branch(branch);
  uintptr_t key[] = {name.location, name.region, axis};
  return plumb_table_record(&b->inference.namesakes->in_branches, key, sizeof key, sizeof(size_t));
}

static size_t bound_within(plumb_builder *b, MlirBlock block, size_t axis) {
  for (MlirBlock branch = plumb_enclosing_branch(b, block); branch.ptr;
       branch = plumb_enclosing_branch(b, plumb_parent_block(branch)))
    if (*binding_in(b, branch, axis))
      return bound_within(b, block, *binding_in(b, branch, axis) - 1);
  size_t earlier = b->inference.inputs->axes.items[axis].bound_to;
  return earlier == axis ? axis : bound_within(b, block, earlier);
}

static size_t index_of(const plumb_input_axis *axis) {
  return (size_t)axis->symbol->latest->number;
}

static bool bind_pair(plumb_builder *b, size_t first, size_t second) {
  first = bound_within(b, b->block, first);
  second = bound_within(b, b->block, second);
  if (first == second) return false;
  size_t earlier = first < second ? first : second, later = first < second ? second : first;
  MlirBlock branch = plumb_enclosing_branch(b, b->block);
  if (branch.ptr) *binding_in(b, branch, later) = earlier + 1;
  else b->inference.inputs->axes.items[later].bound_to = earlier;
  return b->inference.namesakes->has_new_binding = b->inference.inputs->is_stale = true;
}

// Binds each symbol of x to its namesakes in y. False if they all were.
static bool bind_namesakes(plumb_builder *b, plumb_dim x, plumb_dim y) {
  plumb_symbol_list left = plumb_dim_symbols_in(x), right = plumb_dim_symbols_in(y);
  bool is_new = false;
  for (size_t i = 0; i < left.count; i++)
    for (size_t k = 0; k < right.count; k++) {
      const plumb_input_axis *first = plumb_axis_of(b, left.items[i]),
                             *second = plumb_axis_of(b, right.items[k]);
      if (first && second && first->namesake == second->namesake)
        is_new |= bind_pair(b, index_of(first), index_of(second));
    }
  return is_new;
}

static plumb_dim size_of_first_namesake(void *user, const plumb_atom *symbol) {
  plumb_builder *b = user;
  const plumb_input_axis *axis = plumb_axis_of(b, symbol);
  if (!axis) return symbol->dim;
  plumb_dim size = b->inference.inputs->axes.items[axis->namesake].size;
  return plumb_dim_is_static(size) ? symbol->dim : size;
}

// What x would be if all namesakes were bound.
static plumb_dim by_name(plumb_builder *b, plumb_dim x) {
  return plumb_dim_substitute(&b->symbols, x, size_of_first_namesake, b);
}

// A node of a union-find structure over sizes. The root of a class lists one member for each
// distinct value of by_name().
typedef struct related_size {
  plumb_dim size, by_name;
  struct related_size *parent;
  PLUMB_LIST(const struct related_size *) members;
} related_size;

static related_size *related_size_for(plumb_builder *b, plumb_dim size) {
  const void *key[] = {plumb_enclosing_branch(b, b->block).ptr, size};
  related_size *node = plumb_table_record(&b->inference.namesakes->classes, (const void *)key,
                                          sizeof key, sizeof *node);
  if (node->size) return node;
  *node = (related_size){.size = size, .by_name = by_name(b, size), .parent = node};
  PLUMB_PUSH(b->arena, node->members, node);
  return node;
}

static related_size *root_of(related_size *node) {
  while (node->parent != node) node = node->parent = node->parent->parent;
  return node;
}

static void merge_classes(plumb_builder *b, related_size *root, related_size *other) {
  if (root == other) return;
  other->parent = root;
  for (size_t i = 0; i < other->members.count; i++) {
    const related_size *member = other->members.items[i];
    size_t k = 0;
    while (k < root->members.count && root->members.items[k]->by_name != member->by_name) k++;
    if (k == root->members.count) {
      PLUMB_PUSH(b->arena, root->members, member);
    } else {
      plumb_dim difference = plumb_dim_sub(member->size, root->members.items[k]->size);
      (void)bind_namesakes(b, difference, difference);
    }
  }
}

bool plumb_relate_sizes(plumb_builder *b, plumb_dim x, plumb_dim y) {
  if (x == y || plumb_dim_is_static(x) || plumb_dim_is_static(y) || !may_bind(b)) return false;
  related_size *left = related_size_for(b, x), *right = related_size_for(b, y);
  merge_classes(b, root_of(left), root_of(right));
  return left->by_name == right->by_name && b->inference.namesakes->has_new_binding;
}

void plumb_relate_factors(plumb_builder *b, plumb_dim x, plumb_dim y) {
  if (plumb_dim_is_static(y) || !may_bind(b)) return;
  plumb_dim remainder;
  (void)plumb_dim_divide(x, y, &remainder);
  if (plumb_dim_is(remainder, 0)) return;
  (void)plumb_dim_divide(by_name(b, x), by_name(b, y), &remainder);
  if (plumb_dim_is(remainder, 0) && bind_namesakes(b, x, y)) longjmp(*b->inference.restart, 1);
}

bool plumb_bind_all_namesakes(plumb_builder *b) {
  bool is_new = false;
  for (size_t i = 0; i < b->inference.inputs->axes.count; i++) {
    plumb_input_axis *axis = &b->inference.inputs->axes.items[i];
    is_new |= axis->bound_to == i && axis->namesake != i;
    axis->bound_to = axis->namesake;
  }
  return is_new;
}

typedef struct binder {
  plumb_builder *b;
  MlirBlock block;
} binder;

static plumb_dim bound_size(void *user, const plumb_atom *symbol) {
  const binder *in = user;
  const plumb_input_axis *axis = plumb_axis_of(in->b, symbol);
  if (!axis) return symbol->dim;
  return in->b->inference.inputs->axes.items[bound_within(in->b, in->block, index_of(axis))].size;
}

plumb_dim plumb_size_within(plumb_builder *b, MlirBlock block, plumb_dim x) {
  if (plumb_dim_is_static(x) || !b->inference.namesakes->in_branches.count) return x;
  return plumb_dim_substitute(&b->symbols, x, bound_size, &(binder){b, block});
}
