// epilogue.c: adds up the groups' sums, and evaluates and stores what is fused behind the product.
// Each thread takes a few cells a turn, and loads for them all before it stores for any.
#include "codegen/element/apply.h"
#include "codegen/gpu/matmul/matmul.h"

enum { COST_AT_ONCE = 100, CELLS_LOADED_AHEAD = 2 };

static MlirValue within(const plumb_epilogue *e, int side, MlirValue line, MlirValue *exists) {
  const plumb_gpu_product *p = e->p;
  line = plumb_code_add(p->c, e->first[side], line);
  if (!plumb_gpu_is_ragged(p, side)) return line;
  MlirValue end = plumb_gpu_dim(p->k, p->lines[side]);
  *exists = plumb_code_binary(p->c, "arith.andi", *exists, plumb_code_less(p->c, line, end));
  return plumb_code_min(p->c, line,
                        plumb_code_plus(p->c, end, side == PLUMB_LEFT ? -1 : -e->lanes));
}

static plumb_cell cell_at(const plumb_epilogue *e, MlirValue number) {
  const plumb_gpu_product *p = e->p;
  plumb_code *c = p->c;
  plumb_emitter *emitter = &p->k->e;
  int across = p->tile.columns / e->lanes, last = emitter->body.space.rank - 1;
  plumb_cell cell = {.exists = plumb_code_integer(c, plumb_working_type(c, PLUMB_BOOL), 1)};
  MlirValue row = number;
  MlirValue column = plumb_code_times(
      c, plumb_split_index(&p->k->e, &row, plumb_dim_of(p->k->b, across)), e->lanes);
  if (e->turns * e->at_once * p->k->unit.threads > p->tile.rows * across) {
    cell.exists = plumb_code_less(c, row, plumb_code_index(c, p->tile.rows));
    row = plumb_code_min(c, row, plumb_code_index(c, p->tile.rows - 1));
  }
  cell.place = plumb_code_add(c, plumb_code_times(c, row, plumb_sum_pitch(&p->tile)), column);
  row = within(e, PLUMB_LEFT, row, &cell.exists);
  cell.point = plumb_advance_flat(emitter, &e->matrix, p->operands[PLUMB_LEFT].line_axes, row);
  cell.point =
      plumb_advance(emitter, &cell.point, last, within(e, PLUMB_RIGHT, column, &cell.exists));
  if (e->lanes > 1)
    cell.point = plumb_vectorize(emitter, &cell.point, last, e->lanes, (MlirValue){0});
  return cell;
}

static void place_cells(plumb_epilogue *e, MlirValue turn) {
  plumb_gpu_kernel *k = e->p->k;
  MlirValue first =
      plumb_code_add(k->c, plumb_code_times(k->c, turn, e->at_once * k->unit.threads), k->thread);
  for (int n = 0; n < e->at_once; n++)
    e->cells[n] = cell_at(e, plumb_code_plus(k->c, first, n * k->unit.threads));
}

plumb_epilogue plumb_gpu_plan_epilogue(plumb_gpu_product *p, MlirValue batch,
                                       const MlirValue *first) {
  plumb_gpu_kernel *k = p->k;
  plumb_epilogue e = {p, plumb_origin_point(&k->e), first};
  e.matrix = plumb_advance_flat(&k->e, &e.matrix, p->operands[PLUMB_LEFT].batch_axes, batch);
  // Vectors are narrowed until every thread has one.
  int area = p->tile.rows * p->tile.columns;
  e.lanes = plumb_power_in(p->lines[PLUMB_RIGHT], PLUMB_MOST_LANES);
  while (e.lanes > 1 && area < e.lanes * k->unit.threads) e.lanes /= 2;
  int cells = (area / e.lanes - 1) / k->unit.threads + 1;
  e.at_once = COST_AT_ONCE / (plumb_step_cost(&k->e.body, k->e.body.result) + 1) + 1;
  if (e.at_once > PLUMB_CELLS_AT_ONCE) e.at_once = PLUMB_CELLS_AT_ONCE;
  e.turns = (cells - 1) / e.at_once + 1;
  e.at_once = (cells - 1) / e.turns + 1;
  return e;
}

static bool loads_ahead(const plumb_epilogue *e) {
  return e->turns == 1 && e->at_once <= CELLS_LOADED_AHEAD;
}

static void load_cells(plumb_epilogue *e) {
  plumb_emitter *emitter = &e->p->k->e;
  for (size_t i = 0; i < emitter->body.steps.count; i++)
    for (int n = 0; emitter->body.steps.items[i].kind == PLUMB_DISPATCH_LOAD && n < e->at_once; n++)
      (void)plumb_value_at(emitter, &e->cells[n].point, (int)i);
}

void plumb_gpu_load_for_epilogue(plumb_epilogue *e) {
  if (!loads_ahead(e)) return;
  place_cells(e, plumb_code_index(e->p->c, 0));
  load_cells(e);
}

static MlirValue sum_of_groups(const plumb_epilogue *e, const plumb_cell *cell) {
  const plumb_gpu_product *p = e->p;
  int share = p->tile.rows * plumb_sum_pitch(&p->tile);
  MlirValue sum = {0};
  for (int group = 0; group < p->tile.groups; group++) {
    MlirValue place = plumb_code_plus(p->c, cell->place, p->shared + group * share);
    MlirValue part = plumb_gpu_read_shared(p->k, plumb_working_type(p->c, p->type),
                                           cell->point.lanes, place, p->tile.groups * share);
    sum = group ? plumb_code_add(p->c, sum, part) : part;
  }
  return sum;
}

void plumb_gpu_finish_tile(plumb_epilogue *e) {
  plumb_gpu_kernel *k = e->p->k;
  plumb_code *c = k->c;
  MlirValue zero = plumb_code_index(c, 0), end = plumb_code_index(c, e->turns);
  plumb_scope turns = plumb_code_for(c, zero, end, plumb_code_index(c, 1), 0, NULL);
  if (!loads_ahead(e)) {
    place_cells(e, e->turns > 1 ? turns.index : zero);
    load_cells(e);
  }
  for (int n = 0; n < e->at_once; n++) {
    e->cells[n].point.values[k->e.body.root] = sum_of_groups(e, &e->cells[n]);
    (void)plumb_value_at(&k->e, &e->cells[n].point, k->e.body.result);
  }
  for (int n = 0; n < e->at_once; n++)
    plumb_gpu_store_if(k, &e->cells[n].point, e->cells[n].exists);
  plumb_code_end(c, &turns);
}
