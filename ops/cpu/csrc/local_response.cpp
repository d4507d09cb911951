// Local response normalisation across the channels of [outer, channels, inner].
//
// A block is copied into flat scratch, with zeros wherever a window passes the last channel. Then
// neighbouring channels are a fixed step apart and every loop is a plain run over the block.
#include <cmath>

#include "simd.h"

namespace sl {
namespace {

constexpr int64_t kBlockElements = 4096;

template <class To, class From>
inline To bit_cast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// base ** exponent for a positive base, in a form that vectorises; good to a few parts in 1e7.
inline float positive_power(float base, float exponent) {
  constexpr int32_t kRootOfHalf = 0x3f3504f3;
  const int32_t octave = (bit_cast<int32_t>(base) - kRootOfHalf) >> 23;
  const float mantissa = bit_cast<float>(bit_cast<int32_t>(base) - octave * (1 << 23));
  // The series of atanh gives the logarithm, and that of exp the power.
  const float z = (mantissa - 1) / (mantissa + 1);
  const float zz = z * z;
  const float series = 1 + zz * (1.f / 3 + zz * (1.f / 5 + zz * (1.f / 7 + zz * (1.f / 9))));
  const float unbounded = exponent * (octave + 2.885390082f * z * series);
  const float log2_power = unbounded < -127 ? -127 : (unbounded > 128 ? 128 : unbounded);
  const int32_t biased = static_cast<int32_t>(log2_power + 127.5f);
  const float r = (log2_power - (biased - 127)) * 0.693147181f;
  const float tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
  const float power =
      (1 + r * (1 + r * (0.5f + r * (1.f / 6 + r * tail)))) * bit_cast<float>(biased * (1 << 23));
  return base <= 3.402823466e38f ? power : 1 / base;  // infinity and NaN
}

template <class T>
struct Response {
  int64_t size;
  T alpha;  // already divided by the size
  T beta;
  T k;

  // sums[i] = start + factor * (values[i + first * step] + ...), over `size` channels.
  void window_sums(const T* values, int64_t first, int64_t step, int64_t count, T start, T factor,
                   T* sums) const {
    for (int64_t index = 0; index < count; index += kLanes<T>) {
      Vector<T> total = {};
      for (int64_t tap = first; tap < first + size; ++tap) {
        total += load(values + index + tap * step);
      }
      store(sums + index, start + factor * total);
    }
  }

  void inverse_powers(const T* bases, int64_t count, T* powers) const {
    const auto apply = [=](auto power_of) {
      SL_SIMD
      for (int64_t index = 0; index < count; ++index) {
        powers[index] = power_of(bases[index]);
      }
    };
    if (beta == T{0.75}) {
      apply([](T base) { return 1 / (std::sqrt(base) * std::sqrt(std::sqrt(base))); });
    } else if (std::is_same_v<T, float> && alpha >= 0) {
      apply([exponent = -beta](T base) { return positive_power(base, exponent); });
    } else {
      apply([exponent = -beta](T base) { return std::pow(base, exponent); });
    }
  }
};

// `runs` stretches of `length` elements, `stride` apart in memory and `pitch` apart in scratch.
struct Block {
  int64_t start;
  int64_t runs;
  int64_t length;
  int64_t stride;
  int64_t pitch;
  int64_t channel_step;

  template <class T>
  void clear_gaps(T* scratch, int64_t margin) const {
    std::fill_n(scratch - margin, margin, T{0});
    for (int64_t run = 0; run < runs && length < pitch; ++run) {
      std::fill_n(scratch + run * pitch + length, pitch - length, T{0});
    }
    std::fill_n(scratch + runs * pitch, margin, T{0});
  }

  // Calls body(index in memory, index in scratch).
  template <class Body>
  void for_each(Body body) const {
    for (int64_t run = 0; run < runs; ++run) {
      const int64_t first = start + run * stride;
      const int64_t place = run * pitch;
      const int64_t count = length;
      SL_SIMD
      for (int64_t index = 0; index < count; ++index) {
        body(first + index, place + index);
      }
    }
  }
};

// Writes the output, or with a `grad` the input's gradient.
template <class T>
void respond(const Response<T>& response, const T* x, const T* grad, int64_t outer,
             int64_t channels, int64_t inner, T* result, int64_t threads) {
  // A block is some whole rows of a matrix, or every channel of some pixels of an image.
  const bool by_rows = inner == 1;
  const int64_t pitch =
      by_rows ? channels + response.size
              : std::min(inner, round_up(std::max<int64_t>(kBlockElements / channels, 64), 16));
  const int64_t runs = by_rows ? divide_up(kBlockElements, pitch) : channels;
  const int64_t per_image = divide_up(inner, pitch);
  const int64_t margin = round_up(response.size * (by_rows ? 1 : pitch), kLanes<T>) + kLanes<T>;
  const int64_t span = round_up(runs * pitch, kLanes<T>) + 2 * margin;
  threads = threads_for(outer * channels * inner, threads);
  const Scratch<T> scratch(threads, 3 * span);
  const int64_t blocks = by_rows ? divide_up(outer, runs) : outer * per_image;
  parallel_for(blocks, threads, [&](int64_t item, int64_t worker) {
    const int64_t pixel = item % per_image * pitch;
    const Block block = by_rows ? Block{item * runs * channels,
                                        std::min(runs, outer - item * runs),
                                        channels,
                                        channels,
                                        pitch,
                                        1}
                                : Block{item / per_image * channels * inner + pixel,
                                        channels,
                                        std::min(pitch, inner - pixel),
                                        inner,
                                        pitch,
                                        pitch};
    const int64_t count = block.runs * pitch;
    T* terms = scratch[worker] + margin;
    T* sums = terms + span;
    T* powers = sums + span;
    block.clear_gaps(terms, margin);
    block.for_each([=](int64_t at, int64_t place) { terms[place] = x[at] * x[at]; });
    response.window_sums(terms, -(response.size / 2), block.channel_step, count, response.k,
                         response.alpha, sums);
    response.inverse_powers(sums, count, powers);
    if (grad == nullptr) {
      block.for_each([=](int64_t at, int64_t place) { result[at] = x[at] * powers[place]; });
      return;
    }
    block.for_each([=](int64_t at, int64_t place) {
      terms[place] = grad[at] * x[at] * powers[place] / sums[place];
    });
    // Over the channels whose windows hold this one: the mirrored window.
    response.window_sums(terms, -((response.size - 1) / 2), block.channel_step, count, 0,
                         2 * response.alpha * response.beta, sums);
    block.for_each([=](int64_t at, int64_t place) {
      result[at] = grad[at] * powers[place] - x[at] * sums[place];
    });
  });
}

}  // namespace

SL_EXPORT int sl_local_response(int64_t element_bytes, const void* input, const void* grad,
                                int64_t outer, int64_t channels, int64_t inner, int64_t size,
                                double alpha, double beta, double k, void* result,
                                int64_t threads) {
  return guarded(element_bytes, [&](auto zero) {
    using T = decltype(zero);
    if (outer * channels * inner > 0) {
      respond(Response<T>{size, T(alpha / size), T(beta), T(k)}, static_cast<const T*>(input),
              static_cast<const T*>(grad), outer, channels, inner, static_cast<T*>(result),
              threads);
    }
  });
}

}  // namespace sl
