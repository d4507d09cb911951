// The second step of the entry points that leave a Pending result.
#include <utility>

#include "runtime.h"

namespace sl {

SL_EXPORT int sl_write_pending(Pending* pending, void* memory, int64_t) {
  const std::unique_ptr<std::function<void(void*)>> write(std::exchange(pending->write, nullptr));
  return guarded([&] { (*write)(memory); });
}

// For a result that will not be written. Safe whichever steps have run.
SL_EXPORT int sl_discard_pending(Pending* pending, int64_t) {
  delete pending->write;
  pending->write = nullptr;
  return kOk;
}

}  // namespace sl
