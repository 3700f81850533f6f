# plumb_compiler_shared, for applications. It exports only the functions of the public headers:
# neither the compiler's insides, nor the parts of MLIR's C interface and of the runtime in it.
# A self-contained build adds the few that its tools need.
add_library(plumb_compiler_shared SHARED $<TARGET_OBJECTS:plumb_compiler>)
target_include_directories(plumb_compiler_shared PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# The shared runtime comes first, so that the application's models and the compiler's are its own.
target_link_libraries(plumb_compiler_shared PUBLIC plumb_runtime_shared PRIVATE plumb_compiler)
set_target_properties(plumb_compiler_shared PROPERTIES OUTPUT_NAME plumb-compiler LINKER_LANGUAGE CXX
                      VERSION ${PROJECT_VERSION} SOVERSION 0)

plumb_public_functions(exports include)
if(PLUMB_SELF_CONTAINED)
  file(GLOB_RECURSE headers *.h)
  plumb_marked_names(for_tools PLUMB_FOR_TOOLS ${headers})
  list(APPEND exports ${for_tools})
endif()
set(script ${CMAKE_CURRENT_BINARY_DIR}/exports.txt)
if(APPLE)
  list(JOIN exports "\n_" exports)
  file(CONFIGURE OUTPUT ${script} CONTENT "_@exports@\n")
  target_link_options(plumb_compiler_shared PRIVATE LINKER:-exported_symbols_list,${script})
else()
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: @exports@; local: *; };\n")
  target_link_options(plumb_compiler_shared PRIVATE LINKER:--version-script=${script})
endif()
set_target_properties(plumb_compiler_shared PROPERTIES LINK_DEPENDS ${script})
