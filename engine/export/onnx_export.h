#pragma once

#include <string>

#include "engine/net/param_table.h"
#include "engine/predict/deploy_net.h"
#include "solver/notices.h"

namespace numagrad {

// The content of an ONNX file that computes what a Predictor does, from samples of the cropped size: the mean
// and scale are part of the model. `params` has the weights of the net at its declared batch size. Throws an
// InputError that names each layer that cannot be exported.
std::string ExportOnnx(const DeployNet& net, ParamAccess& params, Notices& notices);

}  // namespace numagrad
