// resample.c: a map that gathers every row at the same indices, as a resize of the last axis does.
// Such indices rise slowly, so those of one vector lie within a *span* of one or two vectors, which
// is loaded whole and permuted. The indices may be data, so each vector is tested at run time, once
// for many rows:
//
//   for each block of rows, and each chunk of them            threads take these
//     for each vector v of the chunk, for each gather
//       first[v] = where its span begins, or -1 if an index lies outside it
//       picks[v] = indices - first[v]
//     for each row, for each vector v
//       gathered = first[v] < 0 ? one load for each lane : permute(row[first[v]:], picks[v])
#include <mlir-c/BuiltinTypes.h>

#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

enum {
  CHUNK = 1024,     // Its picks take 4 KB of L1 for each gather.
  BLOCK_ROWS = 32,  // Finding a span takes as long as using it about eight times.
  MIN_ROWS = 4,
  AVX2_LANES = 8,
  AVX512_LANES = 16,
};

typedef struct plumb_spans {
  int axis, lanes;
  bool is_recording;
  MlirValue vector;   // The number of the current vector in its chunk.
  MlirValue *tables;  // By access: a pointer to its `picks` in scratch, which `first` follows.
} spans;

// Loads one vector at `offset`, and picks its lanes by the low bits of `picks`.
static MlirValue permuted_load(plumb_cpu_kernel *k, plumb_type type, MlirValue start,
                               MlirValue offset, MlirValue picks) {
  plumb_code *c = k->c;
  int lanes = plumb_code_lanes(picks);
  bool is_f32 = type == PLUMB_F32;
  MlirValue x = plumb_cpu_load(k, start, type, plumb_cpu_contiguous(k, offset, lanes));
  x = plumb_code_convert(c, is_f32 ? "arith.bitcast" : "arith.extui", x, plumb_code_element(picks));
  const char *name =
      lanes == AVX512_LANES ? "llvm.x86.avx512.permvar.si.512" : "llvm.x86.avx2.permd";
  x = plumb_llvm_intrinsic(c, name, mlirValueGetType(picks), 2, (MlirValue[]){x, picks});
  return plumb_code_convert(c, is_f32 ? "arith.bitcast" : "arith.trunci", x,
                            plumb_stored_type(c, type));
}

// Gives the length of the span that suits a row of so many entries, or 0 if they are too many.
static int span_for(const plumb_cpu_kernel *k, const spans *s, plumb_type type, plumb_dim entries) {
  int64_t from = plumb_dim_estimate(entries);
  int64_t to = plumb_dim_estimate(k->e.body.space.dims[s->axis]);
  if (plumb_type_size(type) > 4 || from > 2 * to + 1) return 0;
  return from > to ? 2 * s->lanes : s->lanes;
}

static plumb_lanes picks_in_table(plumb_cpu_kernel *k) {
  MlirValue offset = plumb_code_times(k->c, k->spans->vector, k->spans->lanes);
  return plumb_cpu_contiguous(k, offset, k->spans->lanes);
}

// This counts in indices, which follow the picks.
static plumb_lanes first_in_table(plumb_cpu_kernel *k) {
  size_t after_picks = CHUNK * sizeof(int32_t) / plumb_type_size(plumb_cpu_index_type(k));
  return plumb_cpu_contiguous(k, plumb_code_plus(k->c, k->spans->vector, (int64_t)after_picks), 0);
}

static void record_span(plumb_cpu_kernel *k, MlirValue table, plumb_dim entries, int span,
                        MlirValue index) {
  plumb_code *c = k->c;
  // The span steps back to end with the row. In a row that is too short it begins below 0.
  MlirValue last = plumb_cpu_dim(k, plumb_dim_plus(entries, -span));
  MlirValue first = plumb_code_min(c, plumb_code_extract(c, index, 0), last);
  MlirValue picks = plumb_code_sub(c, index, first), limit = plumb_code_index(c, span);
  MlirValue misses = plumb_code_any(c, plumb_code_compare(c, PLUMB_IS_BELOW_EQUAL, limit, picks));
  first = plumb_code_select(c, misses, plumb_code_index(c, -1), first);
  picks = plumb_code_convert(c, "arith.trunci", picks, mlirIntegerTypeGet(c->context, 32));
  plumb_cpu_store(k, table, PLUMB_I32, picks_in_table(k), picks);
  plumb_cpu_store(k, table, plumb_cpu_index_type(k), first_in_table(k), first);
}

MlirValue plumb_look_up_span(plumb_cpu_kernel *k, const plumb_access *access, MlirValue start,
                             plumb_dim entries, MlirValue index) {
  plumb_code *c = k->c;
  const spans *s = k->spans;
  MlirValue table = s ? s->tables[access - k->e.body.accesses.items] : (MlirValue){0};
  if (!table.ptr) return table;
  plumb_type type = access->type;
  int span = span_for(k, s, type, entries);
  if (s->is_recording) {
    record_span(k, table, entries, span, index);
    return (MlirValue){0};
  }

  MlirValue x = plumb_code_integer(c, plumb_code_type(plumb_stored_type(c, type), s->lanes), 0);
  MlirValue first = plumb_cpu_load(k, table, plumb_cpu_index_type(k), first_in_table(k));
  plumb_scope branch = plumb_code_if(c, plumb_code_less(c, first, plumb_code_index(c, 0)), 1, &x);
  x = plumb_cpu_load(k, start, type, (plumb_lanes){.offset = index, .count = s->lanes});
  plumb_code_else(c, &branch);
  MlirValue picks = plumb_cpu_load(k, table, PLUMB_I32, picks_in_table(k));
  x = permuted_load(k, type, start, first, picks);
  if (span > s->lanes) {
    MlirValue high = permuted_load(k, type, start, plumb_code_plus(c, first, s->lanes), picks);
    MlirValue lanes = plumb_code_integer(c, mlirValueGetType(picks), s->lanes);
    x = plumb_code_select(c, plumb_code_less(c, picks, lanes), x, high);
  }
  plumb_code_end(c, &branch);
  return x;
}

// Whether the step gathers adjacent elements, by one index that varies along the vectors alone.
static bool resamples(const plumb_cpu_kernel *k, const spans *s, const plumb_step *step) {
  const plumb_fused *body = &k->e.body;
  if (step->kind != PLUMB_OP_GATHER ||
      !plumb_dim_is(body->accesses.items[step->access].view.strides[s->axis], 0))
    return false;
  plumb_view source = plumb_get_view(k->b, plumb_producer(plumb_operand(step->op, 0)));
  int found = 0;
  for (int n = 0; n < step->operand_count; n++) {
    plumb_axes varies = body->steps.items[step->operands[n]].varies & plumb_live_axes(body);
    if (!(varies & plumb_axis(s->axis))) continue;
    if (varies != plumb_axis(s->axis) || !plumb_dim_is(source.strides[n], 1) ||
        !span_for(k, s, step->type, source.shape.dims[n]))
      return false;
    found++;
  }
  return found == 1;
}

// Records the spans of one row, or stores its results.
static void sweep_row(plumb_cpu_kernel *k, const plumb_point *row, plumb_interval interval) {
  const plumb_fused *body = &k->e.body;
  spans *s = k->spans;
  plumb_sweep sweep = plumb_sweep_over(row, interval, s->lanes, 0, NULL);
  sweep.tail_kind = PLUMB_TAIL_OVERLAPS_IF_IT_CAN;
  while (plumb_sweep_next(k, &sweep)) {
    // Rounding up gives a last vector that has stepped back a number of its own.
    MlirValue column = plumb_code_sub(k->c, sweep.index, interval.begin);
    column = plumb_code_plus(k->c, column, s->lanes - 1);
    s->vector = plumb_code_quotient(k->c, column, plumb_code_index(k->c, s->lanes));
    if (!s->is_recording) plumb_store_at(&k->e, &sweep.point, body->result);
    for (size_t i = 0; s->is_recording && i < body->steps.count; i++)
      if (body->steps.items[i].kind == PLUMB_OP_GATHER &&
          s->tables[body->steps.items[i].access].ptr)
        (void)plumb_value_at(&k->e, &sweep.point, (int)i);
  }
}

// Gives each gather that resamples its table in scratch, and returns whether there is any.
static bool claim_tables(plumb_cpu_kernel *k, spans *s) {
  const plumb_fused *body = &k->e.body;
  s->tables = PLUMB_NEW(k->b->arena, MlirValue, body->accesses.count);
  int64_t bytes = 0;
  for (size_t i = 0; i < body->steps.count; i++) {
    if (!resamples(k, s, &body->steps.items[i])) continue;
    s->tables[body->steps.items[i].access] =
        plumb_cpu_address(k, k->scratch, PLUMB_U8, plumb_code_index(k->c, bytes));
    bytes += CHUNK * sizeof(int32_t) + CHUNK / AVX2_LANES * sizeof(int64_t);
  }
  k->call.scratch = plumb_dim_of(k->b, bytes);
  return bytes > 0;
}

bool plumb_emit_resampling_map(plumb_cpu_kernel *k) {
  plumb_code *c = k->c;
  const plumb_fused *body = &k->e.body;
  spans s = {.axis = plumb_axis_stored_by(body, 1), .lanes = plumb_cpu_lanes(k)};
  if (s.axis < 0) return false;
  plumb_axes row_axes = plumb_live_axes(body) ^ plumb_axis(s.axis);
  plumb_dim rows = plumb_count_along(body, row_axes), size = body->space.dims[s.axis];
  bool can_permute = s.lanes == AVX512_LANES ? k->facts.has_two_vector_permute
                                             : s.lanes == AVX2_LANES && k->facts.has_permute;
  if (!can_permute || plumb_dim_estimate(rows) < MIN_ROWS || plumb_dim_range(size).high < s.lanes ||
      !claim_tables(k, &s))
    return false;

  plumb_dim blocks = plumb_dim_ceil_div(rows, BLOCK_ROWS);
  plumb_dim vectors = plumb_dim_ceil_div(plumb_dim_min(size, plumb_dim_of(k->b, CHUNK)), s.lanes);
  plumb_dim cost =
      plumb_dim_times(vectors, (int64_t)BLOCK_ROWS * plumb_step_cost(body, body->result));
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_scope loop =
      plumb_parallel_loop(k, plumb_dim_mul(blocks, plumb_chunk_count(k, s.axis, CHUNK)), cost);
  MlirValue block = loop.index;
  plumb_interval interval = plumb_split_chunk(k, &block, s.axis, CHUNK);
  k->spans = &s;
  s.is_recording = true;
  sweep_row(k, &origin, interval);
  s.is_recording = false;

  MlirValue begin = plumb_code_times(c, block, BLOCK_ROWS),
            end = plumb_code_plus(c, begin, BLOCK_ROWS);
  end = plumb_code_min(c, end, plumb_cpu_dim(k, rows));
  plumb_scope each = plumb_code_for(c, begin, end, plumb_code_index(c, 1), 0, NULL);
  plumb_point row = plumb_advance_flat(&k->e, &origin, row_axes, each.index);
  plumb_hoist(&k->e, &row, body->result, plumb_axis(s.axis));
  sweep_row(k, &row, interval);
  plumb_code_end(c, &each);
  plumb_code_end(c, &loop);
  k->spans = NULL;
  return true;
}
