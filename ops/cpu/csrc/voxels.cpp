// The mean features of each voxel's points, in one pass over the points.
#include <cmath>

#include "keys.h"
#include "simd.h"

namespace sl {
namespace {

constexpr double kMostCoordinate = 0x1p44;  // mirrored in box.py

// A matrix that lies row by row, or column by column.
template <class T>
struct Matrix {
  const T* values;
  int64_t row_step;
  int64_t column_step;

  Matrix(const void* memory, int64_t rows, int64_t columns, bool by_column)
      : values(static_cast<const T*>(memory)),
        row_step(by_column ? 1 : columns),
        column_step(by_column ? rows : 1) {}

  T operator()(int64_t row, int64_t column) const {
    return values[row * row_step + column * column_step];
  }
};

// Numbers cells in the order in which they first come, by a hash table with open addressing.
class CellNumbers {
 public:
  explicit CellNumbers(int64_t columns) : columns_(columns), table_(1024, kFree) {}

  int64_t count() const { return count_; }
  const std::vector<int64_t>& cells() const { return cells_; }

  template <int Columns>
  SL_INLINE int32_t number_of(const int64_t* cell) {
    int32_t& entry = entry_of<Columns>(cell);
    if (entry != kFree) {
      return entry;
    }
    entry = count_++;
    cells_.insert(cells_.end(), cell, cell + columns_);
    if (2 * count_ > static_cast<int64_t>(table_.size())) {
      table_.assign(4 * table_.size(), kFree);
      for (int64_t number = 0; number < count_; ++number) {
        entry_of<Columns>(&cells_[number * Columns]) = number;
      }
    }
    return count_ - 1;
  }

 private:
  static constexpr int32_t kFree = -1;

  template <int Columns>
  SL_INLINE int32_t& entry_of(const int64_t* cell) {
    Key hash = 0;
    for (int column = 0; column < Columns; ++column) {
      hash = (hash ^ hash >> 29 ^ cell[column]) * 0x9E3779B97F4A7C15;
    }
    for (Key place = hash >> 32;; ++place) {
      int32_t& entry = table_[place & (table_.size() - 1)];
      if (entry == kFree ||
          std::memcmp(cell, &cells_[int64_t{entry} * Columns], Columns * sizeof *cell) == 0) {
        return entry;
      }
    }
  }

  int64_t columns_;
  int64_t count_ = 0;
  std::vector<int32_t> table_;
  std::vector<int64_t> cells_;
};

template <int Columns>
void number_points(const Matrix<double> points, int64_t rows, const double* sizes,
                   const int64_t* batch, CellNumbers& numbers, int64_t* inverse) {
  for (int64_t row = 0; row < rows; ++row) {
    int64_t cell[Columns] = {batch == nullptr ? 0 : batch[row]};
    for (int axis = 0; axis + 1 < Columns; ++axis) {
      const double place = points(row, axis) / sizes[axis];
      if (!(std::abs(place) < kMostCoordinate)) {
        throw std::invalid_argument("point");
      }
      cell[1 + axis] = std::floor(place);
    }
    inverse[row] = numbers.number_of<Columns>(cell);
  }
}

// Sums in double and in the points' order, as sum_pool does.
template <class T>
void write_means(const Matrix<T> features, int64_t rows, int64_t channels, const int64_t* inverse,
                 int64_t sites, T* means) {
  std::vector<double> sums(sites * channels);
  std::vector<int32_t> counts(sites);
  for (int64_t row = 0; row < rows; ++row) {
    double* const sum = sums.data() + inverse[row] * channels;
    ++counts[inverse[row]];
    for (int64_t channel = 0; channel < channels; ++channel) {
      sum[channel] += features(row, channel);
    }
  }
  for (int64_t site = 0; site < sites; ++site) {
    for (int64_t at = site * channels; at < (site + 1) * channels; ++at) {
      means[at] = static_cast<T>(sums[at]) / counts[site];
    }
  }
}

}  // namespace

// The result has the coordinates of the cells in the order of their first points, and then their
// means. `inverse` gets each point's cell. A point that is on no grid is an invalid argument.
SL_EXPORT int sl_voxel_means(int64_t element_bytes, const double* points, int64_t points_by_column,
                             int64_t rows, int64_t dim, const double* sizes, const int64_t* batch,
                             const void* features, int64_t features_by_column, int64_t channels,
                             int64_t* inverse, Pending* result, int64_t) {
  return guarded(element_bytes, [&](auto zero) {
    using T = decltype(zero);
    if (dim < 1 || dim >= kMostColumns || rows > INT32_MAX) {
      throw std::invalid_argument("points");
    }
    CellNumbers numbers(1 + dim);
    with_constant<kMostColumns>(1 + dim, [&](auto columns) {
      number_points<columns()>({points, rows, dim, points_by_column != 0}, rows, sizes, batch,
                               numbers, inverse);
    });
    const Matrix<T> values(features, rows, channels, features_by_column);
    const int64_t bytes = numbers.count() * ((1 + dim) * sizeof(int64_t) + channels * sizeof(T));
    result->defer(bytes, [=, found = std::move(numbers)](void* memory) {
      void* const means =
          std::copy(found.cells().begin(), found.cells().end(), static_cast<int64_t*>(memory));
      write_means(values, rows, channels, inverse, found.count(), static_cast<T*>(means));
    });
  });
}

}  // namespace sl
