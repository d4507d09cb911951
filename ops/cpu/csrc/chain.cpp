// A chain of convolutions and max pools, and the mean of each sample, in one call.
//
// On a drawing each kernel takes less time than Python needs to call it. This file computes nothing
// but the mean: it plans and runs each link by the entry points that Python would call.
#include "keys.h"

namespace sl {

struct Axis;

extern "C" int sl_write_pending(Pending* pending, void* memory, int64_t);
extern "C" int sl_discard_pending(Pending* pending, int64_t);
extern "C" int sl_reach(const int64_t* coords, int64_t rows, int64_t columns, const Axis* axes,
                        int64_t transposed, Pending* result, int64_t threads);
extern "C" int sl_window_plan(const int64_t* source_coords, const int64_t* source_order,
                              int64_t source_rows, const Key* source_packing,
                              const int64_t* target_coords, const int64_t* target_order,
                              int64_t target_rows, const Key* target_packing, int64_t columns,
                              const Key* shifts, int64_t volume, int64_t is_symmetric,
                              Pending* result, int64_t threads);
extern "C" int sl_convolve(int64_t element_bytes, void* plan_memory, int64_t plan_bytes,
                           const void* features, int64_t source_rows, int64_t inputs,
                           const void* weight, const int64_t* steps, int64_t packed_size,
                           int64_t volume, const void* bias, const void* residual, double slope,
                           void* output, int64_t target_rows, int64_t outputs, int64_t groups,
                           int64_t transposed, int64_t mirrored, int64_t threads);
extern "C" int sl_convolve_int8(void* plan_memory, int64_t plan_bytes, const float* features,
                                int64_t source_rows, int64_t inputs, const int32_t* words,
                                int64_t word_count, const float* scales, const float* bias,
                                const float* residual, double slope, float* output,
                                int64_t target_rows, int64_t outputs, int64_t mirrored,
                                int64_t threads);
extern "C" int sl_max_pool(int64_t element_bytes, void* plan_memory, int64_t plan_bytes,
                           const void* features, int64_t source_rows, int64_t channels,
                           int64_t floor_at_zero, void* output, int32_t* winners,
                           int64_t target_rows, int64_t threads);

namespace {

constexpr int64_t kNone = -1;

// Mirrored in chain.py.
struct Link {
  // Places in the tables. Without `axes` the sites stay, and without `shifts` so does the plan.
  int64_t axes;
  int64_t source_packing;
  int64_t target_packing;
  int64_t shifts;
  // Places in the parameters. Without a `weight` the link is a max pool, and with `scales` in int8.
  int64_t weight;
  int64_t scales;
  int64_t bias;
  int64_t slope;

  int64_t packed_size;
  int64_t volume;
  int64_t outputs;
  int64_t groups;
};

void require(int status) {
  if (status == kWrongPlan) {
    throw std::invalid_argument("link");
  }
  if (status != kOk) {
    throw std::bad_alloc();
  }
}

struct Block {
  Buffer<char> memory = Buffer<char>(0);
  int64_t bytes = 0;
};

// Calls `start(pending)`, and gives the result that it leaves.
template <class Start>
Block result_of(Start start) {
  struct Owner {
    Pending pending{};
    ~Owner() { sl_discard_pending(&pending, 1); }
  } owner;
  require(start(&owner.pending));
  Block block{Buffer<char>(owner.pending.bytes), owner.pending.bytes};
  require(sl_write_pending(&owner.pending, block.memory.data(), 1));
  return block;
}

// The sites and features between two links. They are the caller's until a link replaces them.
template <class T>
struct State {
  const int64_t* coords;
  const int64_t* order;
  int64_t rows;
  int64_t columns;
  const T* features;
  int64_t channels;
  Block own_coords{};
  Buffer<T> own_features = Buffer<T>(0);
  Block plan{};

  // Moves on to the link's sites, and makes the plan that leads there.
  void plan_link(const Link& link, const Key* tables, int64_t threads) {
    const int64_t* const source_coords = coords;
    const int64_t* const source_order = order;
    const int64_t source_rows = rows;
    Block reached;
    if (link.axes != kNone) {
      const auto* axes = reinterpret_cast<const Axis*>(tables + link.axes);
      reached = result_of([&](Pending* result) {
        return sl_reach(source_coords, source_rows, columns, axes, false, result, threads);
      });
      std::swap(reached, own_coords);  // the sources live on until the plan is made
      coords = reinterpret_cast<const int64_t*>(own_coords.memory.data());
      order = nullptr;
      rows = own_coords.bytes / (columns * sizeof(int64_t));
    }
    plan = result_of([&](Pending* result) {
      return sl_window_plan(source_coords, source_order, source_rows, tables + link.source_packing,
                            coords, order, rows, tables + link.target_packing, columns,
                            tables + link.shifts, link.volume, false, result, threads);
    });
  }

  void run_link(const Link& link, const Key* tables, const T* parameters, int64_t threads) {
    const int64_t source_rows = rows;
    if (link.shifts != kNone) {
      plan_link(link, tables, threads);
    }
    Buffer<T> output(rows * link.outputs);
    const T* bias = link.bias == kNone ? nullptr : parameters + link.bias;
    if (link.weight == kNone) {
      const Buffer<int32_t> winners(rows * channels);
      require(sl_max_pool(sizeof(T), plan.memory.data(), plan.bytes, features, source_rows,
                          channels, false, output.data(), winners.data(), rows, threads));
    } else if (link.scales == kNone) {
      require(sl_convolve(sizeof(T), plan.memory.data(), plan.bytes, features, source_rows,
                          channels, parameters + link.weight, nullptr, link.packed_size,
                          link.volume, bias, nullptr, parameters[link.slope], output.data(), rows,
                          link.outputs, link.groups, false, false, threads));
    } else if constexpr (std::is_same_v<T, float>) {
      const auto* words = reinterpret_cast<const int32_t*>(parameters + link.weight);
      require(sl_convolve_int8(plan.memory.data(), plan.bytes, features, source_rows, channels,
                               words, link.packed_size, parameters + link.scales, bias, nullptr,
                               parameters[link.slope], output.data(), rows, link.outputs, false,
                               threads));
    } else {
      throw std::invalid_argument("scales");
    }
    own_features = std::move(output);
    features = own_features.data();
    channels = link.outputs;
  }

  // A sample without sites gets zeros.
  void write_means(int64_t samples, T* means) const {
    std::vector<double> sums(samples * channels);
    std::vector<int64_t> counts(samples);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t sample = coords[row * columns];
      if (sample < 0 || sample >= samples) {
        throw std::invalid_argument("sample");
      }
      ++counts[sample];
      for (int64_t channel = 0; channel < channels; ++channel) {
        sums[sample * channels + channel] += features[row * channels + channel];
      }
    }
    for (int64_t at = 0; at < samples * channels; ++at) {
      means[at] = static_cast<T>(sums[at]) / std::max<int64_t>(counts[at / channels], 1);
    }
  }
};

}  // namespace

SL_EXPORT int sl_run_chain(int64_t element_bytes, const int64_t* coords, const int64_t* order,
                           int64_t rows, int64_t columns, const void* features, int64_t channels,
                           const Key* links, int64_t link_count, const Key* tables,
                           const void* parameters, int64_t samples, void* result, int64_t threads) {
  return guarded(element_bytes, [&](auto zero) {
    using T = decltype(zero);
    State<T> state{coords, order, rows, columns, static_cast<const T*>(features), channels};
    for (int64_t index = 0; index < link_count; ++index) {
      Link link;
      std::memcpy(&link, links + index * (sizeof link / sizeof(Key)), sizeof link);
      state.run_link(link, tables, static_cast<const T*>(parameters), threads);
    }
    state.write_means(samples, static_cast<T*>(result));
  });
}

}  // namespace sl
