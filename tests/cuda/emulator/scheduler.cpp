// Runs each CUDA thread as a fiber. A warp runs on alone until its next barrier, which is the
// schedule that a missing barrier fears most, and the order of warps, lanes and blocks keeps
// changing.
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "runtime.h"

namespace emulator {

Index thread_index;
Index block_index;

namespace {

constexpr int MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 256 << 10;
constexpr size_t MAX_SHARED_BYTES = 48 << 10;
constexpr int CHUNK_BYTES = 16;
constexpr int POISON = 0xff;  // NaN as any float, and -1 as any integer

enum class State { READY, AT_INSTRUCTION, AT_BARRIER, FINISHED };

struct Copy {
  void* target;
  unsigned char chunk[CHUNK_BYTES];
  int group;
};

using JumpBuffer = void* [5];

struct Fiber {
  JumpBuffer place;
  void* stack = nullptr;
  State state;
  Instruction instruction;
  Operands* operands;
  std::vector<Copy> copies;
  int committed_groups;
};

struct Allocation {
  const void* identity;
  char* data;
  size_t bytes;
};

Fiber fibers[MAX_THREADS];
JumpBuffer scheduler_place;
std::vector<Allocation> allocations;
std::minstd_rand shuffler;
void (*kernel)(const void*);
const void* kernel_argument;
bool is_sound;

Fiber& current() { return fibers[thread_index.x]; }

// Unlike swapcontext, the built-in jumps make no system call.
[[gnu::noipa]] void jump(JumpBuffer to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void switch_over(JumpBuffer from, JumpBuffer to) {
  if (__builtin_setjmp(from) == 0) {
    jump(to);
  }
}

void pause(State state) {
  current().state = state;
  switch_over(current().place, scheduler_place);
}

void run_kernels_for_ever() {
  while (true) {
    kernel(kernel_argument);
    pause(State::FINISHED);
  }
}

[[gnu::noipa]] void start_on_new_stack(Fiber& fiber) {
  static ucontext_t context;
  fiber.stack = std::malloc(STACK_BYTES);
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, run_kernels_for_ever, 0);
  setcontext(&context);
}

[[gnu::noipa]] void resume(unsigned thread) {
  thread_index.x = thread;
  if (current().stack) {
    switch_over(scheduler_place, current().place);
  } else if (__builtin_setjmp(scheduler_place) == 0) {
    start_on_new_stack(current());
  }
}

// Runs a warp until each of its lanes is at a barrier or has finished.
void run_warp(unsigned first_thread) {
  Fiber* lanes = fibers + first_thread;
  const unsigned lane_order = shuffler() % WARP_SIZE;
  while (true) {
    for (unsigned turn = 0; turn < WARP_SIZE; ++turn) {
      if (lanes[turn ^ lane_order].state == State::READY) {
        resume(first_thread + (turn ^ lane_order));
      }
    }
    Operands* operands[WARP_SIZE];
    int arrived = 0;
    bool agree = true;
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
      if (lanes[lane].state == State::AT_INSTRUCTION) {
        lanes[lane].state = State::READY;
        agree &= lanes[lane].instruction == lanes[0].instruction;
        operands[arrived++] = lanes[lane].operands;
      }
    }
    if (arrived == 0) {
      return;
    }
    require(agree && arrived == WARP_SIZE, "a warp diverged at a warp-wide instruction");
    if (is_sound) {
      lanes[0].instruction(operands);
    }
  }
}

void run_block(unsigned threads) {
  std::vector<unsigned> warps(threads / WARP_SIZE);
  std::iota(warps.begin(), warps.end(), 0);
  for (unsigned thread = 0; thread < threads; ++thread) {
    fibers[thread].state = State::READY;
    fibers[thread].copies.clear();
    fibers[thread].committed_groups = 0;
  }
  for (unsigned waiting = threads; waiting > 0;) {
    std::shuffle(warps.begin(), warps.end(), shuffler);
    for (unsigned warp : warps) {
      run_warp(warp * WARP_SIZE);
    }
    waiting = 0;
    for (unsigned thread = 0; thread < threads; ++thread) {
      if (fibers[thread].state == State::AT_BARRIER) {
        fibers[thread].state = State::READY;
        ++waiting;
      }
    }
    require(waiting == 0 || waiting == threads, "only some threads reached a barrier");
  }
  for (const Allocation& allocation : allocations) {
    std::free(allocation.data);
  }
  allocations.clear();
}

}  // namespace

void require(bool condition, const char* problem) {
  if (!condition && is_sound) {
    std::fprintf(stderr, "emulator: %s, in block %u\n", problem, block_index.x);
    is_sound = false;
  }
}

void sync_block() { pause(State::AT_BARRIER); }

void run_in_warp(Instruction instruction, Operands& operands) {
  current().instruction = instruction;
  current().operands = &operands;
  pause(State::AT_INSTRUCTION);
}

void* shared_allocation(const void* identity, size_t bytes, size_t alignment) {
  size_t total = bytes;
  for (const Allocation& allocation : allocations) {
    if (allocation.identity == identity) {
      return allocation.data;
    }
    total += allocation.bytes;
  }
  require(total <= MAX_SHARED_BYTES, "too much shared memory");
  void* data = std::memset(std::aligned_alloc(alignment, bytes), POISON, bytes);
  allocations.push_back({identity, static_cast<char*>(data), bytes});
  return data;
}

void require_shared_chunk(const void* pointer) {
  const auto holds_it = [pointer](const Allocation& allocation) {
    return pointer >= allocation.data &&
           pointer <= allocation.data + allocation.bytes - CHUNK_BYTES;
  };
  require(std::any_of(allocations.begin(), allocations.end(), holds_it), "not shared memory");
  require(reinterpret_cast<size_t>(pointer) % CHUNK_BYTES == 0, "misaligned shared memory");
}

void queue_copy(void* target, const unsigned char* chunk) {
  if (is_sound) {
    Copy& copy = current().copies.emplace_back(Copy{target, {}, current().committed_groups});
    __builtin_memcpy(copy.chunk, chunk, CHUNK_BYTES);
    __builtin_memset(target, POISON, CHUNK_BYTES);
  }
}

void commit_copies() { ++current().committed_groups; }

void wait_for_copies(int pending_groups) {
  std::vector<Copy>& copies = current().copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < current().committed_groups - pending_groups;
       ++copy) {
    __builtin_memcpy(copy->target, copy->chunk, CHUNK_BYTES);
  }
  copies.erase(copies.begin(), copy);
}

bool run_grid(void (*entry)(const void*), const void* argument, unsigned blocks, unsigned threads) {
  kernel = entry;
  kernel_argument = argument;
  is_sound = true;
  require(threads % WARP_SIZE == 0 && threads <= MAX_THREADS, "an unsupported block size");
  const bool backwards = shuffler() % 2;
  for (unsigned turn = 0; turn < blocks && is_sound; ++turn) {
    block_index.x = backwards ? blocks - 1 - turn : turn;
    run_block(threads);
  }
  return is_sound;
}

}  // namespace emulator
