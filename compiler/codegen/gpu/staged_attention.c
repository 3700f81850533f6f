// staged_attention.c: a matmul, a reduction of its rows, and a second matmul, as three stages of a
// kernel. It serves attention that is no `attention` op, if its rows fit in shared memory.
//
// A workgroup computes a *query tile*, which is a tile of whole rows of one head's scores. The
// ordinary emitters write the stages, and the query tile lies in shared memory, where the second
// stage changes it in place. So the score matrix never exists, and any mask, scale or guard that
// fuses comes along.
#include "codegen/gpu/matmul/matmul.h"

enum { SCORES, WEIGHTS, MIX, STAGES };
enum { MOST_ROWS = 16, FEWEST_ROWS = 4, SHORT_ROW = 128, THREADS = 256, WIDEST_TILE = 128 };

int64_t plumb_gpu_longest_scores(const plumb_gpu_capabilities *gpu) {
  if (!gpu->mma_count) return gpu->max_shared_words / (4 * FEWEST_ROWS);
  // Tensor cores need the most rows, and a third of shared memory must be left for the tiles.
  int64_t longest = 1024;
  while (3 * longest * MOST_ROWS > 2 * (int64_t)gpu->max_shared_words) longest /= 2;
  return longest;
}

MlirValue plumb_gpu_enter_query_tile(plumb_gpu_kernel *k, plumb_view *view) {
  int last = view->shape.rank - 1;
  for (int i = 0; i < last; i++) view->strides[i] = plumb_dim_of(k->b, 0);
  view->strides[last] = plumb_dim_of(k->b, 1);
  view->strides[last - 1] = plumb_dim_of(k->b, k->query_tile.pitch);
  return plumb_code_times(k->c, k->query_tile.first_row, -k->query_tile.pitch);
}

static void read_stage(plumb_gpu_kernel *k, MlirOperation store) {
  k->e.body = plumb_read_body(k->b, store);
  for (size_t i = 0; i < k->e.body.accesses.count; i++) {
    plumb_access *access = &k->e.body.accesses.items[i];
    if (access->pointer <= PLUMB_FIRST_LOCAL)
      access->start = plumb_gpu_enter_query_tile(k, &access->view);
  }
}

// The workgroup's threads are given, so those that the fragments leave over split K.
static bool try_tile(plumb_gpu_matmul *p, const plumb_gpu_matmul_size *size, plumb_gpu_tile tile) {
  const plumb_gpu_kernel *k = p->kernel;
  tile.split_k = k->unit.threads / plumb_tile_threads(&tile);
  if (tile.split_k * PLUMB_SIMT_K > tile.k) tile.k = tile.split_k * PLUMB_SIMT_K;
  if (!tile.split_k ||
      !plumb_fit_tile(&tile, size, &k->gpu, k->gpu.max_shared_words - k->local_words))
    return false;
  p->tile = tile;
  return true;
}

// The widest tile for this many rows and threads that fits beside the query tile.
static bool choose_tile(plumb_gpu_matmul *p, int rows, int64_t longest) {
  plumb_gpu_matmul_size size = plumb_gpu_typical_size(p);
  if (p->operands[PLUMB_A].pointer > PLUMB_FIRST_LOCAL) size.n = longest;
  int own = p->on_tensor_cores ? MOST_ROWS : FEWEST_ROWS;
  for (int columns = WIDEST_TILE; rows >= own && columns >= MOST_ROWS; columns /= 2) {
    plumb_gpu_tile tile = {rows, columns, WIDEST_TILE, own, own, 1, 3, p->on_tensor_cores};
    if ((columns / 2 >= size.n && columns > MOST_ROWS) || !try_tile(p, &size, tile)) continue;
    // Half the fragment splits K half as far, so the K block and a thread's copies can halve too.
    tile.fragment_n /= 2;
    if (!p->on_tensor_cores && plumb_spare_registers(&p->tile, &size, &p->kernel->gpu) < 0)
      (void)try_tile(p, &size, tile);
    return true;
  }
  return false;
}

static bool has_room(plumb_gpu_kernel *k, const MlirOperation *stores, int rows, int64_t longest) {
  k->local_words = rows * k->query_tile.pitch;
  bool fits = k->local_words < k->gpu.max_shared_words;
  for (int stage = SCORES; fits && stage <= MIX; stage += MIX - SCORES) {
    k->e.body = plumb_read_body(k->b, stores[stage]);
    plumb_gpu_matmul p = plumb_gpu_read_matmul(k);
    fits = choose_tile(&p, rows, longest);
  }
  return fits;
}

// Fewer threads stage less at a time, so they are the last resort.
static int choose_rows(plumb_gpu_kernel *k, const MlirOperation *stores, int64_t longest) {
  k->unit.threads = k->gpu.max_threads < THREADS ? k->gpu.max_threads : THREADS;
  // A warp or two that hold 32 KiB of shared memory would leave a core idle, so FMAs are then
  // better.
  int fewest = k->gpu.has_cooperative_matrices && k->gpu.mma_count ? THREADS / 2 : MOST_ROWS;
  for (; k->unit.threads >= fewest; k->unit.threads /= 2)
    for (int rows = MOST_ROWS; rows >= FEWEST_ROWS; rows /= 2)
      if (has_room(k, stores, rows, longest)) return rows;
  if (!k->gpu.mma_count)
    plumb_stop(k->b, PLUMB_INTERNAL, "internal error: attention does not fit in shared memory");
  // The rows may be as long as a variant without matrix units allows, since it shares the dispatch.
  k->gpu.mma_count = 0;
  return choose_rows(k, stores, longest);
}

static void multiply(plumb_gpu_kernel *k, MlirValue head, int rows, int64_t longest) {
  plumb_code *c = k->c;
  plumb_gpu_matmul p = plumb_gpu_read_matmul(k);
  (void)choose_tile(&p, rows, longest);
  MlirValue zero = plumb_code_index(c, 0), end = plumb_gpu_dim(k, p.mn[PLUMB_B]);
  plumb_scope loop = plumb_code_for(c, zero, end, plumb_code_index(c, p.tile.n), 0, NULL);
  plumb_gpu_emit_tile(&p, head, (MlirValue[]){k->query_tile.first_row, loop.index});
  plumb_gpu_statement(k, "barrier");
  plumb_code_end(c, &loop);
}

// Rows beyond the last repeat it, and store nothing.
static void weigh(plumb_gpu_kernel *k, MlirValue head, int rows, plumb_range length) {
  plumb_code *c = k->c;
  int last = k->e.body.space.rank - 1;
  plumb_team team = {k->unit.threads / rows, 1};
  MlirValue row = k->thread, end = plumb_gpu_dim(k, k->e.body.space.dims[last - 1]);
  team.member = plumb_split_index(&k->e, &row, plumb_dim_of(k->b, team.size));
  row = plumb_code_add(c, row, k->query_tile.first_row);
  team.in_bounds = plumb_code_less(c, row, end);
  team.number = plumb_code_min(c, row, plumb_code_plus(c, end, -1));
  // But in the query tile they keep apart, lest they read what the last row's team is writing.
  MlirValue excess = plumb_code_times(c, plumb_code_sub(c, row, team.number), k->query_tile.pitch);
  for (size_t i = 0; i < k->e.body.accesses.count; i++) {
    plumb_access *access = &k->e.body.accesses.items[i];
    if (access->start.ptr) access->start = plumb_code_add(c, access->start, excess);
  }
  plumb_point start = plumb_origin_point(&k->e);
  start = plumb_advance_flat(&k->e, &start, plumb_axis_range(0, last - 1), head);
  start = plumb_advance(&k->e, &start, last - 1, team.number);
  plumb_gpu_traversal order = plumb_gpu_plan_traversal(k, plumb_axis(last), true);
  plumb_gpu_reduce_row(k, &team, &start, &order, length);
  plumb_gpu_statement(k, "barrier");
}

void plumb_gpu_emit_staged_attention(plumb_gpu_kernel *k) {
  MlirOperation stores[STAGES] = {{0}};
  int count = 0;
  PLUMB_EACH_OP(op, mlirOperationGetBlock(k->e.body.store_op)) {
    if (plumb_kind_of(k->b, op) == PLUMB_DISPATCH_STORE) stores[count++] = op;
  }
  const plumb_shape *scores = plumb_shape_of(k->b, plumb_operand(stores[SCORES], 0));
  int last = scores->rank - 1;
  plumb_range length = plumb_gpu_split_sizes(k, scores->dims[last], SHORT_ROW);
  k->query_tile.pitch = (int)(length.high + 31) / 32 * 32 + 16;
  k->query_tile.first_row = k->workgroup;
  int rows = choose_rows(k, stores, length.high);
  k->unit.resident_workgroups = 1;  // Its shared memory leaves room for few workgroups anyway.
  plumb_dim query_tiles = plumb_dim_ceil_div(scores->dims[last - 1], rows);
  k->call.work = plumb_dim_mul(
      plumb_shape_product(&k->b->symbols, scores, plumb_axis_range(0, last - 1)), query_tiles);
  MlirValue head = k->workgroup;
  k->query_tile.first_row =
      plumb_code_times(k->c, plumb_split_index(&k->e, &head, query_tiles), rows);
  plumb_gpu_wait_for_earlier_launches(k);
  for (int stage = 0; stage < STAGES; stage++) {
    read_stage(k, stores[stage]);
    if (stage == WEIGHTS) weigh(k, head, rows, length);
    else multiply(k, head, rows, length.high);
  }
}
