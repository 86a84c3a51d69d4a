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

# Gives the kernels' compiler these flags, if it takes them all.
set(kernel_flags "")
macro(try_kernel_flags)
  string(JOIN " " flags ${ARGN})
  string(MD5 digest "${flags}")
  check_c_compiler_flag("${flags}" takes_${digest})
  if(takes_${digest})
    string(REPLACE " " "\",\"" flags "${flags}")
    string(APPEND kernel_flags "\"${flags}\",")
  endif()
endmacro()

# A kernel's variables start as garbage, as registers do, and keep their places.
try_kernel_flags(-ftrivial-auto-var-init=pattern)
try_kernel_flags(-fstack-reuse=none)
try_kernel_flags(-mllvm -no-stack-coloring)

# A kernel takes far longer to build than to run. Of GCC's -O1, only inlining and the folding of constants earn
# their time, by leaving less code; without them, as at -O0, the build is slower again.
try_kernel_flags(
  -fno-asynchronous-unwind-tables -fno-cprop-registers -fno-dce -fno-dse -fno-forward-propagate
  -fno-guess-branch-probability -fno-if-conversion -fno-if-conversion2 -fno-ipa-modref -fno-ipa-pure-const
  -fno-move-loop-invariants -fno-reorder-blocks -fno-shrink-wrap -fno-split-wide-types -fno-ssa-backprop
  -fno-ssa-phiopt -fno-thread-jumps -fno-tree-bit-ccp -fno-tree-ch -fno-tree-coalesce-vars -fno-tree-copy-prop
  -fno-tree-dominator-opts -fno-tree-dse -fno-tree-forwprop -fno-tree-fre -fno-tree-loop-optimize -fno-tree-pta
  -fno-tree-reassoc -fno-tree-sink -fno-tree-slsr -fno-use-linker-plugin -ftrack-macro-expansion=0
  -fdisable-rtl-combine -fdisable-rtl-cse1 -fdisable-rtl-postreload -fira-region=one
  --param=ira-max-conflict-table-size=0 --param=tsan-instrument-func-entry-exit=0)

target_compile_definitions(
  warpknit_sim_nvrtc PRIVATE SIM_COMPILER="${CMAKE_C_COMPILER}" SIM_COMPILER_FLAGS=${kernel_flags}
                             SIM_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
