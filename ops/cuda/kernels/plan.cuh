// Reading the plans that plan.py describes.
#pragma once

#include "common.cuh"

constexpr int MASK_BITS = 32;

struct Table {
  int* data;
  int64 rows;
  int64 volume;
  int64 width;

  DEVICE int& count(int64 offset) const { return data[offset * width]; }
  DEVICE int* sources(int64 offset) const { return data + offset * width + 1; }
  DEVICE int* filled_slots(int64 offset) const { return sources(offset) + rows; }
  DEVICE int* tile_masks(int64 word) const { return sources(word) + 2 * rows; }
  DEVICE int* targets() const { return sources(volume); }
  DEVICE int64 tiles() const { return divide_up<int64>(rows, TILE_ROWS); }
  DEVICE int64 mask_words() const { return divide_up<int64>(volume, MASK_BITS); }
};
