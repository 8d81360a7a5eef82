# find_package(numagrad) gives numagrad::numagrad: the solver's C API, for C and C++.
include("${CMAKE_CURRENT_LIST_DIR}/numagradTargets.cmake")
