add_executable(minimize minimize.cc)
target_link_libraries(minimize PRIVATE numagrad_solver)
numagrad_warnings(minimize)
add_test(NAME example_minimize COMMAND minimize)
