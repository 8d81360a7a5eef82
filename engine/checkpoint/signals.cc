#include "engine/checkpoint/signals.h"

#include <algorithm>
#include <atomic>

namespace numagrad {
namespace {

// A handler can reach nothing but a global. One bit a signal.
std::atomic<unsigned> pending_signals;
static_assert(std::atomic<unsigned>::is_always_lock_free);

void NoteSignal(int signal) { pending_signals |= 1U << signal; }

}  // namespace

SignalWatch::SignalWatch(SignalEffect sigint, SignalEffect sighup)
    : effects_{sigint, sighup, SignalEffect::kStop} {
  pending_signals = 0;
  struct sigaction action {};
  action.sa_handler = NoteSignal;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &previous_[i]);
}

SignalWatch::~SignalWatch() {
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
}

SignalEffect SignalWatch::Take() {
  const unsigned pending = pending_signals.exchange(0);
  SignalEffect effect = SignalEffect::kNone;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    if ((pending & (1U << kSignals[i])) != 0) effect = std::max(effect, effects_[i]);
  }
  return effect;
}

}  // namespace numagrad
