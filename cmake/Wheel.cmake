# A wheel's content: the install component `python`, which only scikit-build-core asks for.
set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS plumb_python DESTINATION plumb ${in_wheel})
install(TARGETS ${plumb_runtime_tools} DESTINATION ${SKBUILD_SCRIPTS_DIR} ${in_wheel})
# It is a module with an entry point, since pip's first line for a script breaks on a space in a path.
install(FILES scripts/golden_dir.py RENAME _golden_dir.py DESTINATION plumb ${in_wheel})
if(NOT PLUMB_BUILD_COMPILER)
  return()
endif()
install(TARGETS plumb_python_hash DESTINATION plumb ${in_wheel})
install(TARGETS ${plumb_compiler_tools} DESTINATION plumb/bin ${in_wheel})

if(PLUMB_SELF_CONTAINED)
  # A wheel has no symbolic links, so each library is one file, of the name that the loader seeks.
  set(libraries plumb/bin/${bindir_to_libdir})
  cmake_path(NORMAL_PATH libraries)
  foreach(library plumb_compiler_shared plumb_runtime_shared)
    install(TARGETS ${library} LIBRARY DESTINATION ${libraries} NAMELINK_SKIP ${in_wheel})
    install(CODE "set(folder \"\${CMAKE_INSTALL_PREFIX}/${libraries}\")
                  file(RENAME \"\${folder}/$<TARGET_FILE_NAME:${library}>\"
                              \"\${folder}/$<TARGET_SONAME_FILE_NAME:${library}>\")" ${in_wheel})
  endforeach()
  install(DIRECTORY ${plumb_licenses}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses/third_party ${in_wheel})
endif()
