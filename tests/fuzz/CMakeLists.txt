# libFuzzer targets for the parsers that are ours. Every build compiles them; with NUMAGRAD_FUZZ, under Clang and
# -fsanitize=fuzzer-no-link, they are programs. scripts/fuzz.sh builds and runs one.
option(NUMAGRAD_FUZZ "Link the fuzzers" OFF)

# numagrad_fuzzer(<name> <library>...) makes <name>_fuzzer from <name>_fuzzer.cc.
function(numagrad_fuzzer name)
  if(NUMAGRAD_FUZZ)
    add_executable(${name}_fuzzer ${name}_fuzzer.cc)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzzer OBJECT ${name}_fuzzer.cc)
    target_compile_options(${name}_fuzzer PRIVATE -O0)
  endif()
  target_link_libraries(${name}_fuzzer PRIVATE ${ARGN} fmt::fmt)
  numagrad_warnings(${name}_fuzzer)
endfunction()

numagrad_fuzzer(data_file numagrad_data)
numagrad_fuzzer(image_list numagrad_data)
numagrad_fuzzer(prototxt numagrad_config)
numagrad_fuzzer(snapshot numagrad_checkpoint)
