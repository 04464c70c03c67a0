#include <gtest/gtest.h>

#include <algorithm>

#include "catalogue.h"

namespace gradsmith::tests {
namespace {

class PlantedInCpp : public testing::TestWithParam<size_t> {
 protected:
  const Fault fault_ = faults().at(GetParam());
};

TEST_P(PlantedInCpp, IsFoundOnTenSeeds) {
  Check what = fault_.faulty;
  what.runs = 300;
  for (what.seed = 0; what.seed < 10; ++what.seed) {
    if (what.seed == 3 && !fault_.needs_reference) what.reference = {};
    const Report report = check(what);
    EXPECT_GT(std::ranges::count(report.findings, fault_.kind, &Finding::kind), 0) << report.text;
  }
}

TEST_P(PlantedInCpp, RepairedTwinPasses) {
  Check what = fault_.repaired;
  what.runs = 500;
  const Report with_reference = check(what);
  EXPECT_TRUE(with_reference.ok()) << with_reference.text;
  what.reference = {};
  const Report alone = check(what);
  EXPECT_TRUE(alone.ok()) << alone.text;
}

INSTANTIATE_TEST_SUITE_P(Faults, PlantedInCpp, testing::Range<size_t>(0, faults().size()),
                         [](const testing::TestParamInfo<size_t>& each) {
                           return faults()[each.param].name;
                         });

}  // namespace
}  // namespace gradsmith::tests
