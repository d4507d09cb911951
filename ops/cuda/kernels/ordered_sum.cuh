// A sum that is split over blocks, and finished in the same launch. Each block writes its part and
// counts itself in. The last to arrive adds all parts in their own order, so the result does not
// depend on which block that is.
#pragma once

#include "common.cuh"

// One for each sum of a launch. It is zero before the launch, and again after it.
using Counter = unsigned;

// All threads call this after writing the block's part. If it is true, they may read every part.
DEVICE bool arrives_last(Counter* counter, int parts) {
  __threadfence();
  __syncthreads();
  // atomicInc returns to zero after its limit.
  const unsigned limit = parts - 1;
  const bool is_last = __syncthreads_or(threadIdx.x == 0 && atomicInc(counter, limit) == limit);
  if (is_last) {
    __threadfence();
  }
  return is_last;
}

// The parts of tiles that blocks hold in registers.
struct SplitTiles {
  Wide* scratch;  // [tiles, parts, a tile's values], in the order in which threads hold them
  Counter* counters;
  int64 parts;  // the most that a tile has

  // True in the one block whose `sums` are now those of the whole tile.
  template <int ROWS, int COLUMNS>
  DEVICE bool add_up(Wide (&sums)[ROWS][COLUMNS], int64 tile, int part, int used_parts) const {
    constexpr int RUN = least<int>(COLUMNS, CHUNK_BYTES / sizeof(Wide));
    constexpr int SIZE = ROWS * COLUMNS * THREADS;
    if (used_parts == 1) {
      return true;
    }
    Wide* first = scratch + tile * parts * SIZE + threadIdx.x * RUN;
#pragma unroll
    for (int n = 0; n < ROWS * COLUMNS; n += RUN) {
      store<RUN>(first + int64(part) * SIZE + n * THREADS, &sums[n / COLUMNS][n % COLUMNS]);
    }
    if (!arrives_last(counters + tile, used_parts)) {
      return false;
    }
#pragma unroll
    for (int n = 0; n < ROWS * COLUMNS; ++n) {
      sums[n / COLUMNS][n % COLUMNS] = 0;
    }
    // Small tiles have many parts, whose loads must overlap.
    [[maybe_unused]] constexpr int PARTS_AT_ONCE =
        divide_up(64, ROWS * COLUMNS * int(sizeof(Wide) / 4));
#pragma unroll PARTS_AT_ONCE
    for (int other = 0; other < used_parts; ++other) {
#pragma unroll
      for (int n = 0; n < ROWS * COLUMNS; n += RUN) {
        Wide values[RUN];
        load<RUN>(values, first + int64(other) * SIZE + n * THREADS);
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
          sums[n / COLUMNS][n % COLUMNS + i] += values[i];
        }
      }
    }
    return true;
  }
};
