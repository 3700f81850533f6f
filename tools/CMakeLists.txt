# One thin main for each tool, over a library that needs the runtime but not the compiler.
file(GLOB sources CONFIGURE_DEPENDS cli/*.c tensor/*.c run/*.c)
add_library(plumb_tools STATIC ${sources} system/${PLUMB_SYSTEM}.c)
target_include_directories(plumb_tools PUBLIC . ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(plumb_tools PUBLIC plumb_runtime m)
if(WIN32)
  # Each tool is one file, which needs none of MinGW's DLLs.
  enable_language(RC)
  set(ZLIB_USE_STATIC_LIBS ON)
  target_sources(plumb_tools INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/system/windows.rc)
  target_compile_definitions(plumb_tools PUBLIC __USE_MINGW_ACCESS)
  target_link_libraries(plumb_tools PUBLIC -static winpthread)
endif()

find_package(ZLIB)
if(ZLIB_FOUND)
  target_compile_definitions(plumb_tools PRIVATE PLUMB_WITH_ZLIB)
  target_link_libraries(plumb_tools PRIVATE ZLIB::ZLIB)
endif()

# plumb-NAME is built from NAME*.c. The target `plumb_all_tools` builds them all.
add_custom_target(plumb_all_tools)
function(plumb_tool name)
  string(REPLACE - _ stem ${name})
  file(GLOB sources CONFIGURE_DEPENDS ${stem}*.c)
  add_executable(plumb-${name} ${sources})
  target_link_libraries(plumb-${name} PRIVATE plumb_tools ${ARGN})
  add_dependencies(plumb_all_tools plumb-${name})
endfunction()

plumb_tool(run-module)
plumb_tool(benchmark-module)
plumb_tool(dump-module)
get_target_property(plumb_runtime_tools plumb_all_tools MANUALLY_ADDED_DEPENDENCIES)
set(plumb_runtime_tools ${plumb_runtime_tools} PARENT_SCOPE)  # Those that need no compiler.

if(TARGET plumb_compiler)
  file(GLOB sources CONFIGURE_DEPENDS compilation/*.c)
  add_library(plumb_compile_tools STATIC ${sources})
  if(PLUMB_SELF_CONTAINED)
    target_include_directories(plumb_compile_tools PUBLIC $<TARGET_PROPERTY:plumb_compiler,INTERFACE_INCLUDE_DIRECTORIES>)
    target_include_directories(plumb_compile_tools SYSTEM PUBLIC $<TARGET_PROPERTY:plumb_compiler,INTERFACE_SYSTEM_INCLUDE_DIRECTORIES>)
    target_link_libraries(plumb_compile_tools PUBLIC plumb_compiler_shared plumb_tools)
  else()
    target_link_libraries(plumb_compile_tools PUBLIC plumb_tools plumb_compiler)
  endif()
  plumb_tool(compile plumb_compile_tools)
  plumb_tool(diagnose plumb_compile_tools)
  plumb_tool(opt plumb_compile_tools)
  set(plumb_compiler_tools plumb-compile plumb-diagnose plumb-opt)
  set(plumb_compiler_tools ${plumb_compiler_tools} PARENT_SCOPE)
  # The one tool that is a script, since it drives ONNX Runtime's Python package.
  configure_file(${PROJECT_SOURCE_DIR}/scripts/golden_dir.py
                 ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/plumb-golden-dir COPYONLY)
endif()

if(PLUMB_BUILD_PYTHON)
  add_subdirectory(python)
endif()
