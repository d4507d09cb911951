// Runs of a depthwise convolution, whose vectors lie across the groups.
#pragma once

#include "plan.h"
#include "simd.h"

namespace sl {

// Gives Vectors whole vectors at any row, though a last panel may be narrower. The spare lanes
// hold the next row's values, which no result keeps.
template <class T, int Vectors>
class PanelRows {
 public:
  static constexpr int64_t kWidth = Vectors * kLanes<T>;

  PanelRows(const T* features, int64_t rows, int64_t channels, int64_t first_channel)
      : features_(features),
        channels_(channels),
        first_(first_channel),
        ending_start_(std::max<int64_t>(rows * channels - kWidth, 0)) {
    std::copy(features + ending_start_, features + rows * channels, ending_);
  }

  // Calls body(the source row's panel, slot) for each pair.
  template <class Body>
  SL_INLINE void for_each(Run run, Body body) const {
    for (int64_t pair = 0; pair < run.count; ++pair) {
      prefetch<Vectors>(features_ + run.sources[pair + kPairsAhead] * channels_ + first_);
      const int64_t start = run.sources[pair] * channels_ + first_;
      body(start < ending_start_ ? features_ + start : ending_ + (start - ending_start_),
           int64_t{run.slots[pair]});
    }
  }

 private:
  const T* features_;
  int64_t channels_;
  int64_t first_;
  int64_t ending_start_;
  T ending_[2 * kWidth] = {};  // the matrix's last values, with room to read past them
};

template <class T, int Vectors>
__attribute__((noinline)) void multiply_depthwise(const PanelRows<T, Vectors>& rows, Run run,
                                                  const T* weights, T* tile) {
  Vector<T> weight[Vectors];
  std::memcpy(weight, weights, sizeof weight);
  rows.for_each(run, [&](const T* row, int64_t slot) {
    SL_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      T* target = tile + (slot * Vectors + vector) * kLanes<T>;
      store(target, load(target) + load(row + vector * kLanes<T>) * weight[vector]);
    }
  });
}

template <class T, int Vectors>
__attribute__((noinline)) void add_depthwise(const PanelRows<T, Vectors>& rows, Run run,
                                             const T* grads, T* gradient) {
  Vector<T> sums[Vectors] = {};
  rows.for_each(run, [&](const T* row, int64_t slot) {
    SL_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      sums[vector] +=
          load(row + vector * kLanes<T>) * load(grads + (slot * Vectors + vector) * kLanes<T>);
    }
  });
  SL_UNROLL
  for (int vector = 0; vector < Vectors; ++vector) {
    store(gradient + vector * kLanes<T>, load(gradient + vector * kLanes<T>) + sums[vector]);
  }
}

}  // namespace sl
