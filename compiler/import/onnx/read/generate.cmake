# The C form of ONNX's schema.
include(${PROJECT_SOURCE_DIR}/third_party/onnx.cmake)
set(onnx_schema ${CMAKE_CURRENT_BINARY_DIR}/onnx.pb-c)
add_custom_command(
  OUTPUT ${onnx_schema}.c ${onnx_schema}.h
  COMMAND ${PLUMB_PROTOC_C} --c_out=${CMAKE_CURRENT_BINARY_DIR} -I${PLUMB_ONNX_SCHEMA} onnx.proto
  DEPENDS ${PLUMB_ONNX_SCHEMA}/onnx.proto)
target_sources(plumb_compiler PRIVATE ${onnx_schema}.c ${onnx_schema}.h)
target_include_directories(plumb_compiler SYSTEM PRIVATE ${PLUMB_PROTOBUF_C_INCLUDE})
target_link_libraries(plumb_compiler PUBLIC ${protobuf_c})
