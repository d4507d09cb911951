// Sums and maxima along a plan.
#include <limits>

#include "plan.h"
#include "simd.h"

namespace sl {
namespace {

// Sums term(source row, target row, channel) over each target's pairs.
template <class Sum, class T, class Term>
void sum_pairs(const Plan& plan, int64_t channels, T* output, int64_t threads, Term term) {
  threads = threads_for(plan.pairs * channels, threads);
  const Scratch<Sum> scratch(threads, plan.tile_rows * channels);
  parallel_for(plan.tiles(), threads, [&](int64_t tile, int64_t worker) {
    Sum* sums = scratch[worker];
    std::fill_n(sums, plan.rows_in(tile) * channels, Sum{0});
    const Run run = plan.whole_tile(tile);
    for (int64_t pair = 0; pair < run.count; ++pair) {
      const int64_t source = run.sources[pair];
      const int64_t target = plan.target_row(tile, run.slots[pair]);
      Sum* sum = sums + run.slots[pair] * channels;
      SL_SIMD
      for (int64_t channel = 0; channel < channels; ++channel) {
        sum[channel] += term(source, target, channel);
      }
    }
    for (int64_t slot = 0; slot < plan.rows_in(tile); ++slot) {
      std::copy_n(sums + slot * channels, channels,
                  output + plan.target_row(tile, slot) * channels);
    }
  });
}

template <class T>
void max_pool(const Plan& plan, const T* features, int64_t channels, bool floor_at_zero, T* output,
              int32_t* winners, int64_t threads) {
  threads = threads_for(plan.pairs * channels, threads);
  parallel_for(plan.tiles(), threads, [&, channels, floor_at_zero](int64_t tile, int64_t) {
    for (int64_t slot = 0; slot < plan.rows_in(tile); ++slot) {
      std::fill_n(output + plan.target_row(tile, slot) * channels, channels, T{0});
      std::fill_n(winners + plan.target_row(tile, slot) * channels, channels, -1);
    }
    const int32_t unset_below = floor_at_zero ? -1 : 0;
    const Run run = plan.whole_tile(tile);
    for (int64_t pair = 0; pair < run.count; ++pair) {
      const int32_t source = run.sources[pair];
      const T* values = features + source * channels;
      T* best = output + plan.target_row(tile, run.slots[pair]) * channels;
      int32_t* winner = winners + (best - output);
      SL_SIMD
      for (int64_t channel = 0; channel < channels; ++channel) {
        const T value = values[channel];
        const T so_far = best[channel];
        const int32_t holder = winner[channel];
        // As in torch, the first of equals wins and NaN beats everything.
        const bool wins = (value > so_far) | (value != value) | (holder < unset_below);
        best[channel] = wins ? value : so_far;
        winner[channel] = wins ? source : holder;
      }
    }
  });
}

}  // namespace

SL_EXPORT int sl_sum_pool(int64_t element_bytes, void* plan_memory, int64_t plan_bytes,
                          const void* features, int64_t source_rows, int64_t channels, void* output,
                          int64_t target_rows, int64_t threads) {
  return guarded(element_bytes, [&](auto zero) {
    using T = decltype(zero);
    const T* values = static_cast<const T*>(features);
    // Double sums, since a global pool adds up a whole scan.
    sum_pairs<double>(Plan(plan_memory, plan_bytes, source_rows, target_rows), channels,
                      static_cast<T*>(output), threads,
                      [=](int64_t source, int64_t, int64_t channel) {
                        return values[source * channels + channel];
                      });
  });
}

SL_EXPORT int sl_max_pool(int64_t element_bytes, void* plan_memory, int64_t plan_bytes,
                          const void* features, int64_t source_rows, int64_t channels,
                          int64_t floor_at_zero, void* output, int32_t* winners,
                          int64_t target_rows, int64_t threads) {
  return guarded(element_bytes, [&](auto zero) {
    using T = decltype(zero);
    max_pool(Plan(plan_memory, plan_bytes, source_rows, target_rows),
             static_cast<const T*>(features), channels, floor_at_zero, static_cast<T*>(output),
             winners, threads);
  });
}

// Along the reversed plan. With `winners` one input takes each gradient; without, every input
// that equals its window's maximum does.
SL_EXPORT int sl_max_pool_grad(int64_t element_bytes, void* plan_memory, int64_t plan_bytes,
                               const void* pooled_grad, int64_t pooled_rows, int64_t channels,
                               const int32_t* winners, const void* features, const void* pooled,
                               void* result, int64_t rows, int64_t threads) {
  return guarded(element_bytes, [&](auto zero) {
    using T = decltype(zero);
    const Plan plan(plan_memory, plan_bytes, pooled_rows, rows);
    const T* grad = static_cast<const T*>(pooled_grad);
    const auto route = [&](auto receives) {
      sum_pairs<T>(plan, channels, static_cast<T*>(result), threads,
                   [=](int64_t window, int64_t row, int64_t channel) {
                     const T value = grad[window * channels + channel];
                     return receives(window * channels + channel, row, channel) ? value : T{0};
                   });
    };
    if (winners != nullptr) {
      route([=](int64_t index, int32_t row, int64_t) { return winners[index] == row; });
    } else {
      route([=](int64_t index, int64_t row, int64_t channel) {
        return static_cast<const T*>(features)[row * channels + channel] ==
               static_cast<const T*>(pooled)[index];
      });
    }
  });
}

}  // namespace sl
