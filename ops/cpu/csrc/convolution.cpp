// Convolution along a plan. With the reversed plan and transposed weights it is the input gradient.
#include "depthwise.h"
#include "nonzeros.h"
#include "tiles.h"

namespace sl {
namespace {

// Adds values_of(row) times each of Count weight vectors to that row's sums.
template <class T, int Count, int Rows, int Sums, class ValuesOf>
SL_INLINE void multiply_step(Vector<T> (&sums)[Rows][Sums], const T* weights, ValuesOf values_of) {
  Vector<T> weight[Count];
  SL_UNROLL
  for (int vector = 0; vector < Count; ++vector) {
    weight[vector] = load(weights + vector * kLanes<T>);
  }
  SL_UNROLL
  for (int row = 0; row < Rows; ++row) {
    const auto values = values_of(row);
    SL_UNROLL
    for (int vector = 0; vector < Count; ++vector) {
      sums[row][vector] += values * weight[vector];
    }
  }
}

// Adds Rows source rows times one offset's weights to their slots of the tile. The rows are read
// where they lie, a value or two at a time, so there is no gather and any depth works.
template <class T, int Rows, int Vectors>
SL_INLINE void multiply_rows(const T* features, int64_t stride, const int32_t* sources,
                             const Slot* slots, const T* weights, int64_t depth, T* tile) {
  constexpr int kWidth = Vectors * kLanes<T>;
  constexpr bool kTwins = uses_twins<T>(Vectors);
  constexpr int kSums = kTwins ? 2 * Vectors : Vectors;
  const T* rows[Rows];
  Vector<T> sums[Rows][kSums];
  SL_UNROLL
  for (int row = 0; row < Rows; ++row) {
    rows[row] = features + sources[row] * stride;
    SL_UNROLL
    for (int vector = 0; vector < kSums; ++vector) {
      sums[row][vector] = Vector<T>{};
    }
  }
  int64_t input = 0;
  const auto single = [&](int row) { return rows[row][input]; };
  if constexpr (kTwins) {
    for (; input + 1 < depth; input += 2) {
      multiply_step<T, kSums>(sums, weights + input * kWidth,
                              [&](int row) { return broadcast_twins(rows[row] + input); });
    }
    if (input < depth) {
      multiply_step<T, Vectors>(sums, weights + input * kWidth, single);
    }
  } else {
    do {
      multiply_step<T, Vectors>(sums, weights + input * kWidth, single);
    } while (++input < depth);
  }
  SL_UNROLL
  for (int row = 0; row < Rows; ++row) {
    T* target = tile + int64_t{slots[row]} * kWidth;
    SL_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      if constexpr (kTwins) {
        sums[row][vector] += swap_twins(sums[row][Vectors + vector]);
      }
      store(target + vector * kLanes<T>, load(target + vector * kLanes<T>) + sums[row][vector]);
    }
  }
}

// Takes a run Rows pairs at a time, and what is left over with ever lower tiles.
template <class T, int Rows, int Vectors>
__attribute__((noinline)) void multiply_run(const T* features, int64_t stride, Run run,
                                            const T* weights, int64_t depth, T* tile) {
  for (; run.count >= Rows; run = {run.sources + Rows, run.slots + Rows, run.count - Rows}) {
    SL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const T* upcoming = features + run.sources[row + kPairsAhead] * stride;
      __builtin_prefetch(upcoming);
      __builtin_prefetch(upcoming + depth - 1);
    }
    multiply_rows<T, Rows, Vectors>(features, stride, run.sources, run.slots, weights, depth, tile);
  }
  if constexpr (Rows > 1) {
    if (run.count > 0) {
      multiply_run<T, Rows / 2, Vectors>(features, stride, run, weights, depth, tile);
    }
  }
}

// For a panel of one vector: the weights of Depth inputs stay in registers while the pairs go by.
template <int Depth>
__attribute__((noinline)) void multiply_narrow(const float* features, int64_t stride, Run run,
                                               const float* weights, float* tile) {
  constexpr int kWidth = kLanes<float>;
  Floats weight[Depth];
  SL_UNROLL
  for (int input = 0; input < Depth; ++input) {
    weight[input] = load(weights + input * kWidth);
  }
  for (int64_t pair = 0; pair < run.count; ++pair) {
    __builtin_prefetch(features + run.sources[pair + kPairsAhead] * stride);
    const float* row = features + run.sources[pair] * stride;
    float* target = tile + int64_t{run.slots[pair]} * kWidth;
    Floats own = load(target);
    Floats swapped{};
    SL_UNROLL
    for (int input = 0; input + 1 < Depth; input += 2) {
      const Floats twins = broadcast_twins(row + input);
      own += twins * weight[input];
      swapped += twins * weight[input + 1];
    }
    if constexpr (Depth % 2 == 1) {
      own += row[Depth - 1] * weight[Depth - 1];
    }
    store(target, Depth == 1 ? own : own + swap_twins(swapped));
  }
}

template <class T, int Vectors>
void multiply(const T* features, int64_t stride, Run run, const T* weights, int64_t depth,
              T* tile) {
  if constexpr (uses_twins<T>(Vectors) && Vectors == 1) {
    constexpr int kMost = kLanes<T>;
    for (int64_t input = 0; input < depth && run.count > 0; input += kMost) {
      with_constant<kMost>(depth - input, [&](auto part) {
        multiply_narrow<part()>(features + input, stride, run, weights + input * kLanes<T>, tile);
      });
    }
  } else {
    constexpr int kRows = tile_height(uses_twins<T>(Vectors) ? 2 * Vectors : Vectors);
    multiply_run<T, kRows, Vectors>(features, stride, run, weights, depth, tile);
  }
}

template <class T>
struct Convolution {
  const Plan& plan;
  const T* features;
  int64_t inputs;
  const T* bias;
  TileOutput<T> result;
  bool mirrored;

  int64_t weight_offset(int64_t offset) const {
    return mirrored ? plan.volume - 1 - offset : offset;
  }

  // Sums one panel of one tile in `sums`, which stays in cache, and writes each output row once.
  // add_run(run, weights) adds the products of one offset.
  template <int Vectors, class AddRun>
  void tile_panel(int64_t tile, const Panel& panel, const WeightLayout<T>& layout, const T* packed,
                  T* sums, AddRun add_run) const {
    start_tile<Vectors>(plan.rows_in(tile), panel, bias, sums);
    for (int64_t offset = 0; offset < plan.volume; ++offset) {
      result.template prefetch_share<Vectors>(tile, offset, panel.first_output);
      add_run(plan.run(tile, offset),
              packed + layout.packed_index(panel, weight_offset(offset), 0));
    }
    result.template write<Vectors>(tile, panel.first_output, panel.columns, sums);
  }

  void compute(const WeightLayout<T>& layout, const T* packed, int64_t threads) const {
    for_each_tile_panel<kPanelVectors>(
        plan, layout, threads, [&](auto vectors, int64_t tile, const Panel& panel, T* sums) {
          constexpr int kVectors = decltype(vectors)::value;
          const PanelRows<T, kVectors> panel_rows(features, plan.source_rows, inputs,
                                                  panel.first_input);
          tile_panel<kVectors>(tile, panel, layout, packed, sums, [&](Run run, const T* weights) {
            if (layout.is_depthwise) {
              multiply_depthwise(panel_rows, run, weights, sums);
            } else {
              multiply<T, kVectors>(features + panel.first_input, inputs, run, weights,
                                    layout.depth, sums);
            }
          });
        });
  }

  // For one group. Gives false and does nothing if a weight is not finite, since zero times that
  // is NaN.
  bool compute_skipping_zeros(const T* weight, bool transposed, const int64_t* steps,
                              int64_t threads) const {
    const WeightLayout<T> layout(inputs, result.outputs, 1, plan.volume, transposed, steps,
                                 Rows::kPlain, kSkippingPanelVectors);
    const Buffer<T> packed(layout.packed_size);
    layout.pack(weight, packed.data(), threads);
    if (!are_finite(packed.data(), layout.packed_size)) {
      return false;
    }
    const RowMasks masks(features, plan.source_rows, inputs, threads);
    for_each_tile_panel<kSkippingPanelVectors>(
        plan, layout, threads, [&](auto vectors, int64_t tile, const Panel& panel, T* sums) {
          constexpr int kVectors = decltype(vectors)::value;
          tile_panel<kVectors>(
              tile, panel, layout, packed.data(), sums, [&](Run run, const T* weights) {
                multiply_nonzeros<kVectors>(features, inputs, masks, run, weights, sums);
              });
        });
    return true;
  }
};

}  // namespace

// Lays a weight out as the kernels read it, for callers that will pass it many times.
SL_EXPORT int sl_pack_weight(int64_t element_bytes, const void* weight, int64_t inputs,
                             int64_t outputs, int64_t volume, int64_t groups, int64_t transposed,
                             Pending* result, int64_t threads) {
  return guarded(element_bytes, [&](auto zero) {
    using T = decltype(zero);
    const WeightLayout<T> layout(inputs, outputs, groups, volume, transposed, nullptr);
    result->defer(layout.packed_size * sizeof(T), [=](void* memory) {
      layout.pack(static_cast<const T*>(weight), static_cast<T*>(memory), threads);
    });
  });
}

// `packed_size` is 0 for a weight that `steps` describes, or else the length of sl_pack_weight's
// result.
SL_EXPORT int sl_convolve(int64_t element_bytes, void* plan_memory, int64_t plan_bytes,
                          const void* features, int64_t source_rows, int64_t inputs,
                          const void* weight, const int64_t* steps, int64_t packed_size,
                          int64_t volume, const void* bias, const void* residual, double slope,
                          void* output, int64_t target_rows, int64_t outputs, int64_t groups,
                          int64_t transposed, int64_t mirrored, int64_t threads) {
  return guarded(element_bytes, [&](auto zero) {
    using T = decltype(zero);
    const Plan plan(plan_memory, plan_bytes, source_rows, target_rows);
    const WeightLayout<T> layout(inputs, outputs, groups, volume, transposed, steps);
    if (plan.volume != volume || (packed_size != 0 && packed_size != layout.packed_size)) {
      throw std::invalid_argument("weight");
    }
    threads = threads_for(plan.pairs * (inputs + outputs), threads);
    const TileOutput<T> result{plan, static_cast<const T*>(residual), static_cast<T>(slope),
                               static_cast<T*>(output), outputs};
    const Convolution<T> convolution{plan,   static_cast<const T*>(features),
                                     inputs, static_cast<const T*>(bias),
                                     result, mirrored != 0};
    const T* const weights = static_cast<const T*>(weight);
    if (packed_size != 0) {
      return convolution.compute(layout, weights, threads);
    }
    if constexpr (kCanSkipZeros && std::is_same_v<T, float>) {
      if (groups == 1 && gains_by_skipping(convolution.features, source_rows, inputs, outputs) &&
          convolution.compute_skipping_zeros(weights, transposed, steps, threads)) {
        return;
      }
    }
    const Buffer<T> packed(layout.packed_size);
    layout.pack(weights, packed.data(), threads);
    convolution.compute(layout, packed.data(), threads);
  });
}

}  // namespace sl
