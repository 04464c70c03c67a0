// The GEMM's inner loop. One block of a panel stays in the first cache while a band's rows stream
// past it. Each element sums its terms in one order, wherever it lies.
namespace gradsmith::kernels::tuned::HWY_NAMESPACE {

// Every FP8 value is exact in bf16. Arm's dot product does not round to nearest.
inline constexpr int64_t kFp8Terms = HWY_ARCH_X86 && HWY_NATIVE_DOT_BF16 ? 2 : 1;

// A tile's sums take three quarters of the vector registers. Clang spills unless one is spare.
inline constexpr int kRegisters = HWY_REGISTERS;
inline constexpr int kTileVectors = kRegisters >= 32 ? 3 : 2;
inline constexpr int kTileRows = kRegisters * 3 / 4 / kTileVectors;
inline constexpr int64_t kPanelWidth = kTileVectors * kLanes;

inline constexpr int kFirstCache = 3;
inline constexpr int kSecondCache = 2;

template <int64_t kTerms>
HWY_INLINE Floats add_products(Bits a, Bits b, Floats sum) {
  if constexpr (kTerms == 1) {
    return hn::MulAdd(hn::BitCast(kFloats, a), hn::BitCast(kFloats, b), sum);
  } else {
    const hn::ScalableTag<hwy::bfloat16_t> pairs;
    Floats unused = sum;
    return hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(pairs, a), hn::BitCast(pairs, b), sum,
                                         unused);
  }
}

// Sums one block into a tile of `totals`, which the first block sets. Meanwhile it fetches the next
// tile's rows, and from `upcoming` its share of the next block; those hints may point past the end.
template <int64_t kTerms, int kVectors>
HWY_NOINLINE void multiply_tile(const Word* left, const Word* right, int64_t words, bool is_first,
                                float* totals, const Word* upcoming) {
  constexpr int64_t kRowWords = kGemmBlock / kTerms;
  constexpr int64_t kShareBytes = sizeof(Word) * kPanelWidth * kTileRows / kBandRows;
  Floats sums[kTileRows][kVectors];
  HWY_UNROLL(8)
  for (auto& row : sums) {
    HWY_UNROLL(3)
    for (Floats& sum : row) sum = splat(0.0F);
  }
  HWY_UNROLL(2)
  for (int64_t p = 0; p < words; ++p) {
    __builtin_prefetch(reinterpret_cast<const char*>(upcoming) + p * kShareBytes, 0, kSecondCache);
    __builtin_prefetch(left + kTileRows * (kRowWords + p), 0, kFirstCache);
    Bits columns[kVectors];
    HWY_UNROLL(3)
    for (int v = 0; v < kVectors; ++v) {
      columns[v] = hn::LoadU(kBits, right + p * kPanelWidth + v * kLanes);
    }
    HWY_UNROLL(8)
    for (int i = 0; i < kTileRows; ++i) {
      const Bits word = splat(left[i * kRowWords + p]);
      HWY_UNROLL(3)
      for (int v = 0; v < kVectors; ++v) {
        sums[i][v] = add_products<kTerms>(word, columns[v], sums[i][v]);
      }
    }
  }
  HWY_UNROLL(8)
  for (int i = 0; i < kTileRows; ++i) {
    HWY_UNROLL(3)
    for (int v = 0; v < kVectors; ++v) {
      float* const total = totals + i * kPanelWidth + v * kLanes;
      hn::Store(is_first ? sums[i][v] : hn::Load(kFloats, total) + sums[i][v], kFloats, total);
    }
  }
}

HWY_INLINE void finish_row(const PanelProduct& product, const float* totals, float* out) {
  const Doubles factor = splat(product.factor);
  const float* const bias = product.bias;
  for_each_vector(kDoubles, product.size.n, [&](auto place) HWY_ATTR {
    place.store_narrow(place.load_wide(totals) * factor + place.load_wide(bias), out);
  });
}

template <int64_t kTerms>
void multiply(const PanelProduct& product) {
  constexpr int64_t kRowWords = kGemmBlock / kTerms;
  constexpr std::array kByVectors{multiply_tile<kTerms, 1>, multiply_tile<kTerms, 2>,
                                  multiply_tile<kTerms, kTileVectors>};
  const auto [m, n, k] = product.size;
  const auto tile = kByVectors[(n - 1) / kLanes];
  const int64_t words = divide_up(k, kTerms);
  HWY_ALIGN float totals[(kBandRows + kTileRows) * kPanelWidth];
  const Word* left = product.left;
  // An empty sum still has one block.
  for (int64_t first = 0; first == 0 || first < words; first += kRowWords) {
    const bool is_last = first + kRowWords >= words;
    for (int64_t top = 0; top < m; top += kTileRows, left += kTileRows * kRowWords) {
      const Word* const right = product.right + first * kPanelWidth;
      tile(left, right, std::min(kRowWords, words - first), first == 0, totals + top * kPanelWidth,
           right + (kRowWords + top * kRowWords / kBandRows) * kPanelWidth);
      for (int64_t i = top; is_last && i < std::min(top + kTileRows, m); ++i) {
        finish_row(product, totals + i * kPanelWidth, product.out + i * product.out_stride);
      }
    }
  }
}

}  // namespace gradsmith::kernels::tuned::HWY_NAMESPACE
