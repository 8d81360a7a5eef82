// A net for one phase, as plain data. Nothing here says which dialect its file used.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/config/data_spec.h"
#include "engine/config/origin.h"
#include "engine/config/shape.h"

namespace numagrad {

enum class Phase { kTrain, kTest };

// Height, then width.
using Extent = std::array<int64_t, 2>;

struct Filler {
  enum class Type {
    kConstant,
    kUniform,
    kGaussian,
    kXavier,
    kMsra,
    kPositiveUnitball,
    kBilinear,
    kUniformInteger,  // Whole numbers in [min, max).
  };
  enum class Fan { kIn, kOut, kAverage };

  Type type = Type::kConstant;
  float value = 0, min = 0, max = 1, mean = 0, std = 1;
  int64_t sparse = -1;
  Fan fan = Fan::kIn;
  int64_t fan_out_divisor = 1;
};

struct NoOptions {};

// The caller supplies the tops. A shape a top.
struct InputOptions {
  std::vector<Shape> shapes;
};

// A shape and a filler a top.
struct DummyDataOptions {
  std::vector<Shape> shapes;
  std::vector<Filler> fillers;
};

struct ConvolutionOptions {
  int64_t outputs = 0, groups = 1;
  Extent kernel{}, stride{1, 1}, pad{}, dilation{1, 1};
  bool bias = true;
  Filler weight_filler, bias_filler;
};

struct InnerProductOptions {
  int64_t outputs = 0;
  int axis = 1;
  bool bias = true;
  bool transpose = false;
  Filler weight_filler, bias_filler;
};

struct PoolingOptions {
  enum class Method { kMax, kAverage };
  enum class Rounding {
    kUp,
    kDown,
    kDownIfPossible,  // Down, unless that leaves a blob of the net empty: then all such layers round up.
    kWholeStrides,    // The output is the input divided by the stride, rounded down.
  };

  Method method = Method::kMax;
  Extent kernel{}, stride{1, 1}, pad{};
  bool global = false;
  Rounding rounding = Rounding::kUp;
};

struct ReluOptions {
  float negative_slope = 0;
};

struct PReluOptions {
  bool channel_shared = false;
  Filler filler{.value = 0.25f};
};

struct LrnOptions {
  int64_t size = 5;
  float alpha = 1, beta = 0.75f, k = 1;
  bool within_channel = false;
};

struct DropoutOptions {
  float ratio = 0.5f;
};

struct BatchNormOptions {
  bool use_global_stats = false;  // With the phase's default applied.
  bool per_domain = false;        // Each domain normalizes by its own samples.
  float moving_average_fraction = 0.999f;
  float eps = 1e-5f;  // For the statistics that this phase uses.
  // Intel Caffe's: each run of this many samples has its own statistics. 0 is the whole batch.
  int64_t stats_batch_size = 0;
};

// Scale, and Bias, which has only `bias_filler`. A second bottom takes the place of the first parameter.
struct ScaleOptions {
  int axis = 1, num_axes = 1;
  bool bias = false;
  Filler filler{.value = 1}, bias_filler;
};

struct EltwiseOptions {
  enum class Operation { kProduct, kSum, kMax };

  Operation operation = Operation::kSum;
  std::vector<float> coefficients;  // None, or one a bottom.
};

// Concat and Softmax.
struct AxisOptions {
  int axis = 1;
};

struct SliceOptions {
  int axis = 1;
  std::vector<int64_t> points;
};

struct FlattenOptions {
  int axis = 1, end_axis = -1;
};

struct ReshapeOptions {
  Shape shape;  // 0 copies the bottom's dimension; -1 takes what is left.
  int axis = 0, num_axes = -1;
};

// SoftmaxWithLoss and SigmoidCrossEntropyLoss, each with its own default applied.
struct LossOptions {
  enum class Normalization { kFull, kValid, kBatchSize, kNone };

  int axis = 1;
  std::optional<int> ignore_label;
  Normalization normalization = Normalization::kValid;
};

struct AccuracyOptions {
  int64_t top_k = 1;
  int axis = 1;
  std::optional<int> ignore_label;
};

using LayerOptions = std::variant<NoOptions, DataOptions, InputOptions, DummyDataOptions, ConvolutionOptions,
                                  InnerProductOptions, PoolingOptions, ReluOptions, PReluOptions, LrnOptions,
                                  DropoutOptions, BatchNormOptions, ScaleOptions, EltwiseOptions, AxisOptions,
                                  SliceOptions, FlattenOptions, ReshapeOptions, LossOptions, AccuracyOptions>;

struct ParamSpec {
  std::string name;  // Blobs with the same name are one tensor.
  float lr_mult = 1, decay_mult = 1;
  bool share_by_count = false;                             // Sharing needs equal counts, not equal shapes.
  bool states_lr_mult = false, states_decay_mult = false;  // Even as 1.
};

struct LayerSpec {
  std::string name;
  std::string type;  // Caffe's spelling. Every layer that reads files is "Data".
  Origin origin;
  std::vector<std::string> bottoms, tops;
  std::vector<float> loss_weights;   // One a top.
  std::vector<bool> propagate_down;  // One a bottom.
  std::vector<ParamSpec> params;     // By position; a missing entry has the defaults.
  LayerOptions options;
};

struct NetSpec {
  std::string name;
  Origin origin;
  Phase phase = Phase::kTrain;
  std::vector<LayerSpec> layers;  // In the file's order.
  bool asks_for_bf16 = false;
};

}  // namespace numagrad
