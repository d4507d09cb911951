// A weight gradient is split: each offset's pairs are cut into parts, whose sums are added in
// order.
#pragma once

#include "plan.cuh"

struct PartialGrads {
  Wide* sums;  // [parts, volume, groups, outputs, inputs]; parts without pairs are never touched
  int64 part_length;
  int64 groups;
  int64 outputs;
  int64 inputs;

  DEVICE int64 size() const { return groups * outputs * inputs; }
};

struct AddArguments {
  Table table;
  PartialGrads partial;
  int64 transposed;
  Wide* result;  // in torch's layout
};

KERNEL add_parts(const AddArguments a) {
  const PartialGrads partial = a.partial;
  const int64 entry = thread_number();
  int64 offset = entry;
  const int64 input = take_digit(offset, partial.inputs);
  const int64 output = take_digit(offset, partial.outputs);
  const int64 group = take_digit(offset, partial.groups);
  if (offset >= a.table.volume) {
    return;
  }
  const int parts = divide_up<int64>(a.table.count(offset), partial.part_length);
  Wide sum = 0;
  for (int part = 0; part < parts; ++part) {
    sum += partial.sums[part * a.table.volume * partial.size() + entry];
  }
  const int64 place =
      a.transposed ? input * partial.outputs + output : output * partial.inputs + input;
  a.result[(group * partial.outputs * partial.inputs + place) * a.table.volume + offset] = sum;
}
