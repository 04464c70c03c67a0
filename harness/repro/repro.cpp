#include "gradsmith/harness/repro/repro.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "gradsmith/harness/program/black_box.h"
#include "gradsmith/harness/program/data.h"
#include "gradsmith/harness/repro/history.h"

namespace gradsmith::harness {
namespace {

using fmt::arg;
using fmt::runtime;

class ReproWriter {
 public:
  ReproWriter(const ReportedFinding& found, const ReproSource& source)
      : found_(found),
        source_(source),
        program_(found.program),
        evidence_(found.finding.evidence),
        box_(*found.program.black_box),
        is_python_(source.language == Language::Python),
        d_(is_python_ ? kPython : kCpp),
        w_{d_, source.device} {}

  std::string run() const {
    const bool compares = evidence_.test == Test::Close;
    std::string layers;
    for (const LayerInfo& layer : program_.layers) {
      if (layer.is_subject)
        layers += fmt::format(runtime(d_.layer_argument), identifier(layer.name));
    }
    std::string text = box_.is_compiler ? "" : build();
    if (compares && !box_.is_compiler) text += copy();
    if (compares && evidence_.replayed) text += fresh();
    if (evidence_.test == Test::Memory) text += d_.counting;
    text += fmt::format(runtime(d_.history), arg("layers", layers),
                        arg("body", history_of(found_, w_)));
    text += ending();
    text += d_.closing;
    const auto uses = [&](std::string_view word) { return text.find(word) != std::string::npos; };
    if (uses("member(")) text.insert(0, d_.members);
    if (uses("carry_buffers(")) text.insert(0, d_.carrying);
    if (uses("hashed_normal(")) text.insert(0, d_.normal);
    if (uses("seed_all(")) text.insert(0, d_.seeding);
    std::string imports;
    for (const std::string module : {"contextlib", "faulthandler", "gc", "random", "sys"}) {
      if (uses(" " + module + ".") || uses("\n" + module + "."))
        imports += "import " + module + "\n";
    }
    return fmt::format(runtime(d_.opening), arg("heading", heading()), arg("imports", imports),
                       arg("preamble", source_.preamble(examples()))) +
           text;
  }

 private:
  std::string heading() const {
    std::string text = fmt::format(runtime(d_.comment), on_one_line(found_.signature)) + "\n" +
                       fmt::format(runtime(d_.comment), on_one_line(found_.finding.message) + ".");
    // Python would take "PositionalEncoding:call" up there for the name of the file's encoding.
    if (is_python_ && text.find("coding") != std::string::npos) text.insert(0, "# coding: utf-8\n");
    return text;
  }

  std::vector<size_t> examples() const {
    std::vector<size_t> positions;
    for (size_t i = 0; i < box_.inputs.size(); ++i) {
      const auto draws_on_it = [&](const Statement& s) {
        return s.op == Op::Example && s.options.position == static_cast<int64_t>(i);
      };
      if (std::ranges::any_of(program_.statements, draws_on_it)) positions.push_back(i);
    }
    return positions;
  }

  std::string seed(std::string_view value) const {
    if (box_.is_random) return fmt::format(runtime(d_.seed), value);
    return fmt::format("{}manual_seed({}){}", d_.torch, value, d_.end);
  }

  std::string parameters() const {
    std::vector<std::string> names;
    names.reserve(box_.parameters.size());
    for (size_t i = 0; i < box_.parameters.size(); ++i) names.push_back(w_.names(box_, i, false));
    return w_.list(names);
  }

  // The buffers that the oracle has too.
  std::string carry(size_t depth, std::string_view from, std::string_view to) const {
    std::vector<std::string> names;
    for (size_t i = 0; i < box_.buffers.size(); ++i) {
      if (!box_.buffers[i].name_in_reference.empty()) names.push_back(w_.names(box_, i, true));
    }
    if (names.empty()) return "";
    return fmt::format("{:{}}{}\n", "", depth * d_.indent.size(),
                       fmt::format(runtime(d_.carry), from, to, w_.list(names)));
  }

  std::string build() const {
    std::string changes;
    for (size_t i = 0; i < box_.parameters.size() && !program_.layers.empty(); ++i) {
      const Shape& shape = program_.layers[0].signature.parameters[i].shape;
      const std::string noise =
          fmt::format("hashed_normal({}, seed, {})", w_.list(shape), kFirstParameterStream + i);
      changes += fmt::format(runtime(box_.parameters[i].starts_at_zero ? d_.fill : d_.vary),
                             w_.member("layer", box_, i, false), w_.placed(noise, DType::F32));
    }
    return fmt::format(runtime(d_.build), arg("seed", seed("0")), arg("changes", changes));
  }

  std::string copy() const {
    const bool trains = std::ranges::count(program_.statements, Op::Train, &Statement::op) > 0;
    const std::string buffers = carry(1, "layer", "other");
    return fmt::format(runtime(d_.copy), arg("seed", seed("0")),
                       arg("make", box_.has_reference ? "make_reference" : "make_layer"),
                       arg("parameters", parameters()), arg("carry", buffers),
                       arg("training", trains ? std::string(d_.copy_training) + buffers : ""));
  }

  std::string fresh() const {
    std::vector<std::string> trainable;
    for (const BlackBox::Input& input : box_.inputs)
      trainable.emplace_back(w_.flag(!input.constant));
    return fmt::format(
        runtime(d_.fresh), arg("seed", seed("seed")), arg("trainable", w_.list(trainable)),
        arg("parameters", parameters()),
        arg("carry", is_python_ ? carry(3, "fresh", "layer") : carry(2, "fresh", "*layer")));
  }

  std::string_view caller() const { return box_.is_compiler ? "compiled" : "call_layer"; }

  // `form` turns a new layer, {0}, or its name, {1}, into an argument.
  std::string run_history(std::string_view call, std::string_view form) const {
    std::string text = fmt::format("run_history({}", call);
    for (const Statement& s : program_.statements) {
      if (s.op != Op::Subject) continue;
      text += ", " + fmt::format(runtime(form), fmt::format("build_layer({})", s.options.seed),
                                 identifier(s.layer.text));
    }
    return text + ")";
  }

  std::string memory_ending(std::string_view form) const {
    std::string layers;
    for (const Statement& s : program_.statements) {
      if (s.op != Op::Subject) continue;
      layers += fmt::format(runtime(d_.layer), identifier(s.layer.text),
                            fmt::format("build_layer({})", s.options.seed));
    }
    return fmt::format(runtime(form), arg("layers", layers),
                       arg("run", run_history(caller(), "{1}")),
                       arg("warm_up", run_history(caller(), "{0}")));
  }

  std::string ending() const {
    switch (found_.finding.kind) {
      case Kind::MemoryRetained: return memory_ending(d_.retained);
      case Kind::MemoryLeaked: return memory_ending(d_.leaked);
      case Kind::MemoryCycle: return memory_ending(d_.cycle);
      case Kind::MemoryGrowth: return memory_ending(d_.growth);
      default: break;
    }
    std::string text(evidence_.saw_nan ? d_.poison : "");
    if (found_.finding.kind == Kind::Hang) text += d_.alarm;
    const std::string actual = run_history(caller(), "{0}");
    if (evidence_.test != Test::Close) return text + fmt::format(runtime(d_.run), actual);
    const std::string expected =
        box_.is_compiler
            ? run_history("lambda region: region", "")
            : run_history(evidence_.replayed ? "call_fresh" : "call_layer", "copy_layer({0})");
    return text + fmt::format(runtime(d_.compare), arg("actual", actual), arg("expected", expected),
                              arg("allowed", evidence_.allowed));
  }

  const ReportedFinding& found_;
  const ReproSource& source_;
  const Program& program_;
  const Evidence& evidence_;
  const BlackBox& box_;
  bool is_python_;
  const Dialect& d_;
  Wording w_;
};

}  // namespace

std::string repro(const ReportedFinding& found, const ReproSource& source) {
  const Program& program = found.program;
  const bool is_plain =
      program.black_box->is_compiler || std::ranges::all_of(program.layers, &LayerInfo::is_subject);
  if (!is_plain) return "";
  return ReproWriter(found, source).run();
}

}  // namespace gradsmith::harness
