# Gives the targets warpknit::warpknit and warpknit::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/warpknit-targets.cmake)
