// A GoogleTest case for each registered layer. It is compiled in the user's project, with the
// user's GoogleTest.
#include <gtest/gtest.h>

#include <iostream>

#include "gradsmith/gradsmith.h"

namespace {

using gradsmith::detail::Registration;

class LayerTest : public testing::Test {
 public:
  explicit LayerTest(const Registration& registration) : registration_(registration) {}

  void TestBody() override {
    const gradsmith::Report report =
        gradsmith::detail::check(registration_.describe(), registration_.name);
    for (const std::string& warning : report.warnings) std::cerr << "warning: " << warning << '\n';
    if (report.ok()) return;
    ADD_FAILURE_AT(registration_.file, registration_.line)
        << report.text << "\nThe first finding, in plain LibTorch:\n\n"
        << report.findings[0].repro;
  }

 private:
  Registration registration_;
};

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  for (const Registration& each : gradsmith::detail::registrations()) {
    testing::RegisterTest("gradsmith", each.name, nullptr, nullptr, each.file, each.line,
                          [each]() -> LayerTest* { return new LayerTest(each); });
  }
  if (testing::UnitTest::GetInstance()->total_test_count() > 0) return RUN_ALL_TESTS();
  std::cerr << "no layer is registered; see GRADSMITH_REGISTER\n";
  return 2;
}
