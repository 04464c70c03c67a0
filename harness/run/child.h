// Internal: a forked process, and the socket that messages to and from it go through.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gradsmith::harness {

class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}
  // A dead peer shows when the reply is read.
  void send(std::string_view message) const;
  std::optional<std::string> receive() const;
  // Does not wait for the peer, which may itself be waiting to send. `has_news` sends the rest.
  void post(std::string_view message);
  // Waits for a moment. True also if the peer has gone.
  bool has_news();
  int socket() const { return socket_; }

 protected:
  int socket_;

 private:
  void send_what_fits();

  std::string unsent_;
};

class Child : public Channel {
 public:
  // `fork` may be empty, for the system's own.
  Child(const std::function<int()>& fork, const std::function<void(const Channel&)>& body);
  // Runs a program, with the socket as its standard input.
  explicit Child(const std::vector<std::string>& command);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  // Ends it if need be, and says how it ended, as in "died of signal 11".
  std::string stop();

 private:
  pid_t pid_ = -1;
};

}  // namespace gradsmith::harness
