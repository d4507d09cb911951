// What every entry point needs: error codes, scratch memory and threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <new>
#include <stdexcept>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#define SL_EXPORT extern "C" __attribute__((visibility("default")))

namespace sl {

// Mirrored in library.py.
enum Status : int { kOk = 0, kOutOfMemory = 1, kWrongPlan = 2 };

// A result whose size is known only once most of the work is done. The entry point fills this in;
// the caller then allocates `bytes` and calls sl_write_pending, so no kernel calls back into
// Python. The entry point's arguments must stay alive until then. Mirrored in signatures.py.
struct Pending {
  int64_t bytes;
  std::function<void(void*)>* write;

  template <class Write>
  void defer(int64_t size, Write writer) {
    write = new std::function<void(void*)>(std::move(writer));
    bytes = size;
  }
};

// No exception may cross the C interface.
template <class Body>
int guarded(Body body) {
  try {
    body();
    return kOk;
  } catch (const std::invalid_argument&) {
    return kWrongPlan;
  } catch (const std::exception&) {
    return kOutOfMemory;
  }
}

// Calls `body` with a zero of the element type that is `element_bytes` wide.
template <class Body>
int guarded(int64_t element_bytes, Body body) {
  return guarded([&] { element_bytes == sizeof(double) ? body(0.0) : body(0.0f); });
}

constexpr int64_t divide_up(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

constexpr int64_t kCacheLine = 64;

// Uninitialised memory that starts on a cache line.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count = 0)
      : memory_(static_cast<T*>(::operator new(count * sizeof(T), kAlignment))) {}
  T* data() const { return memory_.get(); }
  T& operator[](int64_t index) const { return data()[index]; }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine};
  struct Release {
    void operator()(T* memory) const { ::operator delete(memory, kAlignment); }
  };
  std::unique_ptr<T, Release> memory_;
};

// Equal parts that share no cache line, one for each thread or chunk.
template <class T>
class Scratch {
 public:
  Scratch(int64_t parts, int64_t count)
      : stride_(round_up(count, kCacheLine)), buffer_(parts * stride_) {}
  T* operator[](int64_t part) const { return buffer_.data() + part * stride_; }

 private:
  int64_t stride_;
  Buffer<T> buffer_;
};

// Waking a thread costs about as much as touching this many elements.
constexpr int64_t kElementsPerThread = 8192;

inline int64_t threads_for(int64_t elements, int64_t threads) {
  return std::clamp<int64_t>(elements / kElementsPerThread, 1, threads);
}

// Calls body(item, worker) for every item, with worker < threads. A worker starts on its own range
// of items, whose rows the kernel before left in its cache, and then helps with the others'. So a
// result may depend on the item but never on the worker.
template <class Body>
void parallel_for(int64_t items, [[maybe_unused]] int64_t threads, Body body) {
#ifdef _OPENMP
  if (threads > 1 && items > 1) {
    struct alignas(kCacheLine) Progress {
      std::atomic<int64_t> taken{0};
    };
    std::vector<Progress> ranges(threads);
    const int64_t batch = std::max<int64_t>(1, items / (threads * 64));
    std::atomic<bool> failed{false};
#pragma omp parallel num_threads(threads)
    try {
      const int64_t worker = omp_get_thread_num();
      for (int64_t turn = 0; turn < threads; ++turn) {
        const int64_t range = (worker + turn) % threads;
        const int64_t begin = items * range / threads;
        const int64_t end = items * (range + 1) / threads;
        for (int64_t first; (first = begin + ranges[range].taken.fetch_add(batch)) < end;) {
          for (int64_t item = first; item < std::min(first + batch, end); ++item) {
            body(item, worker);
          }
        }
      }
    } catch (const std::exception&) {
      failed = true;
    }
    if (failed) {
      throw std::bad_alloc();
    }
    return;
  }
#endif
  for (int64_t item = 0; item < items; ++item) {
    body(item, 0);
  }
}

// Cuts [0, count) into `chunks` even ranges and calls body(chunk, begin, end) for each.
template <class Body>
void parallel_chunks(int64_t count, int64_t chunks, Body body) {
  parallel_for(chunks, chunks, [&](int64_t chunk, int64_t) {
    body(chunk, count * chunk / chunks, count * (chunk + 1) / chunks);
  });
}

}  // namespace sl
