# The runtime for the web: plumb-runtime.wasm and the ES module around it. They are built into the
# folder web/, which is a whole npm package, and installed as share/plumb/web.
set(runtime ${PROJECT_SOURCE_DIR}/runtime)
set(package ${PROJECT_BINARY_DIR}/web)
file(MAKE_DIRECTORY ${package})

file(GLOB sources CONFIGURE_DEPENDS ${runtime}/*/*.c ${runtime}/devices/cpu/*.c
     ${runtime}/platform/web/*.c bindings/*.c)
add_executable(plumb_web ${sources})
set_target_properties(plumb_web PROPERTIES OUTPUT_NAME plumb-runtime SUFFIX .wasm
                      RUNTIME_OUTPUT_DIRECTORY ${package} POSITION_INDEPENDENT_CODE OFF)
target_include_directories(plumb_web PRIVATE ${runtime}/include ${runtime})
target_compile_definitions(plumb_web PRIVATE _GNU_SOURCE)
target_compile_options(plumb_web PRIVATE $<$<CONFIG:MinSizeRel>:-Oz -flto>)
target_link_options(plumb_web PRIVATE -nostartfiles LINKER:--no-entry
  # The stack comes first in memory, so that an overflow traps and overwrites nothing.
  LINKER:--stack-first,-z,stack-size=1048576
  # The last page of 4 GB is left out, so that the end of every buffer has an address.
  LINKER:--max-memory=4294901760
  # A module's kernels share the stack, and are appended to the table of functions.
  LINKER:--export=__stack_pointer,--export-table,--growable-table
  $<$<CONFIG:MinSizeRel>:LINKER:--strip-all,--compress-relocations>)

file(GLOB scripts CONFIGURE_DEPENDS *.js *.d.ts)
foreach(file ${scripts} ${PROJECT_SOURCE_DIR}/LICENSE)
  configure_file(${file} ${package} COPYONLY)
endforeach()
configure_file(package.json ${package} @ONLY)

include(GNUInstallDirs)
install(DIRECTORY ${package} DESTINATION ${CMAKE_INSTALL_DATADIR}/plumb)
