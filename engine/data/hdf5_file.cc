#include "engine/data/hdf5_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <hdf5.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <mutex>
#include <utility>

#include "engine/data/child_process.h"
#include "engine/data/data_file.h"
#include "engine/data/record.h"
#include "solver/error.h"

namespace numagrad {
namespace {

// A compressed chunk that does not fit in the cache is unpacked again for each of its samples.
constexpr size_t kChunkCacheBytes = size_t{64} << 20;
constexpr size_t kChunkCacheSlots = 10'007;

// The library's state is the whole process's, and not every build of it has a lock of its own.
std::unique_lock<std::mutex> LockHdf5() {
  static std::mutex mutex;
  std::unique_lock lock(mutex);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // Else it prints its errors. The setting is per thread.
  return lock;
}

template <typename Result>
Result CheckedHdf5(Result result) {
  if (result >= 0) return result;
  std::string cause = "no cause given";
  const auto keep_innermost = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &cause);
  const bool cut = cause.starts_with("truncated");
  throw InputError(
      fmt::format("the HDF5 file is {}: {}.", cut ? "cut short" : "damaged or unreadable", cause));
}

}  // namespace

class Hdf5Id {
 public:
  explicit Hdf5Id(hid_t id) : id_(CheckedHdf5(id)) {}
  Hdf5Id(Hdf5Id&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  ~Hdf5Id() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  hid_t get() const { return id_; }

 private:
  hid_t id_;
};

namespace {

Hdf5Id OpenHdf5ForReading(const std::filesystem::path& path) {
  const Hdf5Id access(H5Pcreate(H5P_FILE_ACCESS));
  CheckedHdf5(H5Pset_cache(access.get(), 0, kChunkCacheSlots, kChunkCacheBytes, 0.75));
#if H5_VERSION_GE(1, 10, 7) && !(H5_VERS_MINOR == 12 && H5_VERS_RELEASE == 0)
  CheckedHdf5(H5Pset_file_locking(access.get(), false, true));  // Cluster file systems often have no locks.
#endif
  return Hdf5Id(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access.get()));
}

std::vector<std::string> Hdf5Members(hid_t file) {
  std::vector<std::string> names;
  const auto append = [](hid_t, const char* name, const H5L_info_t*, void* list) -> herr_t {
    auto& found = *static_cast<std::vector<std::string>*>(list);
    found.emplace_back(name);
    return found.size() < 20 ? 0 : 1;
  };
  CheckedHdf5(H5Literate(file, H5_INDEX_NAME, H5_ITER_INC, nullptr, append, &names));
  return names;
}

Hdf5Id OpenHdf5DataSet(hid_t file, const std::string& name) {
  if (H5Lexists(file, name.c_str(), H5P_DEFAULT) <= 0) {
    throw InputError(fmt::format("it has no data set {:?}. Name the tops after what it has: {:?}.", name,
                                 fmt::format("{}", fmt::join(Hdf5Members(file), ", "))));
  }
  Hdf5Id data_set(H5Dopen2(file, name.c_str(), H5P_DEFAULT));
  const Hdf5Id type(H5Dget_type(data_set.get()));
  const H5T_class_t kind = H5Tget_class(type.get());
  if (kind != H5T_INTEGER && kind != H5T_FLOAT) {
    throw InputError(fmt::format("data set {:?} holds neither integers nor floats.", name));
  }
  const size_t bytes = H5Tget_size(type.get());
  if (!std::has_single_bit(bytes) || bytes > 16 ||
      H5Tget_precision(type.get()) + H5Tget_offset(type.get()) > 8 * bytes) {
    throw InputError(fmt::format("data set {:?} is damaged: its numbers have an impossible size.", name));
  }
  return data_set;
}

// Empty unless the data set is stored in chunks.
std::vector<hsize_t> ChunkShape(hid_t data_set, size_t rank) {
  const Hdf5Id creation(H5Dget_create_plist(data_set));
  if (H5Pget_layout(creation.get()) != H5D_CHUNKED) return {};
  std::vector<hsize_t> chunk(rank);
  CheckedHdf5(H5Pget_chunk(creation.get(), static_cast<int>(rank), chunk.data()));
  for (hsize_t& size : chunk) size = std::max<hsize_t>(size, 1);
  return chunk;
}

// The library would read what is missing as zeros.
bool IsWhollyStored(hid_t data_set, hid_t space, const std::vector<hsize_t>& dims) {
  const Hdf5Id creation(H5Dget_create_plist(data_set));
  if (H5Pget_layout(creation.get()) == H5D_VIRTUAL) return true;
  const std::vector<hsize_t> chunk = ChunkShape(data_set, dims.size());
  if (chunk.empty()) {
    const Hdf5Id type(H5Dget_type(data_set));
    const auto values = static_cast<hsize_t>(CheckedHdf5(H5Sget_simple_extent_npoints(space)));
    return H5Dget_storage_size(data_set) == values * H5Tget_size(type.get());
  }
  hsize_t needed = 1;
  for (size_t i = 0; i < dims.size(); ++i) needed *= (dims[i] + chunk[i] - 1) / chunk[i];
  hsize_t stored = 0;
  CheckedHdf5(H5Dget_num_chunks(data_set, space, &stored));
  return stored == needed;
}

Shape Hdf5Shape(hid_t data_set, const std::string& name) {
  const Hdf5Id space(H5Dget_space(data_set));
  std::vector<hsize_t> dims(CheckedHdf5(H5Sget_simple_extent_ndims(space.get())));
  std::vector<hsize_t> limits(dims.size());
  CheckedHdf5(H5Sget_simple_extent_dims(space.get(), dims.data(), limits.data()));
  if (dims.empty() || dims[0] > hsize_t{1} << 40) {
    throw InputError(fmt::format("data set {:?} has no first axis that counts samples.", name));
  }
  CheckSampleShape(Shape(dims.begin() + 1, dims.end()));
  const auto within_limits = [&](const std::vector<hsize_t>& sizes) {
    return std::equal(sizes.begin(), sizes.end(), limits.begin(), std::less_equal());
  };
  const std::vector<hsize_t> chunk = ChunkShape(data_set, dims.size());
  if (dims[0] > 0 &&
      !(within_limits(dims) && within_limits(chunk) && IsWhollyStored(data_set, space.get(), dims))) {
    throw InputError(
        fmt::format("data set {:?} is damaged, or was not written to its end: it does not hold {}.", name,
                    SampleShapeText({dims.begin(), dims.end()})));
  }
  return {dims.begin(), dims.end()};
}

void ReadHdf5Row(hid_t data_set, const Shape& shape, int64_t row, std::vector<float>& values) {
  values.resize(Count(std::span(shape).subspan(1)));
  std::vector<hsize_t> start(shape.size(), 0);
  std::vector<hsize_t> count(shape.begin(), shape.end());
  start[0] = static_cast<hsize_t>(row);
  count[0] = 1;
  const Hdf5Id in(H5Dget_space(data_set));
  const Hdf5Id out(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr));
  CheckedHdf5(H5Sselect_hyperslab(in.get(), H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
  CheckedHdf5(H5Dread(data_set, H5T_NATIVE_FLOAT, out.get(), in.get(), H5P_DEFAULT, values.data()));
}

}  // namespace

struct Hdf5File::Handles {
  Hdf5Id file;
  std::vector<Hdf5Id> data_sets;
};

bool Hdf5File::HasSignature(const std::filesystem::path& path) {
  // It lies at 0, or after a user block of 512 bytes times a power of two, as in MATLAB's files.
  constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";
  const DataFile file(path);
  for (uint64_t at = 0; at + kSignature.size() <= file.size(); at = std::max<uint64_t>(512, 2 * at)) {
    if (file.ReadText(at, kSignature.size()) == kSignature) return true;
  }
  return false;
}

void Hdf5File::Rehearse(const std::filesystem::path& path, std::span<const std::string> names,
                        bool every_chunk) {
  if (!HasSignature(path)) throw InputError(WrongKindOfData(DataFile(path), "an HDF5 file"));
  const auto lock =
      LockHdf5();  // The child must not inherit the library in the middle of another thread's call.
  const bool survived = RunInChildProcess([&] {
    const Hdf5Id file = OpenHdf5ForReading(path);
    std::vector<float> values;
    for (const std::string& name : names) {
      const Hdf5Id data_set = OpenHdf5DataSet(file.get(), name);
      const Shape shape = Hdf5Shape(data_set.get(), name);
      const std::vector<hsize_t> chunk = ChunkShape(data_set.get(), shape.size());
      const int64_t step = every_chunk && !chunk.empty() ? static_cast<int64_t>(chunk[0]) : shape[0];
      for (int64_t row = 0; row < shape[0]; row += step) ReadHdf5Row(data_set.get(), shape, row, values);
    }
  });
  if (!survived) throw InputError("the HDF5 file is damaged: the HDF5 library crashes or hangs on it.");
}

Hdf5File::Hdf5File(const std::filesystem::path& path, std::span<const std::string> names) {
  const auto lock = LockHdf5();
  Handles handles{OpenHdf5ForReading(path), {}};
  for (const std::string& name : names) {
    handles.data_sets.push_back(OpenHdf5DataSet(handles.file.get(), name));
    shapes_.push_back(Hdf5Shape(handles.data_sets.back().get(), name));
  }
  handles_ = std::make_unique<Handles>(std::move(handles));
}

Hdf5File::~Hdf5File() {
  const auto lock = LockHdf5();
  handles_.reset();
}

void Hdf5File::Read(size_t data_set, int64_t row, std::vector<float>& values) const {
  const auto lock = LockHdf5();
  ReadHdf5Row(handles_->data_sets[data_set].get(), shapes_[data_set], row, values);
}

}  // namespace numagrad
