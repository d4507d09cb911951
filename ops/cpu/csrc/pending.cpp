// The second step of the entry points that leave a Pending result.
#include "runtime.h"

namespace sl {

SL_EXPORT int sl_write_pending(Pending* pending, void* memory, int64_t) {
  return guarded([&] { (*pending->write)(memory); });
}

// Safe whether or not the first step ran.
SL_EXPORT int sl_discard_pending(Pending* pending, int64_t) {
  delete pending->write;
  pending->write = nullptr;
  return kOk;
}

}  // namespace sl
