// Keys, the sites that a window reaches, and neighbour tables. Sorts are torch's.
#include "plan.cuh"

constexpr int MAX_COLUMNS = 11;
constexpr int SORT_BITS = 31;

// One column of the coordinates. Keys are unsigned, so that overwritten coordinates only wrap.
struct Axis {
  int64 kernel, stride, padding, dilation;
  int64 low, extent;
  uint64 step;
};

struct Space {
  int64 columns;
  Axis axes[MAX_COLUMNS];
};

struct KeyArguments {
  const int64* coords;
  const int64* order;  // may be null
  int64 rows;
  int64* keys;
  Space space;
};

KERNEL pack_keys(const KeyArguments a) {
  const int64 place = thread_number();
  if (place >= a.rows) {
    return;
  }
  const int64* site = a.coords + (a.order ? a.order[place] : place) * a.space.columns;
  uint64 key = 0;
  for (int column = 0; column < a.space.columns; ++column) {
    key += (uint64(site[column]) - a.space.axes[column].low) * a.space.axes[column].step;
  }
  a.keys[place] = key;
}

struct CoordArguments {
  const int64* keys;  // -1, and then one for each row
  int64 rows;
  int64* coords;
  Space space;
};

KERNEL unpack_keys(const CoordArguments a) {
  int64 row = thread_number();
  const Axis axis = a.space.axes[take_digit(row, a.space.columns)];
  if (row < a.rows) {
    a.coords[thread_number()] = a.keys[1 + row] / axis.step % axis.extent + axis.low;
  }
}

struct ReachArguments {
  const int64* coords;
  int64 rows;
  int64 transposed;
  int64 candidates;  // in all
  int64* keys;       // -1 where a candidate reaches no cell, and once more at the end
  Space space;
};

// Tries one of the windows that may hold a position: the taps or the strides are counted off,
// whichever are fewer.
DEVICE bool find_window(const Axis& axis, int64 position, int64& choices, int64& cell) {
  const int64 span = (axis.kernel - 1) * axis.dilation;
  const int64 strides = span / axis.stride + 1;
  const int64 choice = take_digit(choices, least(axis.kernel, strides));
  const int64 padded = uint64(position) + axis.padding;
  const int64 phase = (padded % axis.stride + axis.stride) % axis.stride;
  const int64 distance =
      axis.kernel < strides ? choice * axis.dilation : phase + choice * axis.stride;
  cell = int64(uint64(padded) - distance) / axis.stride;
  return distance <= span && distance % axis.dilation == 0 && distance % axis.stride == phase;
}

KERNEL reach(const ReachArguments a) {
  const int64 candidate = thread_number();
  if (candidate == a.candidates) {
    a.keys[candidate] = -1;
  }
  if (candidate >= a.candidates) {
    return;
  }
  int64 choices = candidate;
  const int64* site = a.coords + take_digit(choices, a.rows) * a.space.columns;
  uint64 key = 0;
  bool lands = true;
  for (int column = 0; column < a.space.columns; ++column) {
    const Axis axis = a.space.axes[column];
    int64 cell;
    if (a.transposed) {
      const int64 tap = take_digit(choices, axis.kernel);
      cell = uint64(site[column]) * axis.stride - axis.padding + tap * axis.dilation;
    } else {
      lands &= find_window(axis, site[column], choices, cell);
    }
    const uint64 place = uint64(cell) - axis.low;
    lands &= place < uint64(axis.extent);
    key += place * axis.step;
  }
  a.keys[candidate] = lands ? int64(key) : -1;
}

struct SearchArguments {
  const int64* keys;   // of the sources, rising
  const int64* order;  // the row of each key; may be null
  int64 source_rows;
  const int64* coords;  // of the targets
  int64 rows;
  int64 volume;
  int* neighbours;  // [volume, rows]
  int* masks;
  Space space;
};

// The key that rows are sorted by has a bit for each offset. In a large kernel, neighbours share
// one.
DEVICE int sort_bit(int offset, int volume) { return 1 << offset / divide_up(volume, SORT_BITS); }

DEVICE int first_not_below(const SearchArguments& a, uint64 wanted) {
  int place = 0;
  for (int length = a.source_rows; length > 0;) {
    const int half = length / 2;
    const bool is_below = uint64(a.keys[place + half]) < wanted;
    place += is_below ? half + 1 : 0;
    length = is_below ? length - half - 1 : half;
  }
  return place;
}

// A thread searches the keys once for each line of its target's window, and then walks along the
// line. There is no hash table, and so no race.
KERNEL find_neighbours(const SearchArguments a) {
  const int64 row = thread_number();
  if (row >= a.rows) {
    return;
  }
  const int64* site = a.coords + row * a.space.columns;
  uint64 origin = 0;
  for (int column = 0; column < a.space.columns; ++column) {
    const Axis axis = a.space.axes[column];
    origin += (uint64(site[column]) * axis.stride - axis.padding - axis.low) * axis.step;
  }
  const Axis last = a.space.axes[a.space.columns - 1];
  int mask = 0;
  for (int offset = 0; offset < a.volume;) {
    unsigned taps = offset / int(last.kernel);
    uint64 wanted = origin;
    for (int column = a.space.columns - 2; column > 0; --column) {
      const Axis axis = a.space.axes[column];
      wanted += take_digit(taps, axis.kernel) * axis.dilation * axis.step;
    }
    int place = first_not_below(a, wanted);
    for (int tap = 0; tap < last.kernel; ++tap, ++offset, wanted += last.dilation) {
      while (place < a.source_rows && uint64(a.keys[place]) < wanted) {
        ++place;
      }
      const bool found = place < a.source_rows && uint64(a.keys[place]) == wanted;
      a.neighbours[offset * a.rows + row] = !found ? -1 : a.order ? a.order[place] : place;
      mask |= found ? sort_bit(offset, a.volume) : 0;
    }
  }
  a.masks[row] = mask;
}

struct ReverseArguments {
  Table table;
  int64 source_rows;
  int* neighbours;  // [volume, source_rows], filled with -1
};

// At one offset a source has at most one target, so no two threads write one entry.
KERNEL reverse_neighbours(const ReverseArguments a) {
  int64 offset = thread_number();
  const int64 slot = take_digit(offset, a.table.rows);
  if (offset >= a.table.volume) {
    return;
  }
  const int source = a.table.sources(offset)[slot];
  if (source >= 0) {
    a.neighbours[offset * a.source_rows + source] = a.table.targets()[slot];
  }
}

struct MaskArguments {
  const int* neighbours;
  int64 rows;
  int64 volume;
  int* masks;
};

KERNEL mask_rows(const MaskArguments a) {
  const int64 row = thread_number();
  if (row >= a.rows) {
    return;
  }
  int mask = 0;
  for (int offset = 0; offset < a.volume; ++offset) {
    mask |= a.neighbours[offset * a.rows + row] >= 0 ? sort_bit(offset, a.volume) : 0;
  }
  a.masks[row] = mask;
}

// Only the two kernels below write to a table.
DEVICE int* writable(const int* entries) { return const_cast<int*>(entries); }

struct FillArguments {
  Table table;
  const int* neighbours;  // [volume, rows]
  const int64* targets;   // of each slot
};

// A thread for each slot of each line, the targets' line too.
KERNEL fill_slots(const FillArguments a) {
  int64 line = thread_number();
  const int64 slot = take_digit(line, a.table.slots());
  int entry = slot < a.table.rows ? a.targets[slot] : -1;
  if (entry >= 0 && line < a.table.volume) {
    entry = a.neighbours[line * a.table.rows + entry];
  }
  writable(a.table.sources(line))[slot] = entry;
  const unsigned filled = __ballot_sync(ALL_LANES, entry >= 0);
  if (slot % WARP == 0) {
    writable(a.table.filled_bits(line))[slot / WARP] = filled;
  }
}

struct ListArguments {
  Table table;
  int64 sections;  // of a line; few, since each counts the whole line
  int64 section_slots;
};

// Packs the pairs of one section of a line behind those of the sections before it.
KERNEL list_pairs(const ListArguments a) {
  auto& counts = shared_memory<int[2][THREADS]>();
  unsigned line = blockIdx.x;
  const int64 begin = take_digit(line, a.sections) * a.section_slots;
  const int64 end = least(begin + a.section_slots, a.table.slots());
  const int* filled_bits = a.table.filled_bits(line);
  int own_before = 0;
  int own_total = 0;
  for (int64 word = threadIdx.x; word < a.table.slots() / WARP; word += THREADS) {
    const int pairs = __popc(filled_bits[word]);
    own_before += word < begin / WARP ? pairs : 0;
    own_total += pairs;
  }
  counts[0][threadIdx.x] = own_before;
  counts[1][threadIdx.x] = own_total;
  __syncthreads();
  int before = 0;
  int total = 0;
  for (int thread = 0; thread < THREADS; ++thread) {
    before += counts[0][thread];
    total += counts[1][thread];
  }
  if (begin == 0 && threadIdx.x < TAIL_LENGTH) {
    writable(a.table.tail(line))[threadIdx.x] = threadIdx.x == 0 ? total : 0;
  }

  int* pair_sources = writable(a.table.pair_sources(line));
  int* pair_targets = writable(a.table.pair_targets(line));
  const int own_warp = threadIdx.x / WARP;
  const unsigned lower_lanes = (1u << threadIdx.x % WARP) - 1;
  for (int64 first = begin; first < end; first += THREADS) {
    int place = before;
    for (int warp = 0; warp < THREADS / WARP; ++warp) {
      const unsigned filled = filled_bits[first / WARP + warp];
      place += __popc(warp < own_warp ? filled : warp == own_warp ? filled & lower_lanes : 0);
      before += __popc(filled);
    }
    const int64 slot = first + threadIdx.x;
    const int source = a.table.sources(line)[slot];
    if (source >= 0) {
      pair_sources[place] = source;
      pair_targets[place] = a.table.targets()[slot];
    }
    if (slot >= total) {
      pair_sources[slot] = -1;
      pair_targets[slot] = -1;
    }
  }
}
