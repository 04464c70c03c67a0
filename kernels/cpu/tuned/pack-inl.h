// Lays out a GEMM's operands for multiply-inl.h. FP8 is widened on the way, and takes on its tiles'
// factors.
namespace gradsmith::kernels::tuned::HWY_NAMESPACE {

// By way of f16, where an E4M3 code stands for 2^-8 of its value.
template <Fp8Format kFormat, class Codes>
HWY_INLINE Floats values_of(Codes codes, float factor) {
  const hn::Rebind<int16_t, decltype(kFloats)> halves;
  const auto extended =
      hn::PromoteTo(halves, hn::BitCast(hn::Rebind<int8_t, decltype(kFloats)>(), codes));
  auto bits = hn::ShiftLeft<8>(extended);
  if constexpr (kFormat == Fp8Format::E4M3) {
    const auto ones = hn::Set(halves, 0x3F80);
    bits = hn::AndNot(hn::Set(halves, 0x4000), hn::ShiftLeft<7>(extended));
    bits = hn::IfThenElse((bits & ones) == ones, hn::Set(halves, 0x7E00), bits);
    factor *= 256;
  }
  Floats values =
      hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(kFloats)>(), bits));
  // Where Highway emulates that conversion, it takes the top exponent for a finite one.
  if constexpr (!HWY_ARCH_X86 || HWY_TARGET > HWY_AVX2) {
    values =
        hn::IfThenElse(hn::Abs(values) < splat(0x1p16F), values, hn::Or(values, hn::Inf(kFloats)));
  }
  return values * splat(factor);
}

// Writes whole vectors, with zeros after the last term.
template <Fp8Format kFormat>
HWY_INLINE void widen_as(const Operand& x, int64_t i, int64_t first, int64_t count, Word* out) {
  const uint8_t* const codes = x.codes + i * x.extent.columns + first;
  const float one = 1;
  const float* factors = &one;
  int shift = 63;
  if (x.factors != nullptr) {
    shift = std::countr_zero(static_cast<uint64_t>(x.tile.columns));
    const int64_t across = (x.extent.columns + x.tile.columns - 1) >> shift;
    factors = x.factors + (i >> std::countr_zero(static_cast<uint64_t>(x.tile.rows))) * across +
              (first >> shift);
  }
  for_each_vector(kFloats, count, [&](auto place) HWY_ATTR {
    const Bits bits =
        hn::BitCast(kBits, values_of<kFormat>(place.load(codes), factors[place.at >> shift]));
    if constexpr (kFp8Terms == 1) {
      hn::StoreU(bits, kBits, out + place.at);
    } else {
      const hn::Rebind<uint16_t, decltype(kBits)> halves;
      const hn::Repartition<Word, decltype(halves)> words;
      hn::StoreU(hn::BitCast(words, hn::TruncateTo(halves, hn::ShiftRight<16>(bits))), words,
                 out + place.at / 2);
    }
  });
}

inline void widen(const Operand& x, int64_t i, int64_t first, int64_t count, Word* out) {
  if (x.format == Fp8Format::E4M3) return widen_as<Fp8Format::E4M3>(x, i, first, count, out);
  widen_as<Fp8Format::E5M2>(x, i, first, count, out);
}

inline void copy_terms(const Operand& x, int64_t i, int64_t first, int64_t count, Word* out) {
  std::memcpy(out, x.values + i * x.extent.columns + first, count * sizeof(Word));
}

// One block of each of `rows` rows, and then rows of zeros up to a `multiple`. Returns the end.
template <int64_t kTerms, auto kPackRow>
HWY_INLINE Word* pack_block(const Operand& x, int64_t top, int64_t rows, int64_t multiple,
                            int64_t first, Word* out) {
  const int64_t count = std::min(kGemmBlock, x.extent.columns - first);
  for (int64_t i = 0; i < divide_up(rows, multiple) * multiple; ++i, out += kGemmBlock / kTerms) {
    if (i < rows) {
      kPackRow(x, top + i, first, count, out);
    } else {
      std::fill_n(out, divide_up(count, kTerms), 0);
    }
  }
  return out;
}

template <int64_t kTerms, auto kPackRow>
void pack_left(const Operand& a, int64_t top, int64_t rows, Word* out) {
  for (int64_t first = 0; first < a.extent.columns; first += kGemmBlock) {
    out = pack_block<kTerms, kPackRow>(a, top, rows, kTileRows, first, out);
  }
}

inline constexpr auto pack_left_f32 = pack_left<1, copy_terms>;
inline constexpr auto pack_left_fp8 = pack_left<kFp8Terms, widen>;

inline void pack_right_f32(const Operand& b, int64_t left, int64_t width, Word* out) {
  for (int64_t p = 0; p < b.extent.rows; ++p, out += kPanelWidth) {
    for_each_vector(kFloats, width, [&](auto place) HWY_ATTR {
      const Floats values = place.load(b.values + p * b.extent.columns + left);
      hn::StoreU(hn::BitCast(kBits, values), kBits, out + place.at);
    });
  }
}

inline void pack_right_fp8(const Operand& b, int64_t top, int64_t width, Word* out) {
  constexpr int64_t kRowWords = kGemmBlock / kFp8Terms;
  HWY_ALIGN Word rows[kLanes * kRowWords];
  const int64_t words = divide_up(b.extent.columns, kFp8Terms);
  for (int64_t j = 0; j < width; j += kLanes) {
    for (int64_t word = 0; word < words; word += kRowWords) {
      pack_block<kFp8Terms, widen>(b, top + j, std::min(kLanes, width - j), kLanes,
                                   word * kFp8Terms, rows);
      transpose(rows, kRowWords, out + word * kPanelWidth + j, kPanelWidth,
                {kLanes, std::min(kRowWords, words - word)});
    }
  }
}

}  // namespace gradsmith::kernels::tuned::HWY_NAMESPACE
