// The CPU's form of a kernel map.
//
// Target rows are cut into tiles in coordinate order, so a tile reads nearby source rows and
// belongs to one thread. Its (source row, slot in the tile) pairs lie together, offset by offset.
#pragma once

#include "runtime.h"

namespace sl {

using Slot = uint16_t;

constexpr int64_t kMostTileRows = 512;
constexpr int64_t kMostVolume = 65536;  // mirrored in geometry.py
// Kernels prefetch the source row this many pairs on, so as many zeros follow the last source.
constexpr int64_t kPairsAhead = 16;

// Few rows get smaller tiles, so that every thread has some.
constexpr int64_t tile_rows_for(int64_t target_rows, int64_t pairs_per_row) {
  const int64_t fewest = std::max<int64_t>(1, 1024 / std::max<int64_t>(pairs_per_row, 8));
  const int64_t tiles = round_up(divide_up(target_rows + 1, kMostTileRows), 4);
  return std::max(divide_up(target_rows, tiles), fewest);
}

struct PlanShape {
  int64_t source_rows;
  int64_t target_rows;
  int64_t volume;
  int64_t tile_rows;
  int64_t pairs;

  int64_t tiles() const { return divide_up(target_rows, tile_rows); }
  int64_t runs() const { return tiles() * volume; }
  int64_t rows_in(int64_t tile) const {
    return std::min(tile_rows, target_rows - tile * tile_rows);
  }
  int64_t bytes() const {
    return sizeof(PlanShape) + (runs() + 1) * sizeof(int64_t) + target_rows * sizeof(int32_t) +
           (pairs + kPairsAhead) * sizeof(int32_t) + pairs * sizeof(Slot);
  }
};

// The pairs of one tile and offset.
struct Run {
  const int32_t* sources;
  const Slot* slots;
  int64_t count;
};

// A view of one block of memory: the shape, then the four arrays.
struct Plan : PlanShape {
  int64_t* starts;   // [runs + 1] where each run begins
  int32_t* order;    // [target_rows] the target row at each place in coordinate order
  int32_t* sources;  // [pairs + kPairsAhead]
  Slot* slots;       // [pairs]

  // Views memory that a caller passed, after checking that it is as large as its shape says.
  Plan(void* memory, int64_t size) : Plan(checked(memory, size)) {}

  // The same, and checks that the plan joins matrices of these heights.
  Plan(void* memory, int64_t size, int64_t sources_given, int64_t targets_given)
      : Plan(memory, size) {
    if (source_rows != sources_given || target_rows != targets_given) {
      throw std::invalid_argument("plan");
    }
  }

  // A null `target_order` means that the rows are in coordinate order already.
  static Plan create(const PlanShape& shape, const int64_t* target_order, void* memory) {
    *static_cast<PlanShape*>(memory) = shape;
    const Plan plan(memory);
    std::fill_n(plan.sources + shape.pairs, kPairsAhead, 0);
    for (int64_t place = 0; place < shape.target_rows; ++place) {
      plan.order[place] = target_order ? target_order[place] : place;
    }
    return plan;
  }

  int64_t target_row(int64_t tile, int64_t slot) const { return order[tile * tile_rows + slot]; }

  Run run(int64_t tile, int64_t offset) const {
    const int64_t* start = starts + tile * volume + offset;
    return {sources + start[0], slots + start[0], start[1] - start[0]};
  }

  // All of a tile's pairs, for kernels that treat every offset alike.
  Run whole_tile(int64_t tile) const {
    const int64_t* start = starts + tile * volume;
    return {sources + start[0], slots + start[0], start[volume] - start[0]};
  }

 private:
  explicit Plan(void* memory) : PlanShape(*static_cast<PlanShape*>(memory)) {
    starts = reinterpret_cast<int64_t*>(static_cast<PlanShape*>(memory) + 1);
    order = reinterpret_cast<int32_t*>(starts + runs() + 1);
    sources = order + target_rows;
    slots = reinterpret_cast<Slot*>(sources + pairs + kPairsAhead);
  }

  static void* checked(void* memory, int64_t size) {
    const auto* shape = static_cast<const PlanShape*>(memory);
    const auto within = [](int64_t value, int64_t least, int64_t most) {
      return least <= value && value <= most;
    };
    // The ranges come first, so that bytes() cannot overflow.
    const bool is_plan = size >= static_cast<int64_t>(sizeof(PlanShape)) &&
                         reinterpret_cast<uintptr_t>(memory) % alignof(PlanShape) == 0 &&
                         within(shape->target_rows, 0, INT32_MAX) &&
                         within(shape->volume, 1, kMostVolume) &&
                         within(shape->tile_rows, 1, kMostTileRows) &&
                         within(shape->pairs, 0, size) && shape->bytes() == size;
    if (!is_plan) {
      throw std::invalid_argument("plan");
    }
    return memory;
  }
};

}  // namespace sl
