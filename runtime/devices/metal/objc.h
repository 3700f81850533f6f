// objc.h: the part of Metal's and Foundation's interfaces that the device uses, called from C
// through the Objective-C runtime. Nothing of Apple's is needed to build it.
//
// The result of `alloc`, or of a method whose name begins with `new`, must be released. Any other
// object belongs to the innermost autorelease pool, so every use lies between a push and a pop.
#ifndef PLUMB_DEVICES_METAL_OBJC_H
#define PLUMB_DEVICES_METAL_OBJC_H

#include <plumb/runtime.h>

// An object, a pointer, or an integer of any type. Both of Apple's 64-bit conventions pass them all
// in the same registers, and an NSRange as two of them.
typedef uintptr_t objc_word;

typedef struct mtl_size {
  objc_word width, height, depth;
} mtl_size;

enum {
  NS_UTF8_STRING_ENCODING = 4,
  MTL_GPU_FAMILY_APPLE_5 = 1005,
  MTL_GPU_FAMILY_APPLE_7 = 1007,
  MTL_LANGUAGE_VERSION_2_3 = (2 << 16) + 3,
  MTL_RESOURCE_STORAGE_MODE_SHARED = 0 << 4,
  MTL_RESOURCE_HAZARD_TRACKING_MODE_UNTRACKED = 1 << 8,
  MTL_DISPATCH_TYPE_CONCURRENT = 1,
  MTL_BARRIER_SCOPE_BUFFERS = 1,
  MTL_COMMAND_BUFFER_STATUS_COMPLETED = 4,
  MTL_COMMAND_BUFFER_ERROR_OUT_OF_MEMORY = 8,
};

// clang-format off
#define PLUMB_OBJC_SELECTORS(X)                                                                   \
  /* NSObject, NSArray, NSString and NSError */                                                   \
  X(ALLOC, "alloc") X(INIT, "init") X(RELEASE, "release")                                         \
  X(COUNT, "count") X(OBJECT_AT_INDEX, "objectAtIndex:")                                          \
  X(INIT_WITH_BYTES, "initWithBytes:length:encoding:") X(UTF8_STRING, "UTF8String")               \
  X(CODE, "code") X(LOCALIZED_DESCRIPTION, "localizedDescription")                                \
  /* MTLDevice and MTLBuffer */                                                                   \
  X(NAME, "name") X(SUPPORTS_FAMILY, "supportsFamily:") X(MAX_BUFFER_LENGTH, "maxBufferLength")   \
  X(NEW_COMMAND_QUEUE, "newCommandQueue") X(NEW_BUFFER, "newBufferWithLength:options:")           \
  X(NEW_BUFFER_NO_COPY, "newBufferWithBytesNoCopy:length:options:deallocator:")                   \
  X(NEW_LIBRARY, "newLibraryWithSource:options:error:")                                           \
  X(NEW_PIPELINE, "newComputePipelineStateWithFunction:error:") X(CONTENTS, "contents")           \
  /* MTLCompileOptions, MTLLibrary and MTLComputePipelineState */                                 \
  X(SET_FAST_MATH_ENABLED, "setFastMathEnabled:") X(SET_LANGUAGE_VERSION, "setLanguageVersion:")  \
  X(NEW_FUNCTION, "newFunctionWithName:") X(THREAD_EXECUTION_WIDTH, "threadExecutionWidth")       \
  X(MAX_TOTAL_THREADS, "maxTotalThreadsPerThreadgroup")                                           \
  /* MTLCommandQueue and MTLCommandBuffer */                                                      \
  X(COMMAND_BUFFER, "commandBuffer") X(COMPUTE_ENCODER, "computeCommandEncoderWithDispatchType:") \
  X(COMMIT, "commit") X(WAIT_UNTIL_COMPLETED, "waitUntilCompleted") X(STATUS, "status")           \
  X(LAST_ERROR, "error") X(GPU_START_TIME, "GPUStartTime") X(GPU_END_TIME, "GPUEndTime")          \
  /* MTLComputeCommandEncoder */                                                                  \
  X(SET_PIPELINE, "setComputePipelineState:") X(SET_BYTES, "setBytes:length:atIndex:")            \
  X(SET_BUFFERS, "setBuffers:offsets:withRange:") X(MEMORY_BARRIER, "memoryBarrierWithScope:")    \
  X(DISPATCH_THREADGROUPS, "dispatchThreadgroups:threadsPerThreadgroup:")                         \
  X(END_ENCODING, "endEncoding")
// clang-format on

#define PLUMB_OBJC_ENUMERATOR(name, text) SEL_##name,
typedef enum objc_selector { PLUMB_OBJC_SELECTORS(PLUMB_OBJC_ENUMERATOR) SELECTORS } objc_selector;

typedef struct plumb_objc {
  void *library;
  void (*message)(void);  // objc_msgSend, which must be called as the method's own type.
  objc_word (*get_class)(const char *name);
  void *(*push_pool)(void);
  void (*pop_pool)(void *pool);
  objc_word (*copy_all_devices)(void);  // The array must be released.
  objc_word selectors[SELECTORS];
} plumb_objc;

// Even if it fails, `library` is to be closed.
bool plumb_objc_open(plumb_objc *objc);

// Sends a message with up to four words. Nil answers 0 to anything. Of a BOOL, only the lowest byte
// is defined.
#define plumb_objc_send(objc, receiver, ...) \
  plumb_objc_send_words(objc, receiver, (const objc_word[5]){__VA_ARGS__})
objc_word plumb_objc_send_words(const plumb_objc *objc, objc_word receiver,
                                const objc_word *selector_and_words);
double plumb_objc_get_double(const plumb_objc *objc, objc_word receiver, objc_selector selector);
void plumb_objc_dispatch(const plumb_objc *objc, objc_word encoder, mtl_size groups,
                         mtl_size threads);

objc_word plumb_objc_alloc(const plumb_objc *objc, const char *class_name);
objc_word plumb_objc_new_string(const plumb_objc *objc, const void *text, size_t length);
// The text of a property that is an NSString. It lasts as long as the pool.
const char *plumb_objc_get_text(const plumb_objc *objc, objc_word receiver, objc_selector selector);

#endif
