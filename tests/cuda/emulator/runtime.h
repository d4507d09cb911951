// What a kernel that was compiled for the host asks of the emulator.
#pragma once

namespace emulator {

constexpr int WARP_SIZE = 32;

struct Index {
  unsigned x;
};

extern Index thread_index;
extern Index block_index;

// One lane's operands of a warp-wide instruction.
struct Operands {
  unsigned a[4];
  unsigned b[2];
  float sums[4];
};

using Instruction = void (*)(Operands* const* lanes);

void ballot(Operands* const* lanes);
void ldmatrix(Operands* const* lanes);
void ldmatrix_transposed(Operands* const* lanes);
void mma_m16n8k8_f16(Operands* const* lanes);
void mma_m16n8k16_f16(Operands* const* lanes);
void mma_m16n8k16_bf16(Operands* const* lanes);
void mma_m16n8k8_tf32(Operands* const* lanes);
float from_f16(unsigned short bits);
unsigned short to_f16(float value);

void sync_block();
void run_in_warp(Instruction instruction, Operands& operands);

// The block's allocation for `identity`: exactly `bytes` long, and filled with NaN at first.
void* shared_allocation(const void* identity, unsigned long bytes, unsigned long alignment);
void require_shared_chunk(const void* pointer);
void require(bool condition, const char* problem);

// The target holds NaN until a wait covers the copy's group.
void queue_copy(void* target, const unsigned char* chunk);
void commit_copies();
void wait_for_copies(int pending_groups);

// Returns whether the kernel kept every rule.
bool run_grid(void (*entry)(const void*), const void* argument, unsigned blocks, unsigned threads);

}  // namespace emulator
