#!/bin/sh
# Makes dist/warpstep-hardware: all that run.sh needs, for a machine with a GPU and nvcc but no cargo.
set -eu
cd "$(dirname "$0")/../.."
bundle=dist/warpstep-hardware
rm -rf $bundle
mkdir -p $bundle/bin
cp -r bench docs examples tests $bundle
cargo test --release --no-run --package warpstep --test cases --test variables 2>&1 | tee /dev/stderr |
    sed -n 's|.*Executable tests/\(.*\)\.rs (\(.*\))|\2 '$bundle'/bin/\1|p' | xargs -n 2 cp
cp target/release/warpstep $bundle/bin
