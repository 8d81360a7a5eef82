find_package(nlohmann_json REQUIRED)

numagrad_library(tune
  SOURCES tuning.cc
  PUBLIC numagrad_numa $<TARGET_NAME_IF_EXISTS:numagrad_solver>
  PRIVATE nlohmann_json::nlohmann_json)
