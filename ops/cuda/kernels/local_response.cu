// Local response normalisation across axis 1 of [outer, channels, inner], a thread for each value.
// Adjacent threads read adjacent values, and the cache serves the overlap of their windows.
#include "common.cuh"

struct Arguments {
  const Element* x;
  int64 count;
  int64 channels;
  int64 inner;
  int64 size;
  double scale;  // alpha / size
  double beta;
  double k;
  const Element* grads;
  Wide* shares;  // each value's part in the gradients of its window
  Element* result;
};

// The sum of `term(index)` over a window of channels that starts `before` this value's.
template <class Term>
DEVICE Wide window_sum(const Arguments& a, int64 index, int before, Term term) {
  const int channel = index / a.inner % a.channels;
  const int end = least(a.size - before, a.channels - channel);
  Wide sum = 0;
  for (int step = -least(before, channel); step < end; ++step) {
    sum += term(index + step * a.inner);
  }
  return sum;
}

DEVICE Wide base_at(const Arguments& a, int64 index) {
  const Wide squares = window_sum(a, index, a.size / 2, [&](int64 other) {
    const Wide value = Wide(a.x[other]);
    return value * value;
  });
  return Wide(a.k) + Wide(a.scale) * squares;
}

DEVICE Wide damping(const Arguments& a, Wide base) { return pow(base, -Wide(a.beta)); }

KERNEL respond(const Arguments a) {
  const int64 index = thread_number();
  if (index < a.count) {
    a.result[index] = Element(Wide(a.x[index]) * damping(a, base_at(a, index)));
  }
}

KERNEL find_shares(const Arguments a) {
  const int64 index = thread_number();
  if (index < a.count) {
    const Wide base = base_at(a, index);
    a.shares[index] = Wide(a.grads[index]) * damping(a, base) * Wide(a.x[index]) / base;
  }
}

KERNEL input_grad(const Arguments a) {
  const int64 index = thread_number();
  if (index < a.count) {
    const Wide direct = Wide(a.grads[index]) * damping(a, base_at(a, index));
    const Wide shares =
        window_sum(a, index, (a.size - 1) / 2, [&](int64 other) { return a.shares[other]; });
    a.result[index] =
        Element(direct - 2 * Wide(a.scale) * Wide(a.beta) * Wide(a.x[index]) * shares);
  }
}
