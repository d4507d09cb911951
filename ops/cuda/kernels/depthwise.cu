// Convolution with one channel in each group, which is bound by memory and needs no matrix product.
#include "finish.cuh"
#include "plan.cuh"
#include "strip.cuh"

struct Arguments {
  Table table;
  const Element* features;
  const Wide* weights;  // [volume, channels]
  const Wide* bias;     // may be null
  Finish finish;
  Element* result;
  int64 channels;
  int64 mirrored;
};

KERNEL convolve(const Arguments a) {
  int64 slot = thread_number();
  const int64 channel = take_digit(slot, a.channels / VECTOR) * VECTOR;
  if (slot >= a.table.rows) {
    return;
  }
  Wide sums[VECTOR] = {};
  if (a.bias) {
    load<VECTOR>(sums, a.bias + channel);
  }
  for (int offset = 0; offset < a.table.volume; ++offset) {
    const int source = a.table.sources(offset)[slot];
    if (source < 0) {
      continue;
    }
    const int64 tap = a.mirrored ? a.table.volume - 1 - offset : offset;
    Wide values[VECTOR];
    Wide weights[VECTOR];
    load<VECTOR>(values, a.features + source * a.channels + channel);
    load<VECTOR>(weights, a.weights + tap * a.channels + channel);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      sums[i] += values[i] * weights[i];
    }
  }
  a.finish.write<VECTOR>(a.result, a.table.targets()[slot] * a.channels + channel, sums);
}

// For the weight gradient, each offset's pairs are cut into parts, whose sums are added in order.
struct GradArguments {
  Table table;
  const Element* grads;
  const Element* features;
  Wide* sums;    // [parts, volume, channels]; parts without pairs are never touched
  Wide* result;  // [channels, volume]
  int64 part_length;
  int64 channels;
  int64 lanes;
};

KERNEL sum_part(const GradArguments a) {
  const Strip strip(a.lanes, a.channels);
  unsigned part = strip.task;
  const int offset = take_digit(part, a.table.volume);
  const int64 begin = part * a.part_length;
  const int64 end = least<int64>(begin + a.part_length, a.table.count(offset));
  if (begin >= end) {
    return;
  }
  const int* sources = a.table.pair_sources(offset);
  const int* targets = a.table.pair_targets(offset);
  Wide sums[VECTOR] = {};
  for (int64 pair = begin + strip.first_row(); pair < end && strip.is_inside();
       pair += strip.row_step()) {
    Wide values[VECTOR];
    Wide grads[VECTOR];
    load<VECTOR>(values, a.features + sources[pair] * a.channels + strip.channel());
    load<VECTOR>(grads, a.grads + targets[pair] * a.channels + strip.channel());
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      sums[i] += values[i] * grads[i];
    }
  }
  const Wide sum = strip.column_sum<Wide>(sums);
  if (strip.holds_sum()) {
    a.sums[(part * a.table.volume + offset) * a.channels + strip.summed_channel()] = sum;
  }
}

KERNEL add_parts(const GradArguments a) {
  const int64 entry = thread_number();
  int64 offset = entry;
  const int64 channel = take_digit(offset, a.channels);
  if (offset >= a.table.volume) {
    return;
  }
  const int parts = divide_up<int64>(a.table.count(offset), a.part_length);
  Wide sum = 0;
  for (int part = 0; part < parts; ++part) {
    sum += a.sums[part * a.table.volume * a.channels + entry];
  }
  a.result[channel * a.table.volume + offset] = sum;
}
