#!/usr/bin/env bash
# check_symbols.sh LIBRARY HEADER: the library exports the header's functions and nothing else, and loads
# nothing that belongs to the trainer.
set -euo pipefail

diff <(nm --dynamic --defined-only --format=just-symbols "$1" | sort) \
  <(grep -oP '^[a-z].*?\b\Knumagrad_\w+(?=\()' "$2" | sort)

if readelf --dynamic "$1" | grep -E 'NEEDED.*lib(gomp|omp|iomp|dnnl|mpi)'; then
  echo "$1 must not load the libraries above." >&2
  exit 1
fi
