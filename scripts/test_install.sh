#!/usr/bin/env bash
# Installs what is in build/ into a temporary folder, and uses it from outside the checkout.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scripts/build.sh
scripts/fetch_fashion_mnist.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cmake --install build --prefix "$work/prefix" >/dev/null
cp -r examples/installed "$work/project"
cd "$work"

say "A project that finds the library"
cmake -S project -B project/build -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix" >/dev/null
cmake --build project/build >/dev/null
for program in project/build/step_in_{c,cxx}; do
  [[ $("$program") == "0.5 3" ]] || die "$program took a wrong step"
done

say "The shipped LeNet"
! ldd prefix/bin/numagrad | grep -F "$OLDPWD" || die "the installed program needs the checkout"
prefix/bin/numagrad train --solver prefix/share/numagrad/configs/fashion_mnist/lenet_solver.prototxt \
  --set max_iter=20
