#include <csignal>
#include <exception>
#include <iostream>
#include <new>

#include "engine/cli/parse.h"
#include "solver/error.h"
#include "solver/notices.h"

namespace {

int RunCommand(int argc, char** argv, numagrad::Notices& notices) {
  try {
    if (const auto command = numagrad::ParseCommandLine({argv + 1, argv + argc})) command->Run(notices);
    return 0;
  } catch (const numagrad::InputError& error) {
    std::cerr << error.what() << '\n';
    return 2;
  } catch (const std::bad_alloc&) {
    std::cerr << "Out of memory.\n";
    return 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

}  // namespace

int main(int argc, char** argv) {
  // A closed pipe or a file-size limit should fail a write, which is reported, and not end the run unsaved.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  numagrad::Notices notices([](const std::string& text) { std::cerr << "Note: " + text + '\n'; });
  const int status = RunCommand(argc, argv, notices);
  for (const auto& [text, count] : notices.counts()) {
    if (count > 1) std::cerr << "Note, " << count << " times: " << text << '\n';
  }
  return status;
}
