#include "engine/cli/failure.h"

#include <new>

#include "solver/error.h"

namespace numagrad {

Failure CurrentFailure() {
  try {
    throw;
  } catch (const ReportedFailure& failure) {
    return {failure.status, ""};
  } catch (const InputError& error) {
    return {2, error.what()};
  } catch (const std::bad_alloc&) {
    return {1, "Out of memory."};
  } catch (const std::exception& error) {
    return {1, error.what()};
  }
}

}  // namespace numagrad
