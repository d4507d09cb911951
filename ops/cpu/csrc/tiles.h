// A convolution's tiles: who takes which, and their way from the bias to the rows of the result.
#pragma once

#include "norm.h"
#include "weights.h"

namespace sl {

// Calls body(the panel's vectors as a constant, tile, panel, room for their sums) for each pair of
// a tile and a panel.
template <int MostVectors, class T, class Body>
void for_each_tile_panel(const Plan& plan, const WeightLayout<T>& layout, int64_t threads,
                         Body body) {
  const int64_t panels = layout.panels.size();
  const Scratch<T> sums(threads, plan.tile_rows * MostVectors * kLanes<T>);
  parallel_for(plan.tiles() * panels, threads, [&](int64_t item, int64_t worker) {
    const Panel& panel = layout.panels[item % panels];
    with_constant<MostVectors>(
        panel.vectors, [&](auto vectors) { body(vectors, item / panels, panel, sums[worker]); });
  });
}

// Sets each row's sums to the bias, or to zero if that is null.
template <int Vectors, class T>
void start_tile(int64_t rows, const Panel& panel, const T* bias, T* sums) {
  constexpr int kWidth = Vectors * kLanes<T>;
  T initial[kWidth] = {};
  if (bias != nullptr) {
    std::copy_n(bias + panel.first_output, panel.columns, initial);
  }
  for (int64_t slot = 0; slot < rows; ++slot) {
    copy_columns<Vectors>(initial, kWidth, sums + slot * kWidth);
  }
}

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
