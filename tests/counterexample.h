#pragma once

#include <rapidcheck.h>

#include <sstream>
#include <string>

namespace gradsmith {

// With a fixed seed, whatever the environment says. Returns the failure, or nothing.
template <class Property>
std::string counterexample(int cases, const Property& property) {
  rc::detail::TestParams parameters;
  parameters.seed = 1;
  parameters.maxSuccess = cases;
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), parameters);
  if (result.template is<rc::detail::SuccessResult>()) return "";
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  return message.str();
}

}  // namespace gradsmith
