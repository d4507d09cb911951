// Convolution as an implicit GEMM. A block owns TILE_ROWS slots by TILE output channels, and keeps
// their sums in registers while it gathers the inputs of each offset that the tile has.
#include "pipeline.cuh"
#include "plan.cuh"

constexpr int DEPTH = 4;  // chunks of input channels in a stage

struct Arguments {
  Table table;
  const Element* features;  // [source rows, groups, inputs]
  const Element* weights;   // [groups, volume, outputs, inputs]
  const Wide* bias;         // may be null
  Element* result;          // [rows, groups, outputs]
  int64 groups;
  int64 inputs;  // whole chunks
  int64 outputs;
  int64 mirrored;
};

struct Stage {
  SharedTile<TILE_ROWS, DEPTH> features;
  SharedTile<TILE, DEPTH> weights;
};

// In both products the weights' rows are dealt out so that a thread sums adjacent channels.
#if TENSOR_CORES

// A warp takes 32 slots and all channels.
struct Product {
  static constexpr int WARP_ROWS = TILE_ROWS / (THREADS / WARP);
  static constexpr int ROWS = 2 * WARP_ROWS / MMA_ROWS;
  static constexpr int COLUMNS = TILE / QUAD;

  int depth;
  float sums[ROWS][COLUMNS] = {};

  DEVICE static int first_row() { return threadIdx.x / WARP * WARP_ROWS; }
  DEVICE static int row(int i) { return first_row() + threadIdx.x % WARP / QUAD + i * 8; }
  DEVICE static int first_channel() { return threadIdx.x % QUAD * COLUMNS; }
  DEVICE static int channel_of(unsigned weight_row) {
    return weight_row % MMA_COLUMNS / 2 * COLUMNS + weight_row / MMA_COLUMNS * 2 + weight_row % 2;
  }

  DEVICE void add(Stage& stage) {
    const unsigned lane = threadIdx.x % WARP;
#pragma unroll
    for (int chunk = 0; chunk < DEPTH; chunk += MMA_CHUNKS) {
      if (chunk >= depth) {
        break;
      }
      unsigned left[ROWS / 2][4];
#pragma unroll
      for (int i = 0; i < ROWS / 2; ++i) {
        const int slot = first_row() + i * MMA_ROWS + lane % 16;
        ptx::ldmatrix(left[i], stage.features.chunk(slot, chunk + lane / 16));
        round_fragment(left[i]);
      }
#pragma unroll
      for (int j = 0; j < TILE / (2 * MMA_COLUMNS); ++j) {
        const int weight_row = (2 * j + lane / 16) * MMA_COLUMNS + lane % 8;
        unsigned right[4];
        ptx::ldmatrix(right, stage.weights.chunk(weight_row, chunk + lane / 8 % 2));
        round_fragment(right);
        multiply_add_pair(sums, 4 * j, left, right);
      }
    }
  }
};

#else

// Threads stand 16 by 8, each with 8 slots and an eighth of the channels.
struct Product {
  static constexpr int ACROSS = 8;
  static constexpr int DOWN = THREADS / ACROSS;
  static constexpr int ROWS = TILE_ROWS / DOWN;
  static constexpr int COLUMNS = TILE / ACROSS;

  int depth;
  Wide sums[ROWS][COLUMNS] = {};

  DEVICE static int row(int i) { return threadIdx.x / ACROSS + i * DOWN; }
  DEVICE static int first_channel() { return threadIdx.x % ACROSS * COLUMNS; }
  DEVICE static int channel_of(unsigned weight_row) {
    return weight_row % ACROSS * COLUMNS + weight_row / ACROSS;
  }

  DEVICE void add(Stage& stage) {
#pragma unroll 1
    for (int chunk = 0; chunk < depth; ++chunk) {
      Wide left[ROWS][CHUNK];
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        load<CHUNK>(left[i], stage.features.element(row(i), chunk * CHUNK));
      }
#pragma unroll
      for (int j = 0; j < COLUMNS; ++j) {
        Wide right[CHUNK];
        load<CHUNK>(right, stage.weights.element(threadIdx.x % ACROSS + j * ACROSS, chunk * CHUNK));
#pragma unroll
        for (int k = 0; k < CHUNK; ++k) {
#pragma unroll
          for (int i = 0; i < ROWS; ++i) {
            sums[i][j] += left[i][k] * right[k];
          }
        }
      }
    }
  }
};

#endif

// Walks through the tile's offsets, and through the input channels of each.
struct Loader {
  static constexpr int ROWS_AT_ONCE = THREADS / DEPTH;
  static constexpr int PASSES = TILE_ROWS / ROWS_AT_ONCE;

  const Arguments& a;
  int tile;
  int group;
  int first_output;
  int word = -1;
  unsigned unvisited = 0;  // of the offsets in this word of the mask
  int64 first_weight = 0;
  int first_input = 0;
  int sources[PASSES] = {};

  // Runs a step before the sources are needed, which hides the time that they take to arrive.
  DEVICE void next_offset() {
    while (unvisited == 0) {
      if (++word >= a.table.mask_words()) {
        return;
      }
      unvisited = a.table.tile_masks(word)[tile];
    }
    const int offset = word * MASK_BITS + __ffs(unvisited) - 1;
    const int64 tap = a.mirrored ? a.table.volume - 1 - offset : offset;
    unvisited &= unvisited - 1;
    first_weight = ((group * a.table.volume + tap) * a.outputs + first_output) * a.inputs;
    first_input = 0;
    const int first_slot = tile * TILE_ROWS + threadIdx.x / DEPTH;
    const int* line = a.table.sources(offset) + first_slot;
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const int ahead = pass * ROWS_AT_ONCE;
      sources[pass] = ahead < int(a.table.rows) - first_slot ? line[ahead] : -1;
    }
  }

  DEVICE void load_next(Stage& stage) {
    const int chunk = threadIdx.x % DEPTH;
    const int inputs = a.inputs;
    const int input = first_input + chunk * CHUNK;
    const Column features(a.features, group * inputs + input, a.groups * inputs);
    const Column weights(a.weights, first_weight + input, inputs);
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const int row = pass * ROWS_AT_ONCE + threadIdx.x / DEPTH;
      const bool present = input < inputs && sources[pass] >= 0;
      features.start_copy(stage.features.chunk(row, chunk), sources[pass], present);
    }
#pragma unroll
    for (int first_row = 0; first_row < TILE; first_row += ROWS_AT_ONCE) {
      const int row = first_row + threadIdx.x / DEPTH;
      const int output = Product::channel_of(row);
      const bool present = input < inputs && output < int(a.outputs) - first_output;
      if (TILE >= ROWS_AT_ONCE || row < TILE) {
        weights.start_copy(stage.weights.chunk(row, chunk), output, present);
      }
    }
    first_input += DEPTH * CHUNK;
    if (first_input >= inputs) {
      next_offset();
    }
  }
};

DEVICE void write_sums(const Arguments& a, Product& product, int tile, int group,
                       int first_output) {
  constexpr int RUN = Product::COLUMNS < CHUNK ? Product::COLUMNS : CHUNK;
  const int first = first_output + Product::first_channel();
  const int channels = a.outputs - first;
#pragma unroll
  for (int j = 0; j < Product::COLUMNS; ++j) {
    const Wide bias = a.bias && j < channels ? a.bias[group * a.outputs + first + j] : 0;
#pragma unroll
    for (int i = 0; i < Product::ROWS; ++i) {
      product.sums[i][j] += bias;
    }
  }
#pragma unroll
  for (int i = 0; i < Product::ROWS; ++i) {
    const int64 slot = int64(tile) * TILE_ROWS + Product::row(i);
    if (slot >= a.table.rows) {
      break;
    }
    Element* row = a.result + (a.table.targets()[slot] * a.groups + group) * a.outputs + first;
    if (a.outputs % RUN == 0) {
#pragma unroll
      for (int j = 0; j < Product::COLUMNS; j += RUN) {
        if (j < channels) {
          store<RUN>(row + j, &product.sums[i][j]);
        }
      }
    } else {
#pragma unroll
      for (int j = 0; j < Product::COLUMNS; ++j) {
        if (j < channels) {
          row[j] = Element(product.sums[i][j]);
        }
      }
    }
  }
}

KERNEL convolve(const Arguments a) {
  // Blocks that gather the same rows run side by side, and so share them in the cache.
  unsigned tile = blockIdx.x;
  const int first_output = take_digit(tile, divide_up<int64>(a.outputs, TILE)) * TILE;
  const int group = take_digit(tile, a.groups);
  int offsets = 0;
  for (int word = 0; word < a.table.mask_words(); ++word) {
    offsets += __popc(a.table.tile_masks(word)[tile]);
  }
  Loader loader{a, int(tile), group, first_output};
  loader.next_offset();
  Product product{least<int>(DEPTH, a.inputs / CHUNK)};
  run_pipeline<Stage>(offsets * divide_up<int>(a.inputs, DEPTH * CHUNK), loader, product);
  write_sums(a, product, tile, group, first_output);
}
