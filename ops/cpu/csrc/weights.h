// Where a convolution's weights lie in the caller's layout and in the kernels' packed one.
#pragma once

#include <array>
#include <vector>

#include "plan.h"
#include "twins.h"

namespace sl {

// A register tile is up to kPanelVectors vectors wide and as tall as the registers allow.
constexpr int kPanelVectors = kVectorRegisters == 32 ? 4 : 2;

// Eight rows keep two multiply-add units busy; more would run out of address registers.
constexpr int tile_height(int vectors) { return std::min(8, kVectorRegisters * 3 / 4 / vectors); }

// Output channels of one group that a register tile covers, padded to whole vectors.
struct Panel {
  int64_t first_input;   // column in the input features
  int64_t first_output;  // column in the output features
  int64_t columns;
  int64_t vectors;
  int64_t weight_start;  // of its first input and output channel, in the caller's layout
  int64_t packed_start;  // of its [volume][depth][vectors * lanes] block
};

// How the rows of two neighbouring input channels lie in a panel.
enum class Rows {
  kTwins,        // as twins.h needs where it serves, and otherwise plain
  kPlain,        // one after the other
  kInterleaved,  // value by value, for products of pairs; the depth must be even
};

template <class T>
struct WeightLayout {
  Rows rows;
  int64_t volume;
  int64_t depth;  // input channels of a group
  bool is_depthwise;
  int64_t input_step;
  int64_t output_step;
  const int64_t* offset_places;  // null if the offsets lie next to each other, in order
  bool has_padding;
  int64_t packed_size = 0;
  std::vector<Panel> panels;

  // Torch keeps [out, in / groups, volume], or [in, out / groups, volume] if transposed. For those
  // axes in another order, `steps` has the strides of the first two, then each offset's place.
  WeightLayout(int64_t inputs, int64_t outputs, int64_t groups, int64_t offsets, bool transposed,
               const int64_t* steps, Rows arrangement = Rows::kTwins,
               int64_t panel_vectors = kPanelVectors)
      : rows(arrangement),
        volume(offsets),
        depth(inputs / groups),
        is_depthwise(groups > 1 && groups == inputs && groups == outputs),
        offset_places(steps == nullptr ? nullptr : steps + 2) {
    const int64_t second_size = (transposed ? outputs : inputs) / groups;
    const int64_t first_step = steps == nullptr ? second_size * volume : steps[0];
    const int64_t second_step = steps == nullptr ? volume : steps[1];
    // Depthwise is laid out as one group of depth 1, whose columns each read their own input.
    if (is_depthwise) {
      groups = 1;
    }
    const int64_t width = outputs / groups;
    has_padding = width % kLanes<T> != 0;
    input_step = transposed ? first_step : second_step;
    output_step = transposed && !is_depthwise ? second_step : first_step;
    const int64_t group_step = (transposed ? depth : width) * first_step;
    const int64_t vectors = divide_up(width, kLanes<T>);
    const int64_t count = divide_up(vectors, panel_vectors);
    for (int64_t group = 0; group < groups; ++group) {
      int64_t column = 0;
      for (int64_t index = 0; index < count; ++index) {
        const int64_t share = vectors / count + (index < vectors % count);
        const int64_t padded = share * kLanes<T>;
        panels.push_back({is_depthwise ? column : group * depth, group * width + column,
                          std::min(padded, width - column), share,
                          group * group_step + column * output_step, packed_size});
        packed_size += volume * depth * padded;
        column += padded;
      }
    }
  }

  int64_t packed_index(const Panel& panel, int64_t offset, int64_t input) const {
    return panel.packed_start + (offset * depth + input) * panel.vectors * kLanes<T>;
  }

  // From an input's packed row to the place of its even and of its odd columns. With twins, a
  // pair of inputs fills one row with matching parities, and the next with the others, swapped.
  std::array<int64_t, 2> shift(const Panel& panel, int64_t input) const {
    const int64_t width = panel.vectors * kLanes<T>;
    if (rows == Rows::kInterleaved && input % 2 == 1) {
      return {1 - width, 1 - width};
    }
    if (rows != Rows::kTwins || !uses_twins<T>(panel.vectors) || (input | 1) >= depth) {
      return {0, 0};
    }
    return input % 2 == 0 ? std::array<int64_t, 2>{0, width - 1}
                          : std::array<int64_t, 2>{1, -width};
  }

  // Calls body(packed index, index in the caller's layout) for each weight.
  template <class Body>
  void for_each_weight(int64_t threads, Body body) const {
    parallel_for(
        panels.size() * depth, threads_for(packed_size, threads), [&](int64_t item, int64_t) {
          const Panel& panel = panels[item / depth];
          const int64_t input = item % depth;
          const auto shifts = shift(panel, input);
          const int64_t spacing = rows == Rows::kInterleaved ? 2 : 1;
          for (int64_t offset = 0; offset < volume; ++offset) {
            const int64_t packed = packed_index(panel, offset, input);
            const int64_t place = offset_places == nullptr ? offset : offset_places[offset];
            const int64_t plain = panel.weight_start + input * input_step + place;
            for (int64_t column = 0; column < panel.columns; ++column) {
              body(packed + spacing * column + shifts[column & 1], plain + column * output_step);
            }
          }
        });
  }

  void pack(const T* weight, T* packed, int64_t threads) const {
    if (has_padding) {
      std::fill_n(packed, packed_size, T{0});
    }
    for_each_weight(threads, [&](int64_t to, int64_t from) { packed[to] = weight[from]; });
  }
};

// Copies a row of a panel, which is `Vectors` wide unless it is a group's last.
template <int Vectors, class T>
SL_INLINE void copy_columns(const T* from, int64_t columns, T* to) {
  if (columns == Vectors * kLanes<T>) {
    SL_UNROLL
    for (int at = 0; at < Vectors * kLanes<T>; at += kLanes<T>) {
      store(to + at, load(from + at));
    }
  } else {
    std::memcpy(to, from, columns * sizeof(T));
  }
}

// Starts to load one offset's share of a tile's target rows, so that by the last offset all of
// them have come from memory behind the arithmetic.
template <int Vectors, class T>
SL_INLINE void prefetch_targets(const Plan& plan, int64_t tile, int64_t offset, const T* matrix,
                                int64_t stride) {
  const int64_t share = divide_up(plan.tile_rows, plan.volume);
  const int64_t end = std::min(plan.rows_in(tile), (offset + 1) * share);
  for (int64_t slot = offset * share; slot < end; ++slot) {
    prefetch<Vectors, 2>(matrix + plan.target_row(tile, slot) * stride);
  }
}

}  // namespace sl
