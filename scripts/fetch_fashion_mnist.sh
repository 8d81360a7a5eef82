#!/usr/bin/env bash
# Puts Fashion-MNIST (Zalando Research, MIT licence, 30 MB) in data/fashion-mnist: from Debian's package where
# there is one, else from its publisher. FASHION_MNIST_URL names a mirror to use in place of both.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

readonly folder=data/fashion-mnist
readonly packaged=/usr/share/datasets/fashion-mnist
readonly publisher=https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion

# SHA-256 of the contents, because Debian compresses the files anew.
declare -rA checksums=(
  [train-images-idx3-ubyte.gz]=c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888
  [train-labels-idx1-ubyte.gz]=bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9
  [t10k-images-idx3-ubyte.gz]=5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b
  [t10k-labels-idx1-ubyte.gz]=0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34
)

is_whole() { [[ $(gzip -dc "$1" 2>/dev/null | sha256sum) == "${checksums[$2]} "* ]]; }

wanted=()
for name in "${!checksums[@]}"; do is_whole "$folder/$name" "$name" || wanted+=("$name"); done
((${#wanted[@]} > 0)) || exit 0

[[ -n ${FASHION_MNIST_URL:-} ]] || prefer dataset-fashion-mnist="$packaged"
mkdir -p "$(readlink -m "$folder")" # In our Debian package it is a link to $packaged.
for name in "${wanted[@]}"; do
  ! is_whole "$folder/$name" "$name" || continue
  part=$folder/$name.part
  if [[ -z ${FASHION_MNIST_URL:-} && -e $packaged/$name ]]; then
    origin=$packaged/$name
    cp "$origin" "$part"
  else
    origin=${FASHION_MNIST_URL:-$publisher}/$name
    require curl=curl ca-certificates=/etc/ssl/certs
    say "Downloading $origin"
    curl --fail --silent --show-error --location --retry 3 --output "$part" "$origin" ||
      die "cannot download $origin. Put the file in $folder by hand, or set FASHION_MNIST_URL to a mirror."
  fi
  if ! is_whole "$part" "$name"; then
    rm "$part"
    die "$origin has the wrong checksum. Try again, or set FASHION_MNIST_URL to a mirror."
  fi
  mv "$part" "$folder/$name"
done
say "Fashion-MNIST is in $folder"
