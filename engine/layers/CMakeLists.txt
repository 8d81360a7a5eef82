numagrad_library(layers
  SOURCES
    broadcast.cc filler.cc labels.cc layout.cc product_layer.cc registry.cc
    accuracy.cc batch_norm.cc concat.cc convolution.cc dropout.cc dummy_data.cc elementwise_loss.cc eltwise.cc
    inner_product.cc input.cc lrn.cc pooling.cc prelu.cc relu.cc reshape.cc scale.cc softmax.cc
    softmax_loss.cc split.cc squash.cc
  PUBLIC numagrad_kernels)
# Without these, loops with a square root or a choice stay scalar. Neither changes a result.
target_compile_options(numagrad_layers PRIVATE -fno-math-errno -fno-trapping-math)
