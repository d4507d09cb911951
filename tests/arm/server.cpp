// Runs under qemu-aarch64, and calls the entry points of one library for arm_bridge.py.
//
// A request is a name, a count of arguments, and a kind and a word for each. A buffer's word is its
// size, and its bytes follow. The reply is the status, and then each result or pending size.
#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <map>
#include <string>
#include <tuple>

#include "../../ops/cpu/csrc/runtime.h"

namespace {

enum Kind : int64_t { kInteger, kDouble, kInput, kResult, kPending };

using Buffers = std::vector<sl::Buffer<char>>;

void receive(void* to, int64_t bytes) {
  if (static_cast<int64_t>(std::fread(to, 1, bytes, stdin)) != bytes) {
    std::exit(0);  // the tests are over
  }
}

int64_t receive_word() {
  int64_t word;
  receive(&word, sizeof word);
  return word;
}

// Arm passes doubles apart from integers and pointers, so one signature fits every entry point.
using Integers = std::array<int64_t, 24>;
using Doubles = std::array<double, 8>;

template <class... Arguments>
int64_t call(void* function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

}  // namespace

int main(int, char** words) {
  void* const library = dlopen(words[1], RTLD_NOW);
  if (library == nullptr) {
    std::fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  // By the caller's address. A pending result may read its call's arguments again.
  std::map<int64_t, std::pair<sl::Pending, Buffers>> pending;
  while (true) {
    std::string name(receive_word(), '\0');
    receive(name.data(), name.size());
    Integers integers{};
    Doubles doubles{};
    int integer_count = 0;
    int double_count = 0;
    int64_t pending_key = 0;
    Buffers buffers;
    std::vector<std::pair<const void*, int64_t>> replies;
    for (int64_t left = receive_word(); left > 0; --left) {
      const int64_t kind = receive_word();
      int64_t word = receive_word();
      if (kind == kDouble) {
        std::memcpy(&doubles.at(double_count++), &word, sizeof word);
        continue;
      }
      if (kind == kInput || kind == kResult) {
        char* const memory = buffers.emplace_back(word).data();
        receive(memory, word);
        if (kind == kResult) {
          replies.emplace_back(memory, word);
        }
        word = reinterpret_cast<int64_t>(memory);
      } else if (kind == kPending) {
        sl::Pending& own = pending[pending_key = word].first;
        replies.emplace_back(&own.bytes, sizeof own.bytes);
        word = reinterpret_cast<int64_t>(&own);
      }
      integers.at(integer_count++) = word;
    }
    void* const function = dlsym(library, name.c_str());
    const int64_t status =
        std::apply([&](auto... arguments) { return call(function, arguments...); },
                   std::tuple_cat(doubles, integers));
    std::fwrite(&status, sizeof status, 1, stdout);
    for (const auto& [memory, bytes] : replies) {
      std::fwrite(memory, 1, bytes, stdout);
    }
    std::fflush(stdout);
    if (pending_key != 0 && pending[pending_key].first.write != nullptr) {
      pending[pending_key].second = std::move(buffers);
    } else {
      pending.erase(pending_key);
    }
  }
}
