// movement.c: the operations that make or move elements and compute none.
#include <math.h>

#include "ir/tensor/constants.h"
#include "reference/evaluate.h"

ref_array plumb_eval_constant(ref_run *r, MlirOperation op) {
  const plumb_blob *blob = plumb_get_blob(op);
  ref_array shape_only = plumb_runtime_shape(r, op, plumb_result(op));
  ref_array x =
      plumb_borrow_array(r->heap, blob->type, shape_only.rank, shape_only.shape, blob->data);
  if (plumb_is_float(blob->type)) x.store->narrowing = r->request->arithmetic.stored;
  return x;
}

ref_array plumb_eval_sizes(ref_run *r, MlirOperation op) {
  ref_array y = plumb_result_array(r, op, false);
  plumb_dims values = plumb_get_values(op);
  ref_function cast = plumb_scalar_function(r, PLUMB_CAST, y.store->type, PLUMB_I64);
  for (size_t i = 0; i < values.count; i++)
    y.store->numbers[i] =
        plumb_call(&cast, (plumb_number[3]){{.integer = plumb_runtime_size(r, values.items[i])}});
  return y;
}

ref_array plumb_eval_iota(ref_run *r, MlirOperation op) {
  ref_array y = plumb_result_array(r, op, false);
  for (int64_t i = 0; i < y.shape[0]; i++) y.store->numbers[i].integer = i;
  return y;
}

ref_array plumb_view_array(ref_run *r, MlirOperation op, const ref_array *x,
                           const plumb_view *view) {
  ref_array source = plumb_dense_array(r->heap, x), y = {source.store};
  y.offset = plumb_runtime_size(r, view->offset);
  int64_t lowest = y.offset, highest = y.offset;
  for (int i = 0; i < view->shape.rank; i++) {
    plumb_append_axis(&y, plumb_runtime_size(r, view->shape.dims[i]),
                      plumb_runtime_size(r, view->strides[i]));
    if (y.shape[i] < 0) plumb_abandon_run(r, op, "a size is negative");
    int64_t span = (y.shape[i] - 1) * y.strides[i];
    if (y.strides[i] < 0) lowest += span;
    else highest += span;
  }
  if (plumb_array_count(&y) && (lowest < 0 || highest >= plumb_array_count(x)))
    plumb_abandon_run(r, op, "it reads outside its operand");
  y.offset += source.offset;
  return y;
}

ref_array plumb_eval_view(ref_run *r, MlirOperation op) {
  ref_array x = plumb_operand_array(r, op, 0);
  plumb_view view = plumb_get_view(r->b, op);
  return plumb_view_array(r, op, &x, &view);
}

ref_array plumb_eval_concat(ref_run *r, MlirOperation op) {
  ref_array y = plumb_result_array(r, op, false), slice = y;
  int64_t axis = plumb_get_axis(op);
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    ref_array part = plumb_operand_array(r, op, i);
    slice.shape[axis] = part.shape[axis];
    plumb_copy_array(&slice, &part);
    slice.offset += part.shape[axis] * y.strides[axis];
  }
  return y;
}

ref_array plumb_subarray(ref_run *r, const ref_array *whole, const ref_array *x,
                         const plumb_dim *low) {
  ref_array part = *whole;
  for (int i = 0; i < x->rank; i++) {
    part.shape[i] = x->shape[i];
    if (low[i]) part.offset += plumb_runtime_size(r, low[i]) * part.strides[i];
  }
  return part;
}

ref_array plumb_eval_pad(ref_run *r, MlirOperation op) {
  ref_array y = plumb_result_array(r, op, false), x = plumb_operand_array(r, op, 0);
  ref_array padding = plumb_operand_array(r, op, 1);
  plumb_append_axis(&padding, plumb_array_count(&y), 0);
  plumb_copy_array(&y, &padding);
  ref_array part = plumb_subarray(r, &y, &x, plumb_get_low(op).items);
  plumb_copy_array(&part, &x);
  return y;
}

ref_array plumb_eval_gather(ref_run *r, MlirOperation op) {
  ref_array y = plumb_result_array(r, op, false), source = plumb_operand_array(r, op, 0);
  int count = (int)plumb_operand_count(op) - 1;
  ref_array rest = plumb_trailing_axes(&source, count);
  ref_cursor offsets = plumb_cursor_on(&rest), indices[PLUMB_RANK_LIMIT];
  for (int k = 0; k < count; k++) {
    ref_array index = plumb_operand_array(r, op, (size_t)k + 1);
    indices[k] = plumb_cursor_on(&index);
  }
  for (int64_t i = 0, total = plumb_array_count(&y); i < total; i++) {
    int64_t offset = plumb_next_offset(&offsets);
    bool certain = true;
    double bound;
    for (int k = 0; k < count; k++) {
      plumb_number index;
      plumb_read_next(&indices[k], 1, &index, &bound);
      certain &= bound == 0;
      if (index.integer > 0)
        offset += plumb_min_i64(index.integer, source.shape[k] - 1) * source.strides[k];
    }
    y.store->numbers[i] = plumb_read_at(source.store, offset, &bound);
    if (y.store->bounds) y.store->bounds[i] = certain ? bound : INFINITY;
  }
  return y;
}

ref_array plumb_eval_scatter(ref_run *r, MlirOperation op) {
  plumb_fn fn = plumb_get_fn(r->b, op);
  ref_array y = plumb_result_array(r, op, fn != PLUMB_SELECT),
            target = plumb_operand_array(r, op, 0);
  ref_array positions = plumb_operand_array(r, op, 1), updates = plumb_operand_array(r, op, 2);
  plumb_copy_array(&y, &target);
  ref_function f = plumb_scalar_function(r, fn, y.store->type, y.store->type);
  ref_cursor next_position = plumb_cursor_on(&positions), next_update = plumb_cursor_on(&updates);
  int64_t count = plumb_array_count(&y);
  bool certain = true;
  for (int64_t left = plumb_array_count(&updates); left > 0; left--) {
    plumb_number at, x[3] = {{0}};
    double bounds[3] = {0};
    plumb_read_next(&next_position, 1, &at, bounds);
    certain &= bounds[0] == 0;
    plumb_read_next(&next_update, 1, &x[1], &bounds[1]);
    if (at.integer < 0 || at.integer >= count) continue;
    x[0] = plumb_read_at(y.store, at.integer, bounds);
    plumb_number result = fn == PLUMB_SELECT ? x[1] : plumb_call(&f, x);
    y.store->numbers[at.integer] = result;
    if (y.store->bounds)
      y.store->bounds[at.integer] =
          fn == PLUMB_SELECT ? bounds[1] : plumb_bound_of_call(&f, x, bounds, result);
  }
  for (int64_t i = 0; !certain && y.store->bounds && i < count; i++) y.store->bounds[i] = INFINITY;
  return y;
}
