# Cross-compiles for Android with the NDK that the environment names in ANDROID_NDK_ROOT. This file is
# untested. ANDROID_ABI is arm64-v8a, unless it is set to armeabi-v7a or x86_64.
set(ANDROID_NDK $ENV{ANDROID_NDK_ROOT} CACHE PATH "The folder of Android's NDK")
set(ANDROID_ABI arm64-v8a CACHE STRING "Android's name for the architecture")
set(ANDROID_PLATFORM android-28 CACHE STRING "The oldest API level, at least 28 for getentropy")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ANDROID_NDK)
set(ndk_toolchain ${ANDROID_NDK}/build/cmake/android.toolchain.cmake)
if(NOT EXISTS ${ndk_toolchain})
  message(FATAL_ERROR "Android's NDK was not found; set ANDROID_NDK_ROOT to its folder.")
endif()
set(PLUMB_WITH_CUDA OFF CACHE BOOL "")
set(PLUMB_WITH_METAL OFF CACHE BOOL "")
include(${ndk_toolchain})
include(${CMAKE_CURRENT_LIST_DIR}/cross.cmake)
