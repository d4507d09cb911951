// Sites as 62-bit keys whose order is the order of their coordinates.
#pragma once

#include <utility>
#include <vector>

#include "runtime.h"

namespace sl {

using Key = uint64_t;

constexpr int64_t kMostColumns = 11;
constexpr Key kKeyMask = (Key{1} << 62) - 1;

// `packing` holds a multiplier for each column, then a constant. The mask changes no valid key;
// it keeps searches in bounds if coordinates were overwritten after their box was measured.
inline Key pack(const int64_t* site, int64_t columns, const Key* packing) {
  Key key = packing[columns];
  for (int64_t column = 0; column < columns; ++column) {
    key += static_cast<Key>(site[column]) * packing[column];
  }
  return key & kKeyMask;
}

// A stable radix sort that passes over only the bits in which keys differ.
template <class Item, class KeyOf>
void radix_sort(Item* items, int64_t count, KeyOf key_of) {
  constexpr int kMostDigitBits = 11;
  Key differing = 0;
  bool sorted = true;
  for (int64_t index = 1; index < count; ++index) {
    differing |= key_of(items[index]) ^ key_of(items[0]);
    sorted &= key_of(items[index - 1]) <= key_of(items[index]);
  }
  if (sorted) {
    return;
  }
  const int bits = 64 - __builtin_clzll(differing);
  const int digit_bits = divide_up(bits, divide_up(bits, kMostDigitBits));
  const Key digit_mask = (Key{1} << digit_bits) - 1;
  const Buffer<Item> spare(count);
  Item* from = items;
  Item* to = spare.data();
  for (int shift = 0; shift < bits; shift += digit_bits) {
    std::vector<int64_t> next(digit_mask + 1);
    for (int64_t index = 0; index < count; ++index) {
      ++next[(key_of(from[index]) >> shift) & digit_mask];
    }
    int64_t total = 0;
    for (int64_t& place : next) {
      total += std::exchange(place, total);
    }
    for (int64_t index = 0; index < count; ++index) {
      to[next[(key_of(from[index]) >> shift) & digit_mask]++] = from[index];
    }
    std::swap(from, to);
  }
  if (from != items) {
    std::copy_n(from, count, items);
  }
}

}  // namespace sl
