// Convolution with one channel in each group, which is bound by memory and needs no matrix product.
#include "partial_grads.cuh"
#include "strip.cuh"

struct Arguments {
  Table table;
  const Element* features;
  const Wide* weights;  // [volume, channels]
  const Wide* bias;     // may be null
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
  store<VECTOR>(a.result + a.table.targets()[slot] * a.channels + channel, sums);
}

struct GradArguments {
  Table table;
  PartialGrads partial;
  const Element* grads;
  const Element* features;
  int64 lanes;
};

KERNEL sum_part(const GradArguments a) {
  const int64 channels = a.partial.groups;
  const Strip strip(a.lanes, channels);
  unsigned part = strip.task;
  const int offset = take_digit(part, a.table.volume);
  const int64 begin = part * a.partial.part_length;
  const int64 end = least<int64>(begin + a.partial.part_length, a.table.count(offset));
  if (begin >= end) {
    return;
  }
  Wide sums[VECTOR] = {};
  for (int64 pair = begin + strip.first_row(); pair < end && strip.is_inside();
       pair += strip.row_step()) {
    const int slot = a.table.filled_slots(offset)[pair];
    Wide values[VECTOR];
    Wide grads[VECTOR];
    load<VECTOR>(values, a.features + a.table.sources(offset)[slot] * channels + strip.channel());
    load<VECTOR>(grads, a.grads + a.table.targets()[slot] * channels + strip.channel());
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      sums[i] += values[i] * grads[i];
    }
  }
  strip.write_sums(a.partial.sums + (part * a.table.volume + offset) * channels, sums);
}
