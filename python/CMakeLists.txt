# The Python package. pip builds it through scikit-build-core; with -DWARPKNIT_PYTHON=ON it is also laid out in
# the build folder, under python/, where it runs without being installed.
enable_language(CXX)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# nanobind's own sources are not held to our warnings.
get_directory_property(options COMPILE_OPTIONS)
set(warnings ${options})
list(FILTER warnings INCLUDE REGEX "^-W")
list(FILTER options EXCLUDE REGEX "^-W")
set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}")

file(GLOB sources CONFIGURE_DEPENDS binding/*.cpp)
nanobind_add_module(warpknit_core STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NB_DOMAIN warpknit ${sources})
target_compile_options(warpknit_core PRIVATE ${warnings})
target_link_libraries(warpknit_core PRIVATE warpknit)
set(package ${CMAKE_CURRENT_BINARY_DIR}/warpknit)
set_target_properties(warpknit_core PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
                                               INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")

if(SKBUILD)
  install(TARGETS warpknit_core LIBRARY DESTINATION .)
else()
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/warpknit warpknit/*.py* warpknit/torch)
  file(MAKE_DIRECTORY ${package})
  foreach(entry ${entries})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/warpknit/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()
endif()
