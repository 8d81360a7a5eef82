numagrad_test(predict SOURCES predict_test.cc LINK numagrad_test_data)
add_dependencies(predict_test numagrad)
