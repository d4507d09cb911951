// Stands in for the kernels' ptx.cuh and for CUDA's built-ins. Memory is touched here and not in
// the runtime, so that the sanitizers see it.
#pragma once

#include "runtime.h"

#define KERNEL static void
#define DEVICE inline
#define threadIdx emulator::thread_index
#define blockIdx emulator::block_index

inline void __syncthreads() { emulator::sync_block(); }
inline void __threadfence() {}  // blocks run one after another
inline int __ffs(unsigned word) { return __builtin_ffs(word); }
inline int __popc(unsigned word) { return __builtin_popcount(word); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned word) { return __builtin_bit_cast(float, word); }
inline double sqrt(double value) { return __builtin_sqrt(value); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double pow(double base, double power) { return __builtin_pow(base, power); }
inline float pow(float base, float power) { return __builtin_powf(base, power); }

inline int __syncthreads_or(bool predicate) {
  static bool any;
  any = false;
  __syncthreads();
  any |= predicate;
  __syncthreads();
  const bool result = any;
  __syncthreads();
  return result;
}

inline unsigned __ballot_sync(unsigned lanes, bool predicate) {
  emulator::require(lanes == ~0u, "a ballot in part of a warp");
  emulator::Operands operands{{predicate}};
  emulator::run_in_warp(emulator::ballot, operands);
  return operands.a[0];
}

inline unsigned atomicInc(unsigned* counter, unsigned limit) {
  const unsigned before = *counter;
  *counter = before >= limit ? 0 : before + 1;
  return before;
}

template <class Storage>
Storage& shared_memory() {
  static char identity;
  return *static_cast<Storage*>(
      emulator::shared_allocation(&identity, sizeof(Storage), alignof(Storage)));
}

template <class Arguments>
void enter(void (*kernel)(Arguments), const void* arguments) {
  kernel(*static_cast<const Arguments*>(arguments));
}

namespace ptx {

using emulator::from_f16;
using emulator::to_f16;

inline unsigned as_one_term(unsigned value) { return value; }

inline void load_matrices(emulator::Instruction instruction, unsigned (&words)[4],
                          const void* row) {
  emulator::require_shared_chunk(row);
  emulator::Operands operands;
  __builtin_memcpy(operands.a, row, sizeof(words));
  emulator::run_in_warp(instruction, operands);
  __builtin_memcpy(words, operands.a, sizeof(words));
}

inline void ldmatrix(unsigned (&words)[4], const void* row) {
  load_matrices(emulator::ldmatrix, words, row);
}

inline void ldmatrix_transposed(unsigned (&words)[4], const void* row) {
  load_matrices(emulator::ldmatrix_transposed, words, row);
}

template <emulator::Instruction INSTRUCTION, int B_WORDS>
[[gnu::noinline]] void mma(float* upper, float* lower, const unsigned* a, const unsigned* b) {
  emulator::Operands operands{{}, {}, {upper[0], upper[1], lower[0], lower[1]}};
  __builtin_memcpy(operands.a, a, 2 * B_WORDS * sizeof(unsigned));
  __builtin_memcpy(operands.b, b, B_WORDS * sizeof(unsigned));
  emulator::run_in_warp(INSTRUCTION, operands);
  __builtin_memcpy(upper, operands.sums, 2 * sizeof(float));
  __builtin_memcpy(lower, operands.sums + 2, 2 * sizeof(float));
}

constexpr auto mma_m16n8k8_f16 = mma<emulator::mma_m16n8k8_f16, 1>;

#if __CUDA_ARCH__ >= 800

constexpr auto mma_m16n8k16_f16 = mma<emulator::mma_m16n8k16_f16, 2>;
constexpr auto mma_m16n8k16_bf16 = mma<emulator::mma_m16n8k16_bf16, 2>;
constexpr auto mma_m16n8k8_tf32 = mma<emulator::mma_m16n8k8_tf32, 2>;

inline void cp_async(void* target, const void* source, int bytes) {
  unsigned char chunk[16] = {};
  const bool is_aligned = reinterpret_cast<unsigned long>(source) % sizeof(chunk) == 0;
  emulator::require(is_aligned, "a misaligned cp.async");
  emulator::require_shared_chunk(target);
  if (is_aligned && bytes > 0) {
    __builtin_memcpy(chunk, source, bytes);
  }
  emulator::queue_copy(target, chunk);
}

inline void cp_async_commit() { emulator::commit_copies(); }

template <int PENDING>
void cp_async_wait() {
  emulator::wait_for_copies(PENDING);
}

#endif

}  // namespace ptx
