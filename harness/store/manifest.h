// What a campaign folder records of its runs. docs/campaigns.md has the format.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

namespace gradsmith::harness {

struct Manifest {
  // As it was reported, but for the program.
  struct Entry {
    std::string signature;
    std::string message;
    int statement = 1;
    std::string source;
    bool needs_earlier_programs = false;
    std::string repro;  // only if it needs them, as it cannot then be made anew
  };
  struct Record {
    std::map<std::string, int64_t> programs_by_seed;
    std::set<std::string> situations;
    std::map<std::string, Entry> findings;  // by file
  };
  std::map<std::string, Record> subjects;

  // The name that the subject has here, where its file's path may be spelt in another way.
  std::string key_for(const std::string& subject) const;
  // Merging twice is the same as once, so runs and folders can meet in any order.
  void merge(const Manifest& other);
};

// Empty if there is no such file. Throws InputError.
Manifest read_manifest(const std::filesystem::path& path);
std::string to_json(const Manifest& manifest);

}  // namespace gradsmith::harness
