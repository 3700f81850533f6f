// point.h: the element emitter. It evaluates a fused body at a point of the iteration space, for
// one element or for a vector of them along one axis. What is the same in all lanes stays scalar,
// and what a loop does not change is computed outside it.
#ifndef PLUMB_CODEGEN_ELEMENT_POINT_H
#define PLUMB_CODEGEN_ELEMENT_POINT_H

#include "codegen/code.h"
#include "codegen/element/body.h"

// Which elements one memory operation touches: those at `offset + lane * stride`, or at a vector of
// offsets.
typedef struct plumb_lanes {
  MlirValue offset;
  plumb_dim stride;
  int count;       // 0 for a scalar.
  MlirValue mask;  // Null if all lanes are active.
} plumb_lanes;

// What the element emitter needs of a target. Values in memory have their stored type.
typedef struct plumb_emitter plumb_emitter;
struct plumb_emitter {
  plumb_code code;
  plumb_fused body;
  MlirValue (*dim)(plumb_emitter *e, plumb_dim x);     // As an index.
  MlirValue (*number)(plumb_emitter *e, plumb_dim x);  // As an i64.
  MlirValue (*load)(plumb_emitter *e, const plumb_access *access, plumb_lanes lanes);
  void (*store)(plumb_emitter *e, const plumb_access *access, plumb_lanes lanes, MlirValue value);
  // Optional: a vector of entries of the table that starts at `offset`. Every index is within it.
  MlirValue (*look_up)(plumb_emitter *e, const plumb_access *access, MlirValue offset,
                       plumb_dim entries, MlirValue index);
  MlirValue row;  // In a `staged_rows` kernel, the number of the current row.
};

// A position in the iteration space, with the values that are known there. Points are immutable but
// for that cache: each function returns a new one, and leaves its argument usable.
typedef struct plumb_point {
  // Each access is at its offset plus its shift. The shift is constant, and so can become a part of
  // an address.
  MlirValue *offsets;
  int64_t *shifts;
  MlirValue *values;  // Of each step, once it has been evaluated here.
  int axis, lanes;    // `lanes` is 0 for a single element.
  MlirValue mask;
} plumb_point;

MlirValue plumb_origin_of(plumb_emitter *e, const plumb_access *access);
plumb_point plumb_origin_point(plumb_emitter *e);
plumb_point plumb_advance(plumb_emitter *e, const plumb_point *p, int axis, MlirValue distance);
plumb_point plumb_shift(plumb_emitter *e, const plumb_point *p, int axis, int64_t distance);
// Advances to row-major position `flat` among `axes`.
plumb_point plumb_advance_flat(plumb_emitter *e, const plumb_point *p, plumb_axes axes,
                               MlirValue flat);
// Makes the point stand for `lanes` consecutive positions along `axis`. `mask` may be null.
plumb_point plumb_vectorize(plumb_emitter *e, const plumb_point *p, int axis, int lanes,
                            MlirValue mask);
// Returns flat % size, and replaces flat by flat / size.
MlirValue plumb_split_index(plumb_emitter *e, MlirValue *flat, plumb_dim size);
// The offset in `view` of row-major position `flat` among `axes`, dividing only where it must.
MlirValue plumb_flat_offset(plumb_emitter *e, const plumb_view *view, plumb_axes axes,
                            MlirValue flat);

// The value of a step in its working type. A root's value must have been put in `p->values`.
MlirValue plumb_value_at(plumb_emitter *e, plumb_point *p, int step);
// Evaluates here whatever `step` needs that does not vary along `axes`.
void plumb_hoist(plumb_emitter *e, plumb_point *p, int step, plumb_axes axes);
plumb_lanes plumb_lanes_at(plumb_emitter *e, const plumb_point *p, int access);
MlirValue plumb_offset_of_lane(plumb_emitter *e, plumb_lanes lanes, int lane);
// Stores the value of `step` through the body's store.
void plumb_store_at(plumb_emitter *e, plumb_point *p, int step);

#endif
