// Sums of byte products in each 32-bit lane, by the best instructions that this build has.
//
// Without a dot product, the products of two words are first summed in 16 bits, four to a sum.
// int8_weight.py rounds the weights so that no such sum can saturate, whatever the values. So all
// processors give the same, exact sums.
#pragma once

#include "simd.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace sl {

using Words = Vector<int32_t>;

// Arm multiplies signed bytes with each other, and x86 unsigned ones with signed ones.
#if defined(__ARM_FEATURE_DOTPROD)
constexpr bool kTakesSignedBytes = true;
#else
constexpr bool kTakesSignedBytes = false;
#endif

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD)

constexpr int kStepWords = 1;
constexpr int kSpareRegisters = 1;  // beside the sums and the weights

// Adds to each lane of `sums` the products of its bytes in `values` and in `weights`.
SL_INLINE Words add_byte_products(Words sums, const Words* values, const Words* weights) {
#if defined(__AVX512VNNI__)
  return Words(_mm512_dpbusd_epi32(__m512i(sums), __m512i(*values), __m512i(*weights)));
#elif defined(__AVXVNNI__)
  return Words(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(*values), __m256i(*weights)));
#else
  return Words(vdotq_s32(int32x4_t(sums), int8x16_t(*values), int8x16_t(*weights)));
#endif
}

#else

constexpr int kStepWords = 2;
constexpr int kSpareRegisters = 4;

using Halves = Vector<int16_t>;

// The sum of two byte products in each 16-bit lane.
SL_INLINE Halves multiply_bytes(Words values, Words weights) {
#if defined(__AVX512BW__)
  return Halves(_mm512_maddubs_epi16(__m512i(values), __m512i(weights)));
#elif defined(__AVX2__)
  return Halves(_mm256_maddubs_epi16(__m256i(values), __m256i(weights)));
#else
  using Unsigned = Vector<uint16_t>;
  return Halves(Unsigned(values) & 0xFF) * (Halves(Unsigned(weights) << 8) >> 8) +
         Halves(Unsigned(values) >> 8) * (Halves(weights) >> 8);
#endif
}

SL_INLINE Words add_byte_products(Words sums, const Words* values, const Words* weights) {
  const Halves both = multiply_bytes(values[0], weights[0]) + multiply_bytes(values[1], weights[1]);
#if defined(__AVX512BW__)
  return sums + Words(_mm512_madd_epi16(__m512i(both), _mm512_set1_epi16(1)));
#elif defined(__AVX2__)
  return sums + Words(_mm256_madd_epi16(__m256i(both), _mm256_set1_epi16(1)));
#elif defined(__SSE2__)
  return sums + Words(_mm_madd_epi16(__m128i(both), _mm_set1_epi16(1)));
#elif defined(__aarch64__)
  return Words(vpadalq_s16(int32x4_t(sums), int16x8_t(both)));
#else
  return sums + (Words(Vector<uint32_t>(both) << 16) >> 16) + (Words(both) >> 16);
#endif
}

#endif

}  // namespace sl
