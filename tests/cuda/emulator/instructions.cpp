// Warp-wide instructions. Fragments are placed by the strides in CuTe's MMA_Traits and Copy_Traits,
// which is another way to state them than the kernels' own.
#include <cmath>
#include <cstring>

#include "runtime.h"

extern "C" {
long long multiply_adds = 0;  // on tensor cores, so far
}

namespace emulator {
namespace {

constexpr int M = 16;
constexpr int N = 8;

// Where a lane's value lies in a column-major matrix: a stride for each digit of their numbers.
struct Layout {
  int in_quad;
  int quad;
  int value_bits[3];

  constexpr int place(int lane, int value) const {
    return lane % 4 * in_quad + lane / 4 * quad + (value & 1) * value_bits[0] +
           (value >> 1 & 1) * value_bits[1] + (value >> 2) * value_bits[2];
  }
};

constexpr Layout SUMS{32, 1, {16, 8}};
constexpr Layout A_16_BIT{32, 1, {16, 8, 128}};
constexpr Layout B_16_BIT{16, 1, {8, 64}};
constexpr Layout A_TF32{16, 1, {8, 64}};
constexpr Layout B_TF32{8, 1, {32}};
constexpr Layout LOADED{2, 8, {1, 64, 128}};
constexpr Layout LOADED_TRANSPOSED{16, 1, {8, 64, 128}};

unsigned short half_word(const unsigned* words, int value) {
  return words[value / 2] >> (value % 2 * 16);
}

float as_float(unsigned word) { return __builtin_bit_cast(float, word); }
float f16(const unsigned* words, int value) { return from_f16(half_word(words, value)); }
float bf16(const unsigned* words, int value) {
  return as_float(unsigned(half_word(words, value)) << 16);
}
float tf32(const unsigned* words, int value) { return as_float(words[value] & ~0x1fffu); }

template <int K, float (*READ)(const unsigned*, int), const Layout& A, const Layout& B>
void multiply_add(Operands* const* lanes) {
  multiply_adds += M * N * K;
  float a[K * M];
  float b[K * N];
  for (int lane = 0; lane < WARP_SIZE; ++lane) {
    for (int value = 0; value < K * M / WARP_SIZE; ++value) {
      a[A.place(lane, value)] = READ(lanes[lane]->a, value);
    }
    for (int value = 0; value < K * N / WARP_SIZE; ++value) {
      b[B.place(lane, value)] = READ(lanes[lane]->b, value);
    }
  }
  float product[N * M] = {};
  for (int n = 0; n < N; ++n) {
    for (int k = 0; k < K; ++k) {
      for (int m = 0; m < M; ++m) {
        product[n * M + m] += a[k * M + m] * b[k * N + n];
      }
    }
  }
  for (int lane = 0; lane < WARP_SIZE; ++lane) {
    for (int value = 0; value < 4; ++value) {
      lanes[lane]->sums[value] += product[SUMS.place(lane, value)];
    }
  }
}

void deal_rows(Operands* const* lanes, const Layout& layout) {
  unsigned short rows[WARP_SIZE * 8];
  for (int lane = 0; lane < WARP_SIZE; ++lane) {
    std::memcpy(rows + lane * 8, lanes[lane]->a, sizeof(Operands::a));
  }
  for (int lane = 0; lane < WARP_SIZE; ++lane) {
    for (int word = 0; word < 4; ++word) {
      const unsigned high = rows[layout.place(lane, 2 * word + 1)];
      lanes[lane]->a[word] = high << 16 | rows[layout.place(lane, 2 * word)];
    }
  }
}

}  // namespace

float from_f16(unsigned short bits) {
  const unsigned magnitude = unsigned(bits & 0x7fff) << 13;
  const bool is_finite = (bits & 0x7c00) != 0x7c00;
  const float value = is_finite ? as_float(magnitude) * 0x1p112f : as_float(magnitude | 0x7f800000);
  return bits & 0x8000 ? -value : value;
}

unsigned short to_f16(float value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (!(magnitude < 65520)) {
    return std::isnan(value) ? 0x7fff : sign | 0x7c00;
  }
  const int exponent = magnitude < 0x1p-14f ? -14 : std::ilogb(magnitude);
  return sign | (((exponent + 14) << 10) + std::lrint(std::ldexp(magnitude, 10 - exponent)));
}

void ballot(Operands* const* lanes) {
  unsigned votes = 0;
  for (int lane = 0; lane < WARP_SIZE; ++lane) {
    votes |= lanes[lane]->a[0] << lane;
  }
  for (int lane = 0; lane < WARP_SIZE; ++lane) {
    lanes[lane]->a[0] = votes;
  }
}

void ldmatrix(Operands* const* lanes) { deal_rows(lanes, LOADED); }
void ldmatrix_transposed(Operands* const* lanes) { deal_rows(lanes, LOADED_TRANSPOSED); }
void mma_m16n8k8_f16(Operands* const* lanes) { multiply_add<8, f16, A_16_BIT, B_16_BIT>(lanes); }
void mma_m16n8k16_f16(Operands* const* lanes) { multiply_add<16, f16, A_16_BIT, B_16_BIT>(lanes); }
void mma_m16n8k16_bf16(Operands* const* lanes) {
  multiply_add<16, bf16, A_16_BIT, B_16_BIT>(lanes);
}
void mma_m16n8k8_tf32(Operands* const* lanes) { multiply_add<8, tf32, A_TF32, B_TF32>(lanes); }

}  // namespace emulator
