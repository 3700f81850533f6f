# What `cmake --install` installs, in four components, each of which is also a Debian package.
# Nothing installed names the checkout or the prefix, so an installation can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Plumb)

# The target plumb_installed builds all of it.
add_custom_target(plumb_installed)
add_dependencies(plumb_installed plumb_all_tools plumb_runtime plumb_runtime_shared)

# A component's targets are exported apart, because the others may not be installed.
function(plumb_export component)
  install(EXPORT ${component} FILE Plumb-${component}-targets.cmake NAMESPACE Plumb::
          DESTINATION ${package_folder} COMPONENT ${component})
endfunction()

install(TARGETS plumb_runtime_shared plumb_runtime EXPORT development
        LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
        RUNTIME COMPONENT runtime
        ARCHIVE COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY runtime/include/ TYPE INCLUDE COMPONENT development)
plumb_export(development)

configure_package_config_file(cmake/PlumbConfig.cmake.in package/PlumbConfig.cmake
                              INSTALL_DESTINATION ${package_folder})
# The interfaces only grow.
write_basic_package_version_file(package/PlumbConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/PlumbConfig.cmake
              ${PROJECT_BINARY_DIR}/package/PlumbConfigVersion.cmake cmake/PlumbAddModel.cmake
        DESTINATION ${package_folder} COMPONENT development)

file(RELATIVE_PATH libdir_to_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(system_libraries ${CMAKE_DL_LIBS} ${CMAKE_THREAD_LIBS_INIT})
list(TRANSFORM system_libraries PREPEND -l REGEX "^[^-]")
list(JOIN system_libraries " " system_libraries)
configure_file(cmake/plumb-runtime.pc.in package/plumb-runtime.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/plumb-runtime.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT development)

install(TARGETS ${plumb_runtime_tools} COMPONENT tools)

if(PLUMB_BUILD_COMPILER)
  add_dependencies(plumb_installed plumb_compiler_shared)
  if(PLUMB_SELF_CONTAINED)
    file(RELATIVE_PATH bindir_to_libdir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_target_properties(${plumb_compiler_tools} PROPERTIES INSTALL_RPATH $ORIGIN/${bindir_to_libdir})
    install(DIRECTORY ${plumb_licenses}/ DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/plumb-compiler/third_party
            COMPONENT compiler)
  else()
    # Distributions keep libMLIR where the loader does not look.
    set_target_properties(${plumb_compiler_tools} plumb_compiler_shared
                          PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
  set_target_properties(plumb_compiler_shared PROPERTIES INSTALL_RPATH $<IF:$<BOOL:${APPLE}>,@loader_path,$ORIGIN>)
  install(TARGETS plumb_compiler_shared plumb-compile EXPORT compiler COMPONENT compiler
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(TARGETS plumb-diagnose plumb-opt COMPONENT compiler)
  install(PROGRAMS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/plumb-golden-dir TYPE BIN COMPONENT compiler)
  install(DIRECTORY compiler/include/ TYPE INCLUDE COMPONENT compiler)
  plumb_export(compiler)
endif()

if(SKBUILD)
  include(cmake/Wheel.cmake)
endif()
include(cmake/Debian.cmake)
