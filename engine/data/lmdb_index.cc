#include "engine/data/lmdb_index.h"

#include <fmt/format.h>

#include <bit>
#include <cstring>
#include <string_view>

#include "solver/error.h"

namespace numagrad {
namespace {

// LMDB's data format 1, as 64-bit little-endian machines write it.
struct PageHeader {
  uint64_t number;
  uint16_t unused, flags;
  uint16_t slots_end, nodes_start;  // A 16-bit offset for each node follows the header, up to `slots_end`.
};

struct NodeHeader {
  uint32_t low;   // A leaf's value size, or the low bits of a branch's child.
  uint16_t high;  // A leaf's flags, or the high bits of the child.
  uint16_t key_bytes;
};

struct TreeHeader {
  uint32_t page_bytes;  // In the tree of free pages only.
  uint16_t flags, depth;
  uint64_t branch_pages, leaf_pages, overflow_pages, entries, root;
};

// Pages 0 and 1 each hold one. Commits take turns to overwrite them.
struct MetaPage {
  PageHeader header;
  uint32_t magic, version;
  uint64_t address, map_bytes;
  TreeHeader free, main;
  uint64_t last_page, commit;
};

constexpr uint32_t kLmdbMagic = 0xbeefc0de;
constexpr uint16_t kBranchPage = 1, kLeafPage = 2;
constexpr uint16_t kValueInOverflowPages = 1;
constexpr uint16_t kTreeHasDuplicates = 4, kValueIsTree = 2;
constexpr int kMaxTreeDepth = 32;

[[noreturn]] void ThrowDamagedPage(uint64_t page, std::string_view what) {
  throw InputError(fmt::format("the database is damaged: page {} {}.", page, what));
}

MetaPage ReadMetaPage(const DataFile& file, uint64_t offset) {
  MetaPage meta{};
  file.Read(offset, {reinterpret_cast<uint8_t*>(&meta), sizeof(meta)});
  return meta;
}

MetaPage NewestMetaPage(const DataFile& file) {
  const std::string head = file.Head(sizeof(PageHeader) + sizeof(kLmdbMagic));
  if (!head.ends_with("\xde\xc0\xef\xbe")) throw InputError(WrongKindOfData(file, "an LMDB file"));
  const MetaPage first = ReadMetaPage(file, 0);
  if (first.version != 1) {
    throw InputError(fmt::format("its LMDB format version is {}; only 1 can be read.", first.version));
  }
  const uint32_t page_bytes = first.free.page_bytes;
  if (!std::has_single_bit(page_bytes) || page_bytes < 256 || page_bytes > 65536) {
    ThrowDamagedPage(0, "gives an impossible page size");
  }
  const MetaPage second = ReadMetaPage(file, page_bytes);
  if (second.magic != kLmdbMagic || second.free.page_bytes != page_bytes) {
    ThrowDamagedPage(1, "is not a header");
  }
  const MetaPage& newer = second.commit > first.commit ? second : first;
  const MetaPage& older = second.commit > first.commit ? first : second;
  // Else a flipped bit could bring back the commit before the last, which is whole but has fewer records.
  if (newer.commit - older.commit > 1 || newer.last_page < older.last_page) {
    ThrowDamagedPage(1, "disagrees with page 0 on the last commit");
  }
  return newer;
}

class TreeWalk {
 public:
  TreeWalk(const DataFile& file, const MetaPage& meta)
      : file_(file), meta_(meta), page_bytes_(meta.free.page_bytes), seen_(file.size() / page_bytes_) {}

  // Appends the entries below a page that is `height` levels above the leaves.
  void Visit(uint64_t number, int height, std::vector<LmdbEntry>& entries) {
    const Page page = ReadPage(number);
    const auto header = page.At<PageHeader>(0);
    if (header.number != number || (header.flags & 0xf) != (height == 0 ? kLeafPage : kBranchPage) ||
        header.slots_end > header.nodes_start) {
      ThrowDamagedPage(number, "has a bad header");
    }
    for (size_t slot = sizeof(PageHeader); slot < header.slots_end; slot += sizeof(uint16_t)) {
      const auto offset = page.At<uint16_t>(slot);
      if (offset < header.nodes_start) ThrowDamagedPage(number, "has a bad offset");
      const auto node = page.At<NodeHeader>(offset);
      if (height == 0) {
        entries.push_back(LeafEntry(page, offset, node));
      } else {
        Visit(node.low | uint64_t{node.high} << 32, height - 1, entries);
      }
    }
  }

 private:
  struct Page {
    uint64_t number;
    std::vector<uint8_t> bytes;

    void Check(size_t offset, size_t size) const {
      if (offset + size > bytes.size()) ThrowDamagedPage(number, "points past its own end");
    }

    template <typename T>
    T At(size_t offset) const {
      Check(offset, sizeof(T));
      T value;
      std::memcpy(&value, bytes.data() + offset, sizeof(T));
      return value;
    }
  };

  uint64_t PageOffset(uint64_t number) const {
    if (number > meta_.last_page || number >> 40 != 0) ThrowDamagedPage(number, "is used but does not exist");
    return number * page_bytes_;
  }

  Page ReadPage(uint64_t number) {
    Page page{number, {}};
    file_.Read(PageOffset(number), page_bytes_, page.bytes);
    if (seen_[number]) ThrowDamagedPage(number, "is used twice");
    seen_[number] = true;
    return page;
  }

  LmdbEntry LeafEntry(const Page& page, size_t offset, NodeHeader node) const {
    const size_t key = offset + sizeof(NodeHeader);
    const size_t value = key + node.key_bytes;
    const uint64_t start = page.number * page_bytes_;
    LmdbEntry entry{start + key, start + value, node.key_bytes, node.low};
    if (node.high == kValueInOverflowPages) {
      entry.value_offset = PageOffset(page.At<uint64_t>(value)) + sizeof(PageHeader);
      file_.CheckRange(entry.value_offset, entry.value_bytes);
    } else if (node.high == kValueIsTree) {
      throw InputError("it holds named databases; Datum records must be in the unnamed one.");
    } else if (node.high == 0) {
      page.Check(value, entry.value_bytes);
    } else {
      ThrowDamagedPage(page.number, "has a record with unknown flags");
    }
    return entry;
  }

  const DataFile& file_;
  MetaPage meta_;
  uint64_t page_bytes_;
  std::vector<bool> seen_;
};

}  // namespace

std::vector<LmdbEntry> IndexLmdb(const DataFile& file) {
  const MetaPage meta = NewestMetaPage(file);
  const TreeHeader& tree = meta.main;
  if ((tree.flags & kTreeHasDuplicates) != 0) {
    throw InputError("it allows several values a key (MDB_DUPSORT); each Datum needs a key of its own.");
  }
  if (tree.depth > kMaxTreeDepth) ThrowDamagedPage(meta.header.number, "gives an impossible depth");
  std::vector<LmdbEntry> entries;
  if (tree.depth > 0) TreeWalk(file, meta).Visit(tree.root, tree.depth - 1, entries);
  if (entries.size() != tree.entries) {
    throw InputError(
        fmt::format("the database is damaged: its header counts {} records and its pages hold {}.",
                    tree.entries, entries.size()));
  }
  return entries;
}

}  // namespace numagrad
