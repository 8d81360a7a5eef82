find_path(XSMM_INCLUDE_DIR libxsmm.h REQUIRED)
find_library(XSMM_LIBRARY xsmm REQUIRED)
find_library(XSMM_NOBLAS_LIBRARY xsmmnoblas REQUIRED)
find_package(Threads REQUIRED)

numagrad_library(solver
  SOURCES rules/table.cc schedule/schedule.cc simd/isa.cc solver_config.cc validate.cc
  PRIVATE ${XSMM_LIBRARY} ${XSMM_NOBLAS_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(numagrad_solver SYSTEM PRIVATE ${XSMM_INCLUDE_DIR})
