// Measuring, sorting and resampling sets of sites.
#include <iterator>

#include "keys.h"
#include "simd.h"

namespace sl {
namespace {

struct Division {
  int64_t quotient;
  int64_t remainder;
};

Division divide_down(int64_t value, int64_t divisor) {
  if ((divisor & (divisor - 1)) == 0) {
    return {value >> __builtin_ctzll(divisor), value & (divisor - 1)};
  }
  const int64_t remainder = value % divisor;
  return {value / divisor - (remainder < 0), remainder < 0 ? remainder + divisor : remainder};
}

// One column's window, and the range that its results must lie in. Mirrored in sites.py.
struct Axis {
  int64_t kernel_size;
  int64_t stride;
  int64_t padding;
  int64_t dilation;
  int64_t low;
  int64_t extent;
};

// Lists the cells, counted from `axis.low`, that a window joins to `position`.
int64_t reach_along(const Axis& axis, const Division* taps, bool transposed, int64_t position,
                    Key* cells) {
  const Key from = position;
  int64_t count = 0;
  if (transposed) {
    for (int64_t tap = 0; tap < axis.kernel_size; ++tap) {
      cells[count] = from * axis.stride - axis.padding + tap * axis.dilation - axis.low;
      count += cells[count] < static_cast<Key>(axis.extent);
    }
    return count;
  }
  const Division padded = divide_down(from + axis.padding, axis.stride);
  for (int64_t tap = axis.kernel_size - 1; tap >= 0; --tap) {
    cells[count] = static_cast<Key>(padded.quotient) - taps[tap].quotient - axis.low;
    count +=
        (padded.remainder == taps[tap].remainder) & (cells[count] < static_cast<Key>(axis.extent));
  }
  return count;
}

// Lists the keys of the cells that a site reaches.
class Windows {
 public:
  Windows(const Axis* axes, int64_t columns, bool transposed)
      : axes_(axes), columns_(columns), transposed_(transposed), are_apart_(!transposed) {
    for (int64_t column = 0; column < columns; ++column) {
      const Axis& axis = axes[column];
      for (int64_t tap = 0; tap < axis.kernel_size; ++tap) {
        taps_[column].push_back(divide_down(tap * axis.dilation, axis.stride));
      }
      volume_ *= axis.kernel_size;
      are_apart_ &= axis.dilation == 1 && axis.kernel_size <= axis.stride;
    }
    cells_.resize(volume_);
  }

  int64_t volume() const { return volume_; }

  int64_t list(const int64_t* site, Key* keys) {
    return are_apart_ ? list_one(site, keys) : list_all(site, keys);
  }

 private:
  int64_t list_one(const int64_t* site, Key* keys) const {
    Key key = 0;
    bool is_inside = true;
    for (int64_t column = 0; column < columns_; ++column) {
      const Axis& axis = axes_[column];
      const Division padded =
          divide_down(static_cast<Key>(site[column]) + axis.padding, axis.stride);
      const Key cell = static_cast<Key>(padded.quotient) - axis.low;
      is_inside &= (padded.remainder < axis.kernel_size) & (cell < static_cast<Key>(axis.extent));
      key = key * axis.extent + cell;
    }
    keys[0] = key;
    return is_inside;
  }

  int64_t list_all(const int64_t* site, Key* keys) {
    int64_t count = 1;
    keys[0] = 0;
    for (int64_t column = 0; column < columns_; ++column) {
      const int64_t choices = reach_along(axes_[column], taps_[column].data(), transposed_,
                                          site[column], cells_.data());
      for (int64_t index = count - 1; index >= 0; --index) {
        const Key prefix = keys[index] * axes_[column].extent;
        for (int64_t choice = 0; choice < choices; ++choice) {
          keys[index * choices + choice] = prefix + cells_[choice];
        }
      }
      count *= choices;
    }
    return count;
  }

  const Axis* axes_;
  int64_t columns_;
  bool transposed_;
  bool are_apart_;  // no two windows overlap, so a site is in one at most
  int64_t volume_ = 1;
  std::vector<Division> taps_[kMostColumns];
  std::vector<Key> cells_;
};

// The sorted, distinct keys of all cells that these sites reach.
std::vector<Key> reached_keys(const int64_t* coords, int64_t rows, int64_t columns,
                              const Axis* axes, bool transposed) {
  Windows windows(axes, columns, transposed);
  const Buffer<Key> window(windows.volume());
  // Nearby sites reach the same cells: this memory of recent keys spares the sort most repeats.
  constexpr int kRecentBits = 12;
  std::vector<Key> recent(1 << kRecentBits, ~Key{0});
  std::vector<Key> keys(rows + windows.volume());
  int64_t found = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t count = windows.list(coords + row * columns, window.data());
    if (found + count > static_cast<int64_t>(keys.size())) {
      keys.resize(2 * keys.size());
    }
    for (int64_t index = 0; index < count; ++index) {
      Key& seen = recent[(window[index] * 0x9E3779B97F4A7C15) >> (64 - kRecentBits)];
      keys[found] = window[index];
      found += std::exchange(seen, window[index]) != window[index];
    }
  }
  radix_sort(keys.data(), found, 1, [](Key key) { return key; });
  keys.erase(std::unique(keys.begin(), keys.begin() + found), keys.end());
  return keys;
}

// Leaves the union of all the sorted parts in the first.
void merge_parts(std::vector<std::vector<Key>>& parts) {
  const int64_t count = parts.size();
  for (int64_t gap = 1; gap < count; gap *= 2) {
    parallel_for(divide_up(count - gap, 2 * gap), count, [&](int64_t pair, int64_t) {
      std::vector<Key>& left = parts[2 * gap * pair];
      const std::vector<Key> right = std::move(parts[2 * gap * pair + gap]);
      std::vector<Key> both;
      both.reserve(left.size() + right.size());
      std::set_union(left.begin(), left.end(), right.begin(), right.end(),
                     std::back_inserter(both));
      left = std::move(both);
    });
  }
}

// As sl_bounds. With a constant width, the limits stay in registers.
template <int Columns>
void measure(const int64_t* coords, int64_t rows, int64_t* bounds) {
  int64_t low[Columns];
  int64_t high[Columns];
  std::copy_n(coords, Columns, low);
  std::copy_n(coords, Columns, high);
  for (int64_t row = 1; row < rows; ++row) {
    SL_UNROLL
    for (int column = 0; column < Columns; ++column) {
      low[column] = std::min(low[column], coords[row * Columns + column]);
      high[column] = std::max(high[column], coords[row * Columns + column]);
    }
  }
  std::copy_n(low, Columns, bounds);
  std::copy_n(high, Columns, bounds + Columns);
}

}  // namespace

// Writes each column's least value, then each column's greatest. There is at least one row.
SL_EXPORT int sl_bounds(const int64_t* coords, int64_t rows, int64_t columns, int64_t* bounds,
                        int64_t threads) {
  return guarded([&] {
    const int64_t chunks = threads_for(rows, threads);
    const Scratch<int64_t> parts(chunks, 2 * columns);
    parallel_chunks(rows, chunks, [&](int64_t chunk, int64_t begin, int64_t end) {
      with_constant<kMostColumns>(columns, [&](auto width) {
        measure<width()>(coords + begin * columns, end - begin, parts[chunk]);
      });
    });
    std::copy_n(parts[0], 2 * columns, bounds);
    for (int64_t chunk = 1; chunk < chunks; ++chunk) {
      for (int64_t column = 0; column < columns; ++column) {
        bounds[column] = std::min(bounds[column], parts[chunk][column]);
        bounds[columns + column] =
            std::max(bounds[columns + column], parts[chunk][columns + column]);
      }
    }
  });
}

SL_EXPORT int sl_sort_sites(const int64_t* coords, int64_t rows, int64_t columns,
                            const Key* packing, Key* keys, int64_t* order, int64_t threads) {
  struct Entry {
    Key key;
    int64_t row;
  };
  return guarded([&] {
    const Buffer<Entry> entries(rows);
    const int64_t chunks = threads_for(rows, threads);
    parallel_chunks(rows, chunks, [&](int64_t, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        entries[row] = {pack(coords + row * columns, columns, packing), row};
      }
    });
    radix_sort(entries.data(), rows, chunks, [](const Entry& entry) { return entry.key; });
    parallel_chunks(rows, chunks, [&](int64_t, int64_t begin, int64_t end) {
      for (int64_t place = begin; place < end; ++place) {
        keys[place] = entries[place].key;
        order[place] = entries[place].row;
      }
    });
  });
}

// Writes whether any of the sorted keys repeats, then whether the sort moved any row.
SL_EXPORT int sl_inspect_order(const Key* keys, const int64_t* order, int64_t rows,
                               int64_t* answers, int64_t) {
  answers[0] = std::adjacent_find(keys, keys + rows) != keys + rows;
  answers[1] = !std::is_sorted(order, order + rows);
  return kOk;
}

SL_EXPORT int sl_reach(const int64_t* coords, int64_t rows, int64_t columns, const Axis* axes,
                       int64_t transposed, Pending* result, int64_t threads) {
  return guarded([&] {
    const int64_t chunks = threads_for(rows * columns * 2, threads);
    std::vector<std::vector<Key>> parts(chunks);
    parallel_chunks(rows, chunks, [&](int64_t chunk, int64_t begin, int64_t end) {
      parts[chunk] = reached_keys(coords + begin * columns, end - begin, columns, axes, transposed);
    });
    merge_parts(parts);
    const int64_t bytes = parts[0].size() * columns * sizeof(int64_t);
    result->defer(bytes, [axes, columns, chunks, keys = std::move(parts[0])](void* memory) {
      auto* reached = static_cast<int64_t*>(memory);
      parallel_chunks(keys.size(), chunks, [&](int64_t, int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          Key key = keys[row];
          for (int64_t column = columns - 1; column >= 0; --column) {
            const int64_t cell = key % axes[column].extent;
            key /= axes[column].extent;
            reached[row * columns + column] = axes[column].low + cell;
          }
        }
      });
    });
  });
}

}  // namespace sl
