// Number types, vectors and thread numbering.
//
// The compiler's command line defines THREADS, and the fields of `Variant` in variants.py.
// A kernel takes one struct whose fields are all 8 bytes, so the launcher needs no padding rules.
#pragma once

#include <ptx.cuh>

using int64 = long long;
using uint64 = unsigned long long;

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0u;
constexpr int CHUNK_BYTES = 16;  // the widest load

struct float16 {
  unsigned short bits;

  float16() = default;
  DEVICE explicit float16(float value) : bits(ptx::to_f16(value)) {}
  DEVICE explicit operator float() const { return ptx::from_f16(bits); }
};

struct bfloat16 {
  unsigned short bits;

  bfloat16() = default;
  // Rounds to nearest even in integers, since Turing has no instruction for it.
  DEVICE explicit bfloat16(float value) {
    const unsigned word = __float_as_uint(value);
    bits = value != value ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
  }
  DEVICE explicit operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

using float32 = float;
using float64 = double;

template <class T>
struct Widened {
  using Type = float;
};
template <>
struct Widened<double> {
  using Type = double;
};

template <class A, class B>
constexpr bool IS_SAME = false;
template <class A>
constexpr bool IS_SAME<A, A> = true;

using Element = ELEMENT;              // of features in memory
using Wide = Widened<Element>::Type;  // of sums

constexpr int CHUNK = CHUNK_BYTES / sizeof(Element);

template <class T, int N>
struct alignas(sizeof(T) * N < CHUNK_BYTES ? sizeof(T) * N : CHUNK_BYTES) Packed {
  T values[N];
};

// Reads N aligned values with the widest loads, and converts them.
template <int N, class To, class From>
DEVICE void load(To* values, const From* source) {
  const Packed<From, N> packed = *reinterpret_cast<const Packed<From, N>*>(source);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    values[i] = To(packed.values[i]);
  }
}

template <int N, class To, class From>
DEVICE void store(To* target, const From* values) {
  Packed<To, N> packed;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    packed.values[i] = To(values[i]);
  }
  *reinterpret_cast<Packed<To, N>*>(target) = packed;
}

template <class T>
DEVICE constexpr T least(T a, T b) {
  return a < b ? a : b;
}

template <class T>
DEVICE constexpr T divide_up(T count, T size) {
  return (count + size - 1) / size;
}

// Takes the lowest digit off a number in mixed radix. Grids have one axis, since only that is long.
template <class T>
DEVICE T take_digit(T& number, int64 radix) {
  const T digit = number % T(radix);
  number /= T(radix);
  return digit;
}

DEVICE int64 thread_number() { return int64(blockIdx.x) * THREADS + threadIdx.x; }
