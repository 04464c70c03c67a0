gradsmith_library(harness
  check/check.cpp
  check/finding.cpp
  check/memory_check.cpp
  check/step_check.cpp
  check/values.cpp
  generate/generator.cpp
  generate/mutator.cpp
  generate/style.cpp
  model/model.cpp
  model/passes.cpp
  program/builder.cpp
  program/data.cpp
  program/fields.cpp
  program/ops.cpp
  program/parse.cpp
  program/print.cpp
  program/program.cpp
  program/syntax.cpp
  program/view.cpp
  reduce/reducer.cpp
  report/json_report.cpp
  report/text_report.cpp
  run/campaign.cpp
  run/worker.cpp
  trace/player.cpp
  trace/recorder.cpp
  trace/trace.cpp)
# Header-only and private: a pip torch brings another fmt of its own.
target_link_libraries(gradsmith_harness PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json)
if(GRADSMITH_FUZZ)
  # For the parser's fuzz target.
  set_source_files_properties(
    program/builder.cpp program/fields.cpp program/ops.cpp program/parse.cpp program/syntax.cpp
    PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
endif()
