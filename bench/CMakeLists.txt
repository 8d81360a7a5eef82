add_executable(solver_bench solver_bench.cc)
target_link_libraries(solver_bench PRIVATE numagrad_bench fmt::fmt)
numagrad_warnings(solver_bench)
