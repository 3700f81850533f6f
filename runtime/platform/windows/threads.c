// threads.c: threads, sleep, time and cores on Windows.
#define _CRT_RAND_S  // For rand_s.
#include <stdlib.h>
#include <windows.h>

#include "platform/platform.h"

_Static_assert(sizeof(plumb_os_mutex) == sizeof(SRWLOCK), "platform.h stands in for windows.h");
_Static_assert(sizeof(plumb_os_condition) == sizeof(CONDITION_VARIABLE), "the same");

static DWORD WINAPI enter(void *argument) {
  plumb_thread *thread = argument;
  thread->main(thread->argument);
  return 0;
}

bool plumb_os_start_thread(plumb_thread *thread, void (*main)(void *), void *argument) {
  thread->main = main;
  thread->argument = argument;
  thread->handle = CreateThread(NULL, 0, enter, thread, 0, NULL);
  return thread->handle != NULL;
}

void plumb_os_join_thread(plumb_thread *thread) {
  WaitForSingleObject(thread->handle, INFINITE);
  CloseHandle(thread->handle);
}

void plumb_os_yield(void) { SwitchToThread(); }

// Locks and conditions start as zeros, and hold nothing to release.
void plumb_lock_init(plumb_lock *lock) { *lock = (plumb_lock){0}; }
void plumb_lock_destroy(plumb_lock *lock) { (void)lock; }
void plumb_lock_acquire(plumb_lock *lock) { AcquireSRWLockExclusive((SRWLOCK *)&lock->mutex); }
void plumb_lock_release(plumb_lock *lock) { ReleaseSRWLockExclusive((SRWLOCK *)&lock->mutex); }

void plumb_event_init(plumb_event *event) { *event = (plumb_event){0}; }
void plumb_event_destroy(plumb_event *event) { (void)event; }

void plumb_event_wait(plumb_event *event) {
  SRWLOCK *mutex = (SRWLOCK *)&event->mutex;
  AcquireSRWLockExclusive(mutex);
  while (!event->is_set)
    SleepConditionVariableSRW((CONDITION_VARIABLE *)&event->condition, mutex, INFINITE, 0);
  event->is_set = false;
  ReleaseSRWLockExclusive(mutex);
}

void plumb_event_signal(plumb_event *event) {
  AcquireSRWLockExclusive((SRWLOCK *)&event->mutex);
  event->is_set = true;
  ReleaseSRWLockExclusive((SRWLOCK *)&event->mutex);
  WakeConditionVariable((CONDITION_VARIABLE *)&event->condition);
}

int64_t plumb_os_process(void) { return GetCurrentProcessId(); }

bool plumb_os_entropy(uint64_t *out) {
  unsigned low = 0, high = 0;
  if (rand_s(&low) || rand_s(&high)) return false;
  *out = (uint64_t)high << 32 | low;
  return true;
}

uint64_t plumb_os_nanoseconds(void) {
  LARGE_INTEGER now, frequency;
  QueryPerformanceCounter(&now);
  QueryPerformanceFrequency(&frequency);
  uint64_t ticks = (uint64_t)now.QuadPart, each_second = (uint64_t)frequency.QuadPart;
  return ticks / each_second * 1000000000 + ticks % each_second * 1000000000 / each_second;
}

// Whether the process may run on a core. Since Windows 11 it may use several groups of 64 logical
// processors, and it has a mask only if it is confined to one.
static bool is_allowed(const PROCESSOR_RELATIONSHIP *core) {
  USHORT groups[64], count = sizeof groups / sizeof *groups;
  DWORD_PTR allowed = 0, all = 0;
  if (!GetProcessGroupAffinity(GetCurrentProcess(), &count, groups)) count = 1, groups[0] = 0;
  if (count > 1 || !GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) || !allowed)
    allowed = ~(DWORD_PTR)0;
  while (count && groups[count - 1] != core->GroupMask[0].Group) count--;
  return count && core->GroupMask[0].Mask & allowed;
}

// The member `EfficiencyClass`, which follows `Flags`. Some of MinGW's headers do not name it.
static BYTE efficiency_class(const PROCESSOR_RELATIONSHIP *core) {
  return ((const BYTE *)core)[sizeof core->Flags];
}

// The cores of the highest efficiency class, which are the fastest.
size_t plumb_os_cores(void) {
  DWORD size = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, NULL, &size);
  char *parts = malloc(size);
  if (!parts || !GetLogicalProcessorInformationEx(RelationProcessorCore, (void *)parts, &size))
    size = 0;
  size_t cores = 0;
  BYTE fastest = 0;
  for (DWORD at = 0; at < size;) {
    const SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX *part = (void *)(parts + at);
    at += part->Size;
    BYTE speed = efficiency_class(&part->Processor);
    if (speed < fastest || !is_allowed(&part->Processor)) continue;
    cores = speed > fastest ? 1 : cores + 1;
    fastest = speed;
  }
  free(parts);
  return cores ? cores : 1;
}
