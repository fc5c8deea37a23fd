#!/bin/sh
# Starts hung.cu's program, and attaches to it three times: a debugger that is killed at a stop, one that quits,
# and one that takes its commands from standard input. Usage: attach.sh TARGET PROGRAM
set -eu
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
output=$scratch/output
mkfifo "$scratch/silence"
: >"$output"
await() { until grep -q "$1" "$output"; do sleep 0.05; done; }

warpstep run --target "$1" "$2" >>"$output" 2>&1 </dev/null &
program=$!
await hung

warpstep debug --attach $program -ex 'break hung.cu:9' -ex stepi -ex 'echo waiting\n' >>"$output" <>"$scratch/silence" &
await waiting
kill -KILL $!
# The next debugger is turned away until the program has been let go.
until warpstep debug --batch --attach $program -ex 'print scale' >"$output.log" 2>&1; do kill -0 $program; sleep 0.2; done
tail -n 1 "$output.log"


warpstep debug --attach $program
wait $program
tail -n 1 "$output"
