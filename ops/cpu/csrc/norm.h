// Batch norm's arithmetic, for every kernel that applies it. They must all round alike.
#pragma once

#include <cmath>

#include "simd.h"

namespace sl {

// Mirrored in signatures.py. A null weight is 1, and a null bias 0.
#define SL_NORM_ARGUMENTS                                                                 \
  const void *mean, const void *variance, const void *norm_weight, const void *norm_bias, \
      double eps, double slope
#define SL_NORM(T) NormParameters<T>(mean, variance, norm_weight, norm_bias, eps, slope)

template <class T>
struct NormParameters {
  const T* means;
  const T* variances;
  const T* weights;
  const T* biases;
  double epsilon;
  T leak;

  NormParameters(SL_NORM_ARGUMENTS)
      : means(static_cast<const T*>(mean)),
        variances(static_cast<const T*>(variance)),
        weights(static_cast<const T*>(norm_weight)),
        biases(static_cast<const T*>(norm_bias)),
        epsilon(eps),
        leak(slope) {}

  double deviation(int64_t channel) const { return std::sqrt(variances[channel] + epsilon); }
  T scale(int64_t channel) const { return (weights ? weights[channel] : 1) / deviation(channel); }
  T shift(int64_t channel) const { return biases ? biases[channel] : 0; }
};

// These take single values or vectors.
template <class V>
SL_INLINE V normalised(V value, V mean, V scale, V shift) {
  return (value - mean) * scale + shift;
}

template <class V, class T>
SL_INLINE V leaky_relu(V value, T slope) {
  const V leaked = slope == 0 ? V{} : value * slope;
  return value < 0 ? leaked : value;
}

}  // namespace sl
