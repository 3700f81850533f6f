set(CMAKE_CXX_STANDARD 17)
include(${PROJECT_SOURCE_DIR}/third_party/mlir.cmake)
include(${PROJECT_SOURCE_DIR}/third_party/spirv.cmake)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c bridge/*.cpp)
add_library(plumb_compiler STATIC ${sources})
target_include_directories(plumb_compiler PUBLIC include . ${PROJECT_SOURCE_DIR}/runtime)
target_include_directories(plumb_compiler SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(plumb_compiler PUBLIC plumb_runtime plumb_mlir plumb_spirv Threads::Threads m)
# GNU ld takes a second to read libMLIR and libLLVM for each of the tools and tests.
find_program(PLUMB_LLD ld.lld PATHS ${PLUMB_LLVM_TOOLS} NO_DEFAULT_PATH)
if(PLUMB_LLD AND PLUMB_BUILD_TESTS AND CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_CXX_COMPILER_ID MATCHES Clang)
  target_link_options(plumb_compiler INTERFACE $<BUILD_INTERFACE:$<$<LINK_LANGUAGE:CXX>:--ld-path=${PLUMB_LLD}>>)
endif()
# The bridge only forwards calls, and optimising it would double the time of a clean build.
target_compile_options(plumb_compiler PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
# But every pass reads attributes through the generated operations.
if(NOT PLUMB_SANITIZE)
  set_source_files_properties(bridge/dialects.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()

# With ASan, LLVM's inline allocator would poison memory that the uninstrumented libMLIR then uses.
if(PLUMB_SANITIZE MATCHES address)
  target_compile_options(plumb_compiler PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-sanitize=address>)
endif()

# Each stage that generates code says how in a file of its own.
file(GLOB_RECURSE generators CONFIGURE_DEPENDS generate.cmake)
foreach(generator ${generators})
  include(${generator})
endforeach()

include(shared.cmake)
