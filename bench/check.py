"""Times `check` and the history beside plain runs. Usage: bench/check.py [WARPSTEP]"""

import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from common import RUNS, WARPSTEP, Builder

LONG_RUN_SECONDS = 60


def kernel_seconds(*arguments: str | Path) -> float:
    done = subprocess.run([WARPSTEP, *arguments], check=True, text=True, capture_output=True)
    return float(re.findall(r"kernel_s (\S+)", done.stdout)[0])


def compare(name: str, own: list[str | Path], peer: str, other: list[str | Path], runs: int = RUNS) -> None:
    """The two take turns, so that a busy spell slows both."""
    pairs = [(kernel_seconds(*own), kernel_seconds(*other)) for _ in range(runs)]
    seconds, ratio = statistics.median(a for a, _ in pairs), statistics.median(a / b for a, b in pairs)
    print(f"{name:28}{seconds:8.2f} s {ratio:6.2f} x {peer}")


def debug(program: Path, *commands: str) -> list[str | Path]:
    return ["debug", "--target", "virtual", "--batch", *(word for line in commands for word in ("-ex", line)), program]


def shadow(program: Path) -> None:
    measured = os.environ | {"WARPSTEP_MEASURE": "1"}
    done = subprocess.run([WARPSTEP, "check", program], check=True, text=True, capture_output=True, env=measured)
    ratio = int(re.findall(r"shadow bytes: (\d+)", done.stderr)[0]) / (3 * 4 * 512**2)
    print(f"shadow memory {ratio:.1f} x the bytes touched")


def step_back(program: Path) -> None:
    command: list[str | Path] = [WARPSTEP, "debug", "--target", "virtual", program, "4096"]
    with subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as debugger:
        typed, shown = debugger.stdin, debugger.stdout
        assert typed and shown

        def obey(line: str) -> float:
            began = time.perf_counter()
            print(line, "echo done\\n", sep="\n", file=typed, flush=True)
            while not shown.readline().endswith("done\n"):
                pass
            return time.perf_counter() - began

        # Conditions on a block that is far ahead let it run, and then stop it in the middle of a wave.
        seconds, row = 0.0, 0
        while seconds < LONG_RUN_SECONDS:
            row += 2
            obey(f"tbreak 23 if blockIdx.y == {row}")
            seconds += obey("run" if row == 2 else "continue")
        steps = [obey("reverse-next") for _ in range(100)]
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{debugger.pid}/status").read_text())[0])
        print(f"reverse-next after {seconds:.0f} s: median {statistics.median(steps) * 1e3:.1f} ms,", end=" ")
        print(f"worst of 100 {max(steps) * 1e3:.1f} ms; {peak / 1024:.0f} MB in all")
        typed.close()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        fast, slow = (Builder(Path(scratch)).cuda("examples/matmul.cu", flag, "-lineinfo") for flag in ("-O2", "-G"))
        run: list[str | Path] = ["run", "--target", "virtual", "--threads", "1", fast]
        compare("check matmul 512 -O2", ["check", fast], "run --threads 1", run)
        compare("check matmul 1024 -O2", ["check", fast, "1024"], "run --threads 1", [*run, "1024"], runs=3)
        shadow(fast)
        for name, program in (("-O2", fast), ("-G", slow)):
            without = debug(program, "set history_limit 0", "run")
            compare(f"debug matmul 512 {name}", debug(program, "run"), "no history", without)
        step_back(slow)


if __name__ == "__main__":
    main()
