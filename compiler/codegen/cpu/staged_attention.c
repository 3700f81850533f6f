// staged_attention.c: a matmul, a reduction of its rows, and a second matmul, as three stages of a
// kernel. It serves the attention that raise-attention leaves alone: short self-attention, and
// f64. flash/ has the kernels of the `attention` op.
//
// A task is a *query tile*, which is a tile of whole rows of one head's scores. The ordinary
// emitters write the stages, each on that query tile alone, and what passes between them stays in
// scratch. So the score matrix never exists, and any mask, scale or guard that fuses with a stage
// comes along.
#include "codegen/cpu/emitters.h"

// Enough rows to repay each pass over the keys and values.
enum { QUERY_TILE_ROWS = 66, LINE_ELEMENTS = 64 };
enum { LOCALS = 2 };  // The scores and the weights.

MlirValue plumb_enter_query_tile(plumb_cpu_kernel *k, int pointer, plumb_view *view,
                                 bool has_rows) {
  const plumb_query_tile *query_tile = k->query_tile;
  MlirValue offset = plumb_code_index(k->c, 0);
  if (!query_tile) return offset;
  if (pointer > PLUMB_FIRST_LOCAL) {
    offset =
        plumb_flat_offset(&k->e, view, plumb_axis_range(0, query_tile->axis), query_tile->head);
    MlirValue stride =
        plumb_cpu_dim(k, has_rows ? view->strides[query_tile->axis] : plumb_dim_of(k->b, 0));
    offset = plumb_code_add(k->c, offset, plumb_code_mul(k->c, query_tile->first_row, stride));
  }
  if (pointer <= PLUMB_FIRST_LOCAL) view->strides[query_tile->axis] = query_tile->row_stride;
  for (int i = 0; i < query_tile->axis; i++) {
    view->shape.dims[i] = plumb_dim_of(k->b, 1);
    view->strides[i] = plumb_dim_of(k->b, 0);
  }
  if (has_rows) view->shape.dims[query_tile->axis] = query_tile->height;
  return offset;
}

static void emit_stage(plumb_cpu_kernel *k, MlirOperation store) {
  plumb_fused *body = &k->e.body;
  *body = plumb_read_body(k->b, store);
  for (size_t i = 0; i < body->accesses.count; i++) {
    plumb_access *access = &body->accesses.items[i];
    access->start = plumb_enter_query_tile(k, access->pointer, &access->view, true);
  }
  body->space = body->accesses.items[body->store].view.shape;
  if (body->reduced) plumb_emit_reduce(k);
  else plumb_emit_matmul(k);
}

// Lays the query tiles at the start of scratch, and leaves the rest to the stages.
static plumb_dim place_query_tiles(plumb_cpu_kernel *k, MlirBlock stages,
                                   plumb_query_tile *query_tile) {
  plumb_dim used = plumb_dim_of(k->b, 0);
  k->locals = PLUMB_NEW(k->b->arena, MlirValue, LOCALS);
  PLUMB_EACH_OP(op, stages) {
    if (plumb_kind_of(k->b, op) != PLUMB_DISPATCH_STORE || !plumb_has_local(op)) continue;
    MlirValue x = plumb_operand(op, 0);
    query_tile->row_stride =
        plumb_dim_times(plumb_dim_ceil_div(plumb_size_of(k->b, x, -1), PLUMB_PANEL), PLUMB_PANEL);
    plumb_dim count = plumb_dim_mul(query_tile->height, query_tile->row_stride);
    int64_t line = LINE_ELEMENTS * (int64_t)plumb_type_size(plumb_type_of(k->b, x));
    k->locals[plumb_get_local(op)] =
        plumb_cpu_address(k, k->scratch, PLUMB_U8, plumb_cpu_dim(k, used));
    used = plumb_dim_add(used, plumb_dim_times(plumb_dim_ceil_div(count, LINE_ELEMENTS), line));
  }
  k->scratch = plumb_cpu_address(k, k->scratch, PLUMB_U8, plumb_cpu_dim(k, used));
  return used;
}

void plumb_emit_staged_attention(plumb_cpu_kernel *k) {
  plumb_code *c = k->c;
  plumb_shape space = k->e.body.space;
  MlirBlock stages = mlirOperationGetBlock(k->e.body.store_op);
  plumb_query_tile query_tile = {.axis = space.rank - 2};
  plumb_dim rows = space.dims[query_tile.axis],
            query_tiles = plumb_dim_ceil_div(rows, QUERY_TILE_ROWS);
  query_tile.height =
      plumb_dim_floor_div(plumb_dim_add(rows, plumb_dim_plus(query_tiles, -1)), query_tiles);
  plumb_dim heads =
      plumb_shape_product(&k->b->symbols, &space, plumb_axis_range(0, query_tile.axis));
  plumb_set_task_count(k, plumb_dim_mul(heads, query_tiles));
  plumb_dim used = place_query_tiles(k, stages, &query_tile), most = plumb_dim_of(k->b, 0);
  plumb_scope items = plumb_code_for(c, k->begin, k->end, plumb_code_index(c, 1), 0, NULL);
  query_tile.head = items.index;
  MlirValue number = plumb_split_index(&k->e, &query_tile.head, query_tiles);
  // All query tiles are as high, so the last steps back, and stores some rows again with the same
  // bits.
  query_tile.first_row = plumb_code_mul(c, number, plumb_cpu_dim(k, query_tile.height));
  query_tile.first_row = plumb_code_min(c, query_tile.first_row,
                                        plumb_cpu_dim(k, plumb_dim_sub(rows, query_tile.height)));
  k->query_tile = &query_tile;
  PLUMB_EACH_OP(op, stages) {
    if (plumb_kind_of(k->b, op) != PLUMB_DISPATCH_STORE) continue;
    emit_stage(k, op);
    most = plumb_dim_max(most, k->call.scratch);
  }
  k->query_tile = NULL;
  plumb_code_end(c, &items);
  k->call.scratch = plumb_dim_add(used, most);
}
