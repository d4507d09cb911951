// All inline PTX, one instruction a function. The tests' emulator replaces this file and no other.
#pragma once

// Left to guess how many blocks should be resident, ptxas spills registers to fit one more.
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, TILE ? 2 : 4)
#define DEVICE __device__ __forceinline__

// A block's one variable of this type.
template <class Storage>
DEVICE Storage& shared_memory() {
  __shared__ Storage storage;
  return storage;
}

namespace ptx {

DEVICE unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Keeps the compiler from taking a sum apart, and adding its terms anew in every step of a loop.
DEVICE unsigned as_one_term(unsigned value) {
  asm("mov.u32 %0, %0;" : "+r"(value));
  return value;
}

DEVICE float from_f16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE unsigned short to_f16(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// Four 8x8 matrices of 16-bit values. Each lane names one row and gets one word of each matrix.
DEVICE void ldmatrix(unsigned (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

DEVICE void ldmatrix_transposed(unsigned (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

// Lane 4g + t holds columns 2t and 2t + 1 of the sums: of row g in `upper`, of g + 8 in `lower`.
DEVICE void mma_m16n8k8_f16(float* upper, float* lower, const unsigned* a, const unsigned* b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
      : "r"(a[0]), "r"(a[1]), "r"(b[0]));
}

#if __CUDA_ARCH__ >= 800

#define DEFINE_MMA(name, instruction)                                                           \
  DEVICE void name(float* upper, float* lower, const unsigned* a, const unsigned* b) {          \
    asm volatile(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])               \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));           \
  }

DEFINE_MMA(mma_m16n8k16_f16, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
DEFINE_MMA(mma_m16n8k16_bf16, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32")
DEFINE_MMA(mma_m16n8k8_tf32, "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32")

// Fills 16 bytes of shared memory: the first `bytes` from `source`, the rest with zeros.
DEVICE void cp_async(void* target, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(target)), "l"(__cvta_generic_to_global(source)), "r"(bytes)
               : "memory");
}

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" : : : "memory"); }

template <int PENDING>
DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
}

#endif

}  // namespace ptx
