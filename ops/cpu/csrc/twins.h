// Broadcasting two neighbouring floats at once, for panels of one or two vectors.
//
// There a broadcast serves too few multiply-adds, and 512-bit broadcasts are the scarcer. Twins
// [a b a b ...] serve two weight rows: the first gives each lane's own share, and the second its
// neighbour's, which a swap puts in place. WeightLayout::shift arranges the rows so.
#pragma once

#include "simd.h"

namespace sl {

template <class T>
constexpr bool uses_twins(int64_t vectors) {
  return kVectorBytes == 64 && std::is_same_v<T, float> && vectors <= 2;
}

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

}  // namespace sl
