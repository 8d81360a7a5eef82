#!/usr/bin/env bash
# Installs what is missing, builds, gets Fashion-MNIST, trains LeNet and prints its test accuracy.
# Arguments go to `numagrad train`:
#   scripts/quickstart.sh --domains 2 --set data_type=BF16
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scripts/build.sh
scripts/fetch_fashion_mnist.sh

readonly metrics=runs/quickstart.jsonl
mkdir -p runs
say "Training configs/fashion_mnist/lenet_solver.prototxt"
build/numagrad train --solver configs/fashion_mnist/lenet_solver.prototxt --metrics "$metrics" "$@"
sed -n 's/.*"event": *"test".*"accuracy": *\([0-9.eE+-]*\).*/\1/p' "$metrics" | tail -n 1 |
  LC_ALL=C awk '{printf "Test accuracy: %.4f\n", $1}'
