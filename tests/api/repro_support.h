#pragma once

#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

inline void fails_until_repaired(void (*repro)(), bool& repaired) {
  testing::TestPartResultArray failures;
  bool raised = false;
  try {
    const testing::ScopedFakeTestPartResultReporter catcher(&failures);
    repro();
  } catch (const std::exception&) {
    raised = true;
  }
  EXPECT_TRUE(raised || failures.size() > 0) << "the repro passes on the faulty layer";
  repaired = true;
  repro();
}
