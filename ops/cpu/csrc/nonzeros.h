// A convolution's products without the zeros that a ReLU leaves.
//
// The dense kernel shares each weight between several rows. This one takes a row at a time, and so
// loads a weight for every product. It adds the products that are not zero in the dense kernel's
// order, so which of the two runs changes no result.
#pragma once

#include <cmath>

#include "plan.h"
#include "simd.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace sl {

// With AVX-512 the loads cannot keep up with the products, and NEON has not been timed.
constexpr bool kCanSkipZeros = kVectorBytes == 32;

// A row's sums fill most registers, so that each value serves many products.
constexpr int kSkippingPanelVectors = 8;

using Mask = uint64_t;
constexpr int kMaskBits = 64;

// A bit for each of up to 64 values that is not zero.
SL_INLINE Mask nonzero_mask(const float* values, int64_t count) {
  Mask mask = 0;
  int64_t at = 0;
#if defined(__AVX2__)
  for (; at + 8 <= count; at += 8) {
    const __m256 lanes = _mm256_cmp_ps(_mm256_loadu_ps(values + at), __m256{}, _CMP_NEQ_UQ);
    mask |= static_cast<Mask>(_mm256_movemask_ps(lanes)) << at;
  }
#endif
  for (; at < count; ++at) {
    mask |= Mask{values[at] != 0} << at;
  }
  return mask;
}

// Whether skipping is the faster way, judged by some evenly spread rows. A narrower layer has too
// few products for each value, and a deeper one's panel outgrows the first-level cache.
inline bool gains_by_skipping(const float* features, int64_t rows, int64_t inputs,
                              int64_t outputs) {
  constexpr double kFewestZeros = 0.4;
  if (inputs < 64 || inputs > 192 || outputs < 64) {
    return false;
  }
  int64_t zeros = 0;
  int64_t seen = 0;
  for (int64_t row = 0; row < rows; row += rows / 64 + 1, seen += inputs) {
    zeros += std::count(features + row * inputs, features + (row + 1) * inputs, 0.0f);
  }
  return zeros > kFewestZeros * seen;
}

inline bool are_finite(const float* values, int64_t count) {
  int32_t has_other = 0;
  for (int64_t at = 0; at < count; ++at) {
    has_other |= !(std::abs(values[at]) < INFINITY);
  }
  return !has_other;
}

// Which values of each row are not zero.
class RowMasks {
 public:
  RowMasks(const float* features, int64_t rows, int64_t channels, int64_t threads)
      : words_(divide_up(channels, kMaskBits)), masks_(rows * words_) {
    parallel_chunks(rows, threads, [&](int64_t, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t first = 0; first < channels; first += kMaskBits) {
          const int64_t count = std::min<int64_t>(kMaskBits, channels - first);
          masks_[row * words_ + first / kMaskBits] =
              nonzero_mask(features + row * channels + first, count);
        }
      }
    });
  }

  int64_t words() const { return words_; }
  const Mask* of(int64_t row) const { return masks_.data() + row * words_; }

 private:
  int64_t words_;
  Buffer<Mask> masks_;
};

// Adds each source row of a run, times one offset's weights, to its slot of the tile.
template <int Vectors>
__attribute__((noinline)) void multiply_nonzeros(const float* features, int64_t inputs,
                                                 const RowMasks& masks, Run run,
                                                 const float* weights, float* tile) {
  constexpr int kFloats = kLanes<float>;
  constexpr int kWidth = Vectors * kFloats;
  constexpr int kRowsAhead = 2;
  const int64_t words = masks.words();
  for (int64_t pair = 0; pair < run.count; ++pair) {
    const int64_t upcoming = run.sources[pair + kRowsAhead];
    __builtin_prefetch(masks.of(upcoming));
    for (int64_t at = 0; at < inputs; at += kCacheLine / sizeof(float)) {
      __builtin_prefetch(features + upcoming * inputs + at);
    }
    const Mask* const mask = masks.of(run.sources[pair]);
    Vector<float> sums[Vectors] = {};
    for (int64_t word = 0; word < words; ++word) {
      const float* const values = features + run.sources[pair] * inputs + word * kMaskBits;
      const float* const rows = weights + word * kMaskBits * kWidth;
      for (Mask left = mask[word]; left != 0; left &= left - 1) {
        const uint64_t input = static_cast<unsigned>(__builtin_ctzll(left));
        SL_UNROLL
        for (int vector = 0; vector < Vectors; ++vector) {
          sums[vector] += values[input] * load(rows + input * kWidth + vector * kFloats);
        }
      }
    }
    float* const target = tile + int64_t{run.slots[pair]} * kWidth;
    SL_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      store(target + vector * kFloats, load(target + vector * kFloats) + sums[vector]);
    }
  }
}

}  // namespace sl
