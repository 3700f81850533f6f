# plumb_add_model(NAME MODEL [OUTPUT file] [FLAGS flag...] [DEPENDS file...])
#
# Adds the target NAME, which compiles MODEL during the build, and again whenever the model, the
# FLAGS of plumb-compile, the compiler or one of DEPENDS has changed. The module is NAME.plumb in the
# current build folder, or OUTPUT, and NAME_MODULE is set to its path.
#
# PLUMB_COMPILE names the plumb-compile to use. By default it is that of the same installation, or,
# if that has none or is for another machine, the one on the PATH.
function(plumb_add_model name model)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" OUTPUT "FLAGS;DEPENDS")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "plumb_add_model does not take ${arg_UNPARSED_ARGUMENTS}; flags follow FLAGS.")
  endif()
  if(NOT arg_OUTPUT)
    set(arg_OUTPUT ${name}.plumb)
  endif()
  get_filename_component(model "${model}" ABSOLUTE)
  get_filename_component(module "${arg_OUTPUT}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
  get_filename_component(folder "${module}" DIRECTORY)
  _plumb_find_compile(compile)
  add_custom_command(OUTPUT "${module}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
    COMMAND "${compile}" "${model}" ${arg_FLAGS} -o "${module}"
    DEPENDS "${model}" "${compile}" ${arg_DEPENDS}
    COMMENT "Compiling the model ${name}" VERBATIM)
  add_custom_target(${name} ALL DEPENDS "${module}")
  set(${name}_MODULE "${module}" PARENT_SCOPE)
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
