numagrad_test(checkpoint
  SOURCES snapshot_test.cc weights_test.cc
  LINK numagrad_checkpoint numagrad_data numagrad_proto)

# These run the trainer itself.
numagrad_test(resume
  SOURCES failure_test.cc resume_test.cc signal_test.cc training_folder.cc
  LINK numagrad_test_data)
add_dependencies(resume_test numagrad)
