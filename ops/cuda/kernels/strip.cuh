// A block that walks down a strip of a matrix's columns. Its threads stand `lanes` abreast, each on
// VECTOR channels, so that their loads are adjacent and each keeps its channels throughout.
#pragma once

#include "common.cuh"

struct Strip {
  int lanes;
  int channels;
  int first_channel;
  unsigned task;  // what remains of the block's number

  DEVICE Strip(int64 lanes, int64 channels) : lanes(lanes), channels(channels), task(blockIdx.x) {
    first_channel = take_digit(task, divide_up<int>(channels, width())) * width();
  }

  DEVICE int width() const { return lanes * VECTOR; }
  DEVICE int channel() const { return first_channel + threadIdx.x % lanes * VECTOR; }
  DEVICE bool is_inside() const { return channel() < channels; }
  DEVICE int first_row() const { return threadIdx.x / lanes; }
  DEVICE int row_step() const { return THREADS / lanes; }

  // Adds up the threads' values in a fixed order, into the strip's channels of `row`.
  template <class Sum, class Value>
  DEVICE void write_sums(Sum* row, const Value (&values)[VECTOR]) const {
    Sum* shared = shared_memory<Sum[THREADS * VECTOR]>();
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      shared[threadIdx.x * VECTOR + i] = values[i];
    }
    __syncthreads();
    const int column = threadIdx.x;
    if (column < width() && first_channel + column < channels) {
      Sum sum = 0;
      for (int place = column; place < THREADS * VECTOR; place += width()) {
        sum += shared[place];
      }
      row[first_channel + column] = sum;
    }
    __syncthreads();
  }
};
