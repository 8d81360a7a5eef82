#include <fmt/format.h>

#include <algorithm>

#include "engine/data/caffe_formats.h"
#include "engine/data/lmdb_writer.h"
#include "tests/data/data_fixture.h"
#include "tests/support/process.h"

namespace numagrad::testing {
namespace {

class ConvertCommand : public DataFixture {
 protected:
  ConvertCommand() {
    dir.Write("set/cat/a.png", ImageBytes(PixelSample({3, 1, 2}, {1, 2, 3, 4, 5, 6})));
    dir.Write("set/dog/b.png", ImageBytes(PixelSample({1, 1, 2}, {11, 20})));
    Use(DataFormat::kLmdb, dir / "db");
  }

  ProcessResult Convert(std::vector<std::string> arguments, int status = 0) {
    arguments.insert(arguments.begin(), "convert");
    ProcessResult result = RunNumagrad(arguments, dir.path());
    EXPECT_EQ(result.status, status) << result.err;
    return result;
  }

  const Floats pixels = {1, 2, 3, 4, 5, 6, 11, 11, 11, 20, 20, 20};
};

TEST_F(ConvertCommand, MakesADatabaseAndItsMeanFromClassFolders) {
  EXPECT_THAT(Convert({"set", "db", "--mean-file", "mean"}).out,
              AllOf(HasSubstr("label 1: dog"), HasSubstr("2 records of [3, 1, 2]"),
                    HasSubstr("mean_value: 9 mean_value: 9.5 mean_value: 10")));
  EXPECT_THAT(Epoch(), ElementsAre(pixels, Floats{0, 1}));
  EXPECT_THAT(Open().Describe(1), HasSubstr("00000001_dog/b.png"));
  EXPECT_THAT(ReadMeanFile(dir / "mean").floats, ElementsAre(6, 12, 6.5, 12.5, 7, 13));

  Convert({"db", "--mean-file", "again"});
  EXPECT_EQ(ReadFile(dir / "again"), ReadFile(dir / "mean"));
  Convert({"db", "as_in_caffe.binaryproto"});
  EXPECT_EQ(ReadFile(dir / "as_in_caffe.binaryproto"), ReadFile(dir / "mean"));
}

TEST_F(ConvertCommand, EncodedRecordsHoldTheSamePixelsEvenAfterAGreyFirstImage) {
  dir.Write("list.txt", "dog/b.png 1\ncat/a.png 0\n");
  Convert({"list.txt", "db", "--root", "set", "--encoded"});
  EXPECT_EQ(Epoch()[0], (Floats{11, 11, 11, 20, 20, 20, 1, 2, 3, 4, 5, 6}));
  EXPECT_THAT(ReadFile(dir / "db/data.mdb"), HasSubstr(ReadFile(dir / "set/cat/a.png")));
}

TEST_F(ConvertCommand, ADatabasesGreyImagesBecomeColourAsInTraining) {
  LmdbWriter writer(dir / "mixed");
  for (const std::string name : {"set/cat/a.png", "set/dog/b.png"}) {
    const std::string file = ReadFile(dir / name);
    writer.Append(name,
                  SerializeDatum({.form = Sample::Form::kEncoded, .bytes = {file.begin(), file.end()}}, 0));
  }
  writer.Finish();
  Convert({"mixed", "db"});
  EXPECT_EQ(Epoch()[0], pixels);
  EXPECT_THAT(Convert({"db", "grey", "--gray"}, 2).err, HasSubstr("cannot be made grey"));
}

TEST_F(ConvertCommand, ResizesWithCaffesSingleDashFlags) {
  dir.Write("list.txt", "set/dog/b.png 4\n");
  Convert({"-gray", "-resize_height=1", "-resize_width", "1", "list.txt", "db"});
  EXPECT_THAT(Epoch(), ElementsAre(Floats{16}, Floats{4}));
}

TEST_F(ConvertCommand, ShufflesAlikeOnAnyThreadCount) {
  std::string list;
  for (int i = 0; i < 50; ++i) list += fmt::format("set/dog/b.png {}\n", i);
  dir.Write("list.txt", list);
  Convert({"list.txt", "db", "--shuffle", "--threads", "3"});
  Convert({"list.txt", "alone", "--shuffle", "--threads", "1"});
  Floats labels = Epoch()[1];
  options.source = dir / "alone";
  EXPECT_EQ(Epoch()[1], labels);
  EXPECT_FALSE(std::is_sorted(labels.begin(), labels.end()));
  std::sort(labels.begin(), labels.end());
  for (int i = 0; i < 50; ++i) EXPECT_EQ(labels[i], i);
}

TEST_F(ConvertCommand, NamesABadImageAndLeavesNothingBehind) {
  dir.Write("set/dog/c.png", ImageBytes(PixelSample({1, 1, 1}, {0})));
  EXPECT_THAT(Convert({"set", "db", "--mean-file", "mean"}, 2).err,
              AllOf(HasSubstr("dog/c.png"), HasSubstr("Give --resize_height")));
  dir.Write("set/dog/c.png", "\x89PNG");
  EXPECT_THAT(Convert({"set", "db"}, 2).err, AllOf(HasSubstr("dog/c.png"), HasSubstr("cut short")));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dir.path()), {}), 1);
}

}  // namespace
}  // namespace numagrad::testing
