find_package(GTest REQUIRED)

set(NUMAGRAD_SHARED_DIR "${PROJECT_SOURCE_DIR}/../shared" CACHE PATH
    "Public test files; the tests that read them skip where it is absent")

numagrad_library(test_support SOURCES support/files.cc support/process.cc
                 PUBLIC GTest::gmock GTest::gtest fmt::fmt)
target_compile_definitions(numagrad_test_support PRIVATE NUMAGRAD_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  NUMAGRAD_SHARED_DIR="${NUMAGRAD_SHARED_DIR}" NUMAGRAD_PROGRAM="${PROJECT_BINARY_DIR}/numagrad")

# numagrad_test(<name> SOURCES ... LINK ...) makes the program <name>_test and registers it.
function(numagrad_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${ARG_LINK} numagrad_test_support GTest::gtest_main)
  # Optimizing test code triples its build time; what it measures is in the libraries.
  target_compile_options(${name}_test PRIVATE -O0)
  numagrad_warnings(${name}_test)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
endfunction()

add_subdirectory(numa)
add_subdirectory(solver)
add_subdirectory(capi)
if(NUMAGRAD_ENGINE)
  add_subdirectory(config)
  add_subdirectory(data)
  add_subdirectory(net)
  add_subdirectory(checkpoint)
  add_subdirectory(cli)
  add_subdirectory(comm)
  add_subdirectory(report)
  add_subdirectory(export)
  add_subdirectory(tune)
  add_subdirectory(fuzz)
  add_subdirectory(rigs)
endif()
