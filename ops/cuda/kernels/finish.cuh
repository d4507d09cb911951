// The end of a fused operator: a residual sum and a leaky ReLU.
#pragma once

#include "common.cuh"

struct Finish {
  const Element* residual;  // may be null
  double slope;

  // Writes N values at `index` of the result. They are rounded wherever separate operators would
  // round them, so that fusing changes no bit.
  template <int N>
  DEVICE void write(Element* result, int64 index, const Wide* values) const {
    const Wide leak = slope;
    if (!residual && leak == 1) {
      store<N>(result + index, values);
      return;
    }
    Wide finished[N] = {};
    if (residual) {
      load<N>(finished, residual + index);
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Wide sum = rounded(rounded(values[i]) + finished[i]);
      finished[i] = !(sum < 0) ? sum : leak == 0 ? 0 : sum * leak;
    }
    store<N>(result + index, finished);
  }

  DEVICE static Wide rounded(Wide value) { return Wide(Element(value)); }
};
