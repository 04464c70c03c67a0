// Elementwise kernels and activations.
namespace gradsmith::kernels::tuned::HWY_NAMESPACE {

// exp(-x^2 / 2), to an absolute error of 2e-7, and zero where it would be subnormal.
HWY_INLINE Floats bell(Floats x) {
  constexpr float kRounder = 0x1.8p23F;
  const Floats power = x * x * splat(-std::numbers::log2e_v<float> / 2);
  const Floats shifted = power + splat(kRounder);
  const Floats rest = power - (shifted - splat(kRounder));
  // A least-squares fit of 2^rest, for |rest| up to a half.
  Floats sum = splat(1.32186746e-03F);
  for (const float coefficient :
       {9.67170298e-03F, 5.55089302e-02F, 2.40222380e-01F, 6.93146884e-01F, 1.0F}) {
    sum = hn::MulAdd(sum, rest, splat(coefficient));
  }
  const Bits scaled = hn::BitCast(kBits, sum) + hn::ShiftLeft<23>(hn::BitCast(kBits, shifted));
  return hn::IfThenElseZero(power > splat(-120.0F), hn::BitCast(kFloats, scaled));
}

// Formula 7.1.26 of Abramowitz and Stegun, which is within 1e-7.
HWY_INLINE Floats normal_cdf(Floats x, Floats bell_of_x) {
  constexpr float kSlope = 0.3275911F / std::numbers::sqrt2_v<float>;
  const Floats t = splat(1.0F) / hn::MulAdd(hn::Abs(x), splat(kSlope), splat(1.0F));
  Floats sum = splat(1.061405429F / 2);
  for (const float coefficient : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    sum = hn::MulAdd(sum, t, splat(coefficient / 2));
  }
  const Floats tail = sum * (t * bell_of_x);
  return hn::IfThenElse(x < splat(0.0F), tail, splat(1.0F) - tail);
}

HWY_INLINE Floats gelu(Floats x) { return x * normal_cdf(x, bell(x)); }

HWY_INLINE Floats gelu_gradient(Floats grad, Floats x) {
  constexpr float kPeak = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
  const Floats height = bell(x);
  return grad * hn::MulAdd(x, height * splat(kPeak), normal_cdf(x, height));
}

inline void unary(Unary op, const float* x, float* out, int64_t count) {
  switch (op) {
    case Unary::Abs: return map_floats(x, out, count, [](Floats v) HWY_ATTR { return hn::Abs(v); });
    case Unary::Relu:
      return map_floats(x, out, count,
                        [](Floats v) HWY_ATTR { return hn::IfThenZeroElse(v < splat(0.0F), v); });
    case Unary::Gelu: return map_floats(x, out, count, gelu);
    default:
      for (int64_t i = 0; i < count; ++i) out[i] = evaluate(op, x[i]);
  }
}

inline void binary(Binary op, const float* a, const float* b, float* out, int64_t count) {
  const auto map = [&](const auto& each) HWY_ATTR { map_floats(a, b, out, count, each); };
  switch (op) {
    case Binary::Add: return map([](Floats u, Floats v) HWY_ATTR { return u + v; });
    case Binary::Sub: return map([](Floats u, Floats v) HWY_ATTR { return u - v; });
    case Binary::Mul: return map([](Floats u, Floats v) HWY_ATTR { return u * v; });
    case Binary::Div: return map([](Floats u, Floats v) HWY_ATTR { return u / v; });
    case Binary::ReluGradient:
      return map([](Floats u, Floats v)
                     HWY_ATTR { return hn::IfThenZeroElse(v <= splat(0.0F), u); });
    case Binary::GeluGradient:
      return map([](Floats u, Floats v) HWY_ATTR { return gelu_gradient(u, v); });
  }
}

inline void scale(const float* x, float factor, float* out, int64_t count) {
  map_floats(x, out, count, [&](Floats v) HWY_ATTR { return v * splat(factor); });
}

HWY_INLINE Doubles sigmoid(Doubles x) {
  // Highway's Exp ends here. No product of f32 values lifts what lies beyond above zero.
  const Doubles limit = splat(706.0);
  const Doubles power = hn::Neg(x);
  const Doubles open = splat(1.0) / (splat(1.0) + hn::Exp(kDoubles, hn::Min(power, limit)));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::IfThenZeroElse(power > limit, open));
}

inline void activate_rows(Activation activation, const float* x, Extent extent, float* out) {
  if (activation != Activation::SwiGlu) {
    return unary(activation == Activation::Gelu ? Unary::Gelu : Unary::Relu, x, out,
                 extent.count());
  }
  const int64_t half = extent.columns / 2;
  for (int64_t i = 0; i < extent.rows; ++i, x += extent.columns, out += half) {
    for_each_vector(kDoubles, half, [&](auto place) HWY_ATTR {
      const Doubles gate = place.load_wide(x);
      place.store_narrow(gate * sigmoid(gate) * place.load_wide(x + half), out);
    });
  }
}

inline void activation_gradient(Activation activation, const float* grad, const float* point,
                                Extent extent, float* out) {
  if (activation != Activation::SwiGlu) {
    return binary(activation == Activation::Gelu ? Binary::GeluGradient : Binary::ReluGradient,
                  grad, point, out, extent.count());
  }
  const int64_t half = extent.columns / 2;
  for (int64_t i = 0; i < extent.rows; ++i, grad += half, point += 2 * half, out += 2 * half) {
    for_each_vector(kDoubles, half, [&](auto place) HWY_ATTR {
      const Doubles gate = place.load_wide(point);
      const Doubles open = sigmoid(gate);
      const Doubles opened = place.load_wide(grad) * open;
      const Doubles bend = splat(1.0) + gate * (splat(1.0) - open);
      place.store_narrow(opened * place.load_wide(point + half) * bend, out);
      place.store_narrow(opened * gate, out + half);
    });
  }
}

}  // namespace gradsmith::kernels::tuned::HWY_NAMESPACE
