// scan.c: prefix scans. Each step waits for the one before, so several rows advance together.
//
// Along an outer axis, neighbouring rows are the lanes of a vector:
//
//   for each chunk of neighbouring rows             threads take these
//     for each position
//       for each vector of the chunk: acc[vector] = fn(acc[vector], x), and store it
//
// Along the innermost axis, a few scalar rows are interleaved, which hides the latency of `fn`.
// Either way each row is combined from left to right, so the bits are those of a plain loop.
#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

// A chunk is in rows, and at each position is a page of f32. Two threads that shared a page would
// prefetch each other's cache lines, and be slower than one.
enum { CHUNK = 1024, INTERLEAVED_ROWS = 4, MIN_VECTOR_ROWS = 4 };
// A rough count of instructions for each step, which only decides the size of a task.
enum { STEP_COST = 4 };

// Combines the element at `p` with `acc`, and stores and returns the result.
static MlirValue step(plumb_cpu_kernel *k, plumb_point *p, MlirValue acc) {
  const plumb_step *scan = plumb_root_of(&k->e.body);
  acc = plumb_combine(&k->e, scan, acc, plumb_value_at(&k->e, p, scan->operands[0]));
  p->values[k->e.body.root] = acc;
  plumb_store_at(&k->e, p, k->e.body.root);
  return acc;
}

static void emit_vector_scan(plumb_cpu_kernel *k, int axis, int across) {
  plumb_code *c = k->c;
  const plumb_fused *body = &k->e.body;
  const plumb_step *scan = plumb_root_of(body);
  plumb_type acc_type =
      scan->type == PLUMB_F16 || scan->type == PLUMB_BF16 ? PLUMB_F32 : scan->type;
  plumb_axes outer = plumb_live_axes(body) & ~plumb_axis(axis) & ~plumb_axis(across);
  int lanes = plumb_cpu_lanes(k);
  k->call.scratch = plumb_dim_of(k->b, CHUNK * (int64_t)plumb_type_size(acc_type));
  plumb_dim width = plumb_dim_min(body->space.dims[across], plumb_dim_of(k->b, CHUNK));
  plumb_dim steps = plumb_dim_mul(body->space.dims[axis], plumb_dim_ceil_div(width, lanes));
  plumb_scope chunks = plumb_parallel_loop(
      k, plumb_dim_mul(plumb_count_along(body, outer), plumb_chunk_count(k, across, CHUNK)),
      plumb_dim_times(steps, STEP_COST));
  MlirValue flat = chunks.index;
  plumb_interval chunk = plumb_split_chunk(k, &flat, across, CHUNK);
  plumb_point start = plumb_origin_point(&k->e);
  start = plumb_advance_flat(&k->e, &start, outer, flat);

  plumb_scope loop = plumb_cpu_loop(k, plumb_dim_ceil_div(width, lanes), 0, NULL);
  plumb_lanes slot = plumb_cpu_contiguous(k, plumb_code_times(c, loop.index, lanes), lanes);
  plumb_cpu_store(k, k->scratch, acc_type, slot,
                  plumb_to_stored(c, acc_type, plumb_identity_of(&k->e, scan, lanes)));
  plumb_code_end(c, &loop);

  loop = plumb_cpu_loop(k, body->space.dims[axis], 0, NULL);
  plumb_point row = plumb_advance(&k->e, &start, axis, loop.index);
  for (plumb_sweep s = plumb_sweep_over(&row, chunk, lanes, 0, NULL); plumb_sweep_next(k, &s);) {
    slot = plumb_cpu_contiguous(k, plumb_code_sub(c, s.index, chunk.begin), s.point.lanes);
    MlirValue acc = plumb_to_working(c, acc_type, plumb_cpu_load(k, k->scratch, acc_type, slot));
    plumb_cpu_store(k, k->scratch, acc_type, slot,
                    plumb_to_stored(c, acc_type, step(k, &s.point, acc)));
  }
  plumb_code_end(c, &loop);
  plumb_code_end(c, &chunks);
}

static void emit_scalar_scan(plumb_cpu_kernel *k, int axis) {
  plumb_code *c = k->c;
  const plumb_fused *body = &k->e.body;
  plumb_axes others = plumb_live_axes(body) & ~plumb_axis(axis);
  plumb_dim rows = plumb_count_along(body, others);
  int64_t usual = plumb_dim_estimate(rows);
  int count = usual >= INTERLEAVED_ROWS ? INTERLEAVED_ROWS : usual > 1 ? (int)usual : 1;
  plumb_scope groups =
      plumb_parallel_loop(k, plumb_dim_ceil_div(rows, count),
                          plumb_dim_times(body->space.dims[axis], (int64_t)count * STEP_COST));
  // A last group that is short repeats its last row, which stores the same values again.
  MlirValue first = plumb_code_times(c, groups.index, count), acc[INTERLEAVED_ROWS];
  MlirValue last = plumb_cpu_dim(k, plumb_dim_plus(rows, -1));
  plumb_point origin = plumb_origin_point(&k->e), starts[INTERLEAVED_ROWS];
  for (int i = 0; i < count; i++) {
    MlirValue row = plumb_code_min(c, plumb_code_plus(c, first, i), last);
    starts[i] = plumb_advance_flat(&k->e, &origin, others, row);
    acc[i] = plumb_identity_of(&k->e, plumb_root_of(body), 0);
  }
  plumb_scope loop = plumb_cpu_loop(k, body->space.dims[axis], count, acc);
  for (int i = 0; i < count; i++) {
    plumb_point p = plumb_advance(&k->e, &starts[i], axis, loop.index);
    acc[i] = step(k, &p, acc[i]);
  }
  plumb_code_end(c, &loop);
  plumb_code_end(c, &groups);
}

// The axis along which rows lie side by side, or -1 if too few do.
static int neighbouring_rows(const plumb_cpu_kernel *k, int axis) {
  const plumb_fused *body = &k->e.body;
  plumb_axes inner = plumb_live_axes(body) & ~plumb_axis_range(0, axis + 1);
  int across = plumb_vector_axis(k, inner);
  return across >= 0 && plumb_dim_estimate(body->space.dims[across]) >= MIN_VECTOR_ROWS ? across
                                                                                        : -1;
}

void plumb_emit_scan(plumb_cpu_kernel *k) {
  plumb_fused *body = &k->e.body;
  int axis = plumb_ordered_axis(k->b, plumb_root_of(body)->op);
  // The rows may be flattened together, but not with the axis of the scan.
  body->reduced = plumb_axis(axis);
  plumb_coalesce_axes(body);
  int across = neighbouring_rows(k, axis);
  if (across >= 0) emit_vector_scan(k, axis, across);
  else emit_scalar_scan(k, axis);
}
