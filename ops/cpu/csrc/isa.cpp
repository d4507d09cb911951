// Which builds of the kernels this processor runs. The portable build is the one to ask.
#include "runtime.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace {

// Mirrored in library.py.
enum Feature : int { kAvx2 = 1, kAvx512 = 2, kAvx2Vnni = 4, kAvx512Vnni = 8, kNeonDot = 16 };

}  // namespace

SL_EXPORT int sl_processor_features() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    return 0;
  }
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  // Older compilers have no name for AVX-VNNI.
  unsigned flags[4] = {};
  __get_cpuid_count(7, 1, &flags[0], &flags[1], &flags[2], &flags[3]);
  return kAvx2 | (flags[0] & (1 << 4) ? kAvx2Vnni : 0) | (avx512 ? kAvx512 : 0) |
         (avx512 && __builtin_cpu_supports("avx512vnni") ? kAvx512Vnni : 0);
#elif defined(__aarch64__) && defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? kNeonDot : 0;
#else
  return 0;  // Apple's compiler uses the dot products in the one build
#endif
}
