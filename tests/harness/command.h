// Runs the built command in a folder of its own.
#pragma once

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>
#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

namespace gradsmith::testing_command {

namespace fs = std::filesystem;
using nlohmann::json;

class Command : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = fs::temp_directory_path() / "gradsmith-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    fs::current_path(folder_ = name);
  }
  void TearDown() override {
    fs::current_path(folder_.parent_path());
    fs::remove_all(folder_);
  }

  static std::string read(const fs::path& path) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
  }

  int run(const std::string& arguments, const std::string& wrapper = "") {
    const std::string line = wrapper + "'" GRADSMITH_COMMAND "' " + arguments + " >stdout 2>stderr";
    const int status = std::system(line.c_str());
    out_ = read("stdout");
    err_ = read("stderr");
    return WEXITSTATUS(status);
  }

  json report_without_time() const {
    json report = json::parse(out_);
    report.erase("seconds");
    return report;
  }

  fs::path folder_;
  std::string out_;
  std::string err_;
};

}  // namespace gradsmith::testing_command
