// A convolution's weight gradient.
#include "depthwise.h"
#include "norm.h"
#include "partial_sums.h"

namespace sl {
namespace {

// Pairs are taken in stretches short enough that their rows stay in the first-level cache while
// every register tile passes over them.
constexpr int64_t kStretch = 64;

// Where the rows of a stretch of pairs lie.
template <class T>
struct Stretch {
  const T* features[kStretch + kPairsAhead];
  const T* grads[kStretch];
  int64_t count;
};

// Adds the outer products of a stretch to Rows input channels of one offset's gradient. The first
// register tile to pass over the stretch also fetches its rows ahead.
template <class T, int Rows, int Vectors, bool IsFirst>
SL_INLINE void add_products(const Stretch<T>& pairs, int64_t input, T* gradient) {
  constexpr int kWidth = Vectors * kLanes<T>;
  Vector<T> sums[Rows][Vectors];
  SL_UNROLL
  for (int row = 0; row < Rows; ++row) {
    SL_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      sums[row][vector] = Vector<T>{};
    }
  }
  int64_t pair = 0;
  do {
    if constexpr (IsFirst) {
      __builtin_prefetch(pairs.features[pair + kPairsAhead]);
    }
    const T* values = pairs.features[pair] + input;
    Vector<T> grad[Vectors];
    SL_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      grad[vector] = load(pairs.grads[pair] + vector * kLanes<T>);
    }
    SL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      SL_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        sums[row][vector] += values[row] * grad[vector];
      }
    }
  } while (++pair < pairs.count);
  SL_UNROLL
  for (int row = 0; row < Rows; ++row) {
    T* target = gradient + (input + row) * kWidth;
    SL_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      store(target + vector * kLanes<T>, load(target + vector * kLanes<T>) + sums[row][vector]);
    }
  }
}

template <class T, int Vectors>
__attribute__((noinline)) void add_stretch(const Stretch<T>& pairs, int64_t depth, T* gradient) {
  // These rows share one address, so a narrow tile can be taller than the convolution's.
  constexpr int kRows = Vectors == 1 ? kVectorRegisters / 2 : tile_height(Vectors);
  // Tiles of nearly equal heights: a low one at the end would wait for its own sums.
  const int64_t tiles = divide_up(depth, kRows);
  const int64_t height = divide_up(depth, tiles);
  const int64_t tall_tiles = depth - tiles * (height - 1);
  with_constant<kRows>(height, [&](auto rows) {
    add_products<T, rows(), Vectors, true>(pairs, 0, gradient);
    int64_t input = rows();
    for (; input < tall_tiles * rows(); input += rows()) {
      add_products<T, rows(), Vectors, false>(pairs, input, gradient);
    }
    if constexpr (rows() > 1) {
      for (; input < depth; input += rows() - 1) {
        add_products<T, rows() - 1, Vectors, false>(pairs, input, gradient);
      }
    }
  });
}

// With twins, the gradient of Depth inputs stays in registers for a whole run.
template <int Depth, int Vectors>
__attribute__((noinline)) void add_narrow(const float* features, int64_t stride, Run run,
                                          const float* grads, float* gradient) {
  Floats sums[Depth * Vectors];
  SL_UNROLL
  for (Floats& sum : sums) {
    sum = Floats{};
  }
  for (int64_t pair = 0; pair < run.count; ++pair) {
    __builtin_prefetch(features + run.sources[pair + kPairsAhead] * stride + Depth - 1);
    const float* row = features + run.sources[pair] * stride;
    Floats grad[2 * Vectors];
    SL_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      grad[vector] = load(grads + (int64_t{run.slots[pair]} * Vectors + vector) * kLanes<float>);
      grad[Vectors + vector] = swap_twins(grad[vector]);
    }
    SL_UNROLL
    for (int input = 0; input + 1 < Depth; input += 2) {
      const Floats twins = broadcast_twins(row + input);
      SL_UNROLL
      for (int vector = 0; vector < 2 * Vectors; ++vector) {
        sums[input * Vectors + vector] += twins * grad[vector];
      }
    }
    if constexpr (Depth % 2 == 1) {
      SL_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        sums[(Depth - 1) * Vectors + vector] += row[Depth - 1] * grad[vector];
      }
    }
  }
  SL_UNROLL
  for (int vector = 0; vector < Depth * Vectors; ++vector) {
    float* target = gradient + vector * kLanes<float>;
    store(target, load(target) + sums[vector]);
  }
}

template <class T, int Vectors>
void add_run(const T* features, int64_t stride, Run run, const T* grads, int64_t depth,
             T* gradient) {
  if constexpr (uses_twins<T>(Vectors)) {
    constexpr int kMost = Vectors == 1 ? 16 : 12;  // as the registers allow
    for (int64_t input = 0; input < depth && run.count > 0; input += kMost) {
      with_constant<kMost>(depth - input, [&](auto part) {
        add_narrow<part(), Vectors>(features + input, stride, run, grads,
                                    gradient + input * Vectors * kLanes<T>);
      });
    }
  } else {
    Stretch<T> pairs;
    // A shallow layer makes few passes, so the first, which waits for memory, must come round soon.
    const int64_t longest = depth <= 16 ? kStretch / 2 : kStretch;
    for (int64_t first = 0; first < run.count; first += pairs.count) {
      pairs.count = std::min(longest, run.count - first);
      // A product of two 32-bit numbers is one vector instruction.
      SL_SIMD
      for (int64_t pair = 0; pair < pairs.count + kPairsAhead; ++pair) {
        pairs.features[pair] =
            features + uint64_t{static_cast<uint32_t>(run.sources[first + pair])} *
                           static_cast<uint32_t>(stride);
      }
      SL_SIMD
      for (int64_t pair = 0; pair < pairs.count; ++pair) {
        pairs.grads[pair] = grads + int64_t{run.slots[first + pair]} * Vectors * kLanes<T>;
      }
      add_stretch<T, Vectors>(pairs, depth, gradient);
    }
  }
}

template <class T>
struct WeightGrad {
  const Plan& plan;
  const T* features;
  int64_t inputs;
  const T* grad;
  int64_t outputs;
  T* result;
  bool mirrored;
  const NormParameters<T>& norm;  // applied to `grad` as it is read, unless it has no means

  template <int Vectors>
  void normalize_tile(T* rows, int64_t count, const Panel& panel) const {
    constexpr int kWidth = Vectors * kLanes<T>;
    T mean[kWidth] = {};
    T scale[kWidth] = {};
    T shift[kWidth] = {};
    for (int64_t column = 0; column < panel.columns; ++column) {
      mean[column] = norm.means[panel.first_output + column];
      scale[column] = norm.scale(panel.first_output + column);
      shift[column] = norm.shift(panel.first_output + column);
    }
    const T slope = norm.leak;
    for (T* row = rows; row < rows + count * kWidth; row += kWidth) {
      SL_UNROLL
      for (int at = 0; at < kWidth; at += kLanes<T>) {
        const Vector<T> value =
            normalised(load(row + at), load(mean + at), load(scale + at), load(shift + at));
        store(row + at, leaky_relu(value, slope));
      }
    }
  }

  // `grads` takes one panel of the tile's output gradient, padded and in slot order.
  template <int Vectors>
  void tile_panel(int64_t tile, const Panel& panel, const WeightLayout<T>& layout, T* grads,
                  T* partial) const {
    constexpr int kWidth = Vectors * kLanes<T>;
    // Copies that the stores cannot alias.
    const int32_t* const targets = plan.order + tile * plan.tile_rows;
    const T* const panel_grad = grad + panel.first_output;
    const int64_t rows = plan.rows_in(tile);
    const int64_t columns = panel.columns;
    const int64_t stride = outputs;
    for (int64_t slot = 0; slot < rows; ++slot) {
      if (columns < kWidth) {
        store(grads + (slot + 1) * kWidth - kLanes<T>, Vector<T>{});
      }
      copy_columns<Vectors>(panel_grad + targets[slot] * stride, columns, grads + slot * kWidth);
    }
    if (norm.means != nullptr) {
      normalize_tile<Vectors>(grads, rows, panel);
    }
    const PanelRows<T, Vectors> panel_rows(features, plan.source_rows, inputs, panel.first_input);
    for (int64_t offset = 0; offset < plan.volume; ++offset) {
      prefetch_targets<Vectors>(plan, tile + 1, offset, grad + panel.first_output, outputs);
      const Run run = plan.run(tile, offset);
      T* gradient =
          partial + layout.packed_index(panel, mirrored ? plan.volume - 1 - offset : offset, 0);
      if (layout.is_depthwise) {
        add_depthwise(panel_rows, run, grads, gradient);
      } else {
        add_run<T, Vectors>(features + panel.first_input, inputs, run, grads, layout.depth,
                            gradient);
      }
    }
  }

  void compute(int64_t groups, bool transposed, const int64_t* steps, int64_t threads) const {
    const WeightLayout<T> layout(inputs, outputs, groups, plan.volume, transposed, steps);
    const Scratch<T> grads(threads, plan.tile_rows * kPanelVectors * kLanes<T>);
    sum_weight_gradient(
        plan, layout, threads, result,
        [&](auto vectors, int64_t tile, const Panel& panel, int64_t worker, T* partial) {
          tile_panel<vectors()>(tile, panel, layout, grads[worker], partial);
        });
  }
};

}  // namespace

// The gradient is the same along the reversed plan, with the roles of `features` and `grad`
// swapped. Each row of `grad` is read once, so a norm that is given costs little there.
SL_EXPORT int sl_weight_grad(int64_t element_bytes, void* plan_memory, int64_t plan_bytes,
                             const void* features, int64_t source_rows, int64_t inputs,
                             const void* grad, int64_t target_rows, int64_t outputs, void* result,
                             const int64_t* steps, int64_t volume, int64_t groups,
                             int64_t transposed, int64_t mirrored, SL_NORM_ARGUMENTS,
                             int64_t threads) {
  return guarded(element_bytes, [&](auto zero) {
    using T = decltype(zero);
    const Plan plan(plan_memory, plan_bytes, source_rows, target_rows);
    if (plan.volume != volume) {
      throw std::invalid_argument("volume");
    }
    const NormParameters<T> norm = SL_NORM(T);
    const WeightGrad<T> gradient{
        plan,    static_cast<const T*>(features), inputs,        static_cast<const T*>(grad),
        outputs, static_cast<T*>(result),         mirrored != 0, norm};
    threads = threads_for(plan.pairs * (inputs + outputs), threads);
    gradient.compute(groups, transposed, steps, threads);
  });
}

}  // namespace sl
