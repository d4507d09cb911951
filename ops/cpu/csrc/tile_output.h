// The last step of a convolution's tile: from its sums in cache to the rows of the result.
#pragma once

#include "norm.h"
#include "weights.h"

namespace sl {

template <class T>
struct TileOutput {
  const Plan& plan;
  const T* residual;  // added to the sums, unless it is null
  T slope;            // of the activation that comes last
  T* output;
  int64_t outputs;

  // Call this at each offset, so that `write` finds its rows in cache.
  template <int Vectors>
  SL_INLINE void prefetch_share(int64_t tile, int64_t offset, int64_t first_column) const {
    prefetch_targets<Vectors>(plan, tile, offset, output + first_column, outputs);
    if (residual != nullptr) {
      prefetch_targets<Vectors>(plan, tile, offset, residual + first_column, outputs);
    }
  }

  // Adds the residual, applies the activation, and writes `columns` values of each row.
  template <int Vectors>
  void write(int64_t tile, int64_t first_column, int64_t columns, T* sums) const {
    constexpr int kWidth = Vectors * kLanes<T>;
    // Copies that the stores cannot alias.
    const int32_t* const targets = plan.order + tile * plan.tile_rows;
    const int64_t rows = plan.rows_in(tile);
    const int64_t stride = outputs;
    const T leak = slope;
    if (residual != nullptr) {
      const T* const others = residual + first_column;
      T other[kWidth] = {};
      for (int64_t slot = 0; slot < rows; ++slot) {
        copy_columns<Vectors>(others + targets[slot] * stride, columns, other);
        SL_UNROLL
        for (int at = 0; at < kWidth; at += kLanes<T>) {
          store(sums + slot * kWidth + at, load(sums + slot * kWidth + at) + load(other + at));
        }
      }
    }
    if (leak != 1) {
      for (T* sum = sums; sum < sums + rows * kWidth; sum += kLanes<T>) {
        store(sum, leaky_relu(load(sum), leak));
      }
    }
    T* const result = output + first_column;
    for (int64_t slot = 0; slot < rows; ++slot) {
      copy_columns<Vectors>(sums + slot * kWidth, columns, result + targets[slot] * stride);
    }
  }
};

}  // namespace sl
