// Sums of four byte products in each 32-bit lane, by the best instruction that this build has.
//
// A weight lies in [-63, 63]. Two products with bytes then add up to at most 32,130, so the 16-bit
// sums of processors without a dot product never saturate, and all processors give the same sums.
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
constexpr int kProductRegisters = 1;  // beside the sums and the weights
#else
constexpr int kProductRegisters = 3;
#endif

// Adds to each lane of `sums` the four products of its bytes in `values` and in `weights`.
SL_INLINE Words add_byte_products(Words sums, Words values, Words weights) {
#if defined(__AVX512VNNI__)
  return Words(_mm512_dpbusd_epi32(__m512i(sums), __m512i(values), __m512i(weights)));
#elif defined(__AVX512BW__)
  const __m512i pairs = _mm512_maddubs_epi16(__m512i(values), __m512i(weights));
  return sums + Words(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
#elif defined(__AVXVNNI__)
  return Words(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(values), __m256i(weights)));
#elif defined(__AVX2__)
  const __m256i pairs = _mm256_maddubs_epi16(__m256i(values), __m256i(weights));
  return sums + Words(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
#elif defined(__ARM_FEATURE_DOTPROD)
  return Words(vdotq_s32(int32x4_t(sums), int8x16_t(values), int8x16_t(weights)));
#else
  using Signed = Vector<int16_t>;
  using Unsigned = Vector<uint16_t>;
  const Signed low = Signed(Unsigned(values) & 0xFF) * (Signed(Unsigned(weights) << 8) >> 8);
  const Signed pairs = low + Signed(Unsigned(values) >> 8) * (Signed(weights) >> 8);
#if defined(__SSE2__)
  return sums + Words(_mm_madd_epi16(__m128i(pairs), _mm_set1_epi16(1)));
#elif defined(__aarch64__)
  return Words(vpadalq_s16(int32x4_t(sums), int16x8_t(pairs)));
#else
  return sums + (Words(Vector<uint32_t>(pairs) << 16) >> 16) + (Words(pairs) >> 16);
#endif
#endif
}

}  // namespace sl
