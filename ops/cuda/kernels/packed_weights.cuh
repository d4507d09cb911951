// Weights in the order in which a convolution's blocks read them, so that a stage is one plain
// copy: [group, offset, column tile, slice of inputs, DEPTH / 2, TILE / 16, patch], padded with
// zeros.
//
// A patch is 16 outputs by two chunks of inputs. Its chunk number `lane` is the row that this lane
// gives to ldmatrix.
#pragma once

#include "pipeline.cuh"

constexpr int PATCH_OUTPUTS = 2 * MMA_COLUMNS;
constexpr int PATCH_CHUNKS = PATCH_OUTPUTS * MMA_CHUNKS;
constexpr int MOST_WEIGHTS = 40;  // in a launch, whose arguments may take 4 KB

// The output in a column of one of a patch's two fragments. A lane's four sums are thus adjacent.
DEVICE int output_in_patch(unsigned fragment, unsigned column) {
  return column / 2 * 4 + fragment * 2 + column % 2;
}

struct Packing {
  const void* weight;  // in torch's layout
  Element* packed;
  int64 is_wide;  // whether the weight holds Wide, and not Element
  int64 transposed;
  int64 groups;
  int64 volume;
  int64 outputs;
  int64 inputs;
  int64 tile;  // of the variant that will read it, which need not be this one
  int64 depth;

  // Writes one chunk. Adjacent threads take adjacent offsets, as those are in torch's layout.
  DEVICE void pack(int64 number) const {
    const int64 slices = divide_up(inputs, depth * CHUNK);
    const int64 column_tiles = divide_up(outputs, tile);
    const int64 matrix_chunks = column_tiles * slices * depth * tile;
    const int64 offset = take_digit(number, volume);
    const int64 place = take_digit(number, matrix_chunks);
    const int64 group = number;
    if (group >= groups) {
      return;
    }
    unsigned digits = place;
    const int column = take_digit(digits, MMA_COLUMNS);
    const int chunk = take_digit(digits, MMA_CHUNKS);
    const int fragment = take_digit(digits, 2);
    const int patch = take_digit(digits, tile / PATCH_OUTPUTS);
    const int chunk_pair = take_digit(digits, slices * depth / MMA_CHUNKS);
    const int64 output = digits * tile + patch * PATCH_OUTPUTS + output_in_patch(fragment, column);
    Wide values[CHUNK] = {};
#pragma unroll
    for (int i = 0; i < CHUNK; ++i) {
      const int64 input = (chunk_pair * MMA_CHUNKS + chunk) * CHUNK + i;
      const int64 entry = transposed ? input * outputs + output : output * inputs + input;
      if (output < outputs && input < inputs) {
        values[i] = read((group * outputs * inputs + entry) * volume + offset);
      }
    }
    store<CHUNK>(packed + ((group * volume + offset) * matrix_chunks + place) * CHUNK, values);
  }

  DEVICE Wide read(int64 index) const {
    const Wide value = is_wide ? static_cast<const Wide*>(weight)[index]
                               : Wide(static_cast<const Element*>(weight)[index]);
    if constexpr (USES_TF32) {
      return __uint_as_float(nearest_tf32(__float_as_uint(value)) & TF32_BITS);
    }
    return value;
  }
};

KERNEL pack_weight(const Packing a) { a.pack(thread_number()); }

struct Packings {
  Packing weights[MOST_WEIGHTS];
  int64 first_blocks[MOST_WEIGHTS];  // rising
};

KERNEL pack_weights(const Packings a) {
  int which = MOST_WEIGHTS - 1;
  while (blockIdx.x < a.first_blocks[which]) {
    --which;
  }
  a.weights[which].pack(thread_number() - a.first_blocks[which] * THREADS);
}
