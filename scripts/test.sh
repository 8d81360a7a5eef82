#!/usr/bin/env bash
# Installs what is missing, builds and runs the tests. Arguments go to CMake.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

require_test_libraries
scripts/build.sh -DNUMAGRAD_TESTS=ON "$@"
say "Building the tests"
cmake --build --preset release --parallel "$(job_count)"
say "Running the tests"
ctest --preset release --parallel "$(job_count)"
scripts/fetch_fashion_mnist.sh || say "Going on without the tests that read Fashion-MNIST"
scripts/test_python.sh
