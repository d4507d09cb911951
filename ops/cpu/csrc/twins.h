// Broadcasting two neighbouring floats at once, for panels that are a single vector wide.
//
// There every multiply-add would need a broadcast of its own, and 512-bit broadcasts are the
// scarcer. Twins [a b a b ...] serve two: one gives each lane's share, and the other its
// neighbour's, which a swap puts in place.
#pragma once

#include "simd.h"

namespace sl {

template <class T>
constexpr bool kUsesTwins = kVectorBytes == 64 && std::is_same_v<T, float>;

using Floats = Vector<float>;
using Twins = Vector<uint64_t>;

SL_INLINE Floats broadcast_twins(const float* from) {
  uint64_t twins;
  std::memcpy(&twins, from, sizeof twins);
  return Floats(Twins{} + twins);
}

SL_INLINE Floats swap_twins(Floats vector) {
  return Floats(Twins(vector) << 32 | Twins(vector) >> 32);
}

// The even lanes of one vector and the odd lanes of the other.
SL_INLINE Floats interleave(Floats even, Floats odd) {
  constexpr uint64_t kFirst = 0xFFFFFFFF;
  return Floats((Twins(even) & kFirst) | (Twins(odd) & ~kFirst));
}

}  // namespace sl
