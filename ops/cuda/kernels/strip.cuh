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

  // After `column_sum`, each of the first threads holds one channel.
  DEVICE int summed_channel() const { return first_channel + threadIdx.x; }
  DEVICE bool holds_sum() const {
    return int(threadIdx.x) < width() && summed_channel() < channels;
  }

  // Adds up the threads' values in a fixed order.
  template <class Sum, class Value>
  DEVICE Sum column_sum(const Value (&values)[VECTOR]) const {
    Sum* shared = shared_memory<Sum[THREADS * VECTOR]>();
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      shared[threadIdx.x * VECTOR + i] = values[i];
    }
    __syncthreads();
    Sum sum = 0;
    for (int place = threadIdx.x; holds_sum() && place < THREADS * VECTOR; place += width()) {
      sum += shared[place];
    }
    __syncthreads();
    return sum;
  }
};
