#include "engine/checkpoint/checkpointer.h"
#include "engine/checkpoint/signals.h"
#include "engine/cli/command.h"
#include "engine/cli/machine_flags.h"
#include "engine/cli/net_flags.h"
#include "engine/report/run_report.h"
#include "engine/training_loop.h"
#include "solver/names.h"

namespace numagrad {
namespace {

SignalEffect EffectNamed(const std::string& name) {
  return FindName<SignalEffect>(kSignalEffectNames, name).value_or(SignalEffect::kNone);
}

Interruption InterruptionFor(SignalEffect effect) {
  return {.save = effect != SignalEffect::kNone, .stop = effect == SignalEffect::kStop};
}

class TrainCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    const std::vector<std::string> effects(kSignalEffectNames.begin(), kSignalEffectNames.end());
    return kernels_.After(machine_.After(run_.Before({
        {"--weights", "FILE", "Start from these weights: a .caffemodel or a .safetensors snapshot",
         &start_.weights},
        {"--snapshot", "FILE|auto",
         "Resume from a .safetensors or .solverstate, or from the newest whole one", &start_.snapshot},
        {"--metrics", "FILE", "Write losses and test results as JSON Lines", &metrics_},
        {"--tensorboard", "DIR", "Write TensorBoard events", &tensorboard_},
        {"--sigint_effect", "EFFECT", "What SIGINT does; default: stop, which saves first", &sigint_effect_,
         false, effects},
        {"--sighup_effect", "EFFECT", "What SIGHUP does; default: snapshot", &sighup_effect_, false, effects},
        {"--gpu", "IDS", "Accepted for Caffe's scripts; the CPU is used", &gpu_},
    })));
  }

  void Run(Notices& notices) override {
    if (!gpu_.empty()) notices.Add("--gpu is ignored: numagrad runs on the CPU.");
    RunSpec run = LoadRun(run_.Request(notices), notices);
    Topology topology = Topology::Detect();
    const MachineSettings settings = machine_.Resolve(topology, &run, notices);
    const EngineOptions options{settings.solver, kernels_.Resolve(run.solver.precision != Precision::kFp32)};
    Checkpointer checkpointer(start_, run, notices);
    Teams teams(std::move(topology), settings.placement, notices);
    MLEngine engine(std::move(run), teams, options, notices);

    SignalWatch signals(EffectNamed(sigint_effect_), EffectNamed(sighup_effect_));
    checkpointer.Start(engine.run(), engine.state());
    const auto report = MakeRunReport({.metrics = metrics_, .tensorboard = tensorboard_}, notices);
    Train(engine, {.save = [&] { return checkpointer.Save(); },
                   .poll = [&] { return InterruptionFor(signals.Take()); },
                   .observers = {report.get()}});
  }

 private:
  RunFlags run_;
  MachineFlags machine_;
  KernelFlags kernels_;
  StartRequest start_;
  std::string metrics_, tensorboard_, gpu_;
  std::string sigint_effect_ = "stop", sighup_effect_ = "snapshot";
};

}  // namespace

std::unique_ptr<Command> MakeTrainCommand() { return std::make_unique<TrainCommand>(); }

}  // namespace numagrad
