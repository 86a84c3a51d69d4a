# The stand-ins for the CUDA driver and NVRTC; see docs/simulator.md.
include(CheckCCompilerFlag)

foreach(part driver nvrtc)
  file(GLOB sources CONFIGURE_DEPENDS ${part}/*.c)
  add_library(warpknit_sim_${part} SHARED ${sources})
  target_include_directories(warpknit_sim_${part} PRIVATE . ../../include ../../kernels ../../src)
  # The real driver may be in the same process, with the same names.
  target_link_options(warpknit_sim_${part} PRIVATE -Wl,-Bsymbolic)
endforeach()

file(GLOB engine CONFIGURE_DEPENDS engine/*.c)
target_sources(warpknit_sim_driver PRIVATE ${engine})
target_link_libraries(warpknit_sim_driver PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
# Fast in every kind of build. Sanitizers and shadow stacks cannot follow a fiber's switch.
target_compile_options(warpknit_sim_driver PRIVATE -O3 -fno-strict-aliasing -fno-sanitize=all -fcf-protection=none)

# Where the compiler can, a kernel's variables start as garbage, as registers do, and keep their places.
set(kernel_flags "")
foreach(flag -ftrivial-auto-var-init=pattern -fstack-reuse=none "-mllvm -no-stack-coloring")
  string(MAKE_C_IDENTIFIER "has${flag}" known)
  check_c_compiler_flag("${flag}" ${known})
  if(${known})
    string(REPLACE " " "\",\"" flag "${flag}")
    string(APPEND kernel_flags "\"${flag}\",")
  endif()
endforeach()
target_compile_definitions(
  warpknit_sim_nvrtc PRIVATE SIM_COMPILER="${CMAKE_C_COMPILER}" SIM_COMPILER_FLAGS=${kernel_flags}
                             SIM_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
