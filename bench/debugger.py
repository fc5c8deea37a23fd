"""Times warpstep beside a peer in the same run. Usage: bench/debugger.py [WARPSTEP]

The peer is matmul's product as a naive C loop at -O2, so that figures from different machines compare.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RUNS = 7
STEPS = 1000


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def wall_seconds(command: list[str | Path], expected: str) -> float:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        text = output(*command)
        times.append(time.perf_counter() - start)
        if expected not in text:
            sys.exit(f"expected {expected!r} from {command}, but got:\n{text}")
    return statistics.median(times)


def reported_seconds(*command: str | Path) -> float:
    """What the program measures itself, and prints last."""
    return statistics.median(float(output(*command).split()[-1]) for _ in range(RUNS))


def measure(warpstep: Path, scratch: Path) -> list[tuple[str, float]]:
    nvcc = re.findall(r"^nvcc: (.*)$", output(warpstep, "doctor", "--install-toolkit"), re.MULTILINE)[0]

    def build(name: str, flag: str) -> Path:
        output(nvcc, flag, ROOT / f"examples/{name}.cu", "-o", scratch / (name + flag))
        return scratch / (name + flag)

    def debug(program: Path, *commands: str) -> list[str | Path]:
        options = [word for command in commands for word in ("-ex", command)]
        return [warpstep, "debug", "--target", "virtual", "--batch", *options, program]

    def run(program: Path) -> float:
        return reported_seconds(warpstep, "run", "--target", "virtual", program)

    output("g++", "-O2", ROOT / "bench/naive_matmul.cpp", "-o", scratch / "naive")
    needle, matmul = build("needle", "-G"), build("matmul", "-G")
    search = debug(needle, "break needle.cu:12 if y < 0", "run", "print y", "print blockIdx.x")
    first_stop = ["tbreak matmul", "run"]
    steps = [*first_stop, "next 3", *["next"] * STEPS]
    to_first_stop = wall_seconds(debug(matmul, *first_stop), "breakpoint 1, matmul")
    return [
        ("naive C loop, 512", reported_seconds(scratch / "naive")),
        ("needle: find y < 0, whole command", wall_seconds(search, "$1 = -9\n$2 = 4095")),
        ("matmul 512: stop at the first line", to_first_stop),
        ("matmul 512: stop at the last line", wall_seconds(debug(matmul, "break 23", "run"), "Breakpoint 1, matmul")),
        ("matmul 512: next", (wall_seconds(debug(matmul, *steps), "sum +=") - to_first_stop) / STEPS),
        ("matmul 512 -O2: kernel", run(build("matmul", "-O2"))),
        ("matmul 512 -G: kernel", run(matmul)),
        ("launches 10000: one launch", run(build("launches", "-O2")) / 10000),
    ]


def main() -> None:
    warpstep = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "target/release/warpstep"
    with tempfile.TemporaryDirectory() as scratch:
        results = measure(warpstep, Path(scratch))
    for name, seconds in results:
        print(f"{name:40}{seconds * 1e3:12.4f} ms{seconds / results[0][1]:12.5f} x the C loop")


if __name__ == "__main__":
    main()
