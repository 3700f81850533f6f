// model.h: an open module, with the variant that was chosen for this machine.
#ifndef PLUMB_MODEL_MODEL_H
#define PLUMB_MODEL_MODEL_H

#include "devices/device.h"
#include "module/module.h"

enum { PLUMB_SPARE_CONTEXTS = 256 };

struct plumb_model {
  plumb_loaded_module module;  // Its arena holds the model itself.
  const plumb_module_variant *variant;
  const plumb_device *device;
  plumb_executable *executable;
  plumb_pool *own_pool;  // NULL if the pool is borrowed, or the model is on a GPU.
  plumb_model_info info;
  // What plumb_model_run borrows. There is no lock for a fork to leave held.
  _Atomic(plumb_context *) spares[PLUMB_SPARE_CONTEXTS];
  atomic_size_t runs;  // The spares share one sequence of run numbers, so that none repeats a draw.
  _Atomic(int64_t) state_allocations;  // Gives each allocation of each state its `identity`.
};

// Refuses a model whose device cannot take or give tensors in its own memory.
plumb_status plumb_require_device_memory(const plumb_model *model, plumb_error *error);

// Fills in `info`. False if memory runs out.
bool plumb_model_fill_info(plumb_model *model);

#endif
