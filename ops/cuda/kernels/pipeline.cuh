// What both matrix products share: tiles in shared memory, their pipeline, and tensor cores.
#pragma once

#include "common.cuh"

constexpr int STAGES = 3;
constexpr int BANK_CHUNKS = 8;  // chunks that span the banks once
constexpr int MMA_ROWS = 16;
constexpr int MMA_COLUMNS = 8;
constexpr int MMA_CHUNKS = 2;  // along the summed axis
constexpr int QUAD = 4;        // lanes that share a row of a fragment

using Chunk = Packed<unsigned, CHUNK_BYTES / sizeof(unsigned)>;

// Rows of 16-byte chunks, swizzled so that one chunk of eight adjacent rows meets every bank once.
template <int ROWS, int CHUNKS>
struct alignas(BANK_CHUNKS* CHUNK_BYTES) SharedTile {
  static constexpr int PERIOD = CHUNKS < BANK_CHUNKS ? CHUNKS : BANK_CHUNKS;
  Chunk chunks[ROWS][CHUNKS];

  DEVICE Chunk* chunk(unsigned row, unsigned index) {
    return &chunks[row][index ^ (row / (BANK_CHUNKS / PERIOD) % PERIOD)];
  }
  DEVICE const Element* element(unsigned row, unsigned column) {
    return reinterpret_cast<const Element*>(chunk(row, column / CHUNK)) + column % CHUNK;
  }
};

// One chunk's place in each row of a matrix. A row's address then takes a single wide multiply-add,
// which matters because address arithmetic competes with the product for instruction slots.
struct Column {
  const Element* matrix;
  const Element* top;
  unsigned pitch;  // in bytes

  DEVICE Column(const Element* matrix, int64 first, unsigned row_length)
      : matrix(matrix), top(matrix + first), pitch(row_length * sizeof(Element)) {}

  // Starts copying a row's chunk, or zeros if it is not present.
  DEVICE void start_copy(Chunk* target, unsigned row, bool present) const {
    const void* source = reinterpret_cast<const char*>(top) + uint64(row) * pitch;
#if __CUDA_ARCH__ >= 800
    ptx::cp_async(target, present ? source : matrix, present ? CHUNK_BYTES : 0);
#else
    *target = present ? *static_cast<const Chunk*>(source) : Chunk{};
#endif
  }
};

DEVICE void close_stage() {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_commit();
#endif
}

// Waits until the oldest stage has landed, and every warp has left the stage before it.
DEVICE void await_stage() {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_wait<STAGES - 2>();
#endif
  __syncthreads();
}

// Multiplies one stage while the next ones load.
template <class Stage, class Loader, class Product>
DEVICE void run_pipeline(int steps, Loader& loader, Product& product) {
  Stage* stages = shared_memory<Stage[STAGES]>();
#pragma unroll 1
  for (int step = 0; step < STAGES - 1; ++step) {
    if (step < steps) {
      loader.load_next(stages[step]);
    }
    close_stage();
  }
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    await_stage();
    const int ahead = step + STAGES - 1;
    if (ahead < steps) {
      loader.load_next(stages[ahead % STAGES]);
    }
    close_stage();
    product.add(stages[step % STAGES]);
  }
}

#if TENSOR_CORES

// Tensor cores would cut off a float's low bits, which shrinks every product.
DEVICE void round_fragment(unsigned (&words)[4]) {
#if __CUDA_ARCH__ >= 800
  if constexpr (IS_SAME<Element, float>) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      words[i] = ptx::to_tf32(__uint_as_float(words[i]));
    }
  }
#endif
}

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
