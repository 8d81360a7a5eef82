# scripts/test_rigs.sh runs this folder's scripts in emulators. These tests need none.
find_package(nlohmann_json REQUIRED)

add_executable(refuse_memory_policy refuse_memory_policy.cc)
numagrad_warnings(refuse_memory_policy)

numagrad_test(machine SOURCES machine_test.cc LINK nlohmann_json::nlohmann_json)
target_compile_definitions(machine_test PRIVATE REFUSE_MEMORY_POLICY="$<TARGET_FILE:refuse_memory_policy>")
add_dependencies(machine_test numagrad refuse_memory_policy)
