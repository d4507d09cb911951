// Keys, the sites that a window reaches, and neighbour tables. Sorts and scans are torch's.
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

struct ReachArguments {
  const int64* coords;
  int64 rows;
  int64 transposed;
  int64 candidates;  // in all
  int64* keys;       // -1 where a candidate reaches no cell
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
  Space space;
};

// A binary search for each target and offset: no hash table, and so no races.
KERNEL find_neighbours(const SearchArguments a) {
  const int64 entry = thread_number();
  if (entry >= a.rows * a.volume) {
    return;
  }
  const int64* site = a.coords + entry % a.rows * a.space.columns;
  unsigned taps = entry / a.rows;
  uint64 wanted = 0;
  for (int column = a.space.columns - 1; column >= 0; --column) {
    const Axis axis = a.space.axes[column];
    const int64 shift = take_digit(taps, axis.kernel) * axis.dilation - axis.padding;
    wanted += (uint64(site[column]) * axis.stride + shift - axis.low) * axis.step;
  }
  int place = 0;
  for (int length = a.source_rows; length > 1; length -= length / 2) {
    const int middle = place + length / 2;
    place = uint64(a.keys[middle]) <= wanted ? middle : place;
  }
  const bool found = a.source_rows > 0 && uint64(a.keys[place]) == wanted;
  a.neighbours[entry] = !found ? -1 : a.order ? a.order[place] : place;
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

// The key that rows are sorted by. In a large kernel, adjacent offsets share a bit.
KERNEL mask_rows(const MaskArguments a) {
  const int64 row = thread_number();
  if (row >= a.rows) {
    return;
  }
  const int offsets_per_bit = divide_up<int>(a.volume, SORT_BITS);
  int mask = 0;
  for (int offset = 0; offset < a.volume; ++offset) {
    mask |= int(a.neighbours[offset * a.rows + row] >= 0) << (offset / offsets_per_bit);
  }
  a.masks[row] = mask;
}

struct IndexArguments {
  Table table;
  const int64* running;  // pairs up to and including each entry of [volume, rows]

  DEVICE int64 pairs_before(int64 offset, int64 slot) const {
    const int64 entry = offset * table.rows + slot;
    return entry ? running[entry - 1] : 0;
  }
};

KERNEL list_filled_slots(const IndexArguments a) {
  int64 offset = thread_number();
  const int64 slot = take_digit(offset, a.table.rows);
  if (offset >= a.table.volume) {
    return;
  }
  const int64 first = a.pairs_before(offset, 0);
  if (a.table.sources(offset)[slot] >= 0) {
    a.table.filled_slots(offset)[a.pairs_before(offset, slot) - first] = slot;
  }
  if (slot == 0) {
    a.table.count(offset) = a.pairs_before(offset, a.table.rows) - first;
  }
}

KERNEL mask_tiles(const IndexArguments a) {
  int64 word = thread_number();
  const int64 tile = take_digit(word, a.table.tiles());
  if (word >= a.table.mask_words()) {
    return;
  }
  const int64 begin = tile * TILE_ROWS;
  const int64 end = least(begin + TILE_ROWS, a.table.rows);
  const int bits = least<int64>(MASK_BITS, a.table.volume - word * MASK_BITS);
  unsigned mask = 0;
  for (int bit = 0; bit < bits; ++bit) {
    const int64 offset = word * MASK_BITS + bit;
    mask |= unsigned(a.pairs_before(offset, end) > a.pairs_before(offset, begin)) << bit;
  }
  a.table.tile_masks(word)[tile] = mask;
}
