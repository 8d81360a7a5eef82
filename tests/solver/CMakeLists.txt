# Optimized, unlike the tests: it makes and compares all of their numbers.
numagrad_library(solver_rig SOURCES rig.cc PUBLIC numagrad_solver GTest::gtest)

numagrad_test(solver
  SOURCES reference_test.cc
  LINK numagrad_solver_rig)
