// Convolution as an implicit GEMM. A block owns HEIGHT slots by TILE output channels, and keeps
// their sums in registers while it gathers the inputs of each offset that the tile has. A step is
// one slice of DEPTH chunks of inputs, at one offset. Where tiles are few, blocks share their
// steps.
#include "finish.cuh"
#include "ordered_sum.cuh"
#include "packed_weights.cuh"
#include "plan.cuh"

constexpr int PATCHES = TILE / PATCH_OUTPUTS;
constexpr int WEIGHT_CHUNKS = TILE * DEPTH;  // in a stage
constexpr int WEIGHT_PASSES = divide_up(WEIGHT_CHUNKS, THREADS);
constexpr int ROWS_AT_ONCE = THREADS / DEPTH;
constexpr int ROW_PASSES = HEIGHT / ROWS_AT_ONCE;

struct Arguments {
  Table table;
  const Element* features;  // [source rows, groups, inputs]
  const Element* weights;   // packed
  const Wide* bias;         // may be null
  Finish finish;
  Element* result;  // [rows, groups, outputs]
  SplitTiles split;
  int64 groups;
  int64 inputs;  // whole chunks
  int64 outputs;
  int64 mirrored;
};

struct Stage {
  SharedTile<HEIGHT, DEPTH> features;
  Chunk weights[WEIGHT_PASSES * THREADS];

  DEVICE Chunk* patch(unsigned chunk, unsigned number) {
    return weights + (chunk / MMA_CHUNKS * PATCHES + number) * PATCH_CHUNKS;
  }
};

// A thread copies adjacent slots, so that one load finds their sources. They go to rows that lie
// apart, so that its warp's stores meet every bank.
DEVICE int slot_in_tile(unsigned row) {
  return row % ROWS_AT_ONCE * ROW_PASSES + row / ROWS_AT_ONCE;
}

#if TENSOR_CORES

// A warp takes 32 slots where it can, so the warps of a low tile stand side by side.
struct Product {
  static constexpr int WARPS_ACROSS = least(WARPS * 32 / HEIGHT, PATCHES);
  static constexpr int WARP_ROWS = HEIGHT / (WARPS / WARPS_ACROSS);
  static constexpr int WARP_PATCHES = PATCHES / WARPS_ACROSS;
  static constexpr int RUN = 4;  // adjacent channels that a thread holds
  static constexpr int ROWS = 2 * WARP_ROWS / MMA_ROWS;
  static constexpr int COLUMNS = RUN * WARP_PATCHES;
  static_assert(WARP_ROWS >= MMA_ROWS);

  float sums[ROWS][COLUMNS] = {};

  DEVICE static unsigned first_row() { return threadIdx.x / WARP / WARPS_ACROSS * WARP_ROWS; }
  DEVICE static unsigned first_patch() { return threadIdx.x / WARP % WARPS_ACROSS * WARP_PATCHES; }
  DEVICE static int row(int i) { return first_row() + threadIdx.x % WARP / QUAD + i * 8; }
  DEVICE static int channel(int j) {
    return (first_patch() + j / RUN) * PATCH_OUTPUTS + threadIdx.x % QUAD * RUN + j % RUN;
  }

  DEVICE void add(Stage& stage) {
    const unsigned lane = threadIdx.x % WARP;
#pragma unroll
    for (int chunk = 0; chunk < DEPTH; chunk += MMA_CHUNKS) {
      unsigned left[ROWS / 2][4];
#pragma unroll
      for (int i = 0; i < ROWS / 2; ++i) {
        const unsigned row = first_row() + lane % 16;
        ptx::ldmatrix(left[i], stage.features.chunk(row, chunk + lane / 16, i * MMA_ROWS));
#pragma unroll
        for (int word = 0; word < 4 && USES_TF32; ++word) {
          left[i][word] = nearest_tf32(left[i][word]);
        }
      }
#pragma unroll
      for (int j = 0; j < WARP_PATCHES; ++j) {
        unsigned right[4];
        ptx::ldmatrix(right,
                      chunk_after(stage.patch(chunk, j), first_patch() * PATCH_CHUNKS + lane));
        multiply_add_pair(sums, RUN * j, left, right);
      }
    }
  }
};

#else

// Threads stand 16 by 8. Each takes a sixteenth of the slots, and one column of every fragment.
struct Product {
  static constexpr int DOWN = THREADS / MMA_COLUMNS;
  static constexpr int RUN = 1;
  static constexpr int ROWS = HEIGHT / DOWN;
  static constexpr int COLUMNS = 2 * PATCHES;

  Wide sums[ROWS][COLUMNS] = {};

  DEVICE static unsigned column() { return threadIdx.x % MMA_COLUMNS; }
  DEVICE static int row(int i) { return threadIdx.x / MMA_COLUMNS + i * DOWN; }
  DEVICE static int channel(int j) {
    return j / 2 * PATCH_OUTPUTS + output_in_patch(j % 2, column());
  }

  DEVICE void add(Stage& stage) {
#pragma unroll 1
    for (unsigned chunk = 0; chunk < DEPTH; ++chunk) {
      Wide left[ROWS][CHUNK];
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        load<CHUNK>(left[i], stage.features.element(row(0), chunk * CHUNK, i * DOWN));
      }
#pragma unroll
      for (int j = 0; j < COLUMNS; ++j) {
        const unsigned place = (j % 2 * MMA_CHUNKS + chunk % MMA_CHUNKS) * MMA_COLUMNS + column();
        Wide right[CHUNK];
        load<CHUNK>(right, reinterpret_cast<const Element*>(stage.patch(chunk, j / 2) + place));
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

// Which outputs a block computes.
struct Tile {
  int number;
  int part;
  int column;
  int group;
  int64 first_slot;

  // Blocks that gather the same rows run side by side, and so share them in the cache.
  DEVICE explicit Tile(const Arguments& a) {
    unsigned digits = blockIdx.x;
    part = take_digit(digits, a.split.parts);
    number = digits;
    column = take_digit(digits, divide_up<int64>(a.outputs, TILE));
    group = take_digit(digits, a.groups);
    first_slot = int64(digits) * HEIGHT;
  }

  // A bit for each of 32 offsets at which some slot has a source.
  DEVICE unsigned offsets_from(const Table& table, int first_offset) const {
    const int offset = first_offset + threadIdx.x % WARP;
    int filled = 0;
#pragma unroll
    for (int word = 0; word < HEIGHT / WARP; ++word) {
      filled |= offset < table.volume ? table.filled_bits(offset)[first_slot / WARP + word] : 0;
    }
    return __ballot_sync(ALL_LANES, filled != 0);
  }
};

// Walks through a tile's offsets, of the 32 from `first_offset` on, and through their slices.
struct Loader {
  static constexpr int INTS_IN_CHUNK = CHUNK_BYTES / sizeof(int);
  static constexpr int COPIES = ROW_PASSES + WEIGHT_PASSES;

  Column features;
  const Chunk* weights;
  const int* lines;
  unsigned line_step;  // these two lead from one offset to the next, in chunks of 16 bytes
  int weight_step;
  int slices;
  int own_slices;  // in which this thread's chunk is an input, and no padding
  unsigned unvisited;
  unsigned last_bit;  // steps past the end stay at its offset, whose line can be read
  int slice = 0;
  unsigned offset = 0;
  int sources[ROW_PASSES] = {};

  DEVICE static unsigned chunk() { return threadIdx.x % DEPTH; }

  DEVICE Loader(const Arguments& a, const Tile& tile, int first_offset)
      : features(a.features + tile.group * a.inputs + chunk() * CHUNK, a.groups * a.inputs),
        lines(a.table.sources(first_offset) + tile.first_slot + threadIdx.x / DEPTH * ROW_PASSES),
        line_step(a.table.width / INTS_IN_CHUNK),
        slices(divide_up<int>(a.inputs / CHUNK, DEPTH)),
        own_slices(divide_up<int>(a.inputs / CHUNK - chunk(), DEPTH)),
        unvisited(tile.offsets_from(a.table, first_offset)),
        last_bit(1u << (least<int>(a.table.volume - first_offset, WARP) - 1)) {
    const int matrix_chunks = divide_up<int>(a.outputs, TILE) * slices * WEIGHT_CHUNKS;
    const int64 tap = a.mirrored ? a.table.volume - 1 - first_offset : first_offset;
    weights = reinterpret_cast<const Chunk*>(a.weights) + threadIdx.x +
              (tile.group * a.table.volume + tap) * matrix_chunks +
              tile.column * slices * WEIGHT_CHUNKS;
    weight_step = a.mirrored ? -matrix_chunks : matrix_chunks;
  }

  // Moves to the first of this part's even share of the steps, and returns their number.
  DEVICE int seek(int part, int parts) {
    const int steps = __popc(unvisited) * slices;
    const int begin = steps * part / parts;
    for (slice = begin; slice >= slices; slice -= slices) {
      unvisited &= unvisited - 1;
    }
    look_up();
    return steps * (part + 1) / parts - begin;
  }

  // Runs a step before the sources are needed, which hides the time that they take to arrive.
  DEVICE void look_up() {
    offset = __ffs(unvisited | last_bit) - 1;
    load<ROW_PASSES>(sources, lines + uint64(offset * INTS_IN_CHUNK) * line_step);
  }

  DEVICE void load_next(Stage& stage, Copies<COPIES>& copies, bool is_needed) {
    const bool is_input = is_needed && slice < own_slices;
    Column column = features;
    column.top += unsigned(slice * DEPTH);
#pragma unroll
    for (int pass = 0; pass < ROW_PASSES; ++pass) {
      Chunk* target = stage.features.chunk(threadIdx.x / DEPTH, chunk(), pass * ROWS_AT_ONCE);
      copies.start(pass, target, column.chunk(sources[pass]), is_input && sources[pass] >= 0);
    }
    const Chunk* matrix = weights + (int(offset) * weight_step + slice * WEIGHT_CHUNKS);
    const bool has_weights = is_needed && (WEIGHT_CHUNKS >= THREADS || threadIdx.x < WEIGHT_CHUNKS);
#pragma unroll
    for (int pass = 0; pass < WEIGHT_PASSES; ++pass) {
      Chunk* target = chunk_after(stage.weights + pass * THREADS, threadIdx.x);
      copies.start(ROW_PASSES + pass, target, matrix + pass * THREADS, has_weights);
    }
    if (++slice == slices) {
      slice = 0;
      unvisited &= unvisited - 1;
    }
    look_up();
  }
};

DEVICE void add_bias(const Arguments& a, Product& product, const Tile& tile) {
  const int64 first = tile.group * a.outputs + tile.column * TILE;
  const int channels = a.outputs - tile.column * TILE;
#pragma unroll
  for (int j = 0; j < Product::COLUMNS; ++j) {
    const int channel = Product::channel(j);
    const Wide bias = a.bias && channel < channels ? a.bias[first + channel] : 0;
#pragma unroll
    for (int i = 0; i < Product::ROWS; ++i) {
      product.sums[i][j] += bias;
    }
  }
}

// RUN adjacent channels at a time. It divides the number of outputs.
template <int RUN>
DEVICE void write_sums(const Arguments& a, const Product& product, const Tile& tile) {
  const int64 first = tile.group * a.outputs + tile.column * TILE;
  const int channels = a.outputs - tile.column * TILE;
#pragma unroll
  for (int i = 0; i < Product::ROWS; ++i) {
    const int target = a.table.targets()[tile.first_slot + slot_in_tile(Product::row(i))];
    if (target < 0) {
      continue;
    }
    const int64 row = target * a.groups * a.outputs + first;
#pragma unroll
    for (int j = 0; j < Product::COLUMNS; j += RUN) {
      const int channel = Product::channel(j);
      if (channel < channels) {
        a.finish.write<RUN>(a.result, row + channel, &product.sums[i][j]);
      }
    }
  }
}

KERNEL convolve(const Arguments a) {
  const Tile tile(a);
  Product product;
  for (int first_offset = 0; first_offset < a.table.volume; first_offset += WARP) {
    Loader loader(a, tile, first_offset);
    run_pipeline<Stage>(loader.seek(tile.part, a.split.parts), loader, product);
  }
  if (!a.split.add_up(product.sums, tile.number, tile.part, a.split.parts)) {
    return;
  }
  add_bias(a, product, tile);
  if (a.outputs % Product::RUN == 0) {
    write_sums<Product::RUN>(a, product, tile);
  } else {
    write_sums<1>(a, product, tile);
  }
}
