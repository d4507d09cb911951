// What both matrix products share: tiles in shared memory, their pipeline, and tensor cores.
#pragma once

#include "common.cuh"

#if __CUDA_ARCH__ >= 800
constexpr int STAGES = 3;
#else
constexpr int STAGES = 2;  // so that two blocks fit in Turing's 64 KB
#endif

constexpr int WARPS = THREADS / WARP;
constexpr int BANK_CHUNKS = 8;  // chunks that span the banks once
constexpr int MMA_ROWS = 16;
constexpr int MMA_COLUMNS = 8;
constexpr int MMA_CHUNKS = 2;  // along the summed axis
constexpr int QUAD = 4;        // lanes that share a row of a fragment

using Chunk = Packed<unsigned, CHUNK_BYTES / sizeof(unsigned)>;

// For a `distance` that is the same in every step.
DEVICE Chunk* chunk_after(Chunk* first, unsigned distance) {
  char* start = reinterpret_cast<char*>(first);
  return reinterpret_cast<Chunk*>(start + ptx::as_one_term(distance * CHUNK_BYTES));
}

// Rows of 16-byte chunks, swizzled so that one chunk of eight adjacent rows meets every bank once.
template <int ROWS, int CHUNKS>
struct alignas(BANK_CHUNKS* CHUNK_BYTES) SharedTile {
  static constexpr int PERIOD = CHUNKS < BANK_CHUNKS ? CHUNKS : BANK_CHUNKS;
  Chunk chunks[ROWS][CHUNKS];

  // The swizzle repeats every eight rows, so a `first_row` that is a multiple of eight only adds.
  DEVICE Chunk* chunk(unsigned row, unsigned index, unsigned first_row = 0) {
    const unsigned swizzled = index ^ (row / (BANK_CHUNKS / PERIOD) % PERIOD);
    return chunk_after(chunks[first_row], row * CHUNKS + swizzled);
  }
  DEVICE const Element* element(unsigned row, unsigned column, unsigned first_row = 0) {
    return reinterpret_cast<const Element*>(chunk(row, column / CHUNK, first_row)) + column % CHUNK;
  }
};

// One chunk's place in each row of a matrix. A row's address then takes a single wide multiply-add,
// which matters because address arithmetic competes with the product for instruction slots.
struct Column {
  const Chunk* top;
  unsigned pitch;  // in bytes

  DEVICE Column(const Element* first, unsigned row_length)
      : top(reinterpret_cast<const Chunk*>(first)), pitch(row_length * sizeof(Element)) {}

  // For a row of -1 this is no valid address, and no copy reads it.
  DEVICE const Chunk* chunk(unsigned row) const {
    return reinterpret_cast<const Chunk*>(reinterpret_cast<const char*>(top) + uint64(row) * pitch);
  }
};

// The stage that is read or written next. It is kept as a distance, so that all the other address
// arithmetic stays outside the main loop.
template <class Stage>
struct StageCursor {
  unsigned bytes = 0;

  DEVICE Stage& next() {
    char* first = reinterpret_cast<char*>(shared_memory<Stage[STAGES]>());
    Stage& stage = *reinterpret_cast<Stage*>(first + bytes);
    bytes = bytes == (STAGES - 1) * sizeof(Stage) ? 0 : bytes + sizeof(Stage);
    return stage;
  }
};

// `run_pipeline` multiplies one stage while the next ones load. A loader calls `start` for each of
// its COPIES chunks of a stage. A chunk that is not present becomes zeros, and so does a stage past
// the last: the main loop then needs no branch.
#if __CUDA_ARCH__ >= 800

template <int COUNT>
struct Copies {
  DEVICE void start(int, Chunk* target, const Chunk* source, bool present) {
    ptx::cp_async(target, source, present ? CHUNK_BYTES : 0);
  }
};

template <class Stage, class Loader, class Product>
DEVICE void run_pipeline(int steps, Loader& loader, Product& product) {
  StageCursor<Stage> written;
  StageCursor<Stage> read;
  Copies<Loader::COPIES> copies;
#pragma unroll
  for (int step = 0; step < STAGES - 1; ++step) {
    loader.load_next(written.next(), copies, step < steps);
    ptx::cp_async_commit();
  }
#pragma unroll 1
  for (int left = steps; left > 0; --left) {
    // The oldest stage has landed, and every warp has left the stage before it.
    ptx::cp_async_wait<STAGES - 2>();
    __syncthreads();
    loader.load_next(written.next(), copies, left >= STAGES);
    ptx::cp_async_commit();
    product.add(read.next());
  }
  // The stages may now be used for something else.
  ptx::cp_async_wait<0>();
  __syncthreads();
}

#else

// Turing has no asynchronous copy, so the next stage waits in registers while the product runs.
template <int COUNT>
struct Copies {
  Chunk* targets[COUNT];
  Chunk values[COUNT];

  DEVICE void start(int number, Chunk* target, const Chunk* source, bool present) {
    targets[number] = target;
    values[number] = present ? *source : Chunk{};
  }

  DEVICE void land() {
#pragma unroll
    for (int number = 0; number < COUNT; ++number) {
      *targets[number] = values[number];
    }
    __syncthreads();
  }
};

template <class Stage, class Loader, class Product>
DEVICE void run_pipeline(int steps, Loader& loader, Product& product) {
  StageCursor<Stage> written;
  StageCursor<Stage> read;
  Copies<Loader::COPIES> copies;
  loader.load_next(written.next(), copies, steps > 0);
  copies.land();
#pragma unroll 1
  for (int left = steps; left > 0; --left) {
    loader.load_next(written.next(), copies, left >= STAGES);
    product.add(read.next());
    copies.land();
  }
}

#endif

constexpr bool USES_TF32 = TENSOR_CORES && IS_SAME<Element, float>;
constexpr unsigned TF32_BITS = 0xffffe000;

// Tensor cores cut off a float's low bits, which would shrink every product. Adding half a step
// first makes that a rounding to nearest, and leaves infinity and NaN as they are.
DEVICE unsigned nearest_tf32(unsigned word) {
  const float power_of_two = __uint_as_float(word & 0xff800000);
  return __float_as_uint(__uint_as_float(word) + power_of_two * 0x1p-11f);
}

#if TENSOR_CORES

// Adds a 16x8 product that is two chunks deep. Counted in words, all types have one layout.
DEVICE void multiply_add(float* upper, float* lower, const unsigned* a, const unsigned* b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (IS_SAME<Element, float16>) {
    ptx::mma_m16n8k16_f16(upper, lower, a, b);
  } else if constexpr (IS_SAME<Element, bfloat16>) {
    ptx::mma_m16n8k16_bf16(upper, lower, a, b);
  } else {
    ptx::mma_m16n8k8_tf32(upper, lower, a, b);
  }
#else
  static_assert(IS_SAME<Element, float16>, "Turing's tensor cores take float16 only");
  ptx::mma_m16n8k8_f16(upper, lower, a, b);
  ptx::mma_m16n8k8_f16(upper, lower, a + 2, b + 1);
#endif
}

// Adds the products of a column of left fragments with one pair of right ones, at `column`.
template <int ROWS, int COLUMNS>
DEVICE void multiply_add_pair(float (&sums)[ROWS][COLUMNS], int column,
                              const unsigned (&left)[ROWS / 2][4], const unsigned (&right)[4]) {
#pragma unroll
  for (int i = 0; i < ROWS; i += 2) {
    multiply_add(&sums[i][column], &sums[i + 1][column], left[i / 2], right);
    multiply_add(&sums[i][column + 2], &sums[i + 1][column + 2], left[i / 2], right + 2);
  }
}

#endif
