// A stand-in libcuda.so.1, with the calls that the launcher makes and the driver's rules for them.
// An image is the path of a shared library.
#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "runtime.h"

namespace {

enum Status {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  NOT_INITIALIZED = 3,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  NOT_FOUND = 500,
  LAUNCH_FAILED = 719,
};

using Context = std::intptr_t;

// A module or a function.
struct Handle {
  void* address;
  Context context;
};

bool is_initialized = false;
std::mutex one_grid_at_a_time;
thread_local std::vector<Context> contexts;

bool is_current(const Handle* handle) {
  return !contexts.empty() && contexts.back() == handle->context;
}

}  // namespace

extern "C" {

void* last_stream = nullptr;
int context_depth() { return contexts.size(); }

static Status init(unsigned flags) {
  is_initialized = flags == 0;
  return is_initialized ? SUCCESS : INVALID_VALUE;
}

static Status get_device(int* device, int ordinal) {
  *device = ordinal;
  return is_initialized ? SUCCESS : NOT_INITIALIZED;
}

static Status retain_context(Context* context, int device) {
  *context = device + 1;
  return SUCCESS;
}

static Status get_context(Context* context) {
  *context = contexts.empty() ? 0 : contexts.back();
  return SUCCESS;
}

static Status push_context(Context context) {
  contexts.push_back(context);
  return SUCCESS;
}

static Status pop_context(Context* context) {
  if (contexts.empty()) {
    return INVALID_CONTEXT;
  }
  *context = contexts.back();
  contexts.pop_back();
  return SUCCESS;
}

static Status load_module(Handle** module, const char* image) {
  if (contexts.empty()) {
    return INVALID_CONTEXT;
  }
  *module = new Handle{dlopen(image, RTLD_NOW), contexts.back()};
  return (*module)->address ? SUCCESS : INVALID_IMAGE;
}

static Status get_function(Handle** function, Handle* module, const char* name) {
  if (!is_current(module)) {
    return INVALID_CONTEXT;
  }
  const std::string entry = std::string("enter_") + name;
  *function = new Handle{dlsym(module->address, entry.c_str()), module->context};
  return (*function)->address ? SUCCESS : NOT_FOUND;
}

static Status allocate(void** address, std::size_t bytes) {
  *address = std::memset(std::malloc(bytes), 0xff, bytes);
  return contexts.empty() ? INVALID_CONTEXT : SUCCESS;
}

static Status fill_words(unsigned* address, unsigned value, std::size_t count, void*) {
  std::fill_n(address, count, value);
  return contexts.empty() ? INVALID_CONTEXT : SUCCESS;
}

static Status launch(Handle* function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                     unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                     void* stream, void** parameters, void** extra) {
  if (!is_current(function)) {
    return INVALID_CONTEXT;
  }
  const bool is_flat = grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1;
  if (blocks == 0 || blocks > INT32_MAX || !is_flat || shared_bytes || extra) {
    return INVALID_VALUE;
  }
  const std::lock_guard lock(one_grid_at_a_time);
  last_stream = stream;
  const auto entry = reinterpret_cast<void (*)(const void*)>(function->address);
  return emulator::run_grid(entry, parameters[0], blocks, threads) ? SUCCESS : LAUNCH_FAILED;
}

// cuda.bindings finds every other call through this one.
Status cuGetProcAddress_v2(const char* name, void** address, int, std::uint64_t, int*) {
  static const std::map<std::string, void*> calls = {
      {"cuInit", reinterpret_cast<void*>(init)},
      {"cuDeviceGet", reinterpret_cast<void*>(get_device)},
      {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(retain_context)},
      {"cuCtxGetCurrent", reinterpret_cast<void*>(get_context)},
      {"cuCtxPushCurrent", reinterpret_cast<void*>(push_context)},
      {"cuCtxPopCurrent", reinterpret_cast<void*>(pop_context)},
      {"cuModuleLoadData", reinterpret_cast<void*>(load_module)},
      {"cuModuleGetFunction", reinterpret_cast<void*>(get_function)},
      {"cuMemAlloc", reinterpret_cast<void*>(allocate)},
      {"cuMemsetD32Async", reinterpret_cast<void*>(fill_words)},
      {"cuLaunchKernel", reinterpret_cast<void*>(launch)},
  };
  const auto call = calls.find(name);
  *address = call == calls.end() ? nullptr : call->second;
  return SUCCESS;
}
}
