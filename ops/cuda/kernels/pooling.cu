// Pooling. A thread takes VECTOR channels of one target, and visits its sources in the plan's
// order.
#include "plan.cuh"

// A table, or with a volume of 0, lists. Long lists are cut into parts, with a result row for each.
struct Pool {
  Table plan;
  int64 parts;
  int64 channels;
};

// One thread's work.
struct Window {
  bool exists;
  int64 row;
  int64 channel;
  int64 result;  // the index of its first result
  const int* sources;
  int64 step;
  int count;

  DEVICE explicit Window(const Pool& pool) {
    int64 slot = thread_number();
    channel = take_digit(slot, pool.channels / VECTOR) * VECTOR;
    const int64 part = take_digit(slot, pool.parts);
    exists = slot < pool.plan.rows;
    if (!exists) {
      return;
    }
    if (pool.plan.volume) {
      row = pool.plan.targets()[slot];
      sources = pool.plan.sources(0) + slot;
      step = pool.plan.width;
      count = pool.plan.volume;
    } else {
      const int* starts = pool.plan.data + 1;
      const int64 length = starts[slot + 1] - starts[slot];
      const int64 begin = length * part / pool.parts;
      row = slot;
      sources = starts + pool.plan.rows + 1 + starts[slot] + begin;
      step = 1;
      count = length * (part + 1) / pool.parts - begin;
    }
    result = (row * pool.parts + part) * pool.channels + channel;
  }

  // Calls `visit(source row, index of its first value)`.
  template <class Visit>
  DEVICE void for_each(const Pool& pool, Visit visit) const {
    for (int place = 0; place < count; ++place) {
      const int source = sources[place * step];
      if (source >= 0) {
        visit(source, source * pool.channels + channel);
      }
    }
  }
};

struct SumArguments {
  Pool pool;
  const Element* features;
  void* result;  // wide if there are several parts
};

KERNEL sum_pool(const SumArguments a) {
  const Window window(a.pool);
  if (!window.exists) {
    return;
  }
  Wide sums[VECTOR] = {};
  window.for_each(a.pool, [&](int, int64 index) {
    Wide values[VECTOR];
    load<VECTOR>(values, a.features + index);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      sums[i] += values[i];
    }
  });
  if (a.pool.parts > 1) {
    store<VECTOR>(static_cast<Wide*>(a.result) + window.result, sums);
  } else {
    store<VECTOR>(static_cast<Element*>(a.result) + window.result, sums);
  }
}

// The first of equal values wins, and so does the first NaN.
struct Maxima {
  Wide values[VECTOR] = {};
  int winners[VECTOR];

  DEVICE Maxima() {
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      winners[i] = -1;
    }
  }

  DEVICE void offer(int i, Wide value, int source, bool floor_at_zero) {
    const bool is_first = winners[i] < 0 && !floor_at_zero;
    if (is_first || (values[i] == values[i] && !(value <= values[i]))) {
      values[i] = value;
      winners[i] = source;
    }
  }

  DEVICE void write(Element* pooled, int* rows, int64 index) const {
    store<VECTOR>(pooled + index, values);
    store<VECTOR>(rows + index, winners);
  }
};

struct MaxArguments {
  Pool pool;
  const Element* features;
  int64 floor_at_zero;
  Element* pooled;
  int* winners;
};

KERNEL max_pool(const MaxArguments a) {
  const Window window(a.pool);
  if (!window.exists) {
    return;
  }
  Maxima maxima;
  window.for_each(a.pool, [&](int source, int64 index) {
    Wide values[VECTOR];
    load<VECTOR>(values, a.features + index);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      maxima.offer(i, values[i], source, a.floor_at_zero);
    }
  });
  maxima.write(a.pooled, a.winners, window.result);
}

struct MergeArguments {
  Pool pool;
  const Element* part_maxima;
  const int* part_winners;
  Element* pooled;
  int* winners;
};

KERNEL merge_maxima(const MergeArguments a) {
  int64 row = thread_number();
  const int64 channel = take_digit(row, a.pool.channels / VECTOR) * VECTOR;
  if (row >= a.pool.plan.rows) {
    return;
  }
  Maxima maxima;
  for (int part = 0; part < a.pool.parts; ++part) {
    const int64 index = (row * a.pool.parts + part) * a.pool.channels + channel;
    Wide values[VECTOR];
    int winners[VECTOR];
    load<VECTOR>(values, a.part_maxima + index);
    load<VECTOR>(winners, a.part_winners + index);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      if (winners[i] >= 0) {
        maxima.offer(i, values[i], winners[i], false);
      }
    }
  }
  maxima.write(a.pooled, a.winners, row * a.pool.channels + channel);
}

struct GradArguments {
  Pool pool;  // reversed: from the windows to their inputs
  const Element* grads;
  const int* winners;
  const Element* features;  // if not null, every input that equals the maximum wins
  const Element* pooled;
  Element* result;
};

KERNEL max_pool_grad(const GradArguments a) {
  const Window input(a.pool);
  if (!input.exists) {
    return;
  }
  const bool by_winners = !a.features;
  Wide own[VECTOR] = {};
  if (!by_winners) {
    load<VECTOR>(own, a.features + input.result);
  }
  Wide sums[VECTOR] = {};
  input.for_each(a.pool, [&](int, int64 index) {
    Wide grads[VECTOR];
    Wide maxima[VECTOR] = {};
    int winners[VECTOR] = {};
    load<VECTOR>(grads, a.grads + index);
    if (by_winners) {
      load<VECTOR>(winners, a.winners + index);
    } else {
      load<VECTOR>(maxima, a.pooled + index);
    }
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      const bool wins = by_winners ? winners[i] == input.row : maxima[i] == own[i];
      sums[i] += wins ? grads[i] : 0;
    }
  });
  store<VECTOR>(a.result + input.result, sums);
}
