add_subdirectory(config)
add_subdirectory(data)
add_subdirectory(kernels)
add_subdirectory(layers)
add_subdirectory(net)
add_subdirectory(checkpoint)
add_subdirectory(comm)

numagrad_library(engine
  SOURCES lone_net.cc ml_engine.cc run_graphs.cc training_loop.cc updater.cc
  PUBLIC numagrad_comm numagrad_net numagrad_solver
  PRIVATE numagrad_data)

add_subdirectory(report)
add_subdirectory(predict)
add_subdirectory(export)
add_subdirectory(tune)
add_subdirectory(cli)
