#include "engine/report/training_log.h"

#include <fmt/format.h>

#include "engine/report/outputs_text.h"

namespace numagrad {
namespace {

constexpr std::chrono::milliseconds kBarRedraw{250};

double SecondsIn(TrainingLog::Clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

TrainingLog::TrainingLog(Console console, RunOutline outline, Clock::time_point now)
    : console_(console), outline_(std::move(outline)), start_(now), window_{now} {}

TrainingLog::~TrainingLog() { console_.Show(""); }

void TrainingLog::Step(const StepReport& step, Clock::time_point now) {
  if (!console_.live()) return;
  ++window_.steps;
  window_.samples += step.samples;
  window_.loss += step.loss;
  const int64_t done = step.iteration + 1;
  if (!bar_.empty() && now - window_.start < kBarRedraw && done < outline_.max_iter) return;

  const std::string where = outline_.epoch_iterations > 0 ? fmt::format("epoch {:.2f}", outline_.Epoch(done))
                                                          : fmt::format("iter {}", done);
  const std::string figures = fmt::format(
      "loss {:#.4g} lr {:.3g} {} {}", window_.loss / static_cast<double>(window_.steps), step.update.rate,
      DescribeSpeed(static_cast<double>(window_.samples) / SecondsIn(now - window_.start)),
      TimeLeft(done, now));
  bar_ = ProgressBar(where, static_cast<double>(done) / static_cast<double>(outline_.max_iter), figures,
                     console_.width());
  console_.Show(bar_);
  window_ = {now};
}

void TrainingLog::Display(const StepReport& step, double samples_per_second, Clock::time_point now) {
  if (console_.live()) return;
  std::string line =
      fmt::format("{}: loss {:.6g}, lr {:.6g}, {}, {}", Position(step.iteration), step.loss, step.update.rate,
                  DescribeSpeed(samples_per_second), TimeLeft(step.iteration + 1, now));
  if (step.outputs.size() > 1) line += "; " + DescribeOutputs(step.outputs);
  if (step.update.skipped) line += "; update skipped";
  console_.Line(line);
}

void TrainingLog::TestProgress(int64_t batches_done, int64_t batches, Clock::time_point now) {
  if (!testing_) testing_.emplace(console_, "testing", batches, now);
  testing_->Update(batches_done, {}, now);
}

void TrainingLog::Test(const TestReport& test, Clock::time_point now) {
  testing_.reset();
  const std::string which = outline_.has_several_tests() ? fmt::format("test {}", test.net) : "test";
  const std::string results = console_.Bold(DescribeOutputs(test.result.outputs));
  Interject(fmt::format("{}: {} {}", Position(test.iteration), which, results), now);
}

void TrainingLog::Interject(std::string_view line, Clock::time_point now) {
  console_.Line(line);
  console_.Show(bar_);
  window_ = {now};
}

std::string TrainingLog::Position(int64_t iteration) const {
  const std::string text = fmt::format("iter {}/{}", iteration, outline_.max_iter);
  return outline_.epoch_iterations > 0 ? fmt::format("{}, epoch {:.2f}", text, outline_.Epoch(iteration))
                                       : text;
}

// By the wall clock, so that the tests and snapshots to come are allowed for.
std::string TrainingLog::TimeLeft(int64_t done, Clock::time_point now) const {
  const double per_step = SecondsIn(now - start_) / static_cast<double>(done - outline_.first_iteration);
  return DescribeDuration(per_step * static_cast<double>(outline_.max_iter - done)) + " left";
}

}  // namespace numagrad
