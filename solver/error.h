#pragma once

#include <stdexcept>

namespace numagrad {

// A failure that is not the fault of the input: a full disk, a loss that diverged. Exit status 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Bad usage, a bad setting or a bad file. Holds one problem a line. Exit status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace numagrad
