// cores.c: how many threads can run at full speed. Two on one core would share its vector units,
// and more than a quota allows would all be stopped for the rest of each period.
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

#include "platform/platform.h"

enum { LONGEST_PATH = 1024 };

static size_t min(size_t x, size_t y) { return x < y ? x : y; }

// The first two numbers in a file: 0 where there is none. False if there are none at all.
static bool read_numbers(const char *folder, const char *name, long long numbers[2]) {
  char text[2 * LONGEST_PATH];
  snprintf(text, sizeof text, "%s/%s", folder, name);
  FILE *file = fopen(text, "re");
  if (!file || !fgets(text, sizeof text, file)) text[0] = 0;
  if (file) fclose(file);
  char *rest = text;
  for (int i = 0; i < 2; i++) numbers[i] = strtoll(rest, &rest, 10);
  return rest != text;
}

static size_t quota_of(const char *folder) {
  long long quota[2], period[2];
  read_numbers(folder, "cpu.max", quota);  // Version 2 holds both numbers, or "max".
  period[0] = quota[1];
  if (quota[0] <= 0) {
    read_numbers(folder, "cpu.cfs_quota_us", quota);
    read_numbers(folder, "cpu.cfs_period_us", period);
  }
  return quota[0] > 0 && period[0] > 0 ? (size_t)((quota[0] - 1) / period[0] + 1) : SIZE_MAX;
}

// A line is "ID:CONTROLLERS:GROUP". Version 2 lists no controllers, and is mounted at the root.
static size_t quota_of_line(char *line, const char *root) {
  char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
  if (!group) return SIZE_MAX;
  *group++ = 0;
  char *newline = strchr(group, '\n');
  if (newline) *newline = 0;
  if (*controllers && !strstr(controllers, "cpu")) return SIZE_MAX;
  for (size_t cores = SIZE_MAX;;) {
    char folder[LONGEST_PATH];
    if (snprintf(folder, sizeof folder, "%s/%s%s", root, controllers, group) < LONGEST_PATH)
      cores = min(cores, quota_of(folder));
    char *last = strrchr(group, '/');
    if (!last) return cores;
    *last = 0;
  }
}

size_t plumb_os_quota(const char *list, const char *root) {
  FILE *file = fopen(list, "re");
  if (!file) return SIZE_MAX;
  size_t cores = SIZE_MAX;
  for (char line[LONGEST_PATH]; fgets(line, sizeof line, file);)
    cores = min(cores, quota_of_line(line, root));
  fclose(file);
  return cores;
}

#if defined(__linux__)
// A core goes by the number of its first logical processor.
static int core_of(int processor) {
  char folder[LONGEST_PATH];
  snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d/topology", processor);
  long long siblings[2];
  return read_numbers(folder, "thread_siblings_list", siblings) ? (int)siblings[0] : processor;
}

static long usable_cores(void) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed)) return sysconf(_SC_NPROCESSORS_ONLN);
  int cores[CPU_SETSIZE];
  size_t count = 0;
  for (int i = 0; i < CPU_SETSIZE; i++) {
    if (!CPU_ISSET(i, &allowed)) continue;
    cores[count] = core_of(i);
    size_t first = 0;
    while (first < count && cores[first] != cores[count]) first++;
    count += first == count;
  }
  return (long)min(count, plumb_os_quota("/proc/self/cgroup", "/sys/fs/cgroup"));
}
#elif defined(__APPLE__)
static long usable_cores(void) {
  int cores = 0;
  sysctlbyname("hw.physicalcpu", &cores, &(size_t){sizeof cores}, NULL, 0);
  return cores;
}
#else
static long usable_cores(void) { return sysconf(_SC_NPROCESSORS_ONLN); }
#endif

size_t plumb_os_cores(void) {
  long cores = usable_cores();
  return cores > 0 ? (size_t)cores : 1;
}
