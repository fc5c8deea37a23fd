"""Times programs on a real GPU, alone and while they are recorded, in one run. Usage: bench/record.py WARPSTEP"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import ROOT, WARPSTEP, output

LAUNCHES = 50_000
PICKED_LAUNCHES = 2_000
ROUNDS = 11
MAX_RATIO = 1.1
MAX_MICROSECONDS = 3


def timed(command: list[str]) -> tuple[float, float]:
    """What the program measures itself, and the whole run."""
    start = time.perf_counter()
    result = subprocess.run(command, check=False, text=True, capture_output=True)
    # Picking nothing is what some of the runs measure.
    if "no launch was picked" not in result.stderr:
        result.check_returncode()
    return float(result.stdout.split()[-1]), time.perf_counter() - start


def compare(alone: list[str], recorded: list[str]) -> list[tuple[float, float]]:
    """The medians of each, taken in turns so that both meet the same conditions."""
    runs = [(timed(alone), timed(recorded)) for _ in range(ROUNDS)]
    sides = [[run[side] for run in runs] for side in (0, 1)]
    return [
        (statistics.median(own for own, _ in side), statistics.median(whole for _, whole in side)) for side in sides
    ]


def main(scratch: Path) -> int:
    for name in ("launches", "matmul"):
        output("nvcc", "-O2", "-lineinfo", ROOT / f"examples/{name}.cu", "-o", scratch / name)
    record = [str(WARPSTEP), "record", "--target", "gpu", "--output", f"{scratch}/recording"]
    launches, matmul = f"{scratch}/launches", [f"{scratch}/matmul", "2048"]

    many = [launches, str(LAUNCHES)]
    (alone, _), (passed, _) = compare(many, [*record, "--launch", str(LAUNCHES), *many])
    added = (passed - alone) / LAUNCHES * 1e6
    print(
        f"a launch that is not picked: {alone / LAUNCHES * 1e6:.2f} us alone, {added:+.2f} us (target {MAX_MICROSECONDS})"
    )

    (alone, whole_alone), (passed, whole) = compare(matmul, [*record, "--kernel", "other", *matmul])
    ratio = passed / alone
    print(f"matmul 2048, not picked: {alone * 1e3:.2f} ms alone, times {ratio:.3f} (target {MAX_RATIO})")
    print(f"  the whole process: {whole_alone:.2f} s alone, times {whole / whole_alone:.2f}")

    picked, _ = timed([*record, launches, str(PICKED_LAUNCHES)])
    print(f"a small launch that is picked: {picked / PICKED_LAUNCHES * 1e6:.0f} us")
    picked, _ = timed([*record, *matmul])
    print(f"matmul 2048, picked, with 48 MiB: {picked:.2f} s, {(scratch / 'recording').stat().st_size} bytes")
    return added > MAX_MICROSECONDS or ratio > MAX_RATIO


with tempfile.TemporaryDirectory() as directory:
    sys.exit(main(Path(directory)))
