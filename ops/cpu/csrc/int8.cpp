// Convolution of bytes along a plan, for inference. common/int8_weight.py describes the weights.
#include "int8_rows.h"
#include "tiles.h"

namespace sl {
namespace {

constexpr int64_t kBlockColumns = 16;  // mirrored in int8_weight.py
constexpr int kFloats = kLanes<float>;

constexpr int int8_tile_height(int vectors) {
  return std::min(8, (kVectorRegisters - kStepWords * vectors - kSpareRegisters) / vectors);
}

// The weights of one offset and panel. A word holds four input channels of one output channel.
struct PanelWeights {
  const int32_t* words;
  int64_t depth;        // in words
  int64_t vector_step;  // from a vector of output channels to the next

  // After the last word comes the sum of all the weights of each output channel.
  SL_INLINE Words at(int64_t word, int vector) const {
    return load(words + word * kBlockColumns + vector * vector_step);
  }
};

// Adds Rows source rows times one offset's weights to their slots of the tile. The integer sums of
// a pair stay in registers, and join the tile's floats at their row's scale.
template <int Rows, int Vectors>
SL_INLINE void multiply_rows(const uint8_t* features, int64_t stride, Run run,
                             const PanelWeights weights, const Words (&starts)[2][Vectors],
                             float* tile) {
  const auto field = [](auto value, const uint8_t* from) {
    std::memcpy(&value, from, sizeof value);
    return value;
  };
  const uint8_t* rows[Rows];
  Words sums[Rows][Vectors];
  SL_UNROLL
  for (int row = 0; row < Rows; ++row) {
    rows[row] = features + run.sources[row] * stride;
    const int32_t is_shifted = field(0, rows[row] + offsetof(Int8Rows::Header, is_shifted));
    SL_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      sums[row][vector] = starts[is_shifted][vector];
    }
  }
  int64_t word = 0;
  do {
    Words weight[Vectors][kStepWords];
    SL_UNROLL
    for (int at = 0; at < Vectors * kStepWords; ++at) {
      weight[at / kStepWords][at % kStepWords] =
          weights.at(word + at % kStepWords, at / kStepWords);
    }
    SL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      Words values[kStepWords];
      SL_UNROLL
      for (int at = 0; at < kStepWords; ++at) {
        values[at] = Words{} + field(0, rows[row] + sizeof(Int8Rows::Header) + 4 * (word + at));
      }
      SL_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        sums[row][vector] = add_byte_products(sums[row][vector], values, weight[vector]);
      }
    }
  } while ((word += kStepWords) < weights.depth);
  SL_UNROLL
  for (int row = 0; row < Rows; ++row) {
    const float scale = field(0.0f, rows[row] + offsetof(Int8Rows::Header, scale));
    float* target = tile + int64_t{run.slots[row]} * Vectors * kFloats;
    SL_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      const Floats sum = __builtin_convertvector(sums[row][vector], Floats);
      store(target + vector * kFloats, load(target + vector * kFloats) + sum * scale);
    }
  }
}

// Takes a run Rows pairs at a time, and what is left over with ever lower tiles.
template <int Rows, int Vectors>
__attribute__((noinline)) void multiply_run(const uint8_t* features, int64_t stride, Run run,
                                            const PanelWeights weights,
                                            const Words (&starts)[2][Vectors], float* tile) {
  for (; run.count >= Rows; run = {run.sources + Rows, run.slots + Rows, run.count - Rows}) {
    SL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      __builtin_prefetch(features + run.sources[row + kPairsAhead] * stride);
    }
    multiply_rows<Rows, Vectors>(features, stride, run, weights, starts, tile);
  }
  if constexpr (Rows > 1) {
    if (run.count > 0) {
      multiply_run<Rows / 2, Vectors>(features, stride, run, weights, starts, tile);
    }
  }
}

struct Int8Convolution {
  const Plan& plan;
  const Int8Rows& rows;
  const int32_t* words;
  int64_t depth;   // in words
  int64_t blocks;  // of output channels
  const float* scales;
  const float* bias;
  TileOutput<float> result;
  bool mirrored;

  PanelWeights weights_of(int64_t offset, int64_t column) const {
    const int64_t block_size = (depth + 1) * kBlockColumns;
    const int64_t block =
        (mirrored ? plan.volume - 1 - offset : offset) * blocks + column / kBlockColumns;
    return {words + block * block_size + column % kBlockColumns, depth,
            kFloats == kBlockColumns ? block_size : kFloats};
  }

  // Sums Vectors vectors of one tile's columns in `sums`, and writes each output row once.
  template <int Vectors>
  void tile_panel(int64_t tile, int64_t column, float* sums) const {
    constexpr int kWidth = Vectors * kFloats;
    float* const end = sums + plan.rows_in(tile) * kWidth;
    std::fill(sums, end, 0.0f);
    for (int64_t offset = 0; offset < plan.volume; ++offset) {
      result.prefetch_share<Vectors>(tile, offset, column);
      const PanelWeights weights = weights_of(offset, column);
      // The sums of a shifted row start below zero by as much as its shift will add.
      Words starts[2][Vectors] = {};
      SL_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        starts[1][vector] = Words(Vector<uint32_t>(weights.at(depth, vector)) * -kByteShift);
      }
      multiply_run<int8_tile_height(Vectors), Vectors>(
          rows.data(), rows.stride(), plan.run(tile, offset), weights, starts, sums);
    }
    const int64_t columns = std::min<int64_t>(kWidth, result.outputs - column);
    float scale[kWidth] = {};
    float shift[kWidth] = {};
    std::copy_n(scales + column, columns, scale);
    if (bias != nullptr) {
      std::copy_n(bias + column, columns, shift);
    }
    for (float* row = sums; row < end; row += kWidth) {
      SL_UNROLL
      for (int at = 0; at < kWidth; at += kFloats) {
        store(row + at, load(row + at) * load(scale + at) + load(shift + at));
      }
    }
    result.write<Vectors>(tile, column, columns, sums);
  }

  void compute(int64_t threads) const {
    // A panel is one or more whole blocks, or else a part of one.
    constexpr int kFewest = std::min<int>(kPanelVectors, kBlockColumns / kFloats);
    const int64_t parts = divide_up(result.outputs, kFewest * kFloats);
    const int64_t panels = divide_up(parts, kPanelVectors / kFewest);
    const Scratch<float> sums(threads, plan.tile_rows * kPanelVectors * kFloats);
    parallel_for(plan.tiles() * panels, threads, [&](int64_t item, int64_t worker) {
      const int64_t first = parts * (item % panels) / panels;
      const int64_t end = parts * (item % panels + 1) / panels;
      with_constant<kPanelVectors / kFewest>(end - first, [&](auto count) {
        tile_panel<count() * kFewest>(item / panels, first * kFewest * kFloats, sums[worker]);
      });
    });
  }
};

}  // namespace

SL_EXPORT int sl_convolve_int8(void* plan_memory, int64_t plan_bytes, const float* features,
                               int64_t source_rows, int64_t inputs, const int32_t* words,
                               int64_t word_count, const float* scales, const float* bias,
                               const float* residual, double slope, float* output,
                               int64_t target_rows, int64_t outputs, int64_t mirrored,
                               int64_t threads) {
  return guarded([&] {
    const Plan plan(plan_memory, plan_bytes, source_rows, target_rows);
    const int64_t depth = round_up(inputs, kInputStep) / 4;
    const int64_t blocks = divide_up(outputs, kBlockColumns);
    if (depth < 1 || word_count != plan.volume * blocks * (depth + 1) * kBlockColumns) {
      throw std::invalid_argument("weight");
    }
    const Int8Rows rows(features, source_rows, inputs, threads_for(source_rows * inputs, threads));
    const TileOutput<float> result{plan, residual, static_cast<float>(slope), output, outputs};
    const Int8Convolution convolution{plan,   rows, words,  depth,        blocks,
                                      scales, bias, result, mirrored != 0};
    convolution.compute(threads_for(plan.pairs * (inputs + outputs), threads));
  });
}

}  // namespace sl
