"""Times `warpstep profile` beside the bare program and Nsight Compute, and compares their counts, on one GPU in one run.

Usage: bench/profiler.py WARPSTEP
"""

import json
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import ROOT, WARPSTEP

COUNTING = runpy.run_path(str(ROOT / "tests/hardware/count.py"))
LAUNCHES = 100_000
Command = list[str | Path]


def timed(commands: list[Command], runs: int) -> list[tuple[float, float]]:
    """For each, the median seconds of the whole run, and of what the program reports. They take turns."""

    def once(command: Command) -> tuple[float, float]:
        start = time.perf_counter()
        output = subprocess.run(command, check=True, text=True, capture_output=True).stdout
        return time.perf_counter() - start, float(output.split("_s ")[1].split()[0])

    results = zip(*[[once(command) for command in commands] for _ in range(runs)], strict=True)
    return [(statistics.median(run[0] for run in own), statistics.median(run[1] for run in own)) for own in results]


def judge(name: str, figures: str, is_met: bool) -> bool:
    print(f"{'met   ' if is_met else 'MISSED'} {name}: {figures}", flush=True)
    return is_met


def main() -> bool:
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        sources = ["examples/matmul.cu", "examples/launches.cu", "tests/programs/profiled.cu"]
        matmul, launches, profiled = (COUNTING["build"](source, scratch) for source in sources)
        profile: Command = [WARPSTEP, "profile", "--target", "gpu", "--output", scratch / "profile.json"]
        timeline: Command = [*profile, "--timeline-only"]
        met = []

        bare, ours = timed([[matmul, "2048"], [*timeline, matmul, "2048"]], 7)
        for name, index in [("the whole run", 0), ("launch to synchronisation", 1)]:
            figures = f"{ours[index]:.5f} s against {bare[index]:.5f} s, {ours[index] / bare[index] - 1:+.1%}"
            met.append(judge(f"timeline of matmul 2048, {name}", figures, ours[index] <= 1.1 * bare[index]))

        bare, ours = timed([[launches, str(LAUNCHES)], [*timeline, launches, str(LAUNCHES)]], 3)
        each, added = bare[1] / LAUNCHES * 1e6, (ours[1] - bare[1]) / LAUNCHES * 1e6
        met.append(judge("timeline of a launch", f"{added:+.2f} µs on {each:.2f} µs", added <= 3))

        ncu: Command = ["ncu", "--clock-control", "none", "--set", "full"]
        theirs, ours = timed([[*ncu, matmul, "2048"], [*profile, matmul, "2048"]], 3)
        figures = f"{ours[0]:.2f} s against {theirs[0]:.2f} s for ncu --set full"
        met.append(judge("sampled profile of matmul 2048", figures, ours[0] < theirs[0]))

        for program in (profiled, matmul):
            subprocess.run([*profile, program, "2048"], check=True, capture_output=True)
            kernels = {
                kernel["name"]: kernel for kernel in json.loads((scratch / "profile.json").read_text())["kernels"]
            }
            for name, counters in COUNTING["count"](program, "2048")[1]:
                pairs = {key: (kernels[name][key], counters[key]) for key in ("global_sectors", "shared_conflicts")}
                figures = ", ".join(f"{key} {own:,} against {peer:,}" for key, (own, peer) in pairs.items())
                figures += f" (L1 counts {counters['l1_sectors']:,} and {counters['l1_conflicts']:,})"
                met.append(judge(name, figures, all(abs(own - peer) <= 0.05 * peer for own, peer in pairs.values())))
        return all(met)


if __name__ == "__main__":
    sys.exit(not main())
