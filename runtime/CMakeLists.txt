# The runtime needs libc and threads only. `plumb_runtime` is the static library, and
# `plumb_runtime_shared` exports nothing but what plumb/runtime.h declares.
find_package(Threads REQUIRED)
option(PLUMB_WITH_CUDA "Build the CUDA device" ON)
option(PLUMB_WITH_VULKAN "Build the Vulkan device, if Vulkan's headers are found" ON)
option(PLUMB_WITH_PARAMETERS "Read weights from parameter files when a module opens" ON)
include(CMakeDependentOption)
cmake_dependent_option(PLUMB_WITH_METAL "Build the Metal device" ON "NOT WIN32;CMAKE_SIZEOF_VOID_P EQUAL 8" OFF)

file(GLOB sources CONFIGURE_DEPENDS */*.c devices/cpu/*.c platform/${PLUMB_SYSTEM}/*.c)
add_library(plumb_runtime_objects OBJECT ${sources})
target_include_directories(plumb_runtime_objects PRIVATE include .)
target_compile_definitions(plumb_runtime_objects PRIVATE _GNU_SOURCE)
# Without it nothing in the runtime calls parameters/, so the linker leaves that out.
target_compile_definitions(plumb_runtime_objects PRIVATE $<$<BOOL:${PLUMB_WITH_PARAMETERS}>:PLUMB_WITH_PARAMETERS>)
# Tables for unwinding are a seventh of the library, and only profilers and debuggers read them.
if(CMAKE_C_COMPILER_ID MATCHES "Clang|GNU" AND NOT WIN32)
  target_compile_options(plumb_runtime_objects PRIVATE $<$<CONFIG:MinSizeRel>:-fno-asynchronous-unwind-tables>)
endif()

include(${PROJECT_SOURCE_DIR}/third_party/vulkan.cmake)
if(PLUMB_WITH_VULKAN AND PLUMB_VULKAN_HEADERS)
  target_include_directories(plumb_runtime_objects SYSTEM PRIVATE ${PLUMB_VULKAN_HEADERS})
elseif(PLUMB_WITH_VULKAN)
  message(STATUS "The Vulkan device is left out: Vulkan's headers were not found")
  set(PLUMB_WITH_VULKAN OFF)
endif()

foreach(gpu cuda vulkan metal)
  string(TOUPPER PLUMB_WITH_${gpu} wanted)
  if(${wanted})
    file(GLOB sources CONFIGURE_DEPENDS devices/gpu/*.c devices/${gpu}/*.c)
    target_sources(plumb_runtime_objects PRIVATE ${sources})
    target_compile_definitions(plumb_runtime_objects PRIVATE ${wanted})
  endif()
endforeach()

add_library(plumb_runtime STATIC $<TARGET_OBJECTS:plumb_runtime_objects>)
add_library(plumb_runtime_shared SHARED $<TARGET_OBJECTS:plumb_runtime_objects>)
foreach(library plumb_runtime plumb_runtime_shared)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME plumb-runtime)
endforeach()
set_target_properties(plumb_runtime_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

# A small build also drops what only the absent GPUs call, and makes no calls through the PLT.
if(CMAKE_C_COMPILER_ID MATCHES "Clang|GNU" AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_compile_options(plumb_runtime_objects PRIVATE "$<$<CONFIG:MinSizeRel>:-ffunction-sections;-fdata-sections;-fno-plt>")
  target_link_options(plumb_runtime_shared PRIVATE $<$<CONFIG:MinSizeRel>:LINKER:--gc-sections,-Bsymbolic-functions>)
endif()

# A DLL's exports are listed, since marking them would mark the static library's objects too.
if(WIN32)
  plumb_public_functions(exports include)
  list(JOIN exports "\n" exports)
  file(CONFIGURE OUTPUT exports.def CONTENT "EXPORTS\n${exports}\n")
  target_sources(plumb_runtime_shared PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/exports.def)
endif()
