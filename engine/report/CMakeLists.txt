numagrad_library(report SOURCES console.cc progress.cc)
