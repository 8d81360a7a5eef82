// Whatever is wrong, the trainer ends with status 1 or 2 and the cause.
#include "engine/data/caffe_formats.h"
#include "tests/checkpoint/training_folder.h"
#include "tests/data/data_files.h"

namespace numagrad::testing {
namespace {

constexpr char kIdxSource[] = R"(backend: IDX source: "images" label_source: "labels")";

class Failure : public ::testing::Test {
 protected:
  // Trains with the file empty, cut, flipped at byte `vital`, and replaced by another kind.
  void ExpectEachDamageNamed(const std::string& file, size_t vital, const Arguments& arguments = {}) {
    const std::string whole = ReadFile(folder_.dir() / file);
    ASSERT_THAT(folder_.Train(arguments), Succeeded());
    std::string flipped = whole;
    flipped.at(vital) ^= 0x10;
    const std::string name = *std::filesystem::path(file).begin();
    for (const std::string& content : {std::string(), whole.substr(0, whole.size() / 2), flipped,
                                       ReadFile(folder_.dir() / "solver.prototxt")}) {
      folder_.dir().Write(file, content);
      EXPECT_THAT(folder_.Train(arguments), FailedWith(2, HasSubstr(name))) << content.size() << " bytes";
    }
  }

  static Sample Pixels(int64_t side = TrainingFolder::kSide) {
    return ByteSample({1, side, side}, std::vector<uint8_t>(side * side, 7));
  }

  void UseLmdb(const std::vector<std::string>& records) {
    WriteLmdb(folder_.dir() / "records", records);
    folder_.Edit("net.prototxt", kIdxSource, R"(backend: LMDB source: "records")");
  }

  ProcessResult TrainUnder(const std::string& ulimit, const Arguments& arguments) {
    Arguments command = TrainingFolder::Command(arguments);
    command.insert(
        command.begin(),
        {"bash", "-c", "set -o pipefail; (ulimit " + ulimit + R"(; exec "$@") 2>&1 | cat >&2)", "bash"});
    return Process(command, folder_.dir().path()).Wait();
  }

  TrainingFolder folder_;
};

TEST_F(Failure, ASnapshotFolderThatCannotBeWrittenStopsTheRunAtItsStart) {
  EXPECT_THAT(folder_.Train({"snapshot_prefix=images/run", "max_iter=1000000000"}),
              FailedWith(2, HasSubstr("images: the snapshot folder cannot be created")));
  EXPECT_THAT(folder_.Train({"snapshot_prefix=/proc/run", "max_iter=1000000000"}),
              FailedWith(2, HasSubstr("cannot be written")));
  EXPECT_THAT(folder_.Train({"snapshot_prefix=new/größer/run"}), Succeeded());
}

// A limit on file size fails a write as a full disk does.
TEST_F(Failure, AFullDiskLeavesThePreviousSnapshotUsable) {
  ASSERT_THAT(folder_.Train({"max_iter=4"}), Succeeded());
  EXPECT_THAT(TrainUnder("-f 2", {"--snapshot=auto"}),
              FailedWith(1, HasSubstr("run_iter_10.safetensors: cannot be written: File too large")));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.dir() / "out"), {}), 2);
  EXPECT_THAT(folder_.Train({"--snapshot=auto"}), FailedWith(0, HasSubstr("at iteration 4")));
}

TEST_F(Failure, ADamagedSnapshotIsNamed) {
  ASSERT_THAT(folder_.Train({"snapshot_prefix=old", "max_iter=1"}), Succeeded());
  EXPECT_THAT(folder_.Train({"--snapshot=old_iter_1.caffemodel"}),
              FailedWith(2, HasSubstr("goes with --weights")));
  const size_t size = std::filesystem::file_size(folder_.dir() / "old_iter_1.safetensors");
  ExpectEachDamageNamed("old_iter_1.safetensors", size - 400, {"--snapshot=old_iter_1.safetensors"});
}

TEST_F(Failure, DamagedWeightsAreNamed) {
  ASSERT_THAT(folder_.Train({"snapshot_prefix=old", "max_iter=1"}), Succeeded());
  ExpectEachDamageNamed("old_iter_1.caffemodel", 100, {"--weights=old_iter_1.caffemodel"});
}

TEST_F(Failure, ADamagedMeanFileIsNamed) {
  folder_.dir().Write("mean.binaryproto", SerializeMean(FloatSample({1, 6, 6}, std::vector<float>(36, 1))));
  folder_.Edit("net.prototxt", "pad: 1", R"(mean_file: "mean.binaryproto")");
  ExpectEachDamageNamed("mean.binaryproto", 3);
}

TEST_F(Failure, ADamagedLmdbIsNamed) {
  UseLmdb(std::vector<std::string>(400, SerializeDatum(Pixels(), 1)));
  ExpectEachDamageNamed("records/data.mdb", 16);
}

TEST_F(Failure, ADamagedNpyFileIsNamed) {
  folder_.dir().Write("x.npy", NpyBytes({4, 1, 6, 6}, std::vector<float>(144, 1)));
  folder_.dir().Write("y.npy", NpyBytes({4}, {0, 1, 2, 0}));
  folder_.Edit("net.prototxt", kIdxSource, R"(backend: NPY source: "x.npy" label_source: "y.npy")");
  ExpectEachDamageNamed("x.npy", 12);
}

TEST_F(Failure, ADamagedImageIsNamed) {
  folder_.dir().Write("a.png", ImageBytes(PixelSample({1, 6, 6}, std::vector<uint8_t>(36, 9))));
  folder_.dir().Write("list", "a.png 1\n");
  folder_.Edit("net.prototxt", R"(type: "Data")", R"(type: "ImageData")");
  folder_.Edit("net.prototxt", std::string("data_param { ") + kIdxSource,
               R"(image_data_param { source: "list")");
  ExpectEachDamageNamed("a.png", 60);
}

TEST_F(Failure, ALabelOutOfRangeNamesItsRecord) {
  UseLmdb({SerializeDatum(Pixels(), 0), SerializeDatum(Pixels(), 0), SerializeDatum(Pixels(), 3)});
  EXPECT_THAT(folder_.Train(), FailedWith(2, AllOf(HasSubstr("label"), HasSubstr("00000002"))));
}

TEST_F(Failure, ARecordOfAnotherSizeIsNamed) {
  UseLmdb({SerializeDatum(Pixels(), 0), SerializeDatum(Pixels(3), 0)});
  EXPECT_THAT(folder_.Train(), FailedWith(2, HasSubstr("00000001")));
}

TEST_F(Failure, BadSettingsAreAllNamedWithFileAndLine) {
  folder_.dir().Write("solver.prototxt",
                      "net: 'net.prototxt' lr_policy: 'step'\nstepsize: 0\niter_size: 0\nbase_lr: "
                      "nan\nmomentum: 0,9\nmax_itr: 1");
  EXPECT_THAT(
      folder_.Train(),
      FailedWith(
          2,
          AllOf(HasSubstr("solver.prototxt:2: stepsize is 0"), HasSubstr("solver.prototxt:3: iter_size is 0"),
                HasSubstr("solver.prototxt:4: base_lr"), HasSubstr("solver.prototxt:5: momentum"),
                HasSubstr(R"(solver.prototxt:6: field "max_itr" is unknown; did you mean "max_iter")"))));
}

TEST_F(Failure, ADivergingRunNamesTheIterationAndKeepsItsGoodSnapshots) {
  ASSERT_THAT(folder_.Train({"snapshot=1"}), Succeeded());
  const std::string good = folder_.Snapshot(10);
  EXPECT_THAT(folder_.Train({"--snapshot", folder_.SnapshotPath(4), "base_lr=1e38"}),
              FailedWith(1, ::testing::ContainsRegex("teration [5-9]")));
  EXPECT_TRUE(folder_.Snapshot(10) == good);
}

TEST_F(Failure, FiniteWeightsThatGiveNoFiniteLossReplaceNoGoodSnapshot) {
  folder_.Edit("net.prototxt", "ReLU", "Bias");  // A dead ReLU would hide the overflow.
  ASSERT_THAT(folder_.Train({"snapshot=1"}), Succeeded());
  const std::string good = folder_.Snapshot(5);
  const Arguments diverging = {"--snapshot", folder_.SnapshotPath(4), "base_lr=1e30", "snapshot=1"};
  EXPECT_THAT(folder_.Train(diverging), FailedWith(1, AllOf(HasSubstr("The loss is NaN at iteration 5"),
                                                            ::testing::Not(HasSubstr("Saved")))));
  EXPECT_TRUE(folder_.Snapshot(5) == good);

  ASSERT_THAT(folder_.Train({"--snapshot", folder_.SnapshotPath(4), "base_lr=0.001", "snapshot=1"}),
              Succeeded());
  EXPECT_FALSE(folder_.Snapshot(5) == good);
}

TEST_F(Failure, ALastStepThatDivergesIsReportedAndDeletesNoSnapshot) {
  folder_.Edit("net.prototxt", "ReLU", "Bias");
  ASSERT_THAT(folder_.Train({"max_iter=4"}), Succeeded());
  EXPECT_THAT(folder_.Train({"--snapshot=auto", "base_lr=1e30", "max_iter=5", "snapshot_keep=1"}).err,
              HasSubstr("A test's loss is not finite"));
  EXPECT_TRUE(std::filesystem::exists(folder_.SnapshotPath(4)));
}

TEST_F(Failure, MetricsAreNotWrittenOverTheSolver) {
  EXPECT_THAT(folder_.Train({"--metrics", "solver.prototxt"}), FailedWith(2, HasSubstr("would be lost")));
  EXPECT_THAT(folder_.Train(), Succeeded());
}

TEST_F(Failure, ANetTooLargeForMemoryIsRefusedWithBothSizes) {
  folder_.Edit("net.prototxt", "num_output: 3", "num_output: 1000000000");
  EXPECT_THAT(folder_.Train(),
              FailedWith(2, ::testing::ContainsRegex("needs.*[0-9] [GT]i?B.*[0-9] [MGT]i?B")));
}

TEST_F(Failure, WhatIsPastALimitIsRefusedWithinEightGibibytes) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer reserves terabytes of address space";
#endif
  folder_.Edit("net.prototxt", "batch_size: 5", "batch_size: 2000000000");
  EXPECT_THAT(TrainUnder("-v 8388608", {}),
              FailedWith(2, HasSubstr("batch_size is 2000000000, but the limit is")));
  folder_.dir().Write("net.prototxt", "layer " + std::string(200'000, '{'));
  EXPECT_THAT(TrainUnder("-v 8388608", {}), FailedWith(2, HasSubstr("nested deeper than the limit")));
}

TEST(FilesAsSaved, GiveTheCleanFilesBits) {
  const TrainingFolder clean, saved;
  saved.Edit("solver.prototxt", "net:", "\xEF\xBB\xBF# größer\r\nsolver_mode: GPU\r\ndevice_id: 1\r\nnet:\t");
  saved.Edit("solver.prototxt", "0.02", "2.0E-2");
  saved.Edit("solver.prototxt", "Nesterov", "NESTEROV");
  saved.Edit("solver.prototxt", "multistep", "MultiStep");
  saved.Edit("net.prototxt", "xavier", "XAVIER");
  saved.Edit("net.prototxt", "\"images\"", "\"图像 1\"");
  std::filesystem::rename(saved.dir() / "images", saved.dir() / "图像 1");
  ASSERT_THAT(clean.Train(), Succeeded());
  EXPECT_THAT(saved.Train(), FailedWith(0, HasSubstr("trains on the CPU")));
  EXPECT_TRUE(saved.Snapshot(10) == clean.Snapshot(10));
}

}  // namespace
}  // namespace numagrad::testing
