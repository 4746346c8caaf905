#!/usr/bin/env bash
# Runs the kernel tests on a copy of the project built with AddressSanitizer.
set -euo pipefail
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cd "$(dirname "$0")/.."
git ls-files -z | xargs -0 cp --parents -t "$copy"
cd "$copy"
RVSML_CHECKED_BUILD=1 python setup.py --quiet build_ext --inplace
# Python is not built with the sanitizer, so its runtime must come first. Leaks are Python's own.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0 \
  python -m pytest -q --capture=sys tests/measures/test_{kernels,shortcuts,alignment_loss}.py \
  tests/retrieval/test_search.py tests/streams/test_{chain,find}.py
