// The numbers behind `tensor`, parameters and cotangents: a hash of seed and index, so that a
// program means the same everywhere. docs/language.md has the formula.
#pragma once

#include <vector>

#include "gradsmith/harness/program/program.h"

namespace gradsmith::harness {

// A tensor to create: a whole storage in f32, and how to look at it.
struct Data {
  Shape shape;
  Shape strides;
  DType dtype = DType::F32;
  std::vector<float> storage;

  // Writes the storage, rounded to the dtype.
  void store(void* to) const;
};

// What the statement creates: its tensor, its layer's parameters or its cotangents.
std::vector<Data> data_for(const Program& program, const Statement& statement);

}  // namespace gradsmith::harness
