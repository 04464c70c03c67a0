#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <sstream>

#include "gradsmith/harness/generate/generator.h"
#include "gradsmith/harness/generate/mutator.h"
#include "gradsmith/harness/program/ops.h"
#include "support.h"

namespace gradsmith::harness {
namespace {

using List = std::vector<uint16_t>;

// RapidCheck draws and shrinks the generator's choices.
List draw_choices() {
  constexpr int kLongest = 3000;
  const auto choice = rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<uint16_t>());
  return *rc::gen::resize(kLongest, rc::gen::container<List>(choice));
}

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

auto agrees_with_libtorch(const Subject& subject) {
  return [subject] {
    const List list = draw_choices();
    ListedChoices choices(list);
    const Program program = generate(choices);
    const Judgement judgement = judge(program, subject);
    if (judgement.verdict != Verdict::Pass) RC_FAIL(to_text(program) + summary(judgement));
  };
}

TEST(Property, ImplAgreesWithLibTorch) {
  EXPECT_EQ(counterexample(500, agrees_with_libtorch(subjects::impl_subject())), "");
}

TEST(Property, APlantedFaultFalsifiesIt) {
  const std::string failure =
      counterexample(500, agrees_with_libtorch(subject_named("demo:keeps-fp8-data")));
  EXPECT_NE(failure.find("memory.retained"), std::string::npos) << failure;
}

TEST(Property, MutantsHaveNoFindings) {
  const Subject subject = subjects::impl_subject();
  const auto property = [&](uint64_t seed) {
    SeededChoices choices(seed);
    Program program = generate(choices);
    const Program other = generate(choices);
    program = cross(program, other, choices);
    for (int i = 0; i < 5 && program.size() > 0; ++i) program = mutate(program, choices);
    const Judgement judgement = judge(program, subject);
    if (judgement.first()) RC_FAIL(to_text(program) + summary(judgement));
  };
  EXPECT_EQ(counterexample(300, property), "");
}

TEST(Property, TextReadsBackAsTheSameProgram) {
  const auto property = [](uint64_t seed) {
    const std::string text = to_text(nth_program(seed, 0));
    RC_ASSERT(to_text(parse(text)) == text);
  };
  EXPECT_EQ(counterexample(500, property), "");
}

TEST(Generator, ReachesEveryStatementAndContractClass) {
  constexpr int kPrograms = 2000;
  const Subject subject = subjects::impl_subject();
  Tally tally;
  for (int position = 0; position < kPrograms; ++position) {
    tally += judge(nth_program(0, position), subject).tally;
  }
  EXPECT_EQ(tally.count(Verdict::Pass), kPrograms);
  EXPECT_GE(tally.with_layer_gradient, kPrograms * 8 / 10);
  for (const int64_t count : tally.contracts) EXPECT_GT(count, 200);
  for (const OpInfo& op : all_ops()) {
    if (op.op == Op::Subject || op.op == Op::Example) continue;
    EXPECT_GT(tally.ops[static_cast<size_t>(op.op)], 50) << op.name;
  }
}

}  // namespace
}  // namespace gradsmith::harness
