# The Python package. The build lays it out in build/python, and the install component `python`,
# which only scikit-build-core asks for, is a wheel's content.
if(EXISTS "${PLUMB_PYTHON}" AND NOT DEFINED Python_EXECUTABLE)
  set(Python_EXECUTABLE ${PLUMB_PYTHON})
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${PROJECT_BINARY_DIR}/python/plumb)
Python_add_library(plumb_python MODULE native.c call.c describe.c state.c)
target_compile_definitions(plumb_python PRIVATE Py_LIMITED_API=0x030b0000)
target_link_libraries(plumb_python PRIVATE plumb_runtime)
set_target_properties(plumb_python PROPERTIES OUTPUT_NAME _native SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package})
if(LINUX)
  # Another library in the process may hold another version of the runtime.
  target_link_options(plumb_python PRIVATE LINKER:--exclude-libs,ALL)
endif()

file(GLOB files CONFIGURE_DEPENDS plumb/*)
list(FILTER files EXCLUDE REGEX "/__pycache__$")
file(MAKE_DIRECTORY ${package})
foreach(file ${files} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()

set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS plumb_python DESTINATION plumb ${in_wheel})
if(TARGET plumb_compiler)
  install(TARGETS plumb-compile plumb-diagnose plumb-opt DESTINATION plumb/bin ${in_wheel})
endif()
if(SKBUILD)
  install(TARGETS ${plumb_runtime_tools} DESTINATION ${SKBUILD_SCRIPTS_DIR} ${in_wheel})
  if(TARGET plumb_compiler)
    install(PROGRAMS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/plumb-golden-dir
            DESTINATION ${SKBUILD_SCRIPTS_DIR} ${in_wheel})
  endif()
endif()
