#include <cmath>
#include <set>

#include "tests/data/data_fixture.h"

namespace numagrad::testing {
namespace {

class Transforming : public DataFixture {
 protected:
  void Store(const std::vector<Sample>& samples) {
    std::vector<std::string> values;
    values.reserve(samples.size());
    for (const Sample& sample : samples) values.push_back(SerializeDatum(sample, 0));
    Use(DataFormat::kLmdb, WriteLmdb(dir / "db", values));
  }

  void Crop(int64_t height, int64_t width, Transform::Crop crop = Transform::Crop::kCentre) {
    transform.crop_height = height;
    transform.crop_width = width;
    transform.crop = crop;
  }

  void MeanFile(const Shape& shape, const Floats& values) {
    transform.mean_file = dir.Write("mean", SerializeMean(FloatSample(shape, values)));
  }

  // What the first record becomes over many epochs.
  std::set<Floats> Outcomes() {
    const DataSet data = Open();
    std::set<Floats> seen;
    for (int64_t epoch = 0; epoch < 300; ++epoch) seen.insert(Load(data, epoch * data.size())[0]);
    return seen;
  }

  Transform& transform = options.transform;
};

TEST_F(Transforming, SubtractsEachChannelsMeanThenScales) {
  Store({ByteSample({2, 1, 2}, {10, 20, 30, 40})});
  transform.mean = {10, 20};
  transform.scale = {0.5};
  EXPECT_EQ(Epoch()[0], (Floats{0, 5, 5, 10}));
  transform.mean = {10};
  transform.scale = {1, 2};
  EXPECT_EQ(Epoch()[0], (Floats{0, 40, 10, 60}));
}

TEST_F(Transforming, CentreCropStartsAtHalfTheSlackRoundedDown) {
  Store({ByteSample({1, 4, 5}, CountingBytes(20))});
  Crop(1, 2);
  EXPECT_THAT(Outcomes(), ElementsAre(Floats{6, 7}));
}

TEST_F(Transforming, RandomCropReachesEveryOffsetOfThePaddedSample) {
  Store({ByteSample({1, 1, 2}, {5, 7})});
  transform.pad = 1;
  transform.mean = {1};
  Crop(1, 2, Transform::Crop::kRandom);
  EXPECT_THAT(Outcomes(), ElementsAre(Floats{-1, -1}, Floats{-1, 4}, Floats{4, 6}, Floats{6, -1}));
}

TEST_F(Transforming, MeanFileIsCroppedWithTheImageAndMirroringComesLast) {
  Store({ByteSample({2, 1, 3}, {11, 22, 33, 44, 55, 66})});
  MeanFile({2, 1, 3}, {10, 20, 30, 40, 50, 60});
  transform.mirror = true;
  Crop(1, 2, Transform::Crop::kRandom);
  EXPECT_THAT(Outcomes(),
              ElementsAre(Floats{1, 4, 2, 5}, Floats{2, 5, 1, 4}, Floats{2, 5, 3, 6}, Floats{3, 6, 2, 5}));
}

TEST_F(Transforming, PaddingTakesTheAverageOfANumpyMeanFile) {
  Store({ByteSample({1, 1, 2}, {5, 9})});
  transform.mean_file = dir.Write("mean.npy", NpyBytes({1, 1, 2}, {1, 3}));
  transform.pad = 1;
  Crop(1, 4);
  EXPECT_EQ(Epoch()[0], (Floats{-2, 4, 6, -2}));
}

TEST_F(Transforming, RecordsMayDifferInSizeWhenCroppedWithoutAMeanFile) {
  Store({ByteSample({1, 1, 1}, {5}), ByteSample({1, 3, 3}, CountingBytes(9))});
  Crop(1, 1);
  EXPECT_EQ(Epoch()[0], (Floats{5, 4}));
  MeanFile({1, 1, 1}, {0});
  EXPECT_THAT(ProblemInEpoch(), AllOf(HasSubstr("record 1"), HasSubstr("its shape is [1, 3, 3]")));
}

TEST_F(Transforming, ResizesBilinearlyBetweenPixelCentres) {
  Store({ByteSample({2, 1, 2}, {0, 100, 40, 0})});
  transform.resize_height = 1;
  transform.resize_width = 4;
  EXPECT_EQ(Epoch()[0], (Floats{0, 40, 25, 30, 75, 10, 100, 0}));
}

TEST_F(Transforming, ShorterSideKeepsTheAspectAndIsBicubic) {
  Store({ByteSample({1, 2, 8}, {0, 0, 0, 160, 160, 0, 0, 0, 0, 0, 0, 160, 160, 0, 0, 0})});
  transform.shorter_side = 1;
  // Halfway between pixels the weights are -3/32, 19/32, 19/32 and -3/32; below zero is clipped.
  EXPECT_EQ(Epoch()[0], (Floats{0, 80, 80, 0}));
  EXPECT_EQ(Open().shapes()[0], (Shape{1, 1, 4}));
}

TEST_F(Transforming, RandomResizedCropsCoverTheAskedShareOfTheArea) {
  // One channel holds the column and the other the row, so a result's corners tell its region.
  constexpr int kSide = 100;
  Sample ramps = ByteSample({2, kSide, kSide}, {});
  for (int i = 0; i < 2 * kSide * kSide; ++i)
    ramps.bytes.push_back(i < kSide * kSide ? i % kSide : i / kSide % kSide);
  Store({ramps});
  Crop(kSide, kSide, Transform::Crop::kRandomResized);
  transform.min_area = 0.25;
  transform.max_area = 0.5;
  std::set<float> areas, aspects;
  for (const Floats& out : Outcomes()) {
    const float width = out[out.size() - 2] - out[0] + 1, height = out.back() - out[1] + 1;
    areas.insert(width * height / (kSide * kSide));
    aspects.insert(width / height);
  }
  // Sides are whole pixels, about 2% of their length.
  EXPECT_NEAR(*areas.begin(), 0.25, 0.02);
  EXPECT_NEAR(*areas.rbegin(), 0.5, 0.02);
  EXPECT_NEAR(*aspects.begin(), 0.75, 0.04);
  EXPECT_NEAR(*aspects.rbegin(), 4.0 / 3, 0.04);
}

TEST_F(Transforming, ShapesNeedNoFiles) {
  Use(DataFormat::kImageList, "absent.txt");
  options.channels = 1;
  transform.mean_file = "absent.binaryproto";
  transform.resize_height = transform.resize_width = 40;
  EXPECT_THAT(TopShapes(options, 2, {3, 9, 9}), ElementsAre(Shape{1, 40, 40}, Shape{}));
  Crop(32, 32);
  EXPECT_THAT(TopShapes(options, 1, {3, 9, 9}), ElementsAre(Shape{1, 32, 32}));
}

TEST_F(Transforming, SaysWhatDoesNotFit) {
  const auto problem = [&](const Shape& stored) { return ProblemOf([&] { TopShapes(options, 2, stored); }); };
  Crop(5, 5);
  EXPECT_THAT(problem({1, 4, 9}),
              StartsWith("net.prototxt:7: a crop of 5x5 does not fit in a sample of 4x9"));
  EXPECT_THAT(problem({100}), HasSubstr("need samples of [channels, height, width], not [100]"));
  transform.mean = {1, 2, 3};
  EXPECT_THAT(problem({1, 9, 9}), HasSubstr("3 mean values for samples of shape [1, 9, 9]"));
  transform.pad = 2'000'000'000;
  EXPECT_THAT(problem({3, 9, 9}), HasSubstr("the limit is"));
}

TEST_F(Transforming, RefusesSamplesOfAnotherShapeThanTheNetDeclares) {
  Store({ByteSample({1, 1, 2}, {1, 2})});
  options.stored = Shape{3, 1, 2};
  EXPECT_THAT(ProblemAtOpen(), HasSubstr("its shape is [1, 1, 2], but the net declares [3, 1, 2]"));
}

TEST_F(Transforming, SaysWhatIsWrongWithAMeanFile) {
  Store({ByteSample({1, 1, 2}, {1, 2})});
  const std::string whole = SerializeMean(FloatSample({1, 1, 2}, {1, 2}));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "the file is empty"},
      {whole.substr(0, whole.size() - 1), "not a whole mean file"},
      {FlipBit(whole, 26), "it is damaged: its shape [1, 5, 1, 2] needs 10 values"},
      {ImageBytes(PixelSample({1, 1, 2}, {1, 2})), "this is a PNG image"},
      {SerializeMean(FloatSample({1, 1, 2}, {1, NAN})), "not finite"},
      {SerializeMean(FloatSample({1, 2, 1}, {1, 2})),
       "the mean has shape [1, 2, 1], but the samples have [1, 1, 2]"},
  };
  for (const auto& [content, cause] : cases) {
    transform.mean_file = dir.Write("mean", content);
    EXPECT_THAT(ProblemAtOpen(), AllOf(HasSubstr("mean: "), HasSubstr(cause)));
  }
}

}  // namespace
}  // namespace numagrad::testing
