// Transposes, in squares of as many rows as a vector has lanes.
namespace gradsmith::kernels::tuned::HWY_NAMESPACE {

// A perfect shuffle of the rows, once for each bit of their number.
template <class D, class T>
HWY_INLINE void transpose_square(D d, const T* from, int64_t from_stride, T* to,
                                 int64_t to_stride) {
  constexpr int kSide = hn::MaxLanes(D());
  hn::Vec<D> rows[kSide];
  HWY_UNROLL(16)
  for (int i = 0; i < kSide; ++i) rows[i] = hn::LoadU(d, from + i * from_stride);
  HWY_UNROLL(4)
  for (int bit = 0; bit < std::countr_zero(unsigned{kSide}); ++bit) {
    hn::Vec<D> shuffled[kSide];
    HWY_UNROLL(8)
    for (int i = 0; i < kSide / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveWholeLower(d, rows[i], rows[i + kSide / 2]);
      shuffled[2 * i + 1] = hn::InterleaveWholeUpper(d, rows[i], rows[i + kSide / 2]);
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kSide; ++i) rows[i] = shuffled[i];
  }
  HWY_UNROLL(16)
  for (int i = 0; i < kSide; ++i) hn::StoreU(rows[i], d, to + i * to_stride);
}

template <class T>
void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride, Extent extent) {
  const hn::CappedTag<T, 16> d;
  constexpr int64_t kSide = hn::MaxLanes(d);
  if (extent.rows < kSide || extent.columns < kSide) {
    for (int64_t i = 0; i < extent.rows; ++i) {
      for (int64_t j = 0; j < extent.columns; ++j) {
        std::memcpy(to + j * to_stride + i, from + i * from_stride + j, sizeof(T));
      }
    }
    return;
  }
  // The last squares overlap their neighbours.
  for (int64_t left = 0; left < extent.columns; left += kSide) {
    const int64_t j = std::min(left, extent.columns - kSide);
    for (int64_t top = 0; top < extent.rows; top += kSide) {
      const int64_t i = std::min(top, extent.rows - kSide);
      transpose_square(d, from + i * from_stride + j, from_stride, to + j * to_stride + i,
                       to_stride);
    }
  }
}

}  // namespace gradsmith::kernels::tuned::HWY_NAMESPACE
