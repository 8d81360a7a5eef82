#include "engine/cli/command.h"
#include "engine/cli/machine_flags.h"
#include "engine/cli/net_flags.h"
#include "engine/training_loop.h"

namespace numagrad {
namespace {

class TrainCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    return kernels_.After(machine_.After(run_.Before({
        {"--gpu", "IDS", "Accepted for Caffe's scripts; the CPU is used", &gpu_},
    })));
  }

  void Run(Notices& notices) override {
    if (!gpu_.empty()) notices.Add("--gpu is ignored: numagrad runs on the CPU.");
    RunSpec run = LoadRun(run_.Request(notices), notices);
    Topology topology = Topology::Detect();
    const MachineSettings settings = machine_.Resolve(topology, &run, notices);
    const EngineOptions options{settings.solver, kernels_.Resolve(run.solver.precision != Precision::kFp32)};
    Teams teams(std::move(topology), settings.placement, notices);
    MLEngine engine(std::move(run), teams, options, notices);
    Train(engine, {});
  }

 private:
  RunFlags run_;
  MachineFlags machine_;
  KernelFlags kernels_;
  std::string gpu_;
};

}  // namespace

std::unique_ptr<Command> MakeTrainCommand() { return std::make_unique<TrainCommand>(); }

}  // namespace numagrad
