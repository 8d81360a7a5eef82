#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "engine/data/record.h"

namespace numagrad {

// Reads a Datum into `sample` and returns its label. Throws InputError.
int ParseDatum(std::span<const uint8_t> bytes, Sample& sample);

// `sample` is encoded, or has three axes in Caffe's order.
std::string SerializeDatum(const Sample& sample, int label);

// Reads a .binaryproto, or a .npy file as pycaffe keeps means, as floats of shape [C, H, W].
// Throws an InputError that names the file.
Sample ReadMeanFile(const std::filesystem::path& path);

// A .binaryproto's content. `mean` holds floats of shape [C, H, W].
std::string SerializeMean(const Sample& mean);

}  // namespace numagrad
