// Convolution and its weight gradient by products of bfloat16 pairs, which are summed in float32.
// They serve one group of an even depth. Builds without the instruction lack both entry points.
#if defined(__AVX512BF16__)

#include <immintrin.h>

#include "partial_sums.h"
#include "tiles.h"

namespace sl {

using BFloat16 = uint16_t;

namespace {

constexpr int kFloats = kLanes<float>;

// To the nearest, and of two to the even one, as torch rounds.
SL_INLINE BFloat16 rounded(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Multiplies Rows rows of `depth` values by a matrix of interleaved rows, and adds each result to
// target_of(row). A row's pairs are `step` values apart.
template <int Rows, int Vectors, class TargetOf>
SL_INLINE void add_products(const BFloat16* const (&rows)[Rows], int64_t step, int64_t depth,
                            const BFloat16* matrix, TargetOf target_of) {
  Floats sums[Rows][Vectors] = {};
  int64_t pair = 0;
  do {
    __m512bh columns[Vectors];
    SL_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      columns[vector] = __m512bh(load(matrix + (pair * Vectors + vector) * kLanes<BFloat16>));
    }
    SL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      uint32_t values;
      std::memcpy(&values, rows[row] + pair * step, sizeof values);
      SL_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        sums[row][vector] = _mm512_dpbf16_ps(
            sums[row][vector], __m512bh(Vector<uint32_t>{} + values), columns[vector]);
      }
    }
  } while (2 * ++pair < depth);
  SL_UNROLL
  for (int row = 0; row < Rows; ++row) {
    float* const target = target_of(row);
    SL_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      store(target + vector * kFloats, load(target + vector * kFloats) + sums[row][vector]);
    }
  }
}

// Takes a run Rows pairs at a time, and what is left over with ever lower tiles.
template <int Rows, int Vectors>
__attribute__((noinline)) void multiply_run(const BFloat16* features, int64_t inputs, Run run,
                                            const BFloat16* weights, float* tile) {
  for (; run.count >= Rows; run = {run.sources + Rows, run.slots + Rows, run.count - Rows}) {
    const BFloat16* rows[Rows];
    SL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      rows[row] = features + run.sources[row] * inputs;
      __builtin_prefetch(features + run.sources[row + kPairsAhead] * inputs);
    }
    add_products<Rows, Vectors>(rows, 2, inputs, weights, [&](int row) {
      return tile + int64_t{run.slots[row]} * Vectors * kFloats;
    });
  }
  if constexpr (Rows > 1) {
    if (run.count > 0) {
      multiply_run<Rows / 2, Vectors>(features, inputs, run, weights, tile);
    }
  }
}

// The weight gradient sums over a run's pairs, so there the rows of two pairs are interleaved.
// A stretch of so many stays in the first-level cache.
constexpr int64_t kStretch = 64;

// Interleaves the first `columns` values of each two of `count` rows, into lines of 2 * `width`.
template <class RowOf>
SL_INLINE void interleave(int64_t count, int64_t columns, int64_t width, RowOf row_of,
                          BFloat16* lines) {
  for (int64_t row = 0; row < count; row += 2) {
    const bool is_alone = row + 1 == count;  // its partner is then zero
    const BFloat16* const first = row_of(row);
    const BFloat16* const second = row_of(row + !is_alone);
    for (int64_t at = 0; at < width; at += kFloats) {
      const __mmask16 lanes = (1u << std::min<int64_t>(columns - at, kFloats)) - 1;
      const auto widened = [](__mmask16 wanted, const BFloat16* from) {
        return Vector<uint32_t>(
            _mm512_maskz_cvtepu16_epi32(wanted, _mm256_maskz_loadu_epi16(wanted, from)));
      };
      const Vector<uint32_t> both =
          widened(lanes, first + at) | widened(is_alone ? 0 : lanes, second + at) << 16;
      store(lines + row * width + 2 * at, Vector<BFloat16>(both));
    }
  }
}

// Adds the outer products of an interleaved stretch to the gradient of the inputs from `input` on.
template <int Rows, int Vectors>
__attribute__((noinline)) void add_stretch(const BFloat16* features, int64_t input, int64_t inputs,
                                           const BFloat16* grads, int64_t count, float* gradient) {
  for (; input + Rows <= inputs; input += Rows) {
    const BFloat16* rows[Rows];
    SL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      rows[row] = features + 2 * (input + row);
    }
    add_products<Rows, Vectors>(rows, 2 * round_up(inputs, kFloats), count, grads, [&](int row) {
      return gradient + (input + row) * Vectors * kFloats;
    });
  }
  if constexpr (Rows > 1) {
    if (input < inputs) {
      add_stretch<Rows / 2, Vectors>(features, input, inputs, grads, count, gradient);
    }
  }
}

Plan checked_plan(void* memory, int64_t bytes, int64_t source_rows, int64_t target_rows,
                  int64_t inputs, int64_t volume) {
  const Plan plan(memory, bytes, source_rows, target_rows);
  if (plan.volume != volume || inputs < 2 || inputs % 2 != 0) {
    throw std::invalid_argument("weight");
  }
  return plan;
}

}  // namespace

SL_EXPORT int sl_convolve_bfloat16(void* plan_memory, int64_t plan_bytes, const BFloat16* features,
                                   int64_t source_rows, int64_t inputs, const float* weight,
                                   const int64_t* steps, int64_t volume, const float* bias,
                                   BFloat16* output, int64_t target_rows, int64_t outputs,
                                   int64_t transposed, int64_t mirrored, int64_t threads) {
  return guarded([&] {
    const Plan plan =
        checked_plan(plan_memory, plan_bytes, source_rows, target_rows, inputs, volume);
    threads = threads_for(plan.pairs * (inputs + outputs), threads);
    const WeightLayout<float> layout(inputs, outputs, 1, volume, transposed, steps,
                                     Rows::kInterleaved);
    const Buffer<BFloat16> packed(layout.packed_size);
    std::fill_n(packed.data(), layout.has_padding ? layout.packed_size : 0, 0);
    layout.for_each_weight(threads, [to = packed.data(), weight](int64_t place, int64_t from) {
      to[place] = rounded(weight[from]);
    });

    for_each_tile_panel<kPanelVectors>(
        plan, layout, threads, [&](auto vectors, int64_t tile, const Panel& panel, float* sums) {
          constexpr int kVectors = decltype(vectors)::value;
          start_tile<kVectors>(plan.rows_in(tile), panel, bias, sums);
          for (int64_t offset = 0; offset < volume; ++offset) {
            const int64_t place =
                layout.packed_index(panel, mirrored ? volume - 1 - offset : offset, 0);
            multiply_run<tile_height(kVectors), kVectors>(features, inputs, plan.run(tile, offset),
                                                          packed.data() + place, sums);
          }
          for (int64_t slot = 0; slot < plan.rows_in(tile); ++slot, sums += kVectors * kFloats) {
            BFloat16 row[kVectors * kFloats];
            std::transform(sums, sums + kVectors * kFloats, row, rounded);
            std::copy_n(row, panel.columns,
                        output + plan.target_row(tile, slot) * outputs + panel.first_output);
          }
        });
  });
}

SL_EXPORT int sl_weight_grad_bfloat16(void* plan_memory, int64_t plan_bytes,
                                      const BFloat16* features, int64_t source_rows, int64_t inputs,
                                      const BFloat16* grad, int64_t target_rows, int64_t outputs,
                                      float* result, const int64_t* steps, int64_t volume,
                                      int64_t transposed, int64_t threads) {
  return guarded([&] {
    const Plan plan =
        checked_plan(plan_memory, plan_bytes, source_rows, target_rows, inputs, volume);
    threads = threads_for(plan.pairs * (inputs + outputs), threads);
    const WeightLayout<float> layout(inputs, outputs, 1, volume, transposed, steps, Rows::kPlain);
    const int64_t padded_inputs = round_up(inputs, kFloats);
    const Scratch<BFloat16> features_of(threads, kStretch * padded_inputs);
    const Scratch<BFloat16> grads_of(threads, kStretch * kPanelVectors * kFloats);

    sum_weight_gradient(
        plan, layout, threads, result,
        [&](auto vectors, int64_t tile, const Panel& panel, int64_t worker, float* partial) {
          constexpr int kVectors = decltype(vectors)::value;
          for (int64_t offset = 0; offset < volume; ++offset) {
            const Run run = plan.run(tile, offset);
            for (int64_t first = 0; first < run.count; first += kStretch) {
              const int64_t count = std::min(kStretch, run.count - first);
              const auto source = [&](int64_t pair) {
                return features + run.sources[first + pair] * inputs;
              };
              const auto target = [&](int64_t pair) {
                return grad + plan.target_row(tile, run.slots[first + pair]) * outputs +
                       panel.first_output;
              };
              interleave(count, inputs, padded_inputs, source, features_of[worker]);
              interleave(count, panel.columns, kVectors * kFloats, target, grads_of[worker]);
              add_stretch<tile_height(kVectors), kVectors>(
                  features_of[worker], 0, inputs, grads_of[worker], count,
                  partial + layout.packed_index(panel, offset, 0));
            }
          }
        });
  });
}

}  // namespace sl

#endif
