#!/bin/sh
# Records what a real GPU answers, as the expected output of the cases named hardware-*. Needs a GPU and nvcc.
# Usage: tests/hardware/record.sh [DIRECTORY]
set -eu
tests=$(dirname "$0")/..
out=${1:-$tests/hardware}
build=$(mktemp -d)
trap 'rm -r "$build"' EXIT

for name in instructions language maths runtime faults; do
    nvcc -O2 -arch=sm_90 "$tests/programs/$name.cu" -o "$build/$name"
done
for name in instructions language maths runtime; do
    "$build/$name" >"$out/$name.txt"
done
for fault in null misaligned shared assert stack raised trap; do
    echo $fault
    "$build/faults" $fault 2>/dev/null
done >"$out/faults.txt"
echo "$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader), $(nvcc --version | grep release)" >"$out/recorded-on.txt"
