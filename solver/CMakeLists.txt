find_path(XSMM_INCLUDE_DIR libxsmm.h REQUIRED)
find_library(XSMM_LIBRARY xsmm REQUIRED)
find_library(XSMM_NOBLAS_LIBRARY xsmmnoblas REQUIRED)
find_package(Threads REQUIRED)

numagrad_library(solver
  SOURCES driver.cc operators.cc shard_plan.cc shards.cc solver_config.cc solver_node.cc validate.cc
          kernels/avx2.cc kernels/avx512.cc kernels/portable.cc
          kernels/convert.cc kernels/kernels.cc kernels/stretch.cc
          rules/table.cc schedule/schedule.cc simd/float_mode.cc simd/isa.cc
  PUBLIC numagrad_numa
  PRIVATE ${XSMM_LIBRARY} ${XSMM_NOBLAS_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(numagrad_solver SYSTEM PRIVATE ${XSMM_INCLUDE_DIR})

# Without fused multiply-add, every instruction set and precision rounds alike.
target_compile_options(numagrad_solver PRIVATE -ffp-contract=off)

# The loops keep their vectors in registers only if optimized, and if no sanitizer tracks each temporary.
set(loop_options -O2 -fno-sanitize-address-use-after-scope -fno-sanitize=null,alignment,pointer-overflow,object-size)
set_source_files_properties(kernels/portable.cc PROPERTIES COMPILE_OPTIONS "${loop_options}")
set_source_files_properties(kernels/avx2.cc PROPERTIES COMPILE_OPTIONS "${loop_options};-mavx2")
# libxsmm's intrinsics are inlined only with FMA and AVX512CD on.
set_source_files_properties(kernels/avx512.cc PROPERTIES COMPILE_OPTIONS
                            "${loop_options};-mfma;-mavx512f;-mavx512cd;-mavx512bw;-mavx512dq;-mavx512vl")
set_source_files_properties(kernels/portable.cc kernels/avx2.cc kernels/avx512.cc simd/float_mode.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# What `numagrad bench` and the programs in bench/ measure with.
numagrad_library(bench
  SOURCES bench/plain_loops.cc bench/step_bench.cc bench/timing.cc bench/workload.cc
  PUBLIC numagrad_solver)
