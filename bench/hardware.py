"""Times warpstep beside cuda-gdb, on one GPU in one run. Usage: bench/hardware.py WARPSTEP

Both get the same commands. A command's time is that between two marks, which the debugger echoes before and after it.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MARK = "--mark--"
STEPS = 40


@dataclass
class Session:
    output: str
    marks: list[float]
    total: float

    def between(self, first: int) -> float:
        return self.marks[first + 1] - self.marks[first]


def debug(debugger: list[str], program: list[str], commands: list[str], expected: str) -> Session:
    options = [word for command in commands for word in ("-ex", command.replace(MARK, f"echo {MARK}\\n"))]
    start, lines, marks = time.perf_counter(), [], []
    with subprocess.Popen(
        [*debugger, "--batch", *options, "--args", *program],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout or []:
            lines.append(line)
            if MARK in line:
                marks.append(time.perf_counter() - start)
    if expected not in "".join(lines):
        sys.exit(f"expected {expected!r} from {debugger[0]} {commands}, but got:\n{''.join(lines[-30:])}")
    return Session("".join(lines), marks, time.perf_counter() - start)


def measure(debugger: list[str], scratch: Path) -> dict[str, float]:
    def search(blocks: int, condition: str) -> float:
        commands = ["tbreak scale", "run", f"break needle.cu:12 if {condition}", MARK, "continue", MARK, "print y"]
        return debug(debugger, [f"{scratch}/needle", str(blocks)], commands, "$1 = -9").between(0)

    def launches() -> float:
        output = debug(debugger, [f"{scratch}/launches", "10000"], ["run"], "count 10000").output
        return float(output.split("launches_s")[1].split()[0])

    def waits(count: int) -> float:
        output = debug(debugger, [f"{scratch}/late_fault", "none", str(count)], ["run"], "waits_s").output
        return float(output.split("waits_s")[1].split()[0])

    steps = ["tbreak matmul", "run", MARK, "info cuda threads", MARK, *["next"] * STEPS, MARK]
    walks = [debug(debugger, [f"{scratch}/matmul", "2048"], steps, "sum += tileA") for _ in range(3)]
    return {
        "needle 256, y < 0, set in the kernel": search(256, "y < 0"),
        "needle 4096, by coordinates": search(4096, "blockIdx.x == 4095 && threadIdx.x == 7"),
        "matmul 2048, next": statistics.median(walk.between(1) for walk in walks) / STEPS,
        "matmul 2048, start to first stop": statistics.median(walk.marks[0] for walk in walks),
        "matmul 2048, info cuda threads": statistics.median(walk.between(0) for walk in walks),
        "launches 10000": statistics.median(launches() for _ in range(3)),
        "optimised, 10 launches, each waited for": waits(10),
        "optimised, 50000 launches, each waited for": waits(50000),
    }


def main() -> None:
    warpstep = [sys.argv[1], "debug", "--target", "gpu"]
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    arch = "-arch=sm_" + subprocess.check_output(query, text=True).split()[0].replace(".", "")
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("needle", "matmul", "launches"):
            source = ROOT / f"examples/{name}.cu"
            subprocess.run(["nvcc", "-G", arch, source, "-o", f"{scratch}/{name}"], check=True)
        source = ROOT / "tests/programs/late_fault.cu"
        subprocess.run(["nvcc", "-O2", arch, source, "-o", f"{scratch}/late_fault"], check=True)
        commands = ["break needle.cu:12 if y < 0", "run", "print y"]
        whole = debug(warpstep, [f"{scratch}/needle", "4096"], commands, "$1 = -9").total
        print(f"{'':44}{'warpstep':>10}{'cuda-gdb':>12}{'ratio':>8}")
        print(f"{'needle 4096, y < 0, set before run: all':44}{whole:8.3f} s{'refuses':>12}", flush=True)
        ours, theirs = measure(warpstep, Path(scratch)), measure(["cuda-gdb", "-nx"], Path(scratch))
    for name, seconds in ours.items():
        print(f"{name:44}{seconds:8.3f} s{theirs[name]:10.3f} s{theirs[name] / seconds:8.2f}")


if __name__ == "__main__":
    main()
