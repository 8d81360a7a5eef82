#include "engine/tune/search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "solver/error.h"

namespace numagrad {
namespace {

constexpr int kMaxRounds = 12;
constexpr int kScreeningRounds = 2;
constexpr size_t kLeastTrials = 3;
constexpr double kLeastGain = 1.02;

// Student's t at 99.75%, one-sided, for 2 to 12 trials. So strict because fifteen candidates each get a
// chance.
constexpr std::array<double, kMaxRounds - 1> kStudentT = {127.3, 14.09, 7.45, 5.60, 4.77, 4.32,
                                                          4.03,  3.83,  3.69, 3.58, 3.50};

struct Contender {
  std::string label;
  MachineSettings settings;
  std::map<int, double> step_seconds;  // By round.
  double setup_seconds = 0;            // What its last trial took beyond the time asked for.
  bool dropped = false;
  std::string failure;
};

double MeanOf(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

bool IsClearGain(const std::vector<double>& log_speedups) {
  const size_t count = log_speedups.size();
  if (count < kLeastTrials) return false;
  const double mean = MeanOf(log_speedups);
  double squares = 0;
  for (const double value : log_speedups) squares += (value - mean) * (value - mean);
  const double standard_error = std::sqrt(squares / static_cast<double>(count * (count - 1)));
  return mean - kStudentT[count - 2] * standard_error > std::log(kLeastGain);
}

class Tournament {
 public:
  Tournament(const MachineSettings& base, const std::vector<Variation>& variations, double budget_seconds,
             TrialRunner& runner)
      : variations_(variations),
        runner_(runner),
        deadline_(runner.Now() + budget_seconds),
        // About half drop out after the screening, so most budgets reach the last round.
        slice_(budget_seconds / static_cast<double>(kMaxRounds * (variations.size() + 1))),
        base_{"default", base} {
    for (const Variation& variation : variations) {
      rivals_.push_back({variation.label, base});
      variation.apply(rivals_.back().settings);
    }
  }

  // The default runs before and after each round, and the rivals' order turns round, to cancel drift.
  void Play() {
    Time(base_, 0);
    for (int round = 0; round < kMaxRounds; ++round) {
      for (size_t i = 0; i < rivals_.size(); ++i) {
        Contender& rival = rivals_[round % 2 == 0 ? i : rivals_.size() - 1 - i];
        if (!rival.dropped && HasTimeFor(rival)) TimeRival(rival, round);
      }
      if (!HasTimeFor(base_)) return;
      Time(base_, round + 1);
      if (round + 1 >= kScreeningRounds) DropLosers();
      if (round + 1 == kScreeningRounds) AddCombination();
      if (std::all_of(rivals_.begin(), rivals_.end(), [](const Contender& c) { return c.dropped; })) return;
    }
  }

  SearchResult Result() const {
    SearchResult result;
    result.ranking.push_back(Judge(base_));
    for (const Contender& rival : rivals_) result.ranking.push_back(Judge(rival));
    std::vector<Standing>& ranking = result.ranking;
    std::stable_sort(ranking.begin(), ranking.end(), [](auto& a, auto& b) { return a.speedup > b.speedup; });
    result.chosen = std::find_if(ranking.begin(), ranking.end(),
                                 [&](const Standing& s) { return s.clear_gain || s.label == base_.label; }) -
                    ranking.begin();
    result.conclusive = std::all_of(rivals_.begin(), rivals_.end(), [](const Contender& rival) {
      return rival.dropped || rival.step_seconds.size() >= kLeastTrials;
    });
    return result;
  }

 private:
  bool HasTimeFor(const Contender& contender) {
    return runner_.Now() + slice_ + std::max(contender.setup_seconds, base_.setup_seconds) <= deadline_;
  }

  void Time(Contender& contender, int round) {
    const double start = runner_.Now();
    const double seconds = runner_.TimeStep(contender.settings, slice_);
    contender.step_seconds[round] = seconds;
    contender.setup_seconds = runner_.Now() - start - slice_;
  }

  void TimeRival(Contender& rival, int round) {
    try {
      Time(rival, round);
    } catch (const Error& error) {  // More replicas may not fit in memory.
      rival = {.label = rival.label, .settings = rival.settings, .dropped = true, .failure = error.what()};
    }
  }

  std::vector<double> LogSpeedups(const Contender& rival) const {
    std::vector<double> logs;
    for (const auto& [round, seconds] : rival.step_seconds) {
      const double before = base_.step_seconds.at(round);
      const double after = base_.step_seconds.contains(round + 1) ? base_.step_seconds.at(round + 1) : before;
      logs.push_back(std::log(std::sqrt(before * after) / seconds));
    }
    return logs;
  }

  void DropLosers() {
    for (Contender& rival : rivals_) {
      const std::vector<double> logs = LogSpeedups(rival);
      rival.dropped |= logs.size() >= kScreeningRounds && MeanOf(logs) <= 0;
    }
  }

  // The best variation of each factor that looks like a gain, all at once.
  void AddCombination() {
    std::map<std::string, std::pair<double, const Variation*>> best;
    for (size_t i = 0; i < variations_.size(); ++i) {
      const double gain = rivals_[i].step_seconds.empty() ? 0 : MeanOf(LogSpeedups(rivals_[i]));
      const std::string& factor = variations_[i].factor;
      if (gain > (best.contains(factor) ? best[factor].first : std::log(kLeastGain))) {
        best[factor] = {gain, &variations_[i]};
      }
    }
    if (best.size() < 2) return;
    Contender combination{"", base_.settings};
    for (const auto& [factor, winner] : best) {
      combination.label += (combination.label.empty() ? "" : ", ") + winner.second->label;
      winner.second->apply(combination.settings);
    }
    rivals_.push_back(std::move(combination));
  }

  Standing Judge(const Contender& contender) const {
    Standing standing{.label = contender.label, .settings = contender.settings, .failure = contender.failure};
    std::vector<double> times;
    for (const auto& [round, seconds] : contender.step_seconds) times.push_back(seconds);
    if (times.empty()) return standing;
    std::sort(times.begin(), times.end());
    standing.trials = static_cast<int>(times.size());
    standing.step_seconds = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
    const std::vector<double> logs = &contender == &base_ ? std::vector{0.0} : LogSpeedups(contender);
    standing.speedup = std::exp(MeanOf(logs));
    standing.clear_gain = IsClearGain(logs);
    return standing;
  }

  const std::vector<Variation>& variations_;
  TrialRunner& runner_;
  const double deadline_;
  const double slice_;
  Contender base_;
  std::vector<Contender> rivals_;  // One for each variation, then the combination.
};

}  // namespace

SearchResult SearchSettings(const MachineSettings& base, const std::vector<Variation>& variations,
                            double budget_seconds, TrialRunner& runner) {
  Tournament tournament(base, variations, budget_seconds, runner);
  tournament.Play();
  return tournament.Result();
}

}  // namespace numagrad
