# Debian packages of the install components: run `cpack` in the build folder.
set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Plumb maintainers" CACHE STRING "The Debian packages' maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${PROJECT_DESCRIPTION})
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
# The system's packages are found from the binaries, so only ours are listed below.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

macro(plumb_package component name section description)
  string(TOUPPER ${component} key)
  list(APPEND CPACK_COMPONENTS_ALL ${component})
  set(CPACK_DEBIAN_${key}_PACKAGE_NAME ${name})
  set(CPACK_DEBIAN_${key}_PACKAGE_SECTION ${section})
  set(CPACK_DEBIAN_${key}_DESCRIPTION ${description})
  set(ours ${ARGN})
  list(TRANSFORM ours APPEND " (= ${PROJECT_VERSION})")
  list(JOIN ours ", " CPACK_DEBIAN_${key}_PACKAGE_DEPENDS)
  install(FILES LICENSE RENAME copyright DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/${name}
          COMPONENT ${component})
endmacro()

plumb_package(runtime libplumb-runtime0 libs "The library that runs compiled modules.")
plumb_package(development libplumb-runtime-dev libdevel
              "The runtime's header and static library, with files for CMake and pkg-config."
              libplumb-runtime0)
plumb_package(tools plumb-tools science "Tools that run, time and inspect compiled modules.")
if(PLUMB_BUILD_COMPILER)
  plumb_package(compiler plumb-compiler devel
                "plumb-compile, plumb-diagnose, plumb-golden-dir, plumb-opt, and the compiler as a library."
                libplumb-runtime0 libplumb-runtime-dev plumb-tools)
endif()
include(CPack)
