// transform.c: Winograd's input and output transforms, Y = T X Tᵀ, for a small constant matrix T.
//
// Each element of a tile is a vector along the channels, so the whole tile is transformed with no
// shuffle: first its rows, and then its columns. The epilogue follows on each result.
#include "codegen/cpu/emitters.h"
#include "ir/tensor/constants.h"

enum { MAX_TILE = 6 };

typedef struct transformer {
  plumb_cpu_kernel *k;
  const plumb_step *root;
  const double *matrix;
  int rows, columns;
  int axes[2];
} transformer;

// Gives the dot product of one row of the matrix with x[0], x[step] and so on. It starts from a
// coefficient of 1 if there is one, which saves a multiplication.
static MlirValue dot_with_row(const transformer *t, int row, const MlirValue *x, ptrdiff_t step) {
  plumb_code *c = t->k->c;
  const double *weights = &t->matrix[(ptrdiff_t)row * t->columns];
  int first = 0;
  for (int i = 0; i < t->columns; i++)
    if (weights[i] == 1 || weights[first] == 0) first = i;
  MlirValue sum = x[first * step];
  MlirType type = mlirValueGetType(sum);
  if (weights[first] != 1) sum = plumb_code_mul(c, sum, plumb_code_real(c, type, weights[first]));
  for (int i = 0; i < t->columns; i++) {
    if (i == first || weights[i] == 0) continue;
    if (weights[i] == 1) sum = plumb_code_add(c, sum, x[i * step]);
    else if (weights[i] == -1) sum = plumb_code_sub(c, sum, x[i * step]);
    else sum = plumb_code_fma(c, x[i * step], plumb_code_real(c, type, weights[i]), sum);
  }
  return sum;
}

static plumb_point cell(const transformer *t, const plumb_point *corner, int i, int j) {
  plumb_point row = plumb_shift(&t->k->e, corner, t->axes[0], i);
  return plumb_shift(&t->k->e, &row, t->axes[1], j);
}

static void transform_tile(const transformer *t, const plumb_point *corner) {
  plumb_emitter *e = &t->k->e;
  MlirValue rows_done[MAX_TILE * MAX_TILE] = {{0}}, line[MAX_TILE] = {{0}};
  for (int i = 0; i < t->columns; i++) {
    for (int j = 0; j < t->columns; j++) {
      plumb_point p = cell(t, corner, i, j);
      line[j] = plumb_value_at(e, &p, t->root->operands[0]);
    }
    for (int j = 0; j < t->rows; j++) rows_done[i * MAX_TILE + j] = dot_with_row(t, j, line, 1);
  }
  for (int j = 0; j < t->rows; j++)
    for (int i = 0; i < t->rows; i++) {
      plumb_point p = cell(t, corner, i, j);
      p.values[e->body.root] = dot_with_row(t, i, &rows_done[j], MAX_TILE);
      plumb_store_at(e, &p, e->body.result);
    }
}

void plumb_emit_transform(plumb_cpu_kernel *k) {
  const plumb_fused *body = &k->e.body;
  transformer t = {k, plumb_root_of(body)};
  plumb_axes tile = plumb_get_axes(t.root->op);
  t.matrix = plumb_get_matrix(t.root->op);
  t.axes[0] = __builtin_ctz(tile);
  t.axes[1] = __builtin_ctz(tile ^ plumb_axis(t.axes[0]));
  t.rows = (int)plumb_dim_value(body->space.dims[t.axes[0]]);
  t.columns = (int)plumb_dim_value(plumb_size_of(k->b, plumb_operand(t.root->op, 0), t.axes[0]));
  int axis = body->space.rank - 1, lanes = plumb_cpu_lanes(k);
  plumb_axes outer = plumb_axis_range(0, axis) & ~tile;
  plumb_dim vectors = plumb_dim_ceil_div(body->space.dims[axis], lanes);
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_scope loop =
      plumb_parallel_loop(k, plumb_count_along(body, outer),
                          plumb_dim_times(vectors, (int64_t)10 * t.columns * t.columns));
  plumb_point corner = plumb_advance_flat(&k->e, &origin, outer, loop.index);
  plumb_sweep s = plumb_sweep_over(&corner, plumb_whole_axis(k, axis), lanes, 0, NULL);
  while (plumb_sweep_next(k, &s)) {
    plumb_hoist(&k->e, &s.point, body->result, tile);
    transform_tile(&t, &s.point);
  }
  if (plumb_operand_count(t.root->op) > 1)
    plumb_convolve_flagged_pixels(k, &corner, loop.index, t.axes);
  plumb_code_end(k->c, &loop);
}
