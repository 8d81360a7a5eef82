# The linker keeps one copy of each inline function. If an object built for AVX offered one, a CPU without AVX
# could end up running it. So such an object may define no function for others, only its table of kernels.

list(FILTER OBJECTS INCLUDE REGEX "/avx[0-9]+\\.cc\\.o$")
execute_process(COMMAND ${NM} --extern-only --defined-only --demangle ${OBJECTS}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
if(NOT symbols MATCHES "kAvx2Kernels" OR NOT symbols MATCHES "kAvx512Kernels")
  message(FATAL_ERROR "These are not the kernels' objects: ${OBJECTS}")
endif()
string(REGEX MATCHALL " [TW] [^\n]*" functions "${symbols}")
if(functions)
  message(FATAL_ERROR "Code built for AVX is visible to the linker: ${functions}")
endif()
