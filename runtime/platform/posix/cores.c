// cores.c: how many threads can run at full speed. Two on one core would share its vector units,
// and more than a quota allows would all be stopped for the rest of each period. A thread on an
// efficiency core would hold up every barrier with its last task.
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

enum { LONGEST_TEXT = 2 * LONGEST_PATH };

// A file's first line, which is empty if it cannot be read.
static void read_line(const char *folder, const char *name, char text[LONGEST_TEXT]) {
  snprintf(text, LONGEST_TEXT, "%s/%s", folder, name);
  FILE *file = fopen(text, "re");
  if (!file || !fgets(text, LONGEST_TEXT, file)) text[0] = 0;
  if (file) fclose(file);
}

// The first two numbers in a file: 0 where there is none. False if there are none at all.
static bool read_numbers(const char *folder, const char *name, long long numbers[2]) {
  char text[LONGEST_TEXT];
  read_line(folder, name, text);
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
// Whether a list such as "2-9,14" holds the number.
static bool is_listed(char *list, int number) {
  while (*list >= '0' && *list <= '9') {
    long first = strtol(list, &list, 10), last = *list == '-' ? strtol(list + 1, &list, 10) : first;
    if (first <= number && number <= last) return true;
    list += *list == ',';
  }
  return false;
}

size_t plumb_os_performance_cores(const char *devices, const void *processors) {
  // Arm's systems give each processor a capacity, and Intel's list their efficiency cores.
  enum { FULL_CAPACITY = 1024, ATOM_CAPACITY = 1 };
  char atoms[LONGEST_TEXT];
  read_line(devices, "cpu_atom/cpus", atoms);
  int capacities[CPU_SETSIZE] = {0}, largest = 0;
  for (int i = 0; i < CPU_SETSIZE; i++) {
    if (!CPU_ISSET(i, (const cpu_set_t *)processors)) continue;
    char folder[LONGEST_PATH];
    snprintf(folder, sizeof folder, "%s/system/cpu/cpu%d", devices, i);
    long long numbers[2];
    bool is_known = read_numbers(folder, "cpu_capacity", numbers) && numbers[0] > 0;
    int capacity = is_known ? (int)min((size_t)numbers[0], FULL_CAPACITY) : FULL_CAPACITY;
    if (is_listed(atoms, i)) capacity = ATOM_CAPACITY;
    // A core goes by the number of its first logical processor.
    is_known = read_numbers(folder, "topology/thread_siblings_list", numbers);
    capacities[is_known && (size_t)numbers[0] < CPU_SETSIZE ? numbers[0] : i] = capacity;
    if (capacity > largest) largest = capacity;
  }
  // A phone's middle cores have about three quarters of its largest's capacity, and count too.
  size_t count = 0;
  for (int i = 0; i < CPU_SETSIZE; i++) count += 2 * capacities[i] > largest;
  return count;
}

static long usable_cores(void) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed)) return sysconf(_SC_NPROCESSORS_ONLN);
  return (long)min(plumb_os_performance_cores("/sys/devices", &allowed),
                   plumb_os_quota("/proc/self/cgroup", "/sys/fs/cgroup"));
}
#elif defined(__APPLE__)
static long usable_cores(void) {
  int cores = 0;
  // Level 0 is the fastest. Systems before macOS 12 have no levels.
  if (sysctlbyname("hw.perflevel0.physicalcpu", &cores, &(size_t){sizeof cores}, NULL, 0))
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
