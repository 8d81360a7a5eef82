# shellcheck shell=dash source=tests/rigs/checks.sh
# A CPU with AVX-512, on which oneDNN emulates bf16 arithmetic.
. ./checks.sh

export ONEDNN_VERBOSE=1 # Names each kernel that runs.

export ONEDNN_MAX_CPU_ISA=AVX2
check "the net trains without AVX-512" losses reference --isa portable --layer-kernels onednn
unset ONEDNN_MAX_CPU_ISA

check "it trains on AVX-512, with a team that oneDNN may shrink" losses fp32 --isa avx512 --threads 7
said "convolution,[a-z_0-9]*:avx512_core[a-z_0-9]*,backward_weights"
check "its losses match" same_losses reference fp32 "$fp32_tolerance"

check "it trains on our AVX-512 kernels" losses own --isa avx512 --layer-kernels own
check "its losses match" same_losses reference own "$fp32_tolerance"

check "it trains through oneDNN's bf16 path" losses bf16 --isa avx512 --set data_type=BF16 --bf16-math on
said "convolution,[^,]*avx512_core[^,]*,backward_weights,src[_:]bf16"
check "its losses match" same_losses reference bf16 "$bf16_tolerance"
