// attention.c: a matmul, a reduction of its rows, and a second matmul, as three stages of a kernel.
// It serves the attention that raise-attention leaves alone: short self-attention, and other types
// than f32. flash/ has the kernels of the `attention` op.
//
// A task is a *band*, which is a tile of whole rows of one head's scores. The ordinary emitters
// write the stages, each on that band alone, and what passes between them stays in scratch. So the
// score matrix never exists, and any mask, scale or guard that fuses with a stage comes along.
#include "codegen/cpu/emitters.h"

// Enough rows to repay each pass over the keys and values.
enum { BAND_ROWS = 66, LINE_ELEMENTS = 64 };

void plumb_set_task_count(plumb_cpu_kernel *k, plumb_dim work) {
  if (!k->band) {
    k->call.work = work;
    return;
  }
  k->begin = plumb_code_index(k->c, 0);
  k->end = plumb_cpu_dim(k, work);
}

MlirValue plumb_enter_band(plumb_cpu_kernel *k, int pointer, plumb_view *view, bool has_rows) {
  const plumb_band *band = k->band;
  MlirValue offset = plumb_code_index(k->c, 0);
  if (!band) return offset;
  if (pointer > PLUMB_BAND_POINTER) {
    offset = plumb_flat_offset(&k->e, view, plumb_axis_range(0, band->axis), band->head);
    MlirValue stride =
        plumb_cpu_dim(k, has_rows ? view->strides[band->axis] : plumb_dim_of(k->b, 0));
    offset = plumb_code_add(k->c, offset, plumb_code_mul(k->c, band->first_row, stride));
  }
  if (pointer <= PLUMB_BAND_POINTER) view->strides[band->axis] = band->row_stride;
  for (int i = 0; i < band->axis; i++) {
    view->shape.dims[i] = plumb_dim_of(k->b, 1);
    view->strides[i] = plumb_dim_of(k->b, 0);
  }
  if (has_rows) view->shape.dims[band->axis] = band->height;
  return offset;
}

static void emit_stage(plumb_cpu_kernel *k, MlirOperation store) {
  plumb_fused *body = &k->e.body;
  *body = plumb_read_body(k->b, store);
  for (size_t i = 0; i < body->accesses.count; i++) {
    plumb_access *access = &body->accesses.items[i];
    access->start = plumb_enter_band(k, access->pointer, &access->view, true);
  }
  body->space = body->accesses.items[body->store].view.shape;
  if (body->reduced) plumb_emit_reduce(k);
  else plumb_emit_matmul(k);
}

// Lays the bands at the start of scratch, and leaves the rest to the stages.
static plumb_dim place_bands(plumb_cpu_kernel *k, MlirBlock stages, plumb_band *band) {
  plumb_dim used = plumb_dim_of(k->b, 0);
  PLUMB_EACH_OP(op, stages) {
    int pointer = (int)plumb_get_pointer(op);
    if (plumb_kind_of(k->b, op) != PLUMB_DISPATCH_STORE || pointer >= 0) continue;
    MlirValue x = plumb_operand(op, 0);
    band->row_stride =
        plumb_dim_times(plumb_dim_ceil_div(plumb_size_of(k->b, x, -1), PLUMB_PANEL), PLUMB_PANEL);
    plumb_dim count = plumb_dim_mul(band->height, band->row_stride);
    int64_t line = LINE_ELEMENTS * (int64_t)plumb_type_size(plumb_type_of(k->b, x));
    band->memory[PLUMB_BAND_POINTER - pointer] =
        plumb_cpu_address(k, k->scratch, PLUMB_U8, plumb_cpu_dim(k, used));
    used = plumb_dim_add(used, plumb_dim_times(plumb_dim_ceil_div(count, LINE_ELEMENTS), line));
  }
  k->scratch = plumb_cpu_address(k, k->scratch, PLUMB_U8, plumb_cpu_dim(k, used));
  return used;
}

void plumb_emit_attention(plumb_cpu_kernel *k) {
  plumb_code *c = k->c;
  plumb_shape space = k->e.body.space;
  MlirBlock stages = mlirOperationGetBlock(k->e.body.store_op);
  plumb_band band = {.axis = space.rank - 2};
  plumb_dim rows = space.dims[band.axis], bands = plumb_dim_ceil_div(rows, BAND_ROWS);
  band.height = plumb_dim_floor_div(plumb_dim_add(rows, plumb_dim_plus(bands, -1)), bands);
  plumb_dim heads = plumb_shape_product(&k->b->symbols, &space, plumb_axis_range(0, band.axis));
  plumb_set_task_count(k, plumb_dim_mul(heads, bands));
  plumb_dim used = place_bands(k, stages, &band), most = plumb_dim_of(k->b, 0);
  plumb_scope items = plumb_code_for(c, k->begin, k->end, plumb_code_index(c, 1), 0, NULL);
  band.head = items.index;
  MlirValue number = plumb_split_index(&k->e, &band.head, bands);
  // All bands are as high, so the last steps back, and stores some rows again with the same bits.
  band.first_row = plumb_code_mul(c, number, plumb_cpu_dim(k, band.height));
  band.first_row =
      plumb_code_min(c, band.first_row, plumb_cpu_dim(k, plumb_dim_sub(rows, band.height)));
  k->band = &band;
  PLUMB_EACH_OP(op, stages) {
    if (plumb_kind_of(k->b, op) != PLUMB_DISPATCH_STORE) continue;
    emit_stage(k, op);
    most = plumb_dim_max(most, k->call.scratch);
  }
  k->band = NULL;
  plumb_code_end(c, &items);
  k->call.scratch = plumb_dim_add(used, most);
}
