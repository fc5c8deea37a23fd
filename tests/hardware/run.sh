#!/bin/sh
# Runs the hardware tests and the benchmarks from the bundle that pack.sh makes. Usage: run.sh [tests|bench]
# The transcripts that it records land in the bundle's scratch/transcripts.
set -u
cd "$(dirname "$0")/../.."
export WARPSTEP_TEST_BUNDLE="$PWD"
mkdir -p scratch/transcripts
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
status=0
if [ "${1:-tests}" = tests ]; then
    # One at a time: with several debuggers on one GPU, a kernel that touches managed memory can stall.
    bin/cases --test-threads 1 --skip 'virtual ' --skip tutorial || status=1
    bin/variables --test-threads 1 --ignored --nocapture || status=1
fi
if [ "${1:-bench}" = bench ]; then
    for name in hardware record profiler; do
        python3 bench/$name.py bin/warpstep || status=1
    done
    python3 bench/adapter.py bin/warpstep gpu || status=1
fi
exit $status
