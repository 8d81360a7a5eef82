#include "engine/comm/gathered_state.h"

#include <algorithm>
#include <exception>
#include <type_traits>

namespace numagrad {
namespace {

template <typename... Values>
void CopyPlainValues(Communicator& ranks, Values&... values) {
  static_assert((std::is_trivially_copyable_v<Values> && ...));
  (ranks.Broadcast(std::as_writable_bytes(std::span(&values, 1))), ...);
}

}  // namespace

GatheredState::GatheredState(TrainingState& own, const BucketPlan& plan, Communicator& ranks)
    : own_(own), plan_(plan), ranks_(ranks) {}

bool GatheredState::Visit(FunctionRef<void()> job) {
  written_ = false;
  std::exception_ptr failure;
  if (ranks_.rank() == 0) {
    try {
      job();
    } catch (...) {
      failure = std::current_exception();
    }
    Announce({Verb::kLeave});
  } else {
    Serve();
  }
  ranks_.Together([&] {
    if (failure) std::rethrow_exception(failure);
  });
  CopyCounters();
  return written_;
}

void GatheredState::ReadValues(int param, int64_t first, std::span<float> values) {
  Read(Announce({Verb::kRead, param, kValues, {first, first + std::ssize(values)}}), values);
}

void GatheredState::WriteValues(int param, int64_t first, std::span<const float> values) {
  Write(Announce({Verb::kWrite, param, kValues, {first, first + std::ssize(values)}}), values);
}

void GatheredState::ReadState(int param, std::string_view slot, int64_t first, std::span<float> values) {
  Read(Announce({Verb::kRead, param, SlotNumber(param, slot), {first, first + std::ssize(values)}}), values);
}

void GatheredState::WriteState(int param, std::string_view slot, int64_t first,
                               std::span<const float> values) {
  Write(Announce({Verb::kWrite, param, SlotNumber(param, slot), {first, first + std::ssize(values)}}),
        values);
}

GatheredState::Request GatheredState::Announce(Request request) {
  CopyPlainValues(ranks_, request);
  return request;
}

int64_t GatheredState::SlotNumber(int param, std::string_view slot) const {
  const std::vector<std::string_view> slots = StateSlots(param);
  return std::find(slots.begin(), slots.end(), slot) - slots.begin();
}

void GatheredState::Serve() {
  std::vector<float> values;
  for (Request request = Announce({}); request.verb != Verb::kLeave; request = Announce({})) {
    values.resize(request.range.size());
    if (request.verb == Verb::kRead) {
      Read(request, values);
    } else {
      Write(request, values);
    }
  }
}

// What is not the solver's, such as BatchNorm's statistics, has no segments, and is read from rank 0 alone.
void GatheredState::Read(const Request& request, std::span<float> values) {
  const auto param = static_cast<int>(request.param);
  if (request.slot == kValues) {
    own_.ReadValues(param, request.range.begin, values);
  } else {
    own_.ReadState(param, StateSlots(param).at(request.slot), request.range.begin, values);
  }
  for (const Segment& segment : plan_.SegmentsOf(param)) {
    const Range wanted = Clamp(segment.values, request.range);
    if (wanted.size() == 0) continue;
    std::vector<int64_t> cuts = {0};
    for (int rank = 0; rank < ranks_.size(); ++rank)
      cuts.push_back(cuts.back() +
                     Clamp(plan_.PartOf(segment, rank), wanted).size() * int64_t{sizeof(float)});
    ranks_.Gather(std::as_writable_bytes(values.subspan(wanted.begin - request.range.begin)).data(), cuts);
  }
}

void GatheredState::Write(const Request& request, std::span<const float> values) {
  const auto param = static_cast<int>(request.param);
  std::vector<float> copy(values.begin(), values.end());
  ranks_.Broadcast(std::as_writable_bytes(std::span(copy)));
  if (request.slot == kValues) {
    own_.WriteValues(param, request.range.begin, copy);
    written_ = true;
  } else {
    own_.WriteState(param, StateSlots(param).at(request.slot), request.range.begin, copy);
  }
}

void GatheredState::CopyCounters() {
  SolverProgress copy = progress();
  ScheduleState& schedule = copy.schedule;
  CopyPlainValues(ranks_, copy.iteration, copy.loss_scale, copy.good_steps, schedule.drops,
                  schedule.last_event, schedule.minimum_loss, position.train_samples);
  ranks_.Copy(schedule.recent_losses);
  ranks_.Copy(position.test_samples);
  ranks_.Copy(position.recent_losses);
  SetProgress(copy);

  std::vector<int64_t> counts(table().params().size());
  for (const Segment& segment : plan_.segments()) counts[segment.param] = step_count(segment.param);
  ranks_.Copy(counts);
  for (int param = 0; param < std::ssize(counts); ++param) {
    if (table().params()[param].in_solver) SetStepCount(param, counts[param]);
  }
}

}  // namespace numagrad
