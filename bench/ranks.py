"""Times 64 ranks from `warpstep debug` until they have all stopped at one breakpoint and printed a value.

Usage: bench/ranks.py [WARPSTEP]

The peer is the same job under `warpstep run`, to its end. It needs MPICH's mpirun.
"""

import statistics
import tempfile
import time
from pathlib import Path

from common import RUNS, WARPSTEP, Builder, output

RANKS = 64


def seconds(expected: str, *command: str | Path) -> float:
    start = time.perf_counter()
    assert expected in output(WARPSTEP, *command)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        program = Builder(Path(scratch)).cuda("tests/programs/ranks.cu", "-G", "-g")
        job: list[str | Path] = ["--target", "virtual", "mpirun", "-n", str(RANKS), program]
        commands = ["--batch", "--ex", "break scale", "--ex", "run", "--ex", "print -ranks factor"]
        rounds = [
            (seconds(f"ranks 0-{RANKS - 1}: 2", "debug", *commands, *job), seconds("has 63", "run", *job))
            for _ in range(RUNS)
        ]
    debugged, plain = map(statistics.median, zip(*rounds, strict=True))
    print(f"debug {debugged:.2f} s, run {plain:.2f} s, ratio {debugged / plain:.2f}")


if __name__ == "__main__":
    main()
