#include "solver/kernels/kernels.h"

namespace numagrad {

const Kernels& KernelsFor(Isa isa) {
  switch (isa <= BestIsa() ? isa : ChooseIsa(Name(isa))) {
    case Isa::kAvx512:
      return kAvx512Kernels;
    case Isa::kAvx2:
      return kAvx2Kernels;
    case Isa::kPortable:
      break;
  }
  return kPortableKernels;
}

}  // namespace numagrad
