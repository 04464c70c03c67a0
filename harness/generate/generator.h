// Writes programs, asking the model what each next statement would do.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gradsmith/harness/generate/choices.h"
#include "gradsmith/harness/generate/style.h"
#include "gradsmith/harness/model/model.h"
#include "gradsmith/harness/program/builder.h"

namespace gradsmith::harness {

class Generator {
 public:
  Generator(Choices& choices, const SubjectLayer& subject_layer);
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  // Appends someone else's statement, if it is valid and supported here.
  bool adopt(Statement statement) { return offer(std::move(statement), true); }
  // New names avoid those that statements still to be adopted will bind.
  void number_names_from(int number) { next_name_ = number; }
  void extend(int statements);
  // A whole program, which ends up having run a backward through a layer.
  void write_program();
  Program finish() && { return std::move(builder_).finish(); }

 private:
  const Program& program() const { return builder_.program(); }
  const Shape& shape(int tensor) const { return program().tensors[tensor].type.shape; }
  Name name_of(int tensor) const { return {program().tensors[tensor].name, tensor}; }
  Name new_name(char letter);
  int64_t size() { return choices_.among(style_.sizes); }

  bool offer(Statement statement, bool is_adopted = false);
  // Recent tensors are likelier. Returns -1 if none fits.
  template <class Predicate>
  int pick(Predicate fits, uint32_t parameter_chance);
  int pick_any();
  int pick_layer();
  int pick_from_last_call(Op effect);

  void propose(Op op);
  void follow_up(const Statement& last);
  int add_tensor(Shape shape, std::optional<DType> dtype = {});
  int add_operand(const BlackBox& box, size_t position, int64_t batch, bool fresh);
  int64_t pick_batch(const BlackBox& box);
  Shape batch_shape(int64_t features);
  void add_layer();
  bool add_call(int layer, bool plain);
  void add_binary(Op op);
  void add_unary(Op op);
  Shape regrouped(const Shape& shape);
  void add_effect(Op op);
  void add_pass(Op op, int root);

  Choices& choices_;
  const BlackBox* box_;
  Style style_;
  int64_t largest_tensor_;
  bool has_subject_layer_;
  Builder builder_;
  Model model_;
  std::vector<int> usable_;  // alive, and no parameters
  int next_name_ = 0;
  int last_call_ = -1;
  bool differentiated_a_call_ = false;
};

Program generate(Choices& choices, const SubjectLayer& subject_layer = {});
// The program at one position of a seeded run.
Program nth_program(uint64_t seed, uint64_t position, const SubjectLayer& subject_layer = {});

}  // namespace gradsmith::harness
