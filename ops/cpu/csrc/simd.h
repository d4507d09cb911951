// Vectors of the width that this build's instruction set has.
#pragma once

#include <type_traits>

#include "runtime.h"

// A loop over an accumulator array must unroll fully, or the array lives on the stack.
#define SL_UNROLL _Pragma("GCC unroll 32")
#define SL_INLINE __attribute__((always_inline)) inline
#define SL_SIMD _Pragma("omp simd")

namespace sl {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
constexpr int kVectorRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
constexpr int kVectorRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16;
constexpr int kVectorRegisters = 32;
#else
constexpr int kVectorBytes = 16;
constexpr int kVectorRegisters = 16;
#endif

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
};

template <class T>
using Vector = typename VectorOf<T>::type;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
inline Vector<T> load(const T* from) {
  Vector<T> vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T>
inline void store(T* to, Vector<T> vector) {
  std::memcpy(to, &vector, sizeof vector);
}

// Starts to load Vectors vectors: with Locality 3 into the first-level cache, with 2 the second.
template <int Vectors, int Locality = 3>
SL_INLINE void prefetch(const void* start) {
  SL_UNROLL
  for (int64_t byte = 0; byte < Vectors * kVectorBytes; byte += kCacheLine) {
    __builtin_prefetch(static_cast<const char*>(start) + byte, 0, Locality);
  }
}

// Calls `body` with `value`, which lies in [1, Most], as a compile-time constant.
template <int Most, class Body>
inline void with_constant(int64_t value, Body body) {
  if constexpr (Most > 1) {
    if (value < Most) {
      return with_constant<Most - 1>(value, body);
    }
  }
  body(std::integral_constant<int, Most>{});
}

}  // namespace sl
