#pragma once

namespace numagrad {

// How convolutions and inner products are computed. The choice depends on these, the shape, the CPU and the
// values, never on a timing, so that a resumed run keeps its bits.
struct KernelOptions {
  enum class Library {
    kAuto,    // Ours where the CPU's best is AVX2, and oneDNN's elsewhere.
    kOneDnn,  // oneDNN's everywhere.
    kDirect,  // Ours wherever the CPU has AVX2, with no Winograd transform and no skipping of zeros.
    kOwn,     // Ours wherever the CPU has AVX2.
  };

  Library library = Library::kAuto;
  bool bf16 = false;  // Multiply in bf16 and sum in fp32, through oneDNN. Needs AVX-512.
};

}  // namespace numagrad
