// A weight gradient on several threads: chunks of tiles sum apart, then add up in a fixed order.
#pragma once

#include "weights.h"

namespace sl {

// The first tile of a chunk, when `chunks` chunks hold about equally many pairs.
inline int64_t first_tile(const Plan& plan, int64_t chunk, int64_t chunks) {
  if (chunk == chunks) {
    return plan.tiles();
  }
  int64_t tile = 0;
  while (tile < plan.tiles() &&
         (plan.starts[tile * plan.volume] + plan.starts[(tile + 1) * plan.volume]) * chunks <
             2 * plan.pairs * chunk) {
    ++tile;
  }
  return tile;
}

// add_tile(the panel's vectors as a constant, tile, panel, worker, partial) adds one tile's share
// of one panel to a partial sum in the packed layout.
template <class T, class AddTile>
void sum_weight_gradient(const Plan& plan, const WeightLayout<T>& layout, int64_t threads,
                         T* result, AddTile add_tile) {
  const int64_t panels = layout.panels.size();
  // Panels share a partial sum, so wide layers need fewer copies of the weights.
  const int64_t chunks =
      std::clamp<int64_t>(plan.tiles(), 1, threads % panels == 0 ? threads / panels : threads);
  const Scratch<T> partials(chunks, layout.packed_size);
  parallel_for(chunks * panels, threads, [&](int64_t item, int64_t worker) {
    const Panel& panel = layout.panels[item / chunks];
    const int64_t chunk = item % chunks;
    T* partial = partials[chunk];
    std::fill(partial + panel.packed_start, partial + layout.packed_index(panel, plan.volume, 0),
              T{0});
    const int64_t end = first_tile(plan, chunk + 1, chunks);
    for (int64_t tile = first_tile(plan, chunk, chunks); tile < end; ++tile) {
      with_constant<kPanelVectors>(
          panel.vectors, [&](auto vectors) { add_tile(vectors, tile, panel, worker, partial); });
    }
  });
  T* const total = partials[0];
  parallel_chunks(layout.packed_size / kLanes<T>, threads_for(layout.packed_size, chunks),
                  [&](int64_t, int64_t begin, int64_t end) {
                    for (int64_t chunk = 1; chunk < chunks; ++chunk) {
                      for (int64_t at = begin * kLanes<T>; at < end * kLanes<T>; at += kLanes<T>) {
                        store(total + at, load(total + at) + load(partials[chunk] + at));
                      }
                    }
                  });
  layout.for_each_weight(threads, [&](int64_t from, int64_t to) { result[to] = total[from]; });
}

}  // namespace sl
