"""Times warpstep beside a peer in the same run. Usage: bench/debugger.py [WARPSTEP]

The peer is matmul's product as a naive C loop at -O2, so that figures from different machines compare.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from common import RUNS, WARPSTEP, Builder, output, reported_seconds

STEPS = 1000


def wall_seconds(command: list[str | Path], expected: str) -> float:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        text = output(*command)
        times.append(time.perf_counter() - start)
        if expected not in text:
            sys.exit(f"expected {expected!r} from {command}, but got:\n{text}")
    return statistics.median(times)


def debug(program: Path, *commands: str) -> list[str | Path]:
    options = [word for command in commands for word in ("-ex", command)]
    return [WARPSTEP, "debug", "--target", "virtual", "--batch", *options, program]


def breakpoint_seconds(builder: Builder, count: int) -> float:
    """To set a breakpoint on each line of a kernel of that length, and run to the first."""
    source = builder.scratch / f"lines{count}.cu"
    lines = "".join(f"*x = *x * 3 + {line};\n" for line in range(count))
    launch = "int *x; cudaMalloc(&x, 4); lines<<<1, 1>>>(x); cudaDeviceSynchronize();"
    source.write_text(f"__global__ void lines(int *x) {{\n{lines}}}\nint main() {{ {launch} }}\n")
    breaks = [f"break {source.name}:{line + 2}" for line in range(count)]
    return wall_seconds(debug(builder.cuda(source, "-G", "-g"), *breaks, "run"), "Breakpoint 1, lines")


def measure(builder: Builder) -> list[tuple[str, float]]:
    needle, matmul = builder.cuda("examples/needle.cu", "-G"), builder.cuda("examples/matmul.cu", "-G")
    search = debug(needle, "break needle.cu:12 if y < 0", "run", "print y", "print blockIdx.x")
    first_stop = ["tbreak matmul", "run"]
    steps = [*first_stop, "next 3", *["next"] * STEPS]
    to_first_stop = wall_seconds(debug(matmul, *first_stop), "breakpoint 1, matmul")
    return [
        ("naive C loop, 512", reported_seconds(builder.peers(), "naive", "512")),
        ("needle: find y < 0, whole command", wall_seconds(search, "$1 = -9\n$2 = 4095")),
        ("matmul 512: stop at the first line", to_first_stop),
        ("matmul 512: stop at the last line", wall_seconds(debug(matmul, "break 23", "run"), "Breakpoint 1, matmul")),
        ("matmul 512: next", (wall_seconds(debug(matmul, *steps), "sum +=") - to_first_stop) / STEPS),
        *((f"{count} breakpoints, whole command", breakpoint_seconds(builder, count)) for count in (150, 1500)),
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        results = measure(Builder(Path(scratch)))
    for name, seconds in results:
        print(f"{name:40}{seconds * 1e3:12.4f} ms{seconds / results[0][1]:12.5f} x the C loop")


if __name__ == "__main__":
    main()
