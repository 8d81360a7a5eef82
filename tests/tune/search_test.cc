#include "engine/tune/search.h"

#include <gmock/gmock.h>

#include <functional>
#include <utility>

#include "solver/error.h"
#include "solver/random.h"

namespace numagrad {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::Not;

// A machine whose true step time is known, seen through noise of up to plus or minus `noise`.
class SimulatedMachine final : public TrialRunner {
 public:
  using Truth = std::function<double(const MachineSettings&, double now)>;

  SimulatedMachine(Truth truth, double noise, uint64_t seed = 1)
      : truth_(std::move(truth)), noise_(noise), key_(seed) {}

  double Now() override { return now_; }
  double TimeStep(const MachineSettings& settings, double seconds) override {
    now_ += seconds + kSetupSeconds;
    return truth_(settings, now_) * (1 + noise_ * (2 * key_.Uniform(trials_++) - 1));
  }

 private:
  static constexpr double kSetupSeconds = 0.25;
  Truth truth_;
  double noise_;
  RandomKey key_;
  double now_ = 0;
  uint64_t trials_ = 0;
};

MachineSettings Avx512Defaults() { return {.solver = {.isa = Isa::kAvx512}}; }

std::vector<Variation> XeonVariations(const MachineSettings& base = Avx512Defaults()) {
  return ListVariations(Topology::Synthetic("pack:2 l3:1 group:2 [numa] core:8 pu:2"), base);
}

std::vector<std::string> Labels(const std::vector<Variation>& variations) {
  std::vector<std::string> labels;
  for (const Variation& variation : variations) labels.push_back(variation.label);
  return labels;
}

std::string Winner(SimulatedMachine machine, double budget = 120) {
  const SearchResult result = SearchSettings(Avx512Defaults(), XeonVariations(), budget, machine);
  return result.ranking[result.chosen].label;
}

TEST(Variations, CoverEveryChoiceOnceOnAXeonWithSubNumaClusters) {
  EXPECT_THAT(Labels(XeonVariations()),
              ElementsAre("a domain for each socket", "8 domains", "16 domains", "1 domain", "SMT",
                          "16 threads", "1 core for input", "4 cores for input", "oneDNN's layer kernels",
                          "no huge pages", "no streaming stores", "streaming stores", "blocks of 1024",
                          "blocks of 16384", "avx2 kernels"));
}

TEST(Variations, LeaveAloneTheCountsThatTheUserGave) {
  MachineSettings base = Avx512Defaults();
  base.placement = {.domains = 2, .threads = 8};
  EXPECT_THAT(Labels(XeonVariations(base)),
              Not(Contains(::testing::ContainsRegex("domain|thread|SMT|input"))));
}

TEST(Variations, TryOneDnnsLayerKernelsUnlessSomeWereChosen) {
  using Library = KernelOptions::Library;
  MachineSettings settings;
  for (const Variation& variation : XeonVariations()) variation.apply(settings);
  EXPECT_EQ(settings.layer_kernels, Library::kOneDnn);
  EXPECT_THAT(Labels(XeonVariations({.layer_kernels = Library::kDirect})),
              Not(Contains(::testing::HasSubstr("layer"))));
}

TEST(Search, FindsAndCombinesRealGains) {
  const auto truth = [](const MachineSettings& s, double) {
    return (s.placement.smt ? 0.8 : 1) * (s.solver.block_size == 16384 ? 0.85 : 1) *
           (s.placement.huge_pages ? 1 : 1.2);
  };
  const std::string winner = Winner({truth, /*noise=*/0.01});
  EXPECT_EQ(winner, "blocks of 16384, SMT");
}

TEST(Search, KeepsTheDefaultWhenOnlyNoiseDiffers) {
  // Fifteen candidates at 0.25% each make 4 false gains in 100 searches, on average.
  int kept = 0;
  for (int seed = 0; seed < 100; ++seed) {
    kept += Winner({[](const MachineSettings&, double) { return 1.0; }, /*noise=*/0.3,
                    static_cast<uint64_t>(seed)}) == "default";
  }
  EXPECT_GE(kept, 93);
}

TEST(Search, KeepsTheDefaultOnAMachineThatSpeedsUpAsItRuns) {
  EXPECT_EQ(Winner({[](const MachineSettings&, double now) { return 2 - now / 120; }, /*noise=*/0}),
            "default");
}

TEST(Search, KeepsTheDefaultForAGainTooSmallToMatter) {
  EXPECT_EQ(
      Winner({[](const MachineSettings& s, double) { return s.placement.smt ? 0.99 : 1; }, /*noise=*/0}),
      "default");
}

TEST(Search, StaysWithinItsBudgetAndShowsWhatItDidNotReach) {
  SimulatedMachine machine([](const MachineSettings& s, double) { return s.placement.smt ? 0.5 : 1; },
                           /*noise=*/0);
  const SearchResult result =
      SearchSettings(Avx512Defaults(), XeonVariations(), /*budget_seconds=*/2, machine);
  EXPECT_LE(machine.Now(), 2);
  EXPECT_EQ(result.ranking.front().label, "SMT");
  EXPECT_EQ(result.ranking.back().trials, 0);
  EXPECT_FALSE(result.conclusive);
  EXPECT_EQ(result.ranking[result.chosen].label, "default") << "one trial is no proof";
}

TEST(Search, ReportsACandidateThatCannotRunAndGoesOn) {
  SimulatedMachine machine(
      [](const MachineSettings& s, double) {
        if (s.placement.domains == 16) throw InputError("16 replicas need 900 GiB");
        return s.placement.smt ? 0.5 : 1;
      },
      /*noise=*/0);
  const SearchResult result = SearchSettings(Avx512Defaults(), XeonVariations(), 120, machine);
  EXPECT_EQ(result.ranking[result.chosen].label, "SMT");
  EXPECT_THAT(result.ranking.back(), Field(&Standing::failure, HasSubstr("900 GiB")));
}

}  // namespace
}  // namespace numagrad
