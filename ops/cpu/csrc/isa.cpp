// Which builds of the kernels this processor runs. The portable build is the one to ask.
#include "runtime.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace {

// In the order of _EXTENDED_ISAS in library.py.
enum Feature : int {
  kAvx2 = 1,
  kAvx2Vnni = 2,
  kAvx512 = 4,
  kAvx512Vnni = 8,
  kAvx512Bf16 = 16,
  kNeonDot = 32
};

}  // namespace

SL_EXPORT int sl_processor_features() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    return 0;
  }
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  // Older compilers have no names for these two.
  unsigned flags[4] = {};
  __get_cpuid_count(7, 1, &flags[0], &flags[1], &flags[2], &flags[3]);
  const bool avx_vnni = flags[0] & (1 << 4);
  // Its products have been timed against float32's on AMD's processors alone.
  const bool bf16 = flags[0] & (1 << 5) && __builtin_cpu_is("amd");
  const bool avx512_vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  return kAvx2 | avx_vnni * kAvx2Vnni | avx512 * kAvx512 | avx512_vnni * kAvx512Vnni |
         (avx512_vnni && bf16) * kAvx512Bf16;
#elif defined(__aarch64__) && defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? kNeonDot : 0;
#else
  return 0;  // Apple's compiler uses the dot products in the one build
#endif
}
