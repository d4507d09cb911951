// Building plans: from two sets of sites, from an index, or by reversing another plan.
#include <numeric>

#include "keys.h"
#include "plan.h"
#include "simd.h"

namespace sl {
namespace {

// A cursor steps over this many keys at once without a branch; as many end marks follow the keys.
constexpr int kLookAhead = 4;
// Offsets whose keys are consecutive share a cursor, up to this many.
constexpr int kMostSharing = 4;

// The row at a place in coordinate order. A null `order` means that the rows are in it already.
SL_INLINE int32_t row_at(const int64_t* order, int64_t place) {
  return order ? order[place] : place;
}

// The keys of sites, in coordinate order.
struct SortedKeys {
  Buffer<Key> keys;
  int64_t count;

  SortedKeys(const int64_t* coords, const int64_t* order, int64_t sites, int64_t columns,
             const Key* packing, int64_t threads)
      : keys(sites + kLookAhead), count(sites) {
    parallel_chunks(count, threads_for(count, threads), [&](int64_t, int64_t begin, int64_t end) {
      for (int64_t place = begin; place < end; ++place) {
        keys[place] = pack(coords + row_at(order, place) * columns, columns, packing);
      }
    });
    std::fill_n(keys.data() + count, kLookAhead, ~Key{0});
  }

  // The first place from `place` on whose key is at least `wanted`, by doubling steps.
  int64_t seek(int64_t place, Key wanted) const {
    int64_t step = kLookAhead;
    while (place + step < count && keys[place + step] < wanted) {
      place += step;
      step *= 2;
    }
    const Key* last = keys.data() + std::min(place + step, count);
    return std::lower_bound<const Key*>(keys.data() + place, last, wanted) - keys.data();
  }
};

// What the search finds for one tile, offset by offset. Sources are places in coordinate order.
struct TilePairs {
  std::vector<int32_t> sources;
  std::vector<Slot> slots;
  std::vector<int64_t> starts;  // [offsets + 1]

  Run run(int64_t offset) const {
    return {sources.data() + starts[offset], slots.data() + starts[offset],
            starts[offset + 1] - starts[offset]};
  }
};

// Merges a tile's window origins with the source keys for `Sharing` consecutive offsets.
template <int Sharing>
void match(const SortedKeys& sites, const Key* origins, int64_t tile_rows, Key shift,
           TilePairs& pairs) {
  int32_t sources[Sharing][kMostTileRows];
  Slot slots[Sharing][kMostTileRows];
  int64_t found[Sharing] = {};
  const Key* keys = sites.keys.data();
  int64_t cursor = 0;
  for (int64_t slot = 0; slot < tile_rows; ++slot) {
    const Key wanted = origins[slot] + shift;
    int64_t behind = 0;
    SL_UNROLL
    for (int ahead = 0; ahead < kLookAhead; ++ahead) {
      behind += keys[cursor + ahead] < wanted;
    }
    cursor += behind;
    if (__builtin_expect(keys[cursor] < wanted, false)) {
      cursor = sites.seek(cursor, wanted);
    }
    // Every candidate is written and only a hit is kept: hits are too random to branch on.
    int64_t place = cursor;
    SL_UNROLL
    for (int tap = 0; tap < Sharing; ++tap) {
      const bool hit = keys[place] == wanted + tap;
      sources[tap][found[tap]] = place;
      slots[tap][found[tap]] = slot;
      found[tap] += hit;
      place += hit;
    }
  }
  SL_UNROLL
  for (int tap = 0; tap < Sharing; ++tap) {
    pairs.sources.insert(pairs.sources.end(), sources[tap], sources[tap] + found[tap]);
    pairs.slots.insert(pairs.slots.end(), slots[tap], slots[tap] + found[tap]);
    pairs.starts.push_back(pairs.sources.size());
  }
}

void match_tile(const SortedKeys& sites, const Key* origins, int64_t tile_rows, const Key* shifts,
                int64_t volume, TilePairs& pairs) {
  pairs.starts.assign(1, 0);
  pairs.sources.clear();
  pairs.slots.clear();
  for (int64_t offset = 0; offset < volume;) {
    int64_t sharing = 1;
    while (sharing < kMostSharing && offset + sharing < volume &&
           shifts[offset + sharing] == shifts[offset] + sharing) {
      ++sharing;
    }
    with_constant<kMostSharing>(sharing, [&](auto constant) {
      match<constant()>(sites, origins, tile_rows, shifts[offset], pairs);
    });
    offset += sharing;
  }
}

// The pairs of all tiles. If the window is symmetric, only the offsets before its centre are
// searched: p meets q at one exactly when q meets p at the mirrored one. Within an offset, sources
// and targets rise together, so the swapped pairs are in order too.
class FoundPairs {
 public:
  FoundPairs(std::vector<TilePairs> tiles, const PlanShape& shape, int64_t searched)
      : tiles_(std::move(tiles)), shape_(shape), searched_(searched) {
    for (int64_t offset = 0; offset < searched && searched < shape.volume; ++offset) {
      int64_t holder = 0;
      for (int64_t tile = 0; tile < shape.tiles(); ++tile) {
        while (holder < shape.tiles() && ends_before(holder, offset, tile * shape.tile_rows)) {
          ++holder;
        }
        first_holders_.push_back(holder);
      }
    }
  }

  int64_t count(int64_t tile, int64_t offset) const {
    if (offset <= searched_) {
      return offset < searched_ ? tiles_[tile].run(offset).count : shape_.rows_in(tile);
    }
    int64_t total = 0;
    for_each_mirror(tile, offset, [&](int64_t, Run run) { total += run.count; });
    return total;
  }

  // `order` is that of the sources.
  void write(int64_t tile, int64_t offset, const int64_t* order, int32_t* sources,
             Slot* slots) const {
    const int64_t first = tile * shape_.tile_rows;
    if (offset < searched_) {
      const Run run = tiles_[tile].run(offset);
      std::transform(run.sources, run.sources + run.count, sources,
                     [=](int64_t place) { return row_at(order, place); });
      std::copy_n(run.slots, run.count, slots);
    } else if (offset == searched_) {  // the centre, where each site meets itself
      for (int64_t slot = 0, rows = shape_.rows_in(tile); slot < rows; ++slot) {
        sources[slot] = row_at(order, first + slot);
        slots[slot] = slot;
      }
    } else {
      const int64_t last_slot = shape_.rows_in(tile) - 1;
      for_each_mirror(tile, offset, [&](int64_t holder_start, Run run) {
        for (int64_t pair = 0; pair < run.count; ++pair) {
          *sources++ = row_at(order, holder_start + run.slots[pair]);
          // The limit holds anyway, unless the coordinates were overwritten after their sort.
          *slots++ = std::min<uint64_t>(run.sources[pair] - first, last_slot);
        }
      });
    }
  }

 private:
  bool ends_before(int64_t tile, int64_t offset, int64_t place) const {
    const Run run = tiles_[tile].run(offset);
    return run.count == 0 || run.sources[run.count - 1] < place;
  }

  // Calls body(its first place, its part) for each tile that holds pairs of the mirrored offset
  // whose sources lie in `tile`.
  template <class Body>
  void for_each_mirror(int64_t tile, int64_t offset, Body body) const {
    const int64_t mirrored = shape_.volume - 1 - offset;
    const int64_t first = tile * shape_.tile_rows;
    const int64_t tiles = shape_.tiles();
    for (int64_t holder = first_holders_[mirrored * tiles + tile]; holder < tiles; ++holder) {
      const Run run = tiles_[holder].run(mirrored);
      const int32_t* const last = run.sources + run.count;
      const int32_t* const begin = std::lower_bound(run.sources, last, first);
      const int32_t* const end = std::lower_bound(begin, last, first + shape_.tile_rows);
      body(holder * shape_.tile_rows, Run{begin, run.slots + (begin - run.sources), end - begin});
      if (end != last) {
        break;
      }
    }
  }

  std::vector<TilePairs> tiles_;
  PlanShape shape_;
  int64_t searched_;
  std::vector<int64_t> first_holders_;  // [searched offsets][tiles]
};

constexpr int64_t kNoSource = -1;

void fill_from_index(const Plan& plan, const int64_t* index) {
  int64_t pair = 0;
  for (int64_t tile = 0; tile < plan.tiles(); ++tile) {
    plan.starts[tile] = pair;
    for (int64_t slot = 0; slot < plan.rows_in(tile); ++slot) {
      const int64_t source = index[tile * plan.tile_rows + slot];
      if (source == kNoSource) {
        continue;
      }
      // The pairs were counted in an earlier call, and the index may have changed since.
      if (source < 0 || source >= plan.source_rows || pair == plan.pairs) {
        throw std::invalid_argument("index");
      }
      plan.sources[pair] = source;
      plan.slots[pair++] = slot;
    }
  }
  plan.starts[plan.tiles()] = pair;
}

// A counting sort of the pairs by source. Threads split the offsets, so they share no run.
void fill_reversed(const Plan reversed, const Plan plan, int64_t threads) {
  struct Place {
    int32_t tile;
    Slot slot;
  };
  const int64_t tiles = reversed.tiles();
  const Buffer<Place> places(plan.source_rows);
  for (int64_t tile = 0; tile < tiles; ++tile) {
    for (int64_t slot = 0; slot < reversed.rows_in(tile); ++slot) {
      places[reversed.target_row(tile, slot)] = {static_cast<int32_t>(tile),
                                                 static_cast<Slot>(slot)};
    }
  }
  std::vector<int64_t> next(plan.volume * tiles);
  const auto for_each_pair = [&](auto visit) {
    parallel_for(plan.volume, threads_for(plan.pairs, threads), [&](int64_t offset, int64_t) {
      for (int64_t tile = 0; tile < plan.tiles(); ++tile) {
        const Run run = plan.run(tile, offset);
        for (int64_t pair = 0; pair < run.count; ++pair) {
          const Place place = places[run.sources[pair]];
          visit(next[offset * tiles + place.tile], plan.target_row(tile, run.slots[pair]),
                place.slot);
        }
      }
    });
  };
  for_each_pair([](int64_t& count, int64_t, Slot) { ++count; });
  int64_t total = 0;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    for (int64_t offset = 0; offset < plan.volume; ++offset) {
      reversed.starts[tile * plan.volume + offset] = total;
      total += std::exchange(next[offset * tiles + tile], total);
    }
  }
  reversed.starts[reversed.runs()] = total;
  for_each_pair([&](int64_t& pair, int64_t source, Slot slot) {
    reversed.sources[pair] = source;
    reversed.slots[pair++] = slot;
  });
}

}  // namespace

// Pairs a source with a target at an offset where source key = target key + shifts[offset].
// `is_symmetric` says that the sources are the targets, and that the window is its own mirror
// image.
SL_EXPORT int sl_window_plan(const int64_t* source_coords, const int64_t* source_order,
                             int64_t source_rows, const Key* source_packing,
                             const int64_t* target_coords, const int64_t* target_order,
                             int64_t target_rows, const Key* target_packing, int64_t columns,
                             const Key* shifts, int64_t volume, int64_t is_symmetric,
                             Pending* result, int64_t threads) {
  return guarded([&] {
    threads = threads_for(target_rows * volume, threads);
    const SortedKeys sources(source_coords, source_order, source_rows, columns, source_packing,
                             threads);
    PlanShape shape{source_rows, target_rows, volume, tile_rows_for(target_rows, 1), 0};
    const int64_t searched = is_symmetric ? volume / 2 : volume;
    std::vector<TilePairs> tiles(shape.tiles());
    parallel_for(shape.tiles(), threads, [&](int64_t tile, int64_t) {
      Key origins[kMostTileRows];
      for (int64_t slot = 0; slot < shape.rows_in(tile); ++slot) {
        const int64_t place = tile * shape.tile_rows + slot;
        origins[slot] = is_symmetric ? (sources.keys[place] - shifts[searched]) & kKeyMask
                                     : pack(target_coords + row_at(target_order, place) * columns,
                                            columns, target_packing);
      }
      // Grown once for each thread, then copied at its exact size.
      static thread_local TilePairs growing;
      match_tile(sources, origins, shape.rows_in(tile), shifts, searched, growing);
      tiles[tile] = growing;
    });
    FoundPairs found(std::move(tiles), shape, searched);
    std::vector<int64_t> starts(shape.runs() + 1);
    parallel_for(shape.tiles(), threads, [&](int64_t tile, int64_t) {
      for (int64_t offset = 0; offset < volume; ++offset) {
        starts[tile * volume + offset + 1] = found.count(tile, offset);
      }
    });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    shape.pairs = starts.back();
    result->defer(
        shape.bytes(), [=, run_starts = std::move(starts), pairs = std::move(found)](void* memory) {
          const Plan plan = Plan::create(shape, target_order, memory);
          std::copy(run_starts.begin(), run_starts.end(), plan.starts);
          parallel_for(shape.tiles(), threads, [&](int64_t tile, int64_t) {
            for (int64_t offset = 0; offset < volume; ++offset) {
              const int64_t start = plan.starts[tile * volume + offset];
              pairs.write(tile, offset, source_order, plan.sources + start, plan.slots + start);
            }
          });
        });
  });
}

// Gives each target row the one source row that `index` names, or none for -1.
SL_EXPORT int sl_index_plan(const int64_t* index, int64_t target_rows, int64_t source_rows,
                            Pending* result, int64_t) {
  return guarded([&] {
    const int64_t pairs = target_rows - std::count(index, index + target_rows, kNoSource);
    const PlanShape shape{source_rows, target_rows, 1, tile_rows_for(target_rows, 1), pairs};
    result->defer(shape.bytes(), [=](void* memory) {
      fill_from_index(Plan::create(shape, nullptr, memory), index);
    });
  });
}

// Swaps sources and targets. `source_order` lists the `source_rows` in coordinate order.
SL_EXPORT int sl_reverse_plan(void* plan_memory, int64_t plan_bytes, int64_t source_rows,
                              int64_t target_rows, const int64_t* source_order, Pending* result,
                              int64_t threads) {
  return guarded([&] {
    const Plan plan(plan_memory, plan_bytes, source_rows, target_rows);
    const int64_t tile_rows =
        tile_rows_for(source_rows, plan.pairs / std::max<int64_t>(source_rows, 1));
    const PlanShape shape{target_rows, source_rows, plan.volume, tile_rows, plan.pairs};
    result->defer(shape.bytes(), [=](void* memory) {
      fill_reversed(Plan::create(shape, source_order, memory), plan, threads);
    });
  });
}

}  // namespace sl
