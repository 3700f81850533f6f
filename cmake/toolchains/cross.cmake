# What every cross-build shares. Modules are compiled on the host, so the compiler is left out.
set(PLUMB_BUILD_COMPILER OFF CACHE BOOL "")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
