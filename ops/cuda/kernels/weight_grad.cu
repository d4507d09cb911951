// The weight gradient. A block sums TILE outputs by TILE inputs over one part of an offset's pairs.
#include "partial_grads.cuh"
#include "pipeline.cuh"

constexpr int PAIRS = 4 * CHUNK;  // in a stage
constexpr int ROW_CHUNKS = TILE / CHUNK;

struct Arguments {
  Table table;
  PartialGrads partial;
  const Element* grads;     // [rows, groups, outputs in whole chunks]
  const Element* features;  // [source rows, groups, inputs in whole chunks]
};

// A row for each pair, so the summed axis runs down the tiles.
using PairTile = SharedTile<PAIRS, ROW_CHUNKS>;

struct Stage {
  PairTile grads;
  PairTile features;
};

#if TENSOR_CORES

// Each warp takes a quarter of the square.
struct Product {
  static constexpr int SIDE = TILE / 2;
  static constexpr int FRAGMENTS = SIDE / MMA_ROWS;
  static constexpr int ROWS = 2 * FRAGMENTS;
  static constexpr int COLUMNS = SIDE / QUAD;

  float sums[ROWS][COLUMNS] = {};

  DEVICE static int first_output() { return threadIdx.x / WARP / 2 * SIDE; }
  DEVICE static int first_input() { return threadIdx.x / WARP % 2 * SIDE; }
  DEVICE static int output(int i) { return first_output() + threadIdx.x % WARP / QUAD + i * 8; }
  DEVICE static int input(int j) {
    return first_input() + j / 2 * MMA_COLUMNS + threadIdx.x % QUAD * 2 + j % 2;
  }

  // Sixteen channels by two chunks' worth of pairs, as four blocks. The left operand lists its
  // blocks channels first, the right one pairs first.
  template <bool IS_LEFT>
  DEVICE static void read(unsigned (&words)[4], PairTile& tile, int pair, int channel) {
    const unsigned lane = threadIdx.x % WARP;
    if constexpr (sizeof(Element) == 2) {
      const int down = IS_LEFT ? lane / 16 : lane / 8 % 2;
      const int across = IS_LEFT ? lane / 8 % 2 : lane / 16;
      ptx::ldmatrix_transposed(words,
                               tile.element(pair + down * 8 + lane % 8, channel + across * 8));
    } else {
      // ldmatrix cannot transpose floats. Taking the even pairs first avoids bank conflicts.
#pragma unroll
      for (int block = 0; block < 4; ++block) {
        const int row = pair + lane % QUAD * 2 + (IS_LEFT ? block / 2 : block % 2);
        const int column = channel + lane / QUAD + (IS_LEFT ? block % 2 : block / 2) * 8;
        words[block] = __float_as_uint(float(*tile.element(row, column)));
      }
      round_fragment(words);
    }
  }

  DEVICE void add(Stage& stage) {
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair += MMA_CHUNKS * CHUNK) {
      unsigned left[FRAGMENTS][4];
#pragma unroll
      for (int i = 0; i < FRAGMENTS; ++i) {
        read<true>(left[i], stage.grads, pair, first_output() + i * MMA_ROWS);
      }
#pragma unroll
      for (int j = 0; j < FRAGMENTS; ++j) {
        unsigned right[4];
        read<false>(right, stage.features, pair, first_input() + j * 2 * MMA_COLUMNS);
        multiply_add_pair(sums, 4 * j, left, right);
      }
    }
  }
};

#else

// Threads stand 8 by 16, and each adds an outer product for every pair.
struct Product {
  static constexpr int ACROSS = 16;
  static constexpr int ROWS = TILE / (THREADS / ACROSS);
  static constexpr int COLUMNS = TILE / ACROSS;

  Wide sums[ROWS][COLUMNS] = {};

  DEVICE static int output(int i) { return threadIdx.x / ACROSS * ROWS + i; }
  DEVICE static int input(int j) { return threadIdx.x % ACROSS * COLUMNS + j; }

  template <int N>
  DEVICE static void read(Wide (&values)[N], PairTile& tile, int pair, int channel) {
    constexpr int RUN = N < CHUNK ? N : CHUNK;
#pragma unroll
    for (int i = 0; i < N; i += RUN) {
      load<RUN>(values + i, tile.element(pair, channel + i));
    }
  }

  DEVICE void add(Stage& stage) {
#pragma unroll 8
    for (int pair = 0; pair < PAIRS; ++pair) {
      Wide left[ROWS];
      Wide right[COLUMNS];
      read(left, stage.grads, pair, output(0));
      read(right, stage.features, pair, input(0));
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j) {
          sums[i][j] += left[i] * right[j];
        }
      }
    }
  }
};

#endif

// A pair is a slot, which leads to two rows. Each look-up runs a step before its result is needed.
struct Loader {
  static constexpr int PAIRS_AT_ONCE = THREADS / ROW_CHUNKS;
  static constexpr int PASSES = PAIRS / PAIRS_AT_ONCE;

  const Arguments& a;
  int offset;
  int group;
  int first_output;
  int first_input;
  const int* next_slots;
  int remaining;
  int slots[PASSES] = {};
  int sources[PASSES] = {};
  int targets[PASSES] = {};

  DEVICE void look_up_slots() {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const int pair = pass * PAIRS_AT_ONCE + threadIdx.x / ROW_CHUNKS;
      slots[pass] = pair < remaining ? next_slots[pair] : -1;
    }
    next_slots += PAIRS;
    remaining -= PAIRS;
  }

  DEVICE void advance() {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      sources[pass] = slots[pass] >= 0 ? a.table.sources(offset)[slots[pass]] : -1;
      targets[pass] = slots[pass] >= 0 ? a.table.targets()[slots[pass]] : -1;
    }
    look_up_slots();
  }

  DEVICE void gather(PairTile& tile, const Element* matrix, const int* rows, int channels,
                     int first) {
    const int width = divide_up(channels, CHUNK) * CHUNK;
    const int chunk = threadIdx.x % ROW_CHUNKS;
    const int channel = first + chunk * CHUNK;
    const Column column(matrix, group * width + channel, a.partial.groups * width);
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const int pair = pass * PAIRS_AT_ONCE + threadIdx.x / ROW_CHUNKS;
      column.start_copy(tile.chunk(pair, chunk), rows[pass], rows[pass] >= 0 && channel < width);
    }
  }

  DEVICE void load_next(Stage& stage) {
    gather(stage.grads, a.grads, targets, a.partial.outputs, first_output);
    gather(stage.features, a.features, sources, a.partial.inputs, first_input);
    advance();
  }
};

KERNEL sum_part(const Arguments a) {
  const PartialGrads partial = a.partial;
  unsigned part = blockIdx.x;
  const int first_input = take_digit(part, divide_up<int64>(partial.inputs, TILE)) * TILE;
  const int first_output = take_digit(part, divide_up<int64>(partial.outputs, TILE)) * TILE;
  const int group = take_digit(part, partial.groups);
  const int offset = take_digit(part, a.table.volume);
  const int64 begin = part * partial.part_length;
  const int pairs = least(partial.part_length, a.table.count(offset) - begin);
  if (pairs <= 0) {
    return;
  }
  const int* slots = a.table.filled_slots(offset) + begin;
  Loader loader{a, offset, group, first_output, first_input, slots, pairs};
  loader.look_up_slots();
  loader.advance();
  Product product;
  run_pipeline<Stage>(divide_up<int64>(pairs, PAIRS), loader, product);

  const int64 matrix = (part * a.table.volume + offset) * partial.groups + group;
#pragma unroll
  for (int i = 0; i < Product::ROWS; ++i) {
    const int output = first_output + Product::output(i);
    Wide* row = partial.sums + (matrix * partial.outputs + output) * partial.inputs;
#pragma unroll
    for (int j = 0; j < Product::COLUMNS; ++j) {
      const int input = first_input + Product::input(j);
      if (output < partial.outputs && input < partial.inputs) {
        row[input] = product.sums[i][j];
      }
    }
  }
}
