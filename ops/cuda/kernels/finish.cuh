// The end of a fused operator: a residual sum and a leaky ReLU.
#pragma once

#include "common.cuh"

struct Finish {
  const Element* residual;  // may be null
  double slope;

  // Writes N values at `index` of the result, which is a multiple of N.
  template <int N>
  DEVICE void write(Element* result, int64 index, const Wide* values) const {
    Wide finished[N] = {};
    if (residual) {
      load<N>(finished, residual + index);
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      finished[i] = apply(values[i], finished[i]);
    }
    store<N>(result + index, finished);
  }

  // It rounds wherever separate operators would, so that fusing changes no bit.
  DEVICE Wide apply(Wide value, Wide addend) const {
    const Wide leak = slope;
    const Wide sum = rounded(rounded(value) + addend);
    return !(sum < 0) ? sum : leak == 0 ? 0 : sum * leak;
  }

  DEVICE static Wide rounded(Wide value) { return Wide(Element(value)); }
};
