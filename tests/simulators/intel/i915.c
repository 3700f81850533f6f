// i915.c: preloaded into a process, this stands in for Linux's driver of a Tiger Lake GPU, as far
// as Mesa's ANV needs one to compile shaders. It hides any real GPU, and nothing can run on it.
#include <errno.h>
#include <i915_drm.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xf86drm.h>

enum { INTEL = 0x8086, TIGER_LAKE_GT2 = 0x9a49, TIMESTAMP_HERTZ = 19200000, ADDRESS_BITS = 48 };

// ANV opens the node, and then uses it only for the requests below.
static char *nodes[DRM_NODE_MAX] = {[DRM_NODE_RENDER] = "/dev/null"};
static drmPciBusInfo bus;
static drmPciDeviceInfo identity = {.vendor_id = INTEL, .device_id = TIGER_LAKE_GT2};
static drmDevice gpu = {.nodes = nodes,
                        .available_nodes = 1 << DRM_NODE_RENDER,
                        .bustype = DRM_BUS_PCI,
                        .businfo.pci = &bus,
                        .deviceinfo.pci = &identity};

#pragma GCC visibility push(default)

int drmGetDevices2(uint32_t flags, drmDevicePtr devices[], int max_devices) {
  (void)flags;
  if (devices && max_devices > 0) devices[0] = &gpu;
  return 1;
}

int drmGetDevice2(int fd, uint32_t flags, drmDevicePtr *device) {
  (void)fd, (void)flags;
  *device = &gpu;
  return 0;
}

void drmFreeDevice(drmDevicePtr *device) { *device = NULL; }

void drmFreeDevices(drmDevicePtr devices[], int count) { (void)devices, (void)count; }

#pragma GCC visibility pop

static int refuse(void) {
  errno = EINVAL;
  return -1;
}

// libdrm asks once for the lengths, and again for the text. It copies all three strings.
static int give_version(struct drm_version *version) {
  static const char name[] = "i915";
  char *texts[] = {version->name, version->date, version->desc};
  for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
    if (texts[i]) memcpy(texts[i], name, sizeof name - 1);
  version->name_len = version->date_len = version->desc_len = sizeof name - 1;
  return 0;
}

// Most parameters say whether the kernel has a feature, and this one claims them all.
static int give_parameter(const struct drm_i915_getparam *request) {
  switch (request->param) {
    case I915_PARAM_PERF_REVISION: return refuse();
    case I915_PARAM_CHIPSET_ID: *request->value = TIGER_LAKE_GT2; return 0;
    case I915_PARAM_CS_TIMESTAMP_FREQUENCY: *request->value = TIMESTAMP_HERTZ; return 0;
    default: *request->value = 1; return 0;
  }
}

// ANV writes compiled shaders to its buffers, and no GPU reads them, so any memory will do.
static int map_buffer(struct drm_i915_gem_mmap *request) {
  void *memory = mmap(NULL, request->size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  request->addr_ptr = (uintptr_t)memory;
  return memory == MAP_FAILED ? -1 : 0;
}

static int give_handle(uint32_t *handle) {
  static atomic_uint last;
  *handle = ++last;
  return 0;
}

static int answer(uint32_t request, void *data) {
  switch (request) {
    case DRM_IOCTL_VERSION: return give_version(data);
    case DRM_IOCTL_GET_CAP: ((struct drm_get_cap *)data)->value = 1; return 0;
    case DRM_IOCTL_SYNCOBJ_CREATE: return give_handle(&((struct drm_syncobj_create *)data)->handle);
    case DRM_IOCTL_I915_GETPARAM: return give_parameter(data);
    // Without an answer, Mesa takes the GPU's topology from its own table.
    case DRM_IOCTL_I915_QUERY: return refuse();
    case DRM_IOCTL_I915_GEM_CREATE:
      return give_handle(&((struct drm_i915_gem_create *)data)->handle);
    case DRM_IOCTL_I915_GEM_USERPTR:
      return give_handle(&((struct drm_i915_gem_userptr *)data)->handle);
    case DRM_IOCTL_I915_GEM_MMAP: return map_buffer(data);
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE:
      return give_handle(&((struct drm_i915_gem_context_create *)data)->ctx_id);
    case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM:  // ANV asks only for the size of the address space.
      ((struct drm_i915_gem_context_param *)data)->value = 1ULL << ADDRESS_BITS;
      return 0;
    default: return 0;
  }
}

__attribute__((visibility("default"))) int ioctl(int fd, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  void *data = va_arg(arguments, void *);
  va_end(arguments);
  if (_IOC_TYPE(request) == DRM_IOCTL_BASE) return answer((uint32_t)request, data);
  return (int)syscall(SYS_ioctl, fd, request, data);
}
