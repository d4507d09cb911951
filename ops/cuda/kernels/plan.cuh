// Reading the plans that plan.py describes.
#pragma once

#include "common.cuh"

constexpr int SLOT_MULTIPLE = 128;  // mirrored in plan.py
constexpr int TAIL_LENGTH = 4;      // likewise

struct Table {
  const int* data;
  int64 rows;
  int64 volume;
  int64 width;

  DEVICE int64 slots() const { return divide_up<int64>(rows, SLOT_MULTIPLE) * SLOT_MULTIPLE; }
  DEVICE const int* sources(int64 offset) const { return data + offset * width; }
  DEVICE const int* pair_sources(int64 offset) const { return sources(offset) + slots(); }
  DEVICE const int* pair_targets(int64 offset) const { return sources(offset) + 2 * slots(); }
  DEVICE const int* filled_bits(int64 offset) const { return sources(offset) + 3 * slots(); }
  DEVICE const int* tail(int64 offset) const { return sources(offset + 1) - TAIL_LENGTH; }
  DEVICE int count(int64 offset) const { return *tail(offset); }
  DEVICE const int* targets() const { return sources(volume); }
};
