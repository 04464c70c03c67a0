#include "gradsmith/subjects/demo/demo.h"

#include <algorithm>

namespace gradsmith::subjects::demo {

harness::Subject Demo::subject(bool is_repaired, Place place) const {
  return {"demo:" + name + (is_repaired ? ":fixed" : ""),
          is_repaired ? "the same layer, repaired" : summary,
          impl_backend(is_repaired ? repaired : faulty, place),
          reference_for(composite, place),
          signature_of(composite),
          persistent_state,
          [demo = *this, is_repaired] { return demo.subject(is_repaired, Place::Cuda); }};
}

std::vector<Demo> all() {
  std::vector<Demo> demos;
  for (const auto group : {backward_faults, forward_faults, graph_faults, memory_faults}) {
    std::ranges::move(group(), std::back_inserter(demos));
  }
  std::ranges::sort(demos, {}, &Demo::name);
  return demos;
}

}  // namespace gradsmith::subjects::demo
