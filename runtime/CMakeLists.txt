# The runtime needs libc and threads only. `plumb_runtime` is the static library, and
# `plumb_runtime_shared` exports nothing but what plumb/runtime.h declares.
find_package(Threads REQUIRED)
option(PLUMB_WITH_CUDA "Build the CUDA device" ON)

file(GLOB sources CONFIGURE_DEPENDS */*.c devices/cpu/*.c)
add_library(plumb_runtime_objects OBJECT ${sources})
target_include_directories(plumb_runtime_objects PRIVATE include .)
target_compile_definitions(plumb_runtime_objects PRIVATE _GNU_SOURCE)

foreach(gpu cuda)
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
