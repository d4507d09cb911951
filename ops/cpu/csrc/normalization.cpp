// Batch normalisation fused with a leaky ReLU.
//
// The matrix is read as stripes of whole rows that fill whole vectors, against per-channel
// constants repeated to a stripe's length. So any channel count runs at full vector width.
#include <numeric>

#include "norm.h"

namespace sl {
namespace {

constexpr int64_t kShortestStripe = 128;
// Sums run in the element type for this many stripes, then move to double.
constexpr int64_t kStripesPerFlush = 32;

template <class T>
struct Stripes {
  int64_t channels;
  int64_t elements;
  int64_t length;
  int64_t chunks;

  Stripes(int64_t rows, int64_t columns, int64_t threads)
      : channels(columns),
        elements(rows * columns),
        length(round_up(kShortestStripe, std::lcm<int64_t>(columns, kLanes<T>))),
        chunks(threads_for(elements / 2, threads)) {}

  template <class ValueOf>
  Buffer<T> repeat(ValueOf value_of) const {
    Buffer<T> stripe(length);
    for (int64_t index = 0; index < length; ++index) {
      stripe[index] = index < channels ? value_of(index) : stripe[index - channels];
    }
    return stripe;
  }

  // Calls body(chunk, first stripe, end stripe) on each thread.
  template <class Body>
  void for_each_chunk(Body body) const {
    parallel_chunks(divide_up(elements, length), chunks, body);
  }

  // Writes value_of(element, place in its stripe) for every element.
  template <class ValueOf>
  void transform(T* output, ValueOf shared_value_of) const {
    for_each_chunk([&](int64_t, int64_t begin, int64_t end) {
      const ValueOf value_of = shared_value_of;  // a copy that the stores cannot alias
      for (int64_t start = begin * length; start < end * length; start += length) {
        const int64_t count = std::min(length, elements - start);
        SL_SIMD
        for (int64_t place = 0; place < count; ++place) {
          output[start + place] = value_of(start + place, place);
        }
      }
    });
  }

  // Gives each channel's sum of a, then each channel's sum of a * b.
  template <class A, class B>
  Buffer<double> sums(A shared_a, B shared_b) const {
    const Scratch<double> totals(chunks, 2 * length);
    const Scratch<T> recents(chunks, 2 * length);
    for_each_chunk([&](int64_t chunk, int64_t begin, int64_t end) {
      const A a = shared_a;
      const B b = shared_b;
      double* total = totals[chunk];
      T* firsts = recents[chunk];
      T* seconds = firsts + length;
      std::fill_n(total, 2 * length, 0.0);
      for (int64_t block = begin; block < end; block += kStripesPerFlush) {
        std::fill_n(firsts, 2 * length, T{0});
        for (int64_t stripe = block; stripe < std::min(block + kStripesPerFlush, end); ++stripe) {
          const int64_t start = stripe * length;
          const int64_t count = std::min(length, elements - start);
          SL_SIMD
          for (int64_t place = 0; place < count; ++place) {
            const T first = a(start + place, place);
            const T second = first * b(start + place, place);
            firsts[place] += first;
            seconds[place] += second;
          }
        }
        for (int64_t place = 0; place < 2 * length; ++place) {
          total[place] += firsts[place];
        }
      }
    });
    Buffer<double> result(2 * channels);
    std::fill_n(result.data(), 2 * channels, 0.0);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      for (int64_t start = 0; start < 2 * length; start += channels) {
        double* into = &result[start < length ? 0 : channels];
        for (int64_t channel = 0; channel < channels; ++channel) {
          into[channel] += totals[chunk][start + channel];
        }
      }
    }
    return result;
  }
};

// A matrix, with its norm's constants as stripes.
template <class T>
struct Norm {
  Stripes<T> stripes;
  const T* x;
  T slope;
  Buffer<T> means;
  Buffer<T> inverse_stds;
  Buffer<T> scales;
  Buffer<T> shifts;

  Norm(const void* features, int64_t rows, int64_t channels, const NormParameters<T>& given,
       int64_t threads)
      : stripes(rows, channels, threads),
        x(static_cast<const T*>(features)),
        slope(given.leak),
        means(stripes.repeat([&](int64_t c) { return given.means[c]; })),
        inverse_stds(stripes.repeat([&](int64_t c) { return 1 / given.deviation(c); })),
        scales(stripes.repeat([&](int64_t c) { return given.scale(c); })),
        shifts(stripes.repeat([&](int64_t c) { return given.shift(c); })) {}

  auto centred() const {
    return [values = x, centre = means.data()](int64_t element, int64_t place) {
      return values[element] - centre[place];
    };
  }

  auto before_activation() const {
    return [values = x, centre = means.data(), scale = scales.data(), shift = shifts.data()](
               int64_t element, int64_t place) {
      return normalised(values[element], centre[place], scale[place], shift[place]);
    };
  }

  // The gradient before the activation, whose side is recomputed rather than stored. As in torch,
  // NaN counts as above zero for a ReLU, and as below for a leaky one.
  auto inner_grad(const void* output_grad) const {
    return [grad = static_cast<const T*>(output_grad), from = centred(), scale = scales.data(),
            shift = shifts.data(), leak = slope](int64_t element, int64_t place) {
      const T value = grad[element];
      const T scaled = from(element, place) * scale[place];
      const T leaked = scaled > -shift[place] ? value : value * leak;
      const T rectified = scaled <= -shift[place] ? T{0} : value;
      return leak == 0 ? rectified : leaked;
    };
  }
};

}  // namespace

// The mean and biased variance of at least one row.
SL_EXPORT int sl_moments(int64_t element_bytes, const void* features, int64_t rows,
                         int64_t channels, void* mean, void* variance, int64_t threads) {
  return guarded(element_bytes, [&](auto zero) {
    using T = decltype(zero);
    const T* x = static_cast<const T*>(features);
    const Stripes<T> stripes(rows, channels, threads);
    // One pass is accurate when it measures from near the mean; a few spread rows find that.
    const int64_t probes = std::min<int64_t>(rows, 32);
    const Buffer<T> guesses = stripes.repeat([&](int64_t channel) {
      double total = 0;
      for (int64_t probe = 0; probe < probes; ++probe) {
        total += x[probe * (rows / probes) * channels + channel];
      }
      return total / probes;
    });
    const auto centred = [x, guess = guesses.data()](int64_t element, int64_t place) {
      return x[element] - guess[place];
    };
    const Buffer<double> sums = stripes.sums(centred, centred);
    for (int64_t channel = 0; channel < channels; ++channel) {
      const double error = sums[channel] / rows;
      static_cast<T*>(mean)[channel] = guesses[channel] + error;
      static_cast<T*>(variance)[channel] =
          std::max(sums[channels + channel] / rows - error * error, 0.0);
    }
  });
}

// `residual`, unless it is null, is added before the activation.
SL_EXPORT int sl_normalize(int64_t element_bytes, const void* features, int64_t rows,
                           int64_t channels, SL_NORM_ARGUMENTS, const void* residual, void* output,
                           int64_t threads) {
  return guarded(element_bytes, [&](auto zero) {
    using T = decltype(zero);
    const Norm<T> norm(features, rows, channels, SL_NORM(T), threads);
    const auto activate = [&](auto before) {
      norm.stripes.transform(static_cast<T*>(output),
                             [before, leak = norm.slope](int64_t element, int64_t place) {
                               return leaky_relu(before(element, place), leak);
                             });
    };
    if (residual == nullptr) {
      return activate(norm.before_activation());
    }
    activate([own = norm.before_activation(), other = static_cast<const T*>(residual)](
                 int64_t element, int64_t place) { return own(element, place) + other[element]; });
  });
}

SL_EXPORT int sl_normalize_affine_grads(int64_t element_bytes, const void* features, int64_t rows,
                                        int64_t channels, SL_NORM_ARGUMENTS, const void* grad,
                                        void* weight_grad, void* bias_grad, int64_t threads) {
  return guarded(element_bytes, [&](auto zero) {
    using T = decltype(zero);
    const Norm<T> norm(features, rows, channels, SL_NORM(T), threads);
    const Buffer<double> sums = norm.stripes.sums(norm.inner_grad(grad), norm.centred());
    for (int64_t channel = 0; channel < channels; ++channel) {
      static_cast<T*>(bias_grad)[channel] = sums[channel];
      static_cast<T*>(weight_grad)[channel] = sums[channels + channel] * norm.inverse_stds[channel];
    }
  });
}

// `row_share` is one over the number of rows behind the statistics, or zero if they are fixed.
SL_EXPORT int sl_normalize_input_grad(int64_t element_bytes, const void* features, int64_t rows,
                                      int64_t channels, SL_NORM_ARGUMENTS, const void* grad,
                                      const void* weight_grad, const void* bias_grad,
                                      double row_share, void* result, int64_t threads) {
  return guarded(element_bytes, [&](auto zero) {
    using T = decltype(zero);
    const Norm<T> norm(features, rows, channels, SL_NORM(T), threads);
    if (row_share == 0) {  // zero times the sums would spread one row's NaN to all
      return norm.stripes.transform(
          static_cast<T*>(result),
          [inner = norm.inner_grad(grad), scale = norm.scales.data()](
              int64_t element, int64_t place) { return inner(element, place) * scale[place]; });
    }
    const Buffer<T> levels = norm.stripes.repeat(
        [&](int64_t c) { return static_cast<const T*>(bias_grad)[c] * row_share; });
    const Buffer<T> tilts = norm.stripes.repeat([&](int64_t c) {
      return static_cast<const T*>(weight_grad)[c] * row_share * norm.inverse_stds[c];
    });
    norm.stripes.transform(
        static_cast<T*>(result),
        [inner = norm.inner_grad(grad), centred = norm.centred(), scale = norm.scales.data(),
         level = levels.data(), tilt = tilts.data()](int64_t element, int64_t place) {
          return (inner(element, place) - level[place] - centred(element, place) * tilt[place]) *
                 scale[place];
        });
  });
}

// Both passes, for statistics that are not shared with other ranks. `result` may be `grad` itself.
SL_EXPORT int sl_normalize_grads(int64_t element_bytes, const void* features, int64_t rows,
                                 int64_t channels, SL_NORM_ARGUMENTS, const void* grad,
                                 void* weight_grad, void* bias_grad, double row_share, void* result,
                                 int64_t threads) {
  const int status = sl_normalize_affine_grads(element_bytes, features, rows, channels, mean,
                                               variance, norm_weight, norm_bias, eps, slope, grad,
                                               weight_grad, bias_grad, threads);
  if (status != kOk) {
    return status;
  }
  return sl_normalize_input_grad(element_bytes, features, rows, channels, mean, variance,
                                 norm_weight, norm_bias, eps, slope, grad, weight_grad, bias_grad,
                                 row_share, result, threads);
}

}  // namespace sl
