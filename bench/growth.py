"""Shows how time and memory grow with a job, at 1 and 10 times its size. Usage: bench/growth.py [WARPSTEP [JOB...]]

Time is the CPU time of warpstep and the program. Memory is warpstep's peak resident size, which includes the pages of
GPU memory that it has touched.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import WARPSTEP, Builder

# The modes of growth.cu, and the smaller size of each.
SIZES = {
    "launches": 4_000,
    "copies": 1_000,
    "allocations": 2_000,
    "managed": 2_000,
    "churn": 2_000,
    "async-churn": 1_000,
    "kernel-malloc": 16_000,
    "streams": 1_000,
    "stream-churn": 1_000,
    "events": 2_000,
    "threads": 10,
    "graph": 2_000,
    "printf": 10_000,
    "races": 1_000,
    "leaks": 2_000,
}
BREAKPOINTS = 150
ACTIONS = {"run": [], "check": ["--leaks"], "debug": ["--batch", "-ex", "run"]}


@dataclass
class Cost:
    seconds: float
    megabytes: float


def cost(arguments: list[str | Path], expected: str) -> Cost:
    """`expected` is a piece of the output that shows that the whole job was done."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([WARPSTEP, *arguments], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        log.seek(0)
        text = log.read()
    if expected not in text:
        sys.exit(f"expected {expected!r} from {arguments}, but its output ends:\n{text[-2000:]}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def show(job: str, action: str, size: int, small: Cost, large: Cost) -> None:
    time = f"{small.seconds:7.2f} s {large.seconds:7.2f} s {large.seconds / small.seconds:5.1f} x"
    memory = f"{small.megabytes:7.0f} MB {large.megabytes:5.0f} MB {large.megabytes / small.megabytes:5.1f} x"
    print(f"{job:14}{action:6}{size:7}{time}{memory}", flush=True)


def breakpoints(builder: Builder) -> None:
    """Sets a breakpoint on each line of a long kernel, and runs to the first."""
    lines = ["__global__ void chain(int *data) {", *["data[0] += data[1];"] * (10 * BREAKPOINTS), "}"]
    lines.append("int main() { int *data; cudaMalloc(&data, 8); chain<<<1, 1>>>(data); return cudaFree(data); }")
    source = builder.scratch / "chain.cu"
    source.write_text("\n".join(lines))
    program = builder.cuda(source, "-G")

    def setting(count: int) -> Cost:
        commands = [*(f"break chain.cu:{line}" for line in range(2, 2 + count)), "run"]
        options = [word for command in commands for word in ("-ex", command)]
        return cost(["debug", "--target", "virtual", "--batch", *options, program], f"Breakpoint {count} ")

    show("breakpoints", "debug", BREAKPOINTS, setting(BREAKPOINTS), setting(10 * BREAKPOINTS))


def main() -> None:
    jobs = sys.argv[2:] or [*SIZES, "breakpoints"]
    with tempfile.TemporaryDirectory() as scratch:
        builder = Builder(Path(scratch))
        program = builder.cuda("bench/growth.cu", "-O2", "-lineinfo", "-g")
        for job in jobs:
            if job == "breakpoints":
                breakpoints(builder)
                continue
            for action, options in ACTIONS.items():
                command: list[str | Path] = [action, "--target", "virtual", *options, program, job]
                small, large = (cost([*command, str(SIZES[job] * scale)], "done\n") for scale in (1, 10))
                show(job, action, SIZES[job], small, large)


if __name__ == "__main__":
    main()
