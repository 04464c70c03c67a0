// Loops over an array a vector at a time, with one body for whole vectors and for the tail.
namespace gradsmith::kernels::tuned::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<double> kDoubles;
inline constexpr hn::ScalableTag<uint32_t> kBits;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
using Floats = hn::Vec<decltype(kFloats)>;
using Doubles = hn::Vec<decltype(kDoubles)>;
using Bits = hn::Vec<decltype(kBits)>;

// The place of one vector of `D` in arrays of any element type. A tail's other lanes load as zero.
template <class D, bool kIsTail>
struct Place {
  int64_t at;
  size_t count;

  template <class T>
  HWY_INLINE auto load(const T* array) const {
    const hn::Rebind<T, D> d;
    if constexpr (kIsTail) return hn::LoadN(d, array + at, count);
    return hn::LoadU(d, array + at);
  }

  template <class V, class T>
  HWY_INLINE void store(V v, T* array) const {
    const hn::Rebind<T, D> d;
    if constexpr (kIsTail) return hn::StoreN(v, d, array + at, count);
    hn::StoreU(v, d, array + at);
  }

  HWY_INLINE Doubles load_wide(const float* array) const {
    return hn::PromoteTo(kDoubles, load(array));
  }

  HWY_INLINE void store_narrow(Doubles v, float* array) const {
    store(hn::DemoteTo(hn::Rebind<float, D>(), v), array);
  }

  // Zeroes the lanes past the end.
  HWY_INLINE hn::Vec<D> trim(hn::Vec<D> v) const {
    if constexpr (kIsTail) return hn::IfThenElseZero(hn::FirstN(D(), count), v);
    return v;
  }
};

template <class D, class Body>
HWY_INLINE void for_each_vector(D d, int64_t count, const Body& body) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  int64_t at = 0;
  for (; at + kStep <= count; at += kStep) body(Place<D, false>{at, hn::Lanes(d)});
  if (at < count) body(Place<D, true>{at, static_cast<size_t>(count - at)});
}

template <class Map>
HWY_INLINE void map_floats(const float* x, float* out, int64_t count, const Map& map) {
  for_each_vector(kFloats, count,
                  [&](auto place) HWY_ATTR { place.store(map(place.load(x)), out); });
}

template <class Map>
HWY_INLINE void map_floats(const float* a, const float* b, float* out, int64_t count,
                           const Map& map) {
  for_each_vector(kFloats, count, [&](auto place) HWY_ATTR {
    place.store(map(place.load(a), place.load(b)), out);
  });
}

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Doubles splat(double value) { return hn::Set(kDoubles, value); }
HWY_INLINE Bits splat(uint32_t value) { return hn::Set(kBits, value); }

}  // namespace gradsmith::kernels::tuned::HWY_NAMESPACE
