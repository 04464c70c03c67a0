// Internal: the backend that runs a user's layer as the subject, with its memory tracked.
#pragma once

#include "gradsmith/harness/trace/session.h"
#include "gradsmith/oracles/black_box/workshop.h"

namespace gradsmith::user {

harness::Backend tracked_backend(std::shared_ptr<const oracles::Workshop> workshop);

}  // namespace gradsmith::user
