#pragma once

#include <cstdint>
#include <vector>

namespace gradsmith::impl {

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
Shape dense_strides(const Shape& shape);
Shape broadcast(const Shape& a, const Shape& b);

}  // namespace gradsmith::impl
