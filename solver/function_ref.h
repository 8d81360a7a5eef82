#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

namespace numagrad {

template <typename Signature>
class FunctionRef;

// Borrows a callable for the length of a call. Unlike std::function it never allocates.
template <typename Result, typename... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <std::invocable<Args...> F>
  FunctionRef(const F& callable)  // NOLINT(google-explicit-constructor): stands in for the callable
      : callable_(&callable), call_([](const void* f, Args... args) -> Result {
          return (*static_cast<const F*>(f))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace numagrad
