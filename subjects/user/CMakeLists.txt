gradsmith_library(user
  check.cpp
  members.cpp
  probe.cpp
  probe_batch.cpp
  probe_graph.cpp
  subject.cpp
  tracked_session.cpp)
target_link_libraries(gradsmith_user PUBLIC gradsmith_oracles)
