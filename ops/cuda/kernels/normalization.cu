// Batch norm fused with a leaky ReLU. A block takes one part of the rows of one strip.
#include "finish.cuh"
#include "ordered_sum.cuh"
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
#pragma unroll 2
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
  double* scratch;    // [parts, 2, channels]
  Counter* counters;  // for each strip
  int64 parts;

  // Adds up all threads' values. True in the one thread that then holds a channel's `totals`.
  template <class Value>
  DEVICE bool add_up(const Strip& strip, const Value (&first)[VECTOR],
                     const Value (&second)[VECTOR], double (&totals)[2]) const {
    totals[0] = strip.column_sum<double>(first);
    totals[1] = strip.column_sum<double>(second);
    if (parts == 1) {
      return strip.holds_sum();
    }
    if (strip.holds_sum()) {
      row(strip, strip.task, 0)[strip.summed_channel()] = totals[0];
      row(strip, strip.task, 1)[strip.summed_channel()] = totals[1];
    }
    if (!arrives_last(counters + strip.first_channel / strip.width(), parts)) {
      return false;
    }
    totals[0] = sum_of_parts(strip, 0);
    totals[1] = sum_of_parts(strip, 1);
    return strip.holds_sum();
  }

  DEVICE double* row(const Strip& strip, int64 part, int which) const {
    return scratch + (part * 2 + which) * strip.channels;
  }

  DEVICE double sum_of_parts(const Strip& strip, int which) const {
    const int end = strip.is_inside() ? parts : 0;
    double sums[VECTOR] = {};
#pragma unroll 4
    for (int part = strip.first_row(); part < end; part += strip.row_step()) {
      double values[VECTOR];
      load<VECTOR>(values, row(strip, part, which) + strip.channel());
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) {
        sums[i] += values[i];
      }
    }
    return strip.column_sum<double>(sums);
  }
};

// A layer's running statistics, or null.
struct Running {
  Wide* mean;
  Wide* variance;
  int64* batches;
  double momentum;

  DEVICE void update(int channel, Wide batch_mean, Wide batch_variance, int64 rows) const {
    // Written as an fma, the product is rounded before it is used, as torch's is.
    const Wide unbiased = fma(batch_variance, Wide(double(rows) / (rows - 1)), Wide(0));
    move_towards(mean[channel], batch_mean);
    move_towards(variance[channel], unbiased);
    if (channel == 0) {
      ++*batches;
    }
  }

  // As torch.lerp, which is exact at both ends.
  DEVICE void move_towards(Wide& value, Wide goal) const {
    const Wide share = momentum;
    const Wide distance = goal - value;
    value = share < Wide(0.5) ? fma(share, distance, value) : fma(share - 1, distance, goal);
  }
};

struct MomentArguments {
  Matrix matrix;
  PartSums sums;
  Running running;
  Wide* mean;
  Wide* variance;
};

// Threads use Welford's update. They report in double and relative to the first row, whose squared
// distance from the mean is at most `rows` variances, so little cancels later.
KERNEL moments(const MomentArguments a) {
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
  double totals[2];
  if (!a.sums.add_up(strip, sums, squares, totals)) {
    return;
  }
  const int channel = strip.summed_channel();
  const double shift = totals[0] / a.matrix.rows;
  const double spread = totals[1] / a.matrix.rows - shift * shift;
  const Wide mean = Wide(a.matrix.features[channel]) + shift;
  const Wide variance = spread < 0 ? 0 : spread;
  a.mean[channel] = mean;
  a.variance[channel] = variance;
  if (a.running.mean) {
    a.running.update(channel, mean, variance, a.matrix.rows);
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
    // As in torch, NaN counts as above zero for a ReLU, and as below for a leaky one.
    const Wide scaled = (value - mean) * scale;
    const Wide leaked = scaled > -bias ? grad : grad * slope;
    const Wide rectified = scaled <= -bias ? Wide(0) : grad;
    return slope == 0 ? rectified : leaked;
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
  Finish finish;  // with a residual, the norm's own slope is 1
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
    a.finish.write<VECTOR>(a.result, index, values);
  });
}

struct AffineGradArguments {
  Matrix matrix;
  Norm norm;
  const Element* grads;
  PartSums sums;
  Wide* weight_grad;
  Wide* bias_grad;
};

KERNEL affine_grads(const AffineGradArguments a) {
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
  double totals[2];
  if (a.sums.add_up(strip, weight_grads, bias_grads, totals)) {
    a.weight_grad[strip.summed_channel()] = totals[0];
    a.bias_grad[strip.summed_channel()] = totals[1];
  }
}

struct InputGradArguments {
  Matrix matrix;
  Norm norm;
  const Element* grads;
  const Wide* weight_grad;
  const Wide* bias_grad;
  double row_share;
  Element* result;  // may be `grads`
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
