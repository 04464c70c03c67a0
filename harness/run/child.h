// Internal: a forked process, and the socket that messages to and from it go through.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace gradsmith::harness {

class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}
  // A dead peer shows when the reply is read.
  void send(std::string_view message) const;
  std::optional<std::string> receive() const;
  // Waits for a moment. True also if the peer has gone.
  bool has_news() const;

 protected:
  int socket_;
};

class Child : public Channel {
 public:
  // `fork` may be empty, for the system's own.
  Child(const std::function<int()>& fork, const std::function<void(const Channel&)>& body);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  // Ends it if need be, and says how it ended, as in "died of signal 11".
  std::string stop();

 private:
  pid_t pid_ = -1;
};

}  // namespace gradsmith::harness
