// Features as bytes, with a scale for each row. reference/int8.py rounds in the same way.
#pragma once

#include <cmath>

#include "byte_products.h"

namespace sl {

constexpr int64_t kInputStep = 8;  // rows are padded to a multiple; mirrored in int8_weight.py

// What the kernel must add to each value of a row that is not of the kind that it multiplies.
constexpr int32_t kByteShift = kTakesSignedBytes ? -128 : 128;

// A row without negative values, as after a ReLU, has the levels 0 to 255, and any other -127 to
// 127. Each row lies in one piece, so that a pair costs one trip to memory.
class Int8Rows {
 public:
  struct Header {
    float scale;
    int32_t is_shifted;  // whether its bytes have had kByteShift added
  };

  Int8Rows(const float* features, int64_t rows, int64_t channels, int64_t threads)
      : stride_(sizeof(Header) + round_up(channels, kInputStep)), memory_(rows * stride_) {
    parallel_chunks(rows, threads, [&](int64_t, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        quantize(features + row * channels, channels, memory_.data() + row * stride_);
      }
    });
  }

  const uint8_t* data() const { return memory_.data(); }
  int64_t stride() const { return stride_; }

 private:
  static constexpr int64_t kBlock = 16;
  static constexpr uint32_t kSign = 0x80000000;
  static constexpr float kLeastRange = 0x1p-100f;  // keeps the scale of a row of zeros above zero
  static constexpr float kRounder = 0x1.8p23f;     // a sum with it has its integer in the low bits

  static uint32_t bits_of(float value) {
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
  }

  // Calls body(first, count) for whole blocks, whose loops need no remainder, and for the rest.
  template <class Body>
  static SL_INLINE void in_blocks(int64_t channels, Body body) {
    int64_t first = 0;
    for (; first + kBlock <= channels; first += kBlock) {
      body(first, kBlock);
    }
    if (first < channels) {
      body(first, channels - first);
    }
  }

  static SL_INLINE void quantize(const float* values, int64_t channels, uint8_t* row) {
    // Compared as integers, NaN is the largest magnitude, and so reaches the scale.
    uint32_t magnitude = 0;
    uint32_t highest = 0;
#pragma omp simd reduction(max : magnitude, highest)
    for (int64_t channel = 0; channel < channels; ++channel) {
      magnitude = std::max(magnitude, bits_of(values[channel]) & ~kSign);
      highest = std::max(highest, bits_of(values[channel]));
    }
    const bool is_signed = highest > kSign;
    magnitude = std::max(magnitude, bits_of(kLeastRange));
    float range;
    std::memcpy(&range, &magnitude, sizeof range);
    const float scale = range / (is_signed ? 127 : 255);
    const Header header{std::isinf(scale) ? NAN : scale, is_signed != kTakesSignedBytes};
    std::memcpy(row, &header, sizeof header);

    uint8_t* const bytes = row + sizeof header;
    const uint32_t shift = header.is_shifted * kByteShift;
    std::memset(bytes + round_up(channels, kInputStep) - kInputStep, 0, kInputStep);
    in_blocks(channels, [&](int64_t first, int64_t count) {
      SL_SIMD
      for (int64_t at = 0; at < count; ++at) {
        bytes[first + at] = bits_of(values[first + at] / scale + kRounder) + shift;
      }
    });
  }

  int64_t stride_;
  Buffer<uint8_t> memory_;
};

}  // namespace sl
