# What every target of the project shares.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Only when we are the whole build: a parent project chooses its own tools.
if(PROJECT_IS_TOP_LEVEL)
  # By name, not by path: conda's oneDNN brings a newer libgomp, which is meant to take its place at run time.
  set(OpenMP_gomp_LIBRARY gomp)
  find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    unset(CMAKE_CXX_COMPILER_LAUNCHER CACHE)
  endif()
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=mold NUMAGRAD_HAVE_MOLD)
  if(NUMAGRAD_HAVE_MOLD)
    add_link_options(-fuse-ld=mold)
  endif()
endif()

function(numagrad_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers
                         $<$<BOOL:${NUMAGRAD_WERROR}>:-Werror>)
endfunction()

# numagrad_library(<name> SOURCES ... [PUBLIC ...] [PRIVATE ...]) makes the static library numagrad_<name>.
function(numagrad_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(numagrad_${name} STATIC ${ARG_SOURCES})
  target_include_directories(numagrad_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(numagrad_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE} fmt::fmt)
  numagrad_warnings(numagrad_${name})
endfunction()
