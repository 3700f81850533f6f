#include "codegen/index_limits.h"

typedef PLUMB_LIST(plumb_dim) dim_list;

typedef struct checker {
  plumb_index_limits *limits;
  plumb_table checked;  // The sizes that have been checked, each with the scope of its check.
  size_t assignments;   // The assignments to symbols so far. Each one ends all those scopes.
  plumb_table *checks;
} checker;

static dim_list *sizes_of(plumb_index_limits *limits, MlirAttribute label) {
  return PLUMB_RECORD_FOR(&limits->sizes, dim_list, label.ptr);
}

static bool always_fits(plumb_dim size) {
  return plumb_dim_range(size).high <= PLUMB_MAX_NARROW_INDEX;
}

void plumb_assume_index(plumb_index_limits *limits, MlirOperation kernel, plumb_dim size) {
  if (always_fits(size)) return;
  dim_list *sizes = sizes_of(limits, plumb_label_attr(kernel));
  PLUMB_PUSH(limits->sizes.arena, *sizes, size);
}

static plumb_dim span_of(plumb_builder *b, plumb_dims strides, const plumb_dim *sizes) {
  plumb_dim span = plumb_dim_of(b, 0);
  for (size_t i = 0; i < strides.count; i++) {
    plumb_dim stride = strides.items[i], back = plumb_dim_times(stride, -1);
    span = plumb_dim_add(span,
                         plumb_dim_mul(plumb_dim_max(stride, back), plumb_dim_plus(sizes[i], -1)));
  }
  return span;
}

// An iota has no buffer, but its values are computed as indices too.
static void assume_iota_fits(plumb_builder *b, MlirOperation op, void *limits) {
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_INDEX) return;
  MlirOperation kernel = mlirOperationGetParentOperation(op);
  plumb_dim span = span_of(b, plumb_get_strides(op), plumb_shape_of(b, plumb_result(op))->dims);
  span = plumb_dim_add(span, span_of(b, plumb_get_row_strides(op), plumb_get_rows(kernel).items));
  plumb_assume_index(limits, kernel, span);
}

static void check_size(plumb_builder *b, checker *c, plumb_launch_checks *checks, plumb_dim size) {
  if (always_fits(size)) return;
  uintptr_t key[] = {(uintptr_t)size, (uintptr_t)b->block.ptr, c->assignments};
  void **checked = plumb_table_at(&c->checked, key, sizeof key);
  if (*checked) return;
  *checked = c;
  const char *limit = plumb_format(b->arena, "%s takes at most %d %s", c->limits->subject,
                                   PLUMB_MAX_NARROW_INDEX, c->limits->unit);
  if (plumb_dim_is_static(size))
    plumb_unsupported(b, "%s, and this needs %s; %s", limit, plumb_dim_text(size),
                      c->limits->remedy);
  plumb_launch_check check = {
      .size = size,
      .slack = plumb_dim_sub(plumb_dim_of(b, PLUMB_MAX_NARROW_INDEX), size),
      .message = plumb_format(b->arena, "%s, and one needs {}; %s", limit, c->limits->remedy)};
  PLUMB_PUSH(b->arena, *checks, check);
}

static void check_launch(plumb_builder *b, MlirOperation op, void *user) {
  checker *c = user;
  c->assignments += plumb_kind_of(b, op) == PLUMB_DISPATCH_ASSIGN;
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_LAUNCH) return;
  b->loc = mlirOperationGetLocation(op);
  plumb_launch_checks *checks = PLUMB_RECORD_FOR(c->checks, plumb_launch_checks, op.ptr);
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    MlirValue buffer = plumb_operand(op, i);
    int64_t units = c->limits->units_of(plumb_type_of(b, buffer));
    check_size(b, c, checks, plumb_dim_times(plumb_count_of(b, buffer), units));
  }
  const dim_list *sizes = sizes_of(c->limits, plumb_kernel_attr(op));
  for (size_t i = 0; i < sizes->count; i++)
    check_size(b, c, checks, plumb_in_launch(op, sizes->items[i]));
}

plumb_table *plumb_check_indices(plumb_builder *b, plumb_index_limits *limits,
                                 MlirModule dispatches) {
  checker c = {limits, .checked = {.arena = b->arena},
               .checks = PLUMB_NEW(b->arena, plumb_table, 1)};
  c.checks->arena = b->arena;
  plumb_walk(b, mlirModuleGetOperation(dispatches), assume_iota_fits, limits);
  plumb_walk(b, mlirModuleGetOperation(dispatches), check_launch, &c);
  b->loc = mlirLocationUnknownGet(b->context);
  return c.checks;
}
