# The Python package, which the build lays out in build/python.
if(EXISTS "${PLUMB_PYTHON}" AND NOT DEFINED Python_EXECUTABLE)
  set(Python_EXECUTABLE ${PLUMB_PYTHON})
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${PROJECT_BINARY_DIR}/python/plumb)
function(plumb_extension target name library)
  Python_add_library(${target} MODULE ${ARGN})
  target_compile_definitions(${target} PRIVATE Py_LIMITED_API=0x030b0000)
  target_link_libraries(${target} PRIVATE ${library})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SUFFIX .abi3.so
                        LIBRARY_OUTPUT_DIRECTORY ${package})
  if(LINUX)
    # Another library in the process may hold another version of the runtime, or of LLVM.
    target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
  endif()
endfunction()

plumb_extension(plumb_python _native plumb_runtime
                native.c call.c cancellation.c describe.c dlpack.c state.c tensors.c)
if(TARGET plumb_compiler)
  plumb_extension(plumb_python_hash _hash plumb_blake3 hash.c)
  add_dependencies(plumb_python plumb_python_hash)
endif()

file(GLOB files CONFIGURE_DEPENDS plumb/*)
list(FILTER files EXCLUDE REGEX "/__pycache__$")
file(MAKE_DIRECTORY ${package})
foreach(file ${files} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()

# PyTorch finds its back ends in the metadata of what is on the path, which pip would write.
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml backend REGEX "^plumb = .plumb[.]_torch")
string(REPLACE "\"" "" backend "${backend}")
set(metadata ${PROJECT_BINARY_DIR}/python/plumb_build-0.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: plumb-build\nVersion: 0\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\n${backend}\n")
