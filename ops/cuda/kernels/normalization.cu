// Batch norm fused with a leaky ReLU. A block takes one part of the rows of one strip.
#include "strip.cuh"

struct Matrix {
  const Element* features;
  int64 rows;
  int64 channels;
  int64 lanes;
  int64 part_length;

  // Calls `visit(index, values)` for this thread's channels in each of its rows.
  template <class Visit>
  DEVICE void for_each(const Strip& strip, Visit visit) const {
    const int64 begin = strip.task * part_length;
    const int64 end = strip.is_inside() ? least(begin + part_length, rows) : 0;
    for (int64 row = begin + strip.first_row(); row < end; row += strip.row_step()) {
      const int64 index = row * channels + strip.channel();
      Wide values[VECTOR];
      load<VECTOR>(values, features + index);
      visit(index, values);
    }
  }
};

// Two sums for each part and channel.
struct PartSums {
  double* data;  // [parts, 2, channels]
  int64 parts;

  template <class Value>
  DEVICE void write(const Strip& strip, int which, const Value (&values)[VECTOR]) const {
    strip.write_sums(data + (int64(strip.task) * 2 + which) * strip.channels, values);
  }
};

struct MomentArguments {
  Matrix matrix;
  PartSums sums;
};

// Threads use Welford's update. They report in double and relative to the first row, whose squared
// distance from the mean is at most `rows` variances, so little cancels later.
KERNEL sum_moments(const MomentArguments a) {
  const Strip strip(a.matrix.lanes, a.matrix.channels);
  Wide means[VECTOR] = {};
  Wide scatters[VECTOR] = {};
  int count = 0;
  a.matrix.for_each(strip, [&](int64, const Wide* values) {
    const Wide share = Wide(1) / ++count;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      const Wide distance = values[i] - means[i];
      means[i] += distance * share;
      scatters[i] += distance * (values[i] - means[i]);
    }
  });
  Wide pivots[VECTOR] = {};
  if (count) {
    load<VECTOR>(pivots, a.matrix.features + strip.channel());
  }
  double sums[VECTOR];
  double squares[VECTOR];
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) {
    const double distance = double(means[i]) - pivots[i];
    sums[i] = count * distance;
    squares[i] = scatters[i] + sums[i] * distance;
  }
  a.sums.write(strip, 0, sums);
  a.sums.write(strip, 1, squares);
}

struct FinishArguments {
  Matrix matrix;
  PartSums sums;
  int64 as_moments;
  Wide* first;
  Wide* second;
};

// A block adds up one channel's parts.
KERNEL add_parts(const FinishArguments a) {
  auto& totals = shared_memory<double[2][THREADS]>();
  const int64 channel = blockIdx.x;
  const int thread = threadIdx.x;
  for (int which = 0; which < 2; ++which) {
    double sum = 0;
    for (int64 part = thread; part < a.sums.parts; part += THREADS) {
      sum += a.sums.data[(part * 2 + which) * a.matrix.channels + channel];
    }
    totals[which][thread] = sum;
  }
  for (int half = THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (thread < half) {
      totals[0][thread] += totals[0][thread + half];
      totals[1][thread] += totals[1][thread + half];
    }
  }
  if (thread > 0) {
    return;
  }
  if (a.as_moments) {
    const double shift = totals[0][0] / a.matrix.rows;
    const double variance = totals[1][0] / a.matrix.rows - shift * shift;
    a.first[channel] = Wide(a.matrix.features[channel]) + shift;
    a.second[channel] = variance < 0 ? 0 : variance;
  } else {
    a.first[channel] = totals[0][0];
    a.second[channel] = totals[1][0];
  }
}

struct Norm {
  const Wide* mean;
  const Wide* variance;
  const Wide* weight;  // may be null
  const Wide* bias;    // may be null
  double eps;
  double negative_slope;
};

struct Channel {
  Wide mean;
  Wide inverse_deviation;
  Wide scale;
  Wide bias;

  DEVICE Wide standardized(Wide value) const { return (value - mean) * inverse_deviation; }
  DEVICE Wide inner_grad(Wide grad, Wide value, Wide slope) const {
    return (value - mean) * scale > -bias ? grad : grad * slope;
  }
};

// Double precision is slow on most GPUs, so a block works out each channel once.
DEVICE void load_channels(Channel (&own)[VECTOR], const Norm& norm, const Strip& strip) {
  Channel* shared = shared_memory<Channel[THREADS]>();
  const int column = threadIdx.x;
  if (column < strip.width()) {
    const int channel = least(strip.first_channel + column, strip.channels - 1);
    const double deviation = sqrt(norm.variance[channel] + norm.eps);
    shared[column].mean = norm.mean[channel];
    shared[column].inverse_deviation = 1 / deviation;
    shared[column].scale = (norm.weight ? norm.weight[channel] : 1) / deviation;
    shared[column].bias = norm.bias ? norm.bias[channel] : 0;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) {
    own[i] = shared[strip.channel() - strip.first_channel + i];
  }
}

struct NormalizeArguments {
  Matrix matrix;
  Norm norm;
  Element* result;
};

KERNEL normalize(const NormalizeArguments a) {
  const Strip strip(a.matrix.lanes, a.matrix.channels);
  const Wide slope = a.norm.negative_slope;
  Channel channels[VECTOR];
  load_channels(channels, a.norm, strip);
  a.matrix.for_each(strip, [&](int64 index, Wide* values) {
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      const Wide affine = (values[i] - channels[i].mean) * channels[i].scale + channels[i].bias;
      values[i] = affine > 0 ? affine : affine * slope;
    }
    store<VECTOR>(a.result + index, values);
  });
}

struct AffineGradArguments {
  Matrix matrix;
  Norm norm;
  const Element* grads;
  PartSums sums;
};

KERNEL sum_affine_grads(const AffineGradArguments a) {
  const Strip strip(a.matrix.lanes, a.matrix.channels);
  const Wide slope = a.norm.negative_slope;
  Channel channels[VECTOR];
  load_channels(channels, a.norm, strip);
  Wide weight_grads[VECTOR] = {};
  Wide bias_grads[VECTOR] = {};
  a.matrix.for_each(strip, [&](int64 index, const Wide* values) {
    Wide grads[VECTOR];
    load<VECTOR>(grads, a.grads + index);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      const Wide inner = channels[i].inner_grad(grads[i], values[i], slope);
      weight_grads[i] += inner * channels[i].standardized(values[i]);
      bias_grads[i] += inner;
    }
  });
  a.sums.write(strip, 0, weight_grads);
  a.sums.write(strip, 1, bias_grads);
}

struct InputGradArguments {
  Matrix matrix;
  Norm norm;
  const Element* grads;
  const Wide* weight_grad;
  const Wide* bias_grad;
  double row_share;
  Element* result;
};

KERNEL input_grad(const InputGradArguments a) {
  const Strip strip(a.matrix.lanes, a.matrix.channels);
  const Wide slope = a.norm.negative_slope;
  const Wide share = a.row_share;
  Channel channels[VECTOR];
  load_channels(channels, a.norm, strip);
  Wide weight_grads[VECTOR] = {};
  Wide bias_grads[VECTOR] = {};
  if (strip.is_inside()) {
    load<VECTOR>(weight_grads, a.weight_grad + strip.channel());
    load<VECTOR>(bias_grads, a.bias_grad + strip.channel());
  }
  a.matrix.for_each(strip, [&](int64 index, const Wide* values) {
    Wide grads[VECTOR];
    load<VECTOR>(grads, a.grads + index);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      Wide inner = channels[i].inner_grad(grads[i], values[i], slope);
      if (share != 0) {
        inner -= (bias_grads[i] + channels[i].standardized(values[i]) * weight_grads[i]) * share;
      }
      grads[i] = inner * channels[i].scale;
    }
    store<VECTOR>(a.result + index, grads);
  });
}
