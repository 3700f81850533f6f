# Every test is a file, found by its folder and suffix. It is named by its path, and labelled with
# the first folder of that.
if(NOT PLUMB_BUILD_TESTS)
  return()
endif()

set(tools ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

# GPUs are stood in for: CUDA and Metal by simulators, Vulkan by lavapipe and the validation layer.
set(environment PLUMB_TOOLS=set:${tools} PATH=path_list_prepend:${tools}
    LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/simulators
    VK_LOADER_DRIVERS_SELECT=set:*lvp* VK_INSTANCE_LAYERS=set:VK_LAYER_KHRONOS_validation
    VK_LAYER_SETTINGS_PATH=set:${CMAKE_CURRENT_SOURCE_DIR}/vk_layer_settings.txt)

function(plumb_test label source)
  get_filename_component(stem ${source} NAME_WE)
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${source})
  cmake_path(REMOVE_EXTENSION name)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  file(STRINGS ${source} loads_vulkan REGEX "vulkan|list_devices" LIMIT_COUNT 1)
  if(loads_vulkan OR stem STREQUAL test_interface)
    set(excused ${CMAKE_CURRENT_SOURCE_DIR}/leaks-of-drivers.txt)
    list(APPEND environment LSAN_OPTIONS=set:suppressions=${excused}:print_suppressions=0)
  endif()
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 900 SKIP_RETURN_CODE 77
                       ENVIRONMENT_MODIFICATION "${environment}")
endfunction()

# These need no compiler, so that ThreadSanitizer and macOS can have builds of their own.
if(NOT WIN32)
  add_executable(plumb-promises embedding/promises.c)
  target_link_libraries(plumb-promises PRIVATE plumb_runtime)
  add_executable(plumb-state-promises embedding/state_promises.c)
  target_link_libraries(plumb-state-promises PRIVATE plumb_runtime)
  target_include_directories(plumb-state-promises PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
  add_executable(plumb-run-many gpu/run_many.c)
  target_link_libraries(plumb-run-many PRIVATE plumb_tools)
endif()

if(NOT TARGET plumb_compiler)
  message(STATUS "The tests are left out: they need the compiler")
  return()
endif()

# unit/*.c: cmocka programs, which may use the internals of the compiler, runtime and tools.
include(${PROJECT_SOURCE_DIR}/third_party/cmocka.cmake)
if(TARGET plumb_cmocka)
  file(GLOB support CONFIGURE_DEPENDS unit/support/*.c)
  add_library(plumb_test_support STATIC ${support})
  target_include_directories(plumb_test_support PUBLIC unit)
  target_link_libraries(plumb_test_support PUBLIC plumb_compiler plumb_tools plumb_cmocka)
  if(PLUMB_WITH_VULKAN AND PLUMB_VULKAN_HEADERS)
    target_compile_definitions(plumb_test_support PRIVATE PLUMB_WITH_VULKAN)
  endif()
  file(GLOB sources CONFIGURE_DEPENDS unit/*.c)
  if(NOT (PLUMB_WITH_CUDA AND PLUMB_WITH_METAL AND PLUMB_WITH_VULKAN AND PLUMB_VULKAN_HEADERS))
    list(FILTER sources EXCLUDE REGEX "/runtime_(gpu|cuda|metal|submissions|vulkan.*).c$")
  endif()
  if(NOT (PLUMB_WITH_CUDA AND CMAKE_SYSTEM_NAME STREQUAL Linux))
    list(FILTER sources EXCLUDE REGEX "/runtime_memory.c$")
  endif()
  foreach(source ${sources})
    get_filename_component(stem ${source} NAME_WE)
    add_executable(unit-${stem} ${source})
    target_link_libraries(unit-${stem} PRIVATE plumb_test_support)
    set_target_properties(unit-${stem} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    plumb_test(unit ${source} unit-${stem})
  endforeach()
  if(TARGET unit-runtime_memory)
    set(wrapped posix_memalign mmap munmap pthread_create pthread_join)
    list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
    target_link_options(unit-runtime_memory PRIVATE ${wrapped})
  endif()
else()
  message(STATUS "The unit tests are left out: cmocka was not found")
endif()

# ir/**/*.mlir and *.ir: shell commands on "// RUN:" lines, checked by FileCheck.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ir/*.mlir ir/*.ir)
foreach(source ${sources})
  plumb_test(ir ${source} ${CMAKE_CURRENT_SOURCE_DIR}/ir/run ${source} ${PLUMB_LLVM_TOOLS})
endforeach()

add_subdirectory(simulators)

# fuzz/*.c: libFuzzer targets, which fuzz/run drives. They start from the files that tests write.
if(PLUMB_BUILD_FUZZERS)
  foreach(library plumb_compiler plumb_runtime_objects plumb_tools plumb_compile_tools)
    target_compile_options(${library} PRIVATE $<$<COMPILE_LANGUAGE:C>:-fsanitize=fuzzer-no-link>)
  endforeach()
  file(GLOB sources CONFIGURE_DEPENDS fuzz/*.c)
  foreach(source ${sources})
    get_filename_component(stem ${source} NAME_WE)
    add_executable(fuzz-${stem} ${source})
    target_link_libraries(fuzz-${stem} PRIVATE plumb_compile_tools -fsanitize=fuzzer)
  endforeach()
else()
  list(APPEND environment PLUMB_SEEDS=set:${PROJECT_BINARY_DIR}/seeds)
endif()

add_executable(plumb-guarded-run graphs/guarded_run.c)
target_link_libraries(plumb-guarded-run PRIVATE plumb_tools)

if(PLUMB_WITH_VULKAN AND PLUMB_VULKAN_HEADERS)
  add_executable(plumb-vulkan-statistics gpu/vulkan_statistics.c)
  target_link_libraries(plumb-vulkan-statistics PRIVATE plumb_runtime)
  target_include_directories(plumb-vulkan-statistics PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
  target_include_directories(plumb-vulkan-statistics SYSTEM PRIVATE ${PLUMB_VULKAN_HEADERS})
endif()

add_executable(plumb-time-calls bench/calls.c)
target_link_libraries(plumb-time-calls PRIVATE plumb_tools)

# test_*.py in these folders: pytest, driving the tools as a user does.
set(PLUMB_PYTHON ${PROJECT_SOURCE_DIR}/build/venv/bin/python CACHE FILEPATH
    "A Python with the packages in tests/requirements.txt")
set(compiler ${CMAKE_C_COMPILER})
if(PLUMB_SANITIZE)
  string(APPEND compiler " -fsanitize=${PLUMB_SANITIZE}")
endif()
list(APPEND environment "PLUMB_CC=set:${compiler}" PLUMB_LLVM_TOOLS=set:${PLUMB_LLVM_TOOLS})
foreach(folder lint import codegen cli diagnose runtime parameters embedding compatibility conformance graphs
               simulators)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/test_*.py)
  foreach(source ${sources})
    if(NOT PLUMB_SANITIZE)
      plumb_test(${folder} ${source} ${PLUMB_PYTHON} -m pytest -q ${source})
    elseif(NOT source MATCHES "/test_(metal|gpu_registers).py$")  # These mostly run other compilers.
      plumb_test(${folder} ${source} ${PLUMB_PYTHON} -m pytest -q ${source} -k "not metal")
    endif()
  endforeach()
endforeach()

# python/test_*.py: pytest, importing the package from the build folder.
if(PLUMB_BUILD_PYTHON)
  list(APPEND environment PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python)
  file(GLOB sources CONFIGURE_DEPENDS python/test_*.py)
  list(FILTER sources EXCLUDE REGEX "/test_[a-z_]*(torch|turbine)[a-z_]*.py$")  # These need PyTorch.
  foreach(source ${sources})
    plumb_test(python ${source} ${PLUMB_PYTHON} -m pytest -q ${source})
  endforeach()
endif()
