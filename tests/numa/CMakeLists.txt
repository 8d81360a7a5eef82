find_package(OpenMP REQUIRED COMPONENTS CXX)

numagrad_test(numa SOURCES teams_test.cc LINK numagrad_numa OpenMP::OpenMP_CXX)
