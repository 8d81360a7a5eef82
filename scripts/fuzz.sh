#!/usr/bin/env bash
# Builds one of the fuzzers in tests/fuzz under ASan and UBSan, and runs it. Needs Clang with libFuzzer.
# Usage: scripts/fuzz.sh NAME [SECONDS [SEED_FOLDER]...], as in: scripts/fuzz.sh data_file 300 some/small/files
set -euo pipefail

name=${1:?name a fuzzer: tests/fuzz/NAME_fuzzer.cc}
seconds=${2:-300}
root=$(cd "$(dirname "$0")/.." && pwd)
build=$root/build-fuzz
flags="-O1 -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"

cmake -S "$root" -B "$build" -G Ninja -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
  -DCMAKE_BUILD_TYPE=Debug "-DCMAKE_CXX_FLAGS_DEBUG=$flags" -DCMAKE_UNITY_BUILD=ON \
  -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 -DNUMAGRAD_FUZZ=ON -DNUMAGRAD_SYSTEM_ONEDNN=ON >/dev/null
cmake --build "$build" --target "${name}_fuzzer"
mkdir -p "$build/corpus/$name"
exec "$build/tests/fuzz/${name}_fuzzer" "-max_total_time=$seconds" -timeout=20 "-artifact_prefix=$build/" \
  "$build/corpus/$name" "${@:3}"
