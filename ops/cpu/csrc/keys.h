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

// A stable radix sort that passes over only the bits in which keys differ. Each of the `chunks`
// threads counts and then moves its own range of the items.
template <class Item, class KeyOf>
void radix_sort(Item* items, int64_t count, int64_t chunks, KeyOf key_of) {
  constexpr int kMostDigitBits = 13;
  std::atomic<Key> differing{0};
  std::atomic<bool> is_sorted{true};
  parallel_chunks(count, chunks, [&](int64_t, int64_t begin, int64_t end) {
    Key own = 0;
    bool is_rising = true;
    for (int64_t index = std::max<int64_t>(begin, 1); index < end; ++index) {
      own |= key_of(items[index]) ^ key_of(items[0]);
      is_rising &= key_of(items[index - 1]) <= key_of(items[index]);
    }
    differing |= own;
    if (!is_rising) {
      is_sorted = false;
    }
  });
  if (is_sorted) {
    return;
  }
  const int bits = 64 - __builtin_clzll(differing);
  const int digit_bits = divide_up(bits, divide_up(bits, kMostDigitBits));
  const int64_t digits = int64_t{1} << digit_bits;
  const Buffer<Item> spare(count);
  const Scratch<int64_t> places(chunks, digits);
  Item* from = items;
  Item* to = spare.data();
  for (int shift = 0; shift < bits; shift += digit_bits) {
    const auto digit_of = [=](const Item& item) { return (key_of(item) >> shift) & (digits - 1); };
    parallel_chunks(count, chunks, [=, &places](int64_t chunk, int64_t begin, int64_t end) {
      int64_t* const counts = places[chunk];
      std::fill_n(counts, digits, 0);
      std::for_each(from + begin, from + end, [=](const Item& item) { ++counts[digit_of(item)]; });
    });
    int64_t total = 0;
    for (int64_t digit = 0; digit < digits; ++digit) {
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        total += std::exchange(places[chunk][digit], total);
      }
    }
    parallel_chunks(count, chunks, [=, &places](int64_t chunk, int64_t begin, int64_t end) {
      int64_t* const next = places[chunk];
      std::for_each(from + begin, from + end,
                    [=](const Item& item) { to[next[digit_of(item)]++] = item; });
    });
    std::swap(from, to);
  }
  if (from != items) {
    parallel_chunks(count, chunks, [=](int64_t, int64_t begin, int64_t end) {
      std::copy(from + begin, from + end, items + begin);
    });
  }
}

}  // namespace sl
