# `cmake --install`: the libraries, the header and the program, for find_package(warpknit) and pkg-config. The
# installed tree may be moved.
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
# One path serves before and after installing. CMake would make room for a change with empty entries, and those
# mean the current folder.
set_target_properties(warpknit_program PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/${lib_from_bin}"
                                                  BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS warpknit_program)
install(FILES include/warpknit.h TYPE INCLUDE)
if(SKBUILD)
  # A wheel holds no links, so there the library has only the name that programs ask for.
  set_target_properties(warpknit PROPERTIES VERSION ${soname_version})
  install(TARGETS warpknit LIBRARY NAMELINK_SKIP)
  return()
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/warpknit)
set_target_properties(warpknit_static PROPERTIES EXPORT_NAME static)
install(TARGETS warpknit warpknit_static EXPORT targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT targets FILE warpknit-targets.cmake NAMESPACE warpknit:: DESTINATION ${package_folder})
write_basic_package_version_file(warpknit-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/warpknit-config.cmake ${PROJECT_BINARY_DIR}/warpknit-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/warpknit.pc.in warpknit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/warpknit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
