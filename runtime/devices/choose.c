// choose.c: the devices of this runtime, which variant of a module runs, and why none can.
#include <stdlib.h>
#include <string.h>

#include "devices/gpu/driver.h"
#include "support/fail.h"

static const plumb_device *const devices[] = {
    &plumb_cpu_device,
#ifdef PLUMB_WITH_CUDA
    &plumb_cuda_driver.device,
#endif
#ifdef PLUMB_WITH_VULKAN
    &plumb_vulkan_driver.device,
#endif
#ifdef PLUMB_WITH_METAL
    &plumb_metal_driver.device,
#endif
};
enum { DEVICE_COUNT = sizeof devices / sizeof(const plumb_device *) };

// The variants are tried in rounds. Within one, the module's order decides. So that an early
// variant does not win on a lesser GPU, all are first tried on only the best kind that the machine
// has.
typedef enum round_kind {
  BEST_HARDWARE_ROUND,
  HARDWARE_ROUND,
  CPU_ROUND,
  BEST_ROUND,
  LAST_ROUND,
  ROUNDS
} round_kind;

static bool same(const char *x, const char *y) { return strcmp(x, y) == 0; }
static bool given(const char *option) { return option && *option; }

void plumb_list_devices(plumb_device_callback callback, void *user) {
  for (size_t i = 0; callback && i < DEVICE_COUNT; i++) {
    if (devices[i]->list) devices[i]->list(devices[i], callback, user);
    else callback(user, &(plumb_device_info){devices[i]->name, ""});
  }
}

// An option such as "vulkan://1" is a target's name, and which of its devices.
static plumb_status parse_ordinal(const char *option, long *ordinal, plumb_error *error) {
  const char *rest = option ? strchr(option, ':') : NULL;
  *ordinal = PLUMB_ANY_ORDINAL;
  if (!rest || same(rest, "://")) return PLUMB_OK;
  if (strncmp(rest, "://", 3) != 0 || rest[3 + strspn(rest + 3, "0123456789")])
    return plumb_fail(error, PLUMB_INVALID_ARGUMENT,
                      "the device '%s' is neither a name nor a name and number, as in vulkan://0",
                      option);
  *ordinal = strtol(rest + 3, NULL, 10);
  return PLUMB_OK;
}

static bool names(const char *option, const char *target) {
  return strcspn(option, ":") == strlen(target) && strncmp(option, target, strlen(target)) == 0;
}

static bool takes_part(const plumb_module_variant *variant, const plumb_options *options,
                       round_kind round) {
  bool cpu = same(variant->target, plumb_cpu_device.name);
  if (given(options->variant) && !same(options->variant, variant->name)) return false;
  if (!given(options->device)) return cpu ? round == CPU_ROUND : round > CPU_ROUND;
  if (same(options->device, "auto")) return cpu == (round == CPU_ROUND);
  return round > CPU_ROUND && names(options->device, variant->target);
}

void plumb_choice_release(plumb_choice *choice) {
  if (choice->executable) choice->device->unload(choice->executable);
  choice->executable = NULL;
}

static plumb_status find_device(plumb_choice *choice, const char *module_name, plumb_error *why) {
  const plumb_module_variant *variant = choice->variant;
  plumb_choice_release(choice);
  plumb_error_set(why, "%s cannot run here: its variant %s ", module_name, variant->name);
  for (size_t i = 0; i < DEVICE_COUNT; i++) {
    choice->device = devices[i];
    if (same(devices[i]->name, variant->target) && (devices[i]->list || choice->ordinal <= 0))
      return devices[i]->find(choice, why);
  }
  plumb_error_append(why, "needs a %s device, which this runtime does not have",
                     choice->ordinal > 0 ? choice->options->device : variant->target);
  return PLUMB_UNSUPPORTED;
}

static plumb_status not_found(const plumb_module_description *contents, const char *module_name,
                              const plumb_options *options, plumb_error *error) {
  plumb_error_set(error, "%s has no variant", module_name);
  if (given(options->variant)) plumb_error_append(error, " '%s'", options->variant);
  if (given(options->device)) plumb_error_append(error, " for the device '%s'", options->device);
  for (size_t i = 0; i < contents->variant_count; i++)
    plumb_error_append(error, "%s %s (%s)", i ? "," : "; it has", contents->variants[i].name,
                       contents->variants[i].target);
  return PLUMB_NOT_FOUND;
}

plumb_status plumb_choose_variant(plumb_choice *choice, const char *module_name,
                                  plumb_error *error) {
  const plumb_module_description *contents = choice->contents;
  plumb_status status = parse_ordinal(choice->options->device, &choice->ordinal, error);
  if (status != PLUMB_OK) return status;
  plumb_error why;  // Of the last one tried, which asks the least of the machine.
  status = PLUMB_UNSUPPORTED;
  for (round_kind round = BEST_HARDWARE_ROUND; round < ROUNDS; round++)
    for (size_t i = 0; status == PLUMB_UNSUPPORTED && i < contents->variant_count; i++) {
      if (!takes_part(&contents->variants[i], choice->options, round)) continue;
      choice->variant = &contents->variants[i];
      choice->hardware_only = round < CPU_ROUND;
      choice->best_kind_only = round == BEST_HARDWARE_ROUND || round == BEST_ROUND;
      status = find_device(choice, module_name, &why);
    }
  if (!choice->variant) return not_found(contents, module_name, choice->options, error);
  return status == PLUMB_OK ? PLUMB_OK : plumb_fail(error, status, "%s", why.message);
}
