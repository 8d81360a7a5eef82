#include "tests/config/config_testing.h"
#include "tests/support/files.h"

namespace numagrad::testing {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> Prototxts(const fs::path& folder, bool solvers) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    const bool solver = entry.path().filename().string().find("solver") != std::string::npos;
    if (entry.path().extension() == ".prototxt" && solver == solvers) files.push_back(entry.path());
  }
  return files;
}

TEST(Corpus, EveryPublishedNetLoadsInBothPhases) {
  SKIP_WITHOUT_SHARED_FILES();
  const auto nets = Prototxts(SharedDir() / "corpus", false);
  EXPECT_GE(nets.size(), 28);
  for (const fs::path& net : nets) {
    for (const Phase phase : {Phase::kTrain, Phase::kTest}) {
      Notices notices;
      EXPECT_EQ(RefusalOf([&] { LoadNet(net, {.phase = phase}, notices); }), "accepted");
    }
  }
}

TEST(Corpus, EveryCaffeSolverLoadsOrNamesItsAbsentNet) {
  SKIP_WITHOUT_SHARED_FILES();
  const fs::path before = fs::current_path();
  fs::current_path(SharedDir() / "corpus/caffe");
  for (const fs::path& solver : Prototxts(".", true)) {
    Notices notices;
    const bool absent = solver.stem() == "lenet_auto_solver";
    EXPECT_THAT(RefusalOf([&] { LoadRun({.solver_file = solver}, notices); }),
                HasSubstr(absent ? "lenet_auto_train.prototxt: cannot be read" : "accepted"));
  }
  fs::current_path(before);
}

TEST(Corpus, EveryGxmSolverLoadsWithEachNetInItsFolder) {
  SKIP_WITHOUT_SHARED_FILES();
  for (const fs::path& solver : Prototxts(SharedDir() / "corpus/gxm", true)) {
    for (const fs::path& net : Prototxts(solver.parent_path(), false)) {
      Notices notices;
      EXPECT_EQ(RefusalOf([&] { LoadRun({.solver_file = solver, .net_file = net}, notices); }), "accepted");
    }
  }
}

}  // namespace
}  // namespace numagrad::testing
