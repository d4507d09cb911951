#include "runtime.h"

// 2 for AVX-512, 1 for AVX2 and 0 for the portable build, which is the one to ask.
SL_EXPORT int sl_isa_level() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    return 0;
  }
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return avx512 ? 2 : 1;
#else
  return 0;
#endif
}
