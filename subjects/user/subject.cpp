#include "gradsmith/user/subject.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <unistd.h>

#include "gradsmith/harness/program/builder.h"
#include "gradsmith/harness/program/text.h"
#include "gradsmith/oracles/black_box/session.h"
#include "gradsmith/user/probe.h"
#include "gradsmith/user/tracked_session.h"

namespace gradsmith::user {
namespace {

void probe(const oracles::UserLayer& layer, const harness::Publish& publish) {
  const oracles::Quiet quiet;
  const oracles::Allocations zeroed(oracles::Allocations::Zeroed);
  if (layer.device.is_cuda() && !at::hasCUDA()) {
    throw harness::InputError("the device is cuda, but LibTorch finds no GPU");
  }
  Probe(layer).run(publish);
}

// The language's limits hold for a user's layer too.
void check_limits(const harness::LayerSignature& signature) {
  const harness::BlackBox& box = *signature.black_box;
  try {
    harness::Builder builder(signature);
    builder.add({.op = harness::Op::Subject, .layer = {"layer"}});
    harness::Statement call{.op = harness::Op::Call, .layer = {"layer"}};
    for (int64_t i = 0; i < std::ssize(box.inputs); ++i) {
      call.operands.push_back({c10::str("input", i)});
      builder.add({.op = harness::Op::Example,
                   .results = {call.operands.back()},
                   .options = {.position = i}});
    }
    for (size_t i = 0; i < box.outputs.size(); ++i) call.results.push_back({c10::str("output", i)});
    builder.add(std::move(call));
  } catch (const harness::StatementError& error) {
    throw harness::InputError(c10::str("check a smaller layer: ", error.what()));
  }
}

harness::Subject assemble(const oracles::UserLayer& layer, const harness::LayerSignature& signature,
                          harness::ReproSource source) {
  if (!signature.black_box->is_compiler) check_limits(signature);
  const auto workshop = std::make_shared<const oracles::Workshop>(layer, signature.black_box);
  if (!layer.device.is_cpu()) source.device = layer.device.str();
  return {
      .name = signature.type,
      .backend = tracked_backend(workshop),
      .layer = signature,
      .oracle = [workshop](harness::OracleMode mode) { return black_box_oracle(workshop, mode); },
      .source = std::make_shared<const harness::ReproSource>(std::move(source))};
}

// A pool of threads does not survive a fork.
std::function<int()> single_threaded(std::function<int()> fork) {
  return [fork = std::move(fork)] {
    const int pid = fork ? fork() : ::fork();
    if (pid == 0) at::set_num_threads(1);
    return pid;
  };
}

}  // namespace

harness::Subject open_here(const oracles::UserLayer& layer, harness::ReproSource source) {
  harness::LayerSignature signature;
  probe(layer, [&](const harness::LayerSignature& guess) { signature = guess; });
  return assemble(layer, signature, std::move(source));
}

harness::Subject to_open_apart(std::string name, oracles::UserLayer layer,
                               harness::ReproSource source, std::function<int()> fork) {
  const auto fork_single = single_threaded(std::move(fork));
  harness::Subject unopened{.name = std::move(name), .summary = "a layer of your own"};
  unopened.open = [name = unopened.name, layer = std::move(layer), source = std::move(source),
                   fork_single](harness::Seconds patience, bool on_cuda) {
    oracles::UserLayer placed = layer;
    if (on_cuda) placed.device = at::kCUDA;
    const auto work = [&](const harness::Publish& publish) { probe(placed, publish); };
    harness::Subject subject =
        assemble(placed, harness::probe_apart(work, fork_single, patience), source);
    subject.name = name;
    subject.fork = fork_single;
    return subject;
  };
  return unopened;
}

harness::Subject compiler_subject(std::string name, const oracles::UserLayer& layer,
                                  harness::ReproSource source, std::function<int()> fork) {
  const harness::BlackBox box{
      .type = "region",
      .is_compiler = true,
      .has_reference = true,
      .caveats = {"Of a compiler's memory, only what a consumed graph holds is judged."}};
  harness::Subject subject = assemble(
      layer, {.type = box.type, .black_box = std::make_shared<const harness::BlackBox>(box)},
      std::move(source));
  subject.name = std::move(name);
  subject.fork = single_threaded(std::move(fork));
  return subject;
}

Isolation::Isolation(at::Device device) : threads_(at::get_num_threads()) {
  for (const at::Device each : {at::Device(at::kCPU), device}) {
    if (each.is_cuda() && !at::hasCUDA()) continue;
    const at::Generator& generator = at::globalContext().defaultGenerator(each);
    generators_.emplace_back(generator, generator.get_state());
  }
  // Threads only cost at these sizes, and would change the order of sums.
  if (threads_ != 1) at::set_num_threads(1);
}

Isolation::~Isolation() {
  if (threads_ != 1) at::set_num_threads(threads_);
  for (auto& [generator, state] : generators_) generator.set_state(state);
}

}  // namespace gradsmith::user
