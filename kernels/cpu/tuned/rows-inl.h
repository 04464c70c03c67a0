// Column sums and norms, in double like those of rowwise.h.
namespace gradsmith::kernels::tuned::HWY_NAMESPACE {

inline void add_rows(const float* x, Extent extent, double* sums) {
  for (int64_t i = 0; i < extent.rows; ++i, x += extent.columns) {
    for_each_vector(kDoubles, extent.columns, [&](auto place) HWY_ATTR {
      place.store(place.load(sums) + place.load_wide(x), sums);
    });
  }
}

// One pass, over distances from the first element. As that is one of the row, the variance is at
// least 1 / (width + 1) of their mean square, and double has the bits to spare.
HWY_INLINE void measure_row(const NormProblem& problem, int64_t i) {
  const int64_t width = problem.extent.columns;
  const float* const row = problem.x + i * width;
  const bool is_centred = problem.mean != nullptr;
  const double origin = is_centred && width > 0 ? row[0] : 0;
  Doubles total = splat(0.0);
  // Two sums take turns, to hide the latency of each.
  Doubles squares = splat(0.0);
  Doubles other_squares = splat(0.0);
  for_each_vector(kDoubles, width, [&](auto place) HWY_ATTR {
    const Doubles distance = place.trim(place.load_wide(row) - splat(origin));
    const Doubles sum = hn::MulAdd(distance, distance, squares);
    total += distance;
    squares = other_squares;
    other_squares = sum;
  });
  const double share = 1 / static_cast<double>(width);
  const double offset = is_centred ? hn::ReduceSum(kDoubles, total) * share : 0;
  const double variance =
      hn::ReduceSum(kDoubles, squares + other_squares) * share - offset * offset;
  if (is_centred) problem.mean[i] = static_cast<float>(origin + offset);
  problem.rstd[i] = static_cast<float>(1 / std::sqrt(variance + problem.epsilon));
}

// A measured row.
struct Standardised {
  HWY_INLINE Standardised(const NormProblem& problem, int64_t i)
      : row(problem.x + i * problem.extent.columns),
        mean(problem.mean != nullptr ? problem.mean[i] : 0),
        rstd(problem.rstd[i]) {}

  template <class At>
  HWY_INLINE Doubles at(At place) const {
    return (place.load_wide(row) - splat(mean)) * splat(rstd);
  }

  const float* row;
  double mean;
  double rstd;
};

inline void norm_row(const NormProblem& problem, int64_t i, float* out) {
  measure_row(problem, i);
  const Standardised x(problem, i);
  const float* const gamma = problem.gamma;
  const float* const beta = problem.beta;
  for_each_vector(kDoubles, problem.extent.columns, [&](auto place) HWY_ATTR {
    const Doubles shift = beta != nullptr ? place.load_wide(beta) : splat(0.0);
    place.store_narrow(hn::MulAdd(x.at(place), place.load_wide(gamma), shift), out);
  });
}

inline void norm_row_gradient(const NormProblem& problem, const float* grad, int64_t i,
                              float* x_grad, double* gamma_sums) {
  const int64_t width = problem.extent.columns;
  const Standardised x(problem, i);
  const float* const gamma = problem.gamma;
  grad += i * width;
  Doubles total = splat(0.0);
  Doubles along = splat(0.0);
  for_each_vector(kDoubles, width, [&](auto place) HWY_ATTR {
    const Doubles standard = place.trim(x.at(place));
    const Doubles slope = place.load_wide(grad);
    if (gamma_sums != nullptr) {
      place.store(hn::MulAdd(slope, standard, place.load(gamma_sums)), gamma_sums);
    }
    if (x_grad == nullptr) return;
    const Doubles scaled = slope * place.load_wide(gamma);
    total += scaled;
    along = hn::MulAdd(scaled, standard, along);
  });
  if (x_grad == nullptr) return;
  const auto mean_of = [&](Doubles sum) HWY_ATTR {
    return splat(hn::ReduceSum(kDoubles, sum) / static_cast<double>(width));
  };
  total = problem.mean != nullptr ? mean_of(total) : splat(0.0);
  along = mean_of(along);
  for_each_vector(kDoubles, width, [&](auto place) HWY_ATTR {
    const Doubles scaled = place.load_wide(grad) * place.load_wide(gamma);
    place.store_narrow((scaled - hn::MulAdd(x.at(place), along, total)) * splat(x.rstd),
                       x_grad + i * width);
  });
}

}  // namespace gradsmith::kernels::tuned::HWY_NAMESPACE
