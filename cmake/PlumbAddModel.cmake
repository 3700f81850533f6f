# plumb_add_model(NAME MODEL [EMIT form] [OUTPUT file] [FLAGS flag...] [DEPENDS file...])
#
# Adds the target NAME, which compiles MODEL during the build, and again whenever the model, the
# FLAGS of plumb-compile, the compiler or one of DEPENDS has changed.
#
#   EMIT         the target                                   NAME_MODULE is set to
#   module       builds NAME.plumb                            the module's path
#   object       is a library that defines NAME_kernels       the same
#   standalone   is a library that brings the header NAME.h
#
# OUTPUT is the module or the object file, instead of NAME.plumb or NAME.o in the build folder.
# PLUMB_COMPILE names the plumb-compile to use. By default it is that of the same installation, or,
# if that has none or is for another machine, the one on the PATH.
function(plumb_add_model name model)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "EMIT;OUTPUT" "FLAGS;DEPENDS")
  if(arg_UNPARSED_ARGUMENTS OR NOT "${arg_EMIT}" MATCHES "^(module|object|standalone)?$")
    message(FATAL_ERROR "plumb_add_model takes NAME MODEL [EMIT module|object|standalone] "
                        "[OUTPUT file] [FLAGS flag...] [DEPENDS file...].")
  endif()
  get_filename_component(model "${model}" ABSOLUTE)
  _plumb_find_compile(compile)
  _plumb_model_files(output companion ${name} "${arg_EMIT}" "${arg_OUTPUT}")
  get_filename_component(folder "${output}" DIRECTORY)
  file(MAKE_DIRECTORY "${folder}")
  if(companion)
    string(MAKE_C_IDENTIFIER ${name} symbol)
    list(PREPEND arg_FLAGS --emit=${arg_EMIT} --name=${symbol})
    add_library(${name} STATIC "${output}" "${companion}")
    set_source_files_properties("${output}" PROPERTIES EXTERNAL_OBJECT ON)
    get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
    list(FILTER languages INCLUDE REGEX "^(C|CXX)$")
    list(GET languages 0 language)  # An archive of no source has none, and CMake wants one.
    set_target_properties(${name} PROPERTIES LINKER_LANGUAGE ${language})
    target_include_directories(${name} INTERFACE "${folder}")
  else()
    add_custom_target(${name} ALL DEPENDS "${output}")
    set(${name}_MODULE "${output}" PARENT_SCOPE)
  endif()
  if(companion MATCHES "[.]plumb$")
    set(${name}_MODULE "${companion}" PARENT_SCOPE)
  endif()
  add_custom_command(OUTPUT "${output}" ${companion}
    COMMAND "${compile}" "${model}" ${arg_FLAGS} -o "${output}"
    DEPENDS "${model}" "${compile}" ${arg_DEPENDS}
    COMMENT "Compiling the model ${name}" VERBATIM)
endfunction()

# The file that plumb-compile is told to write, and the one that it puts beside an object file.
function(_plumb_model_files output companion name emit path)
  set(beside_object .plumb)
  set(beside_standalone .h)
  if(NOT path AND beside_${emit})
    set(path ${name}.o)
  elseif(NOT path)
    set(path ${name}.plumb)
  endif()
  get_filename_component(path "${path}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
  set(${output} "${path}" PARENT_SCOPE)
  set(${companion} "" PARENT_SCOPE)
  if(beside_${emit})
    string(REGEX REPLACE "[.][^./]*$" "" stem "${path}")
    set(${companion} "${stem}${beside_${emit}}" PARENT_SCOPE)
  endif()
endfunction()

function(_plumb_find_compile result)
  if(NOT PLUMB_COMPILE AND TARGET Plumb::compile AND NOT CMAKE_CROSSCOMPILING)
    set(${result} $<TARGET_FILE:Plumb::compile> PARENT_SCOPE)
    return()
  endif()
  find_program(PLUMB_COMPILE plumb-compile NO_CMAKE_FIND_ROOT_PATH)
  if(NOT PLUMB_COMPILE)
    message(FATAL_ERROR "plumb_add_model needs plumb-compile: install Plumb's compiler, or set PLUMB_COMPILE.")
  endif()
  set(${result} "${PLUMB_COMPILE}" PARENT_SCOPE)
endfunction()
