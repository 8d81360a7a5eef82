#pragma once

#include <exception>
#include <string>

namespace numagrad {

struct Failure {
  int status;           // The program's exit status.
  std::string message;  // Empty if the user has been told.
};

// Ends a command whose failure has been printed already.
struct ReportedFailure : std::exception {
  explicit ReportedFailure(int exit_status) : status(exit_status) {}

  int status;
};

// For the exception that is being handled.
Failure CurrentFailure();

}  // namespace numagrad
