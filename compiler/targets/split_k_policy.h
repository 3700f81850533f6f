// split_k_policy.h: when a GPU should split the K of a matmul across workgroups.
#ifndef PLUMB_TARGETS_SPLIT_K_POLICY_H
#define PLUMB_TARGETS_SPLIT_K_POLICY_H

#include "schedule/split_k.h"
#include "targets/target.h"

// All of a target's variants run the same launches, so this suits the least of its devices.
plumb_split_k_policy plumb_split_k_policy_for(plumb_builder *b, const plumb_target *target,
                                              const plumb_target_options *options);

#endif
