#!/bin/sh
# Records what a real GPU answers, as the expected output of the cases named hardware-*. Needs a GPU, nvcc and PyTorch.
# Usage: tests/hardware/record.sh [DIRECTORY]. With DUMPS set to a directory, the results behind each hash go there.
set -eu
tests=$(dirname "$0")/..
out=${1:-$tests/hardware}
build=$(mktemp -d)
trap 'rm -r "$build"' EXIT

names="instructions language maths runtime matrix cooperation textures graphs nested branching driver_codes
    warpgroup tensor_maps virtual_memory api_objects sharing"
for name in $names faults api_edges; do
    nvcc -O2 -arch=sm_90 --extended-lambda -rdc="$([ $name = nested ] && echo true || echo false)" "$tests/programs/$name.cu" -o "$build/$name" &
done
nvcc -O1 "$tests/programs/api_walk.cpp" -o "$build/api_walk" &
wait
for name in $names; do
    "$build/$name" ${DUMPS:+"$DUMPS/$name"} >"$out/$name.txt" || echo "$name failed" >&2
done
"$tests/programs/build_libraries.sh" "$tests/programs/libraries.cpp" "$build/libraries"
"$build/libraries" >"$out/libraries.txt"
"$build/api_edges" >"$out/api_edges.txt"
"$build/api_walk" >"$out/api_walk.txt"
for fault in null misaligned shared assert stack raised trap; do
    echo $fault
    "$build/faults" $fault 2>/dev/null
done >"$out/faults.txt"
echo "$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader), $(nvcc --version | grep release)" >"$out/recorded-on.txt"
