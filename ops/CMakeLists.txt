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

include(CheckCXXCompilerFlag)

# Only these sources use dot products, so a build with them shares its other objects.
file(GLOB dot_sources cpu/csrc/bfloat16.cpp cpu/csrc/int8.cpp)
file(GLOB sources CONFIGURE_DEPENDS cpu/csrc/*.cpp)
list(REMOVE_ITEM sources ${dot_sources})

function(configure target)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  target_compile_features(${target} PRIVATE cxx_std_17)
  target_compile_options(${target} PRIVATE
    ${ARGN} -ffp-contract=fast -fno-math-errno -fno-trapping-math -fopenmp-simd
    -Wall -Wextra -Wshadow $<$<BOOL:${SPARSELIGHT_WERROR}>:-Werror>)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(${target} PRIVATE OpenMP::OpenMP_CXX)
  endif()
  if(SPARSELIGHT_SANITIZE)
    target_compile_options(${target} PRIVATE -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_link_options(${target} PRIVATE -fsanitize=address,undefined)
  endif()
endfunction()

# One library per instruction set, so the linker can never hand the baseline an inline
# function that was compiled for a newer processor.
function(add_library_for isa base)
  add_library(${isa} MODULE $<TARGET_OBJECTS:${base}_objects> ${dot_sources})
  set_target_properties(${isa} PROPERTIES PREFIX "" OUTPUT_NAME "kernels_${isa}" SUFFIX ".so")
  configure(${isa} ${${base}_flags} ${ARGN})
  install(TARGETS ${isa} LIBRARY DESTINATION sparselight/ops/cpu)
endfunction()

macro(add_kernels isa)
  set(${isa}_flags ${ARGN})
  add_library(${isa}_objects OBJECT ${sources})
  configure(${isa}_objects ${ARGN})
  add_library_for(${isa} ${isa})
endmacro()

# A compiler that is too old for the first flag leaves this build out, and its base then serves.
function(add_extension isa base flag)
  check_cxx_compiler_flag(${flag} compiles_${isa})
  if(compiles_${isa})
    add_library_for(${isa} ${base} ${flag} ${ARGN})
  endif()
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  add_kernels(neon)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    add_extension(neon_dot neon -march=armv8.2-a+dotprod)
  endif()
else()
  add_kernels(baseline)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_kernels(avx2 -mavx2 -mfma)
  add_extension(avx2_vnni avx2 -mavxvnni)
  add_kernels(avx512 -mavx512f -mavx512vl -mavx512dq -mavx512bw -mfma -mprefer-vector-width=512)
  add_extension(avx512_vnni avx512 -mavx512vnni)
  add_extension(avx512_bf16 avx512 -mavx512bf16 -mavx512vnni)
endif()
