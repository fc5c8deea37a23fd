#!/bin/sh
# Makes, on a real GPU, the recordings that the tests replay. Usage: record.sh WARPSTEP DIRECTORY
# A directory here is named after its format version, and stays when a new version comes.
# 2/frame.wrec needs no GPU: it is `record --frame 1` of tests/shaders/draw.cpp, as the test of frames runs it.
set -eu
warpstep=$(realpath "$1") out=$(realpath "$2") programs=$(realpath "$(dirname "$0")/../programs")
cd "$(mktemp -d)"
cp "$programs"/recorded* "$programs/rounding.cu" "$programs/bugs/packed_records.cu" .
record() {
    name=$1
    shift
    "$warpstep" record --output "$out/$name.wrec" "$@" || echo "$name: exit $?"
}
record triton --target gpu --kernel clip_rows python3 recorded_triton.py &
record cupy --target gpu --kernel horner python3 recorded_cupy.py &
(nvcc -G -Xlinker -s packed_records.cu -o packed_records && record fault --target gpu --on-fault ./packed_records) &
(nvcc -O2 -lineinfo rounding.cu -o rounding && record rounding --target gpu ./rounding) &
nvcc -G recorded.cu -o recorded
record pointers --target gpu ./recorded
record log --target virtual ./recorded
wait
