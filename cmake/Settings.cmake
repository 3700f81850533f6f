# Language level, warnings, sanitizers and output folders, for every target.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Assertions guard against our own bugs, and a wrong answer is worse than their cost.
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# The runtime and the tools each have a version of their system layer under this name.
if(WIN32)
  set(PLUMB_SYSTEM windows)
else()
  set(PLUMB_SYSTEM posix)
endif()

add_compile_definitions(PLUMB_VERSION="${PROJECT_VERSION}")
# On these systems a file's size and offsets would otherwise have 32 bits.
if(WIN32 OR CMAKE_SIZEOF_VOID_P EQUAL 4)
  add_compile_definitions(_FILE_OFFSET_BITS=64)
endif()
if(CMAKE_C_COMPILER_ID MATCHES "Clang|GNU")
  # Contraction is off so that folded constants do not depend on the C compiler.
  set(plumb_c_flags -Wall -Wextra -Wshadow -Wstrict-prototypes -Wno-missing-field-initializers
                    -ffp-contract=off $<$<BOOL:${PLUMB_WERROR}>:-Werror>)
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:${plumb_c_flags}>")
endif()
if(PLUMB_SANITIZE)
  add_compile_options(-g -fsanitize=${PLUMB_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${PLUMB_SANITIZE})
endif()
if(PLUMB_BUILD_TESTS)
  enable_testing()
endif()

# Sets `result` to the names of the functions and arrays that the further arguments, which are
# headers, declare on lines that begin with `marker`.
function(plumb_marked_names result marker)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(names "")
  foreach(header ${ARGN})
    file(READ ${header} text)
    string(REGEX MATCHALL "\n${marker} [^([]*" declarations "${text}")
    list(APPEND names ${declarations})
  endforeach()
  list(TRANSFORM names REPLACE "^.*[ *\n]" "")
  set(${result} ${names} PARENT_SCOPE)
endfunction()

# Sets `result` to the names of the functions that the public headers in `folder` declare.
function(plumb_public_functions result folder)
  file(GLOB headers ${folder}/plumb/*.h)
  plumb_marked_names(names PLUMB_API ${headers})
  set(${result} ${names} PARENT_SCOPE)
endfunction()
