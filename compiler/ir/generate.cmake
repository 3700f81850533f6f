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
  foreach(dialect tensor dispatch kernel)
    plumb_tablegen(dialects ${dialect}_${part} -gen-dialect-${part} -dialect=plumb_${dialect})
    plumb_tablegen(${dialect} ${dialect}_op_${part} -gen-op-${part})
  endforeach()
endforeach()
