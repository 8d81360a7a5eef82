# shellcheck shell=dash source=tests/rigs/checks.sh
# A CPU with AVX-512.
. ./checks.sh

check "the AVX-512 kernels and conversions give the portable ones' bits" solver_test --gtest_filter='*/avx512'
said '^\[  PASSED  \] [1-9]'
! grep SKIPPED output || exit 1
sed -n 's/^\[ *OK \]/ok  /p' output
