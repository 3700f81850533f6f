# The C++ of our dialects, from TableGen.
set(definitions ${CMAKE_CURRENT_LIST_DIR})
list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE tablegen_includes)
function(plumb_tablegen source name)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${name}.inc)
  add_custom_command(OUTPUT ${output} DEPENDS ${definitions}/dialects.td ${definitions}/${source}.td
    COMMAND mlir-tblgen ${ARGN} ${tablegen_includes} -I${definitions} ${definitions}/${source}.td
            -o ${output})
  target_sources(plumb_compiler PRIVATE ${output})
endfunction()
foreach(part decls defs)
  plumb_tablegen(dialects attribute_${part} -gen-attrdef-${part})
  plumb_tablegen(dialects type_${part} -gen-typedef-${part} -typedefs-dialect=plumb_kernel)
  foreach(dialect tensor dispatch kernel)
    plumb_tablegen(dialects ${dialect}_${part} -gen-dialect-${part} -dialect=plumb_${dialect})
    plumb_tablegen(${dialect}/${dialect} ${dialect}_op_${part} -gen-op-${part})
  endforeach()
endforeach()

# The C side of the tensor and dispatch dialects, from a back end of our own.
add_executable(plumb-tblgen ${definitions}/../tablegen/schemas.cpp)
target_include_directories(plumb-tblgen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(plumb-tblgen PRIVATE $<TARGET_FILE:LLVMTableGen> LLVM)
set_target_properties(plumb-tblgen PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                                              COMPILE_OPTIONS -O0 LINK_OPTIONS "")
file(GLOB_RECURSE tables ${definitions}/*.td)
foreach(part kinds schemas accessors)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/op_${part}.inc)
  add_custom_command(OUTPUT ${output} DEPENDS plumb-tblgen ${tables}
    COMMAND plumb-tblgen -gen-op-${part} ${tablegen_includes} -I${definitions} ${definitions}/ops.td
            --write-if-changed -o ${output})
  target_sources(plumb_compiler PRIVATE ${output})
endforeach()
