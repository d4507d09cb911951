// The weight gradient. A block sums TILE outputs by TILE inputs over one part of an offset's pairs.
#include "ordered_sum.cuh"
#include "pipeline.cuh"
#include "plan.cuh"

constexpr int PAIRS = HEIGHT;  // in a stage
constexpr int ROW_CHUNKS = TILE / CHUNK;

struct Arguments {
  Table table;
  const Element* grads;     // [rows, groups, outputs in whole chunks]
  const Element* features;  // [source rows, groups, inputs in whole chunks]
  Wide* result;             // in torch's layout
  SplitTiles split;
  int64 part_length;  // whole stages
  int64 groups;
  int64 outputs;
  int64 inputs;
  int64 transposed;
};

// A row for each pair, so the summed axis runs down the tiles.
using PairTile = SharedTile<PAIRS, ROW_CHUNKS>;

struct Stage {
  PairTile grads;
  PairTile features;
};

#if TENSOR_CORES

// A warp takes a quarter of a large square. Of a small one it takes all, for a slice of the pairs.
struct Product {
  static constexpr int SLICES = TILE <= 32 ? WARPS : 1;
  static constexpr int SIDE = SLICES > 1 ? TILE : TILE / 2;
  static constexpr int FRAGMENTS = SIDE / MMA_ROWS;
  static constexpr int ROWS = 2 * FRAGMENTS;
  static constexpr int COLUMNS = SIDE / QUAD;
  static constexpr int RUN = USES_TF32 ? least(ROWS, CHUNK) : 1;

  float sums[ROWS][COLUMNS] = {};

  DEVICE static unsigned first_pair() { return threadIdx.x / WARP % SLICES * (PAIRS / SLICES); }
  DEVICE static unsigned first_output() { return threadIdx.x / WARP / SLICES / 2 * SIDE; }
  DEVICE static unsigned first_input() { return threadIdx.x / WARP / SLICES % 2 * SIDE; }

  // The channel in a row or column of one of the warp's blocks of eight. With TF32 they are dealt
  // out so that a lane loads a run of adjacent ones.
  DEVICE static unsigned channel(unsigned block, unsigned place) {
    return block / RUN * RUN * 8 + place * RUN + block % RUN;
  }
  DEVICE static int output(int i) { return first_output() + channel(i, threadIdx.x % WARP / QUAD); }
  DEVICE static int input(int j) {
    return first_input() + channel(j / 2, threadIdx.x % QUAD * 2 + j % 2);
  }

  // Each fragment is 16 channels by two chunks' worth of pairs, as four blocks. The left operand
  // lists its blocks channels first, the right one pairs first.
  template <bool IS_LEFT>
  DEVICE static void read(unsigned (&words)[FRAGMENTS][4], PairTile& tile, unsigned pair) {
    const unsigned lane = threadIdx.x % WARP;
    const unsigned first_channel = IS_LEFT ? first_output() : first_input();
    if constexpr (!USES_TF32) {
      const unsigned down = IS_LEFT ? lane / 16 : lane / 8 % 2;
      const unsigned across = IS_LEFT ? lane / 8 % 2 : lane / 16;
#pragma unroll
      for (int i = 0; i < FRAGMENTS; ++i) {
        const unsigned column = first_channel + i * MMA_ROWS + across * 8;
        ptx::ldmatrix_transposed(words[i],
                                 tile.element(first_pair() + down * 8 + lane % 8, column, pair));
      }
    } else {
      // ldmatrix cannot transpose floats. A quad takes rows that the swizzle puts in other banks.
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const unsigned row = ROW_CHUNKS < BANK_CHUNKS ? lane % QUAD / 2 * 4 + half * 2 + lane % 2
                                                      : lane % QUAD * 2 + half;
        float values[ROWS];
#pragma unroll
        for (int block = 0; block < ROWS; block += RUN) {
          const unsigned column = first_channel + channel(block, lane / QUAD);
          load<RUN>(values + block, tile.element(first_pair() + row, column, pair));
        }
#pragma unroll
        for (int block = 0; block < ROWS; ++block) {
          const int place = IS_LEFT ? half * 2 + block % 2 : block % 2 * 2 + half;
          words[block / 2][place] = nearest_tf32(__float_as_uint(values[block]));
        }
      }
    }
  }

  DEVICE void add(Stage& stage) {
#pragma unroll
    for (int pair = 0; pair < PAIRS / SLICES; pair += MMA_CHUNKS * CHUNK) {
      unsigned left[FRAGMENTS][4];
      unsigned right[FRAGMENTS][4];
      read<true>(left, stage.grads, pair);
      read<false>(right, stage.features, pair);
#pragma unroll
      for (int j = 0; j < FRAGMENTS; ++j) {
        multiply_add_pair(sums, 4 * j, left, right[j]);
      }
    }
  }
};

#else

// Threads stand 8 by 16, and each adds an outer product for every pair.
struct Product {
  static constexpr int SLICES = 1;
  static constexpr int ACROSS = 16;
  static constexpr int ROWS = TILE / (THREADS / ACROSS);
  static constexpr int COLUMNS = TILE / ACROSS;

  Wide sums[ROWS][COLUMNS] = {};

  DEVICE static int output(int i) { return threadIdx.x / ACROSS * ROWS + i; }
  DEVICE static int input(int j) { return threadIdx.x % ACROSS * COLUMNS + j; }

  template <int N>
  DEVICE static void read(Wide (&values)[N], PairTile& tile, int pair, int channel) {
    constexpr int RUN = least(N, CHUNK);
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

// Gathers one side of the pairs. A thread takes one chunk of adjacent pairs, whose rows it looks up
// with one load, a step before they are needed. The order of the pairs in a stage does not matter.
struct Gather {
  static constexpr int PAIRS_AT_ONCE = THREADS / ROW_CHUNKS;
  static constexpr int PASSES = PAIRS / PAIRS_AT_ONCE;

  Column column;
  bool is_inside;
  const int* next_rows;
  int rows[PASSES];

  DEVICE static unsigned chunk() { return threadIdx.x % ROW_CHUNKS; }

  DEVICE Gather(const Element* matrix, const int* line, int groups, int group, int channels,
                int first_channel)
      : column(matrix + group * padded(channels) + first_channel + chunk() * CHUNK,
               groups * padded(channels)),
        is_inside(first_channel + int(chunk()) * CHUNK < channels),
        next_rows(line + threadIdx.x / ROW_CHUNKS * PASSES) {
    load<PASSES>(rows, next_rows);
  }

  DEVICE static int padded(int channels) { return divide_up(channels, CHUNK) * CHUNK; }

  template <class Copier>
  DEVICE void start(PairTile& tile, Copier& copies, int first_copy, bool is_needed) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      Chunk* target = tile.chunk(pass * PAIRS_AT_ONCE + threadIdx.x / ROW_CHUNKS, chunk());
      const bool present = is_needed && is_inside && rows[pass] >= 0;
      copies.start(first_copy + pass, target, column.chunk(rows[pass]), present);
    }
    // After the last stage this reads on into the table, which has more behind every list.
    next_rows += PAIRS;
    load<PASSES>(rows, next_rows);
  }
};

struct Loader {
  static constexpr int COPIES = 2 * Gather::PASSES;

  Gather grads;
  Gather features;

  DEVICE void load_next(Stage& stage, Copies<COPIES>& copies, bool is_needed) {
    grads.start(stage.grads, copies, 0, is_needed);
    features.start(stage.features, copies, Gather::PASSES, is_needed);
  }
};

// Calls `write(output, input, sum)` once for each entry of the tile.
template <class Write>
DEVICE void for_each_sum(const Product& product, Write write) {
  using Squares = Wide[Product::SLICES][TILE * TILE];
  static_assert(Product::SLICES == 1 || sizeof(Squares) <= sizeof(Stage[STAGES]));
  Squares& squares = reinterpret_cast<Squares&>(shared_memory<Stage[STAGES]>());
#pragma unroll
  for (int i = 0; i < Product::ROWS; ++i) {
#pragma unroll
    for (int j = 0; j < Product::COLUMNS; ++j) {
      const int output = Product::output(i);
      const int input = Product::input(j);
      if constexpr (Product::SLICES == 1) {
        write(output, input, product.sums[i][j]);
      } else {
        squares[threadIdx.x / WARP][output * TILE + input] = product.sums[i][j];
      }
    }
  }
  if constexpr (Product::SLICES > 1) {
    __syncthreads();
    for (int entry = threadIdx.x; entry < TILE * TILE; entry += THREADS) {
      Wide sum = 0;
      for (int slice = 0; slice < Product::SLICES; ++slice) {
        sum += squares[slice][entry];
      }
      write(entry / TILE, entry % TILE, sum);
    }
  }
}

KERNEL weight_grad(const Arguments a) {
  // The parts come last, so that the blocks which find no pairs hold up no others.
  const int outputs = a.outputs;
  const int inputs = a.inputs;
  unsigned part = blockIdx.x;
  const int first_input = take_digit(part, divide_up(inputs, TILE)) * TILE;
  const int first_output = take_digit(part, divide_up(outputs, TILE)) * TILE;
  const int group = take_digit(part, a.groups);
  const int offset = take_digit(part, a.table.volume);
  const int squares = divide_up(inputs, TILE) * divide_up(outputs, TILE);
  const int tile = blockIdx.x % (squares * a.groups * a.table.volume);
  const unsigned count = a.table.count(offset);
  // An offset without pairs still has one part, which writes its zeros.
  const unsigned used_parts = count ? divide_up<unsigned>(count, a.part_length) : 1;
  if (part >= used_parts) {
    return;
  }
  const int64 begin = part * a.part_length;
  const int* targets = a.table.pair_targets(offset) + begin;
  const int* sources = a.table.pair_sources(offset) + begin;
  Loader loader{Gather(a.grads, targets, a.groups, group, outputs, first_output),
                Gather(a.features, sources, a.groups, group, inputs, first_input)};
  Product product;
  run_pipeline<Stage>(divide_up<int64>(least(a.part_length, count - begin), PAIRS), loader,
                      product);
  if (!a.split.add_up(product.sums, tile, part, used_parts)) {
    return;
  }

  const int64 output_step = (a.transposed ? 1 : inputs) * a.table.volume;
  const int64 input_step = (a.transposed ? outputs : 1) * a.table.volume;
  Wide* corner = a.result + group * a.outputs * a.inputs * a.table.volume + offset +
                 first_output * output_step + first_input * input_step;
  for_each_sum(product, [&](int output, int input, Wide sum) {
    if (output < outputs - first_output && input < inputs - first_input) {
      corner[output * output_step + input * input_step] = sum;
    }
  });
}
