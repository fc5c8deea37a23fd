"""Times thirteen kinds of kernel beside plain C++ loops. Usage: bench/suite.py [WARPSTEP [OLDER_WARPSTEP]]

Each figure is the kernel's time over the loop's, compiling included, and the median of three runs. On a machine with a GPU,
compute-sanitizer's racecheck is timed too.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from common import WARPSTEP, Builder

Command = Sequence[str | Path]
Times = dict[str, tuple[float, float]]

ROUNDS = 3


def times(command: Command, rounds: int = ROUNDS) -> Times:
    """For each kernel, its ratio to the loop and its seconds."""
    found: dict[str, list[tuple[float, float]]] = {}
    for _ in range(rounds):
        for line in subprocess.run(command, check=True, text=True, capture_output=True).stdout.splitlines():
            if " kernel_s " in line:
                name, verdict, _, loop, _, kernel = line.split()
                assert verdict == "right", line
                found.setdefault(name, []).append((float(kernel) / float(loop), float(kernel)))
    return {
        name: (statistics.median(r for r, _ in own), statistics.median(s for _, s in own))
        for name, own in found.items()
    }


def show(title: str, figures: dict[str, float]) -> None:
    each = "  ".join(f"{name} {figure:.2f}" for name, figure in figures.items())
    print(f"{title:38}mean {statistics.geometric_mean(figures.values()):5.2f}  {each}", flush=True)


def show_ratios(title: str, own: Times) -> None:
    show(title, {name: ratio for name, (ratio, _) in own.items()})


def compare(title: str, own: Times, other: Times) -> None:
    show(title, {name: seconds / other[name][1] for name, (_, seconds) in own.items()})


def measure(builder: Builder, source: str) -> None:
    fast, slow = (builder.cuda(source, flag, "-O2", "-arch=sm_80") for flag in ("-lineinfo", "-G"))
    cores = min(len(os.sched_getaffinity(0)), 16)

    def on(command: str, threads: int, program: Path, warpstep: Path = WARPSTEP) -> Command:
        return [warpstep, command, "--target", "virtual", "--threads", str(threads), program]

    one = times(on("run", 1, fast))
    show_ratios("run, one thread", one)
    for older in sys.argv[2:]:
        show_ratios("the older warpstep", times(on("run", 1, fast, Path(older)), rounds=1))
    compare(f"speed-up on {cores} threads", one, times(on("run", cores, fast)))
    checked = times(on("check", cores, fast))
    show_ratios(f"check, {cores} threads", checked)
    if shutil.which("compute-sanitizer") and shutil.which("nvidia-smi"):
        compare("check over racecheck", checked, times(["compute-sanitizer", "--tool", "racecheck", fast], rounds=1))
        return
    compare("run -G over run -O2", times(on("run", 1, slow)), one)
    debug: Command = [WARPSTEP, "debug", "--target", "virtual", "--batch", "-ex", "run"]
    debugged = times([*debug, slow], rounds=1)
    compare("debug -G over debug -O2", debugged, times([*debug, fast], rounds=1))
    compare("debug -G over run -O2", debugged, one)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for source in ("bench/workloads/suite.cu", "bench/workloads/more.cu"):
            measure(Builder(Path(scratch)), source)


if __name__ == "__main__":
    main()
