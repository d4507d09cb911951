cmake_minimum_required(VERSION 3.18)
project(sparselight LANGUAGES CXX)

option(SPARSELIGHT_WERROR "Treat compiler warnings as errors" OFF)
option(SPARSELIGHT_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR "sparselight's kernels use vector extensions: build with GCC or Clang")
endif()
find_package(OpenMP COMPONENTS CXX)
if(NOT OpenMP_CXX_FOUND)
  message(WARNING "OpenMP was not found: sparselight's kernels will run on one thread")
endif()

file(GLOB sources CONFIGURE_DEPENDS cpu/csrc/*.cpp)

# One library per instruction set, so the linker can never hand the baseline an inline
# function that was compiled for a newer processor.
function(add_kernels isa)
  add_library(${isa} MODULE ${sources})
  set_target_properties(${isa} PROPERTIES
    PREFIX "" OUTPUT_NAME "kernels_${isa}" SUFFIX ".so" CXX_VISIBILITY_PRESET hidden)
  target_compile_features(${isa} PRIVATE cxx_std_17)
  target_compile_options(${isa} PRIVATE
    ${ARGN} -ffp-contract=fast -fno-math-errno -fno-trapping-math -fopenmp-simd
    -Wall -Wextra -Wshadow $<$<BOOL:${SPARSELIGHT_WERROR}>:-Werror>)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(${isa} PRIVATE OpenMP::OpenMP_CXX)
  endif()
  if(SPARSELIGHT_SANITIZE)
    target_compile_options(${isa} PRIVATE -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_link_options(${isa} PRIVATE -fsanitize=address,undefined)
  endif()
  install(TARGETS ${isa} LIBRARY DESTINATION sparselight/ops/cpu)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  add_kernels(neon)
else()
  add_kernels(baseline)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_kernels(avx2 -mavx2 -mfma)
  add_kernels(avx512 -mavx512f -mavx512vl -mavx512dq -mavx512bw -mfma -mprefer-vector-width=512)
endif()
