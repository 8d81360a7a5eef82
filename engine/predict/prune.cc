#include "engine/predict/prune.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "solver/error.h"

namespace numagrad {
namespace {

bool NeedsLabels(const LayerSpec& layer) { return IsLoss(layer) || layer.type == "Accuracy"; }

float LossWeight(const LayerSpec& layer) { return layer.loss_weights.empty() ? 1 : layer.loss_weights[0]; }

bool DependsOnWeights(const std::string& blob, NetSpec net) {
  if (!HasBlob(net, blob)) return false;
  KeepOnlyWhatLeadsTo({blob}, net);
  return std::any_of(net.layers.begin(), net.layers.end(), [](const LayerSpec& layer) {
    return layer.type == "Convolution" || layer.type == "InnerProduct";
  });
}

// A Euclidean loss is symmetric, so its target may come first.
const std::string& JudgedBottom(const LayerSpec& loss, const NetSpec& net) {
  const bool swapped = !DependsOnWeights(loss.bottoms[0], net) && DependsOnWeights(loss.bottoms[1], net);
  return loss.bottoms[swapped ? 1 : 0];
}

// Whether the net has a layer of its own that gives what `activation` would, under that name and as it is.
bool AlreadyGives(const NetSpec& net, const LayerSpec& activation) {
  const auto axis = [](const LayerSpec& layer) {
    const auto* options = std::get_if<AxisOptions>(&layer.options);
    return options != nullptr ? options->axis : 0;
  };
  const auto last = std::find_if(net.layers.rbegin(), net.layers.rend(), [&](const LayerSpec& layer) {
    return layer.tops == activation.tops || layer.tops == activation.bottoms;
  });
  return last != net.layers.rend() && last->tops == activation.tops && last->type == activation.type &&
         last->bottoms == activation.bottoms && axis(*last) == axis(activation);
}

// Appends the activation that a loss holds, if it holds one, and returns the prediction's name.
std::string AppendPrediction(const LayerSpec& loss, std::string name, NetSpec& net) {
  LayerSpec layer{.origin = loss.origin,
                  .bottoms = {loss.bottoms[0]},
                  .tops = {name},
                  .loss_weights = {0},
                  .propagate_down = {false}};
  if (loss.type == "SoftmaxWithLoss") {
    layer.type = "Softmax";
    layer.options = AxisOptions{std::get<LossOptions>(loss.options).axis};
  } else if (loss.type == "SigmoidCrossEntropyLoss") {
    layer.type = "Sigmoid";
  } else {
    return JudgedBottom(loss, net);
  }
  if (name != loss.bottoms[0] && AlreadyGives(net, layer)) return name;
  while (HasBlob(net, name)) name += '_';
  layer.name = loss.name;
  layer.tops = {name};
  net.layers.push_back(layer);
  return name;
}

// In the file's order. A layer that computes in place does not count as a reader.
std::vector<std::string> UnreadBlobs(const NetSpec& net) {
  std::set<std::string> taken;
  for (const LayerSpec& layer : net.layers) {
    for (const std::string& bottom : layer.bottoms) {
      if (std::find(layer.tops.begin(), layer.tops.end(), bottom) == layer.tops.end()) taken.insert(bottom);
    }
  }
  std::vector<std::string> unread;
  for (const LayerSpec& layer : net.layers) {
    for (const std::string& top : layer.tops) {
      if (!layer.bottoms.empty() && taken.insert(top).second) unread.push_back(top);
    }
  }
  return unread;
}

}  // namespace

bool IsLoss(const LayerSpec& layer) { return layer.type.ends_with("Loss") && !layer.bottoms.empty(); }

bool HasBlob(const NetSpec& net, const std::string& name) {
  return std::any_of(net.layers.begin(), net.layers.end(), [&](const LayerSpec& layer) {
    return std::find(layer.tops.begin(), layer.tops.end(), name) != layer.tops.end();
  });
}

std::vector<std::string> ReplaceLosses(NetSpec& net) {
  std::vector<LayerSpec> losses;
  for (const LayerSpec& layer : net.layers) {
    if (!IsLoss(layer) || (!losses.empty() && LossWeight(layer) < LossWeight(losses[0]))) continue;
    if (!losses.empty() && LossWeight(layer) > LossWeight(losses[0])) losses.clear();
    losses.push_back(layer);
  }
  std::erase_if(net.layers, NeedsLabels);
  if (losses.empty()) return UnreadBlobs(net);

  std::vector<std::string> predictions;
  for (const LayerSpec& loss : losses) {
    const std::string name =
        AppendPrediction(loss, losses.size() == 1 ? "prob" : loss.bottoms[0] + "_prob", net);
    if (std::find(predictions.begin(), predictions.end(), name) == predictions.end())
      predictions.push_back(name);
  }
  return predictions;
}

std::set<std::string> KeepOnlyWhatLeadsTo(const std::vector<std::string>& outputs, NetSpec& net) {
  std::multimap<std::string, const LayerSpec*> writers;
  for (const LayerSpec& layer : net.layers) {
    for (const std::string& top : layer.tops) writers.emplace(top, &layer);
  }
  for (const std::string& output : outputs) {
    if (writers.contains(output)) continue;
    throw InputError(
        fmt::format("{}: the net has no blob {:?} in inference. numagrad check --model lists its blobs.",
                    net.origin.file, output));
  }

  std::set<std::string> needed(outputs.begin(), outputs.end());
  for (std::vector<std::string> open = outputs; !open.empty();) {
    const auto [first, last] = writers.equal_range(open.back());
    open.pop_back();
    for (auto writer = first; writer != last; ++writer) {
      for (const std::string& bottom : writer->second->bottoms) {
        if (needed.insert(bottom).second) open.push_back(bottom);
      }
    }
  }
  std::erase_if(net.layers, [&](const LayerSpec& layer) {
    return std::none_of(layer.tops.begin(), layer.tops.end(),
                        [&](const std::string& top) { return needed.contains(top); });
  });
  return needed;
}

}  // namespace numagrad
